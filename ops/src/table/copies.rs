//! Copies and conversions, whole and in parts.

use super::{
    Argument::{Bytes, Int, LikeResult, Size as ResultSize, Source},
    BATCH, Call, D, Entry, IN_PLACE, N, OUTER, Outline, Param, SIZES, newer, repeated, x,
};
use crate::{
    Case, CaseError, DType, Key, Keys,
    error::require,
    keys,
    operand::{
        Freedom, Operand, Shape,
        Size::{self, From, Or},
        TYPE, Typed,
    },
    problem::volume,
};

const PLAIN: &[DType] = &[DType::F32, DType::F16, DType::BF16, DType::I32];
const STORED: [DType; 29] = {
    let mut all = [DType::I32; 29];
    all.split_at_mut(28).0.copy_from_slice(&DType::WEIGHTS);
    all
};

const fn typed(allowed: &'static [DType]) -> Key {
    Key::dtype("type", DType::F32, allowed, "type of x").printed()
}

const RESHAPED: &str = "the result's size; 0 is that of x";
pub(super) const TO_KEYS: [Key; 4] = [
    Key::count("d_to", 0, RESHAPED),
    Key::count("n_to", 0, RESHAPED),
    Key::count("batch_to", 0, RESHAPED),
    Key::count("outer_to", 0, RESHAPED),
];
pub(super) const TO_SIZES: [Size; 4] =
    [Or("d_to", "d"), Or("n_to", "n"), Or("batch_to", "batch"), Or("outer_to", "outer")];

fn check_count(case: &Case) -> Result<(), CaseError> {
    let count = |sizes| volume(&Shape(TYPE, sizes).sizes(case));
    require(count(SIZES) == count(TO_SIZES), || "the result must have as many elements as x")
}

fn check_conversion(case: &Case) -> Result<(), CaseError> {
    let (from, to) = (case.dtype("type"), case.dtype("type_to"));
    let is_float = |dtype: DType| matches!(dtype, DType::F32 | DType::F16 | DType::BF16);
    let is_known = from == to || to == DType::F32 || from == DType::F32 || (is_float(from) && to != DType::I32);
    require(is_known, || format!("ggml does not convert {from} to {to}"))?;
    let keeps_rows = case.size_or("d_to", case.size("d")) == case.size("d");
    if from.is_quantized() || to.is_quantized() {
        require(keeps_rows, || "a quantized copy keeps the length of its rows")?;
    }
    if from != to && (from.is_quantized() || to.is_quantized()) {
        let is_plain = |view: Option<&str>| view.is_none_or(|view| Freedom::Rows.allows(view));
        require(
            is_plain(case.view_of("x")) && case.view_of("to").is_none(),
            || "to or from a quantized type, x must have contiguous rows and the result must be no view",
        )?;
    }
    check_count(case)
}

/// Writes the elements of `x`, in their order, over those of `to`.
pub(crate) const CPY: Entry = Entry {
    name: "cpy",
    keys: &[
        typed(&STORED),
        Key::dtype("type_to", DType::F16, &STORED, "type of the result").printed(),
        D,
        N,
        BATCH,
        OUTER,
        TO_KEYS[0],
        TO_KEYS[1],
        TO_KEYS[2],
        TO_KEYS[3],
    ],
    operands: &[x(Freedom::Any), Operand::new("to", Typed::Of("type_to"), TO_SIZES, Freedom::Any).unread()],
    result: Shape(Typed::Of("type_to"), TO_SIZES),
    calls: &[Call::new(&[Source(0), LikeResult]), Call::new(&[Source(0), Source(1)])],
    target: Some(1),
    check: check_conversion,
    samples: || {
        let (wide, half) = (DType::F32, DType::F16);
        let mut samples =
            vec![keys![type_to = wide], keys![r#type = half], keys![r#type = half, type_to = wide], keys![]];
        samples.push(keys![type_to = wide, d = 6, n = 35, batch = 2, d_to = 7, n_to = 20, batch_to = 3, outer = 2]);
        samples.extend(DType::CACHE.map(|dtype| keys![r#type = dtype, type_to = dtype, d = 96]));
        samples
    },
    since: |case| newer(case.types().contains(&DType::I32) && case.dtype("type") != case.dtype("type_to"), [0, 9, 4]),
    ..Entry::BASE
};

/// A contiguous copy, perhaps in another shape.
pub(crate) const CONT: Entry = Entry {
    name: "cont",
    keys: &[typed(PLAIN), D, N, BATCH, OUTER, TO_KEYS[0], TO_KEYS[1], TO_KEYS[2], TO_KEYS[3]],
    operands: &[x(Freedom::Any)],
    result: Shape(TYPE, TO_SIZES),
    calls: &[Call::named("cont_4d", &[Source(0), ResultSize(0), ResultSize(1), ResultSize(2), ResultSize(3)])],
    check: check_count,
    // Backends have kernels of their own for a transposition, and for attention's heads.
    samples: || {
        vec![
            keys![],
            keys![view_x = "order1023"],
            keys![view_x = "order1203"],
            keys![n = 5, batch = 3, d_to = 120, batch_to = 1, view_x = "swap12"],
        ]
    },
    ..Entry::BASE
};

pub(crate) const DUP: Entry =
    Entry { name: "dup", keys: &[typed(PLAIN), D, N, BATCH, OUTER], operands: &[x(Freedom::Any)], ..Entry::BASE };

/// The size of `y` in a dimension, and with `extra` that of the result.
fn joined<const AXIS: usize>(case: &Case, extra: usize) -> usize {
    let own = Shape(TYPE, SIZES).sizes(case)[AXIS];
    if case.size("dim") == AXIS { case.size("len_y") + extra * own } else { own }
}

/// `x` and then `y`, along one dimension.
pub(crate) const CONCAT: Entry = Entry {
    name: "concat",
    keys: &[
        typed(&STORED),
        D,
        N,
        BATCH,
        OUTER,
        Key::int("dim", 0, 0, 3, "the dimension in which they are joined").printed(),
        Key::size("len_y", 3, "the size of y in it").printed(),
    ],
    operands: &[
        x(Freedom::Any),
        Operand::new(
            "y",
            TYPE,
            [
                From(|case| joined::<0>(case, 0)),
                From(|case| joined::<1>(case, 0)),
                From(|case| joined::<2>(case, 0)),
                From(|case| joined::<3>(case, 0)),
            ],
            Freedom::Any,
        ),
    ],
    params: &[Param::Int("dim")],
    result: Shape(
        TYPE,
        [
            From(|case| joined::<0>(case, 1)),
            From(|case| joined::<1>(case, 1)),
            From(|case| joined::<2>(case, 1)),
            From(|case| joined::<3>(case, 1)),
        ],
    ),
    calls: &[Call::new(&[Source(0), Source(1), Int(0)])],
    samples: || {
        let mut samples: Vec<Keys> = (0..4).map(|dim| keys![dim]).collect();
        // A convolution's history and then its tokens; and a quantized cache.
        samples.extend([
            keys![d = 3, n = 128, len_y = 9, view_y = "order1023"],
            keys![r#type = DType::Q8_0, d = 64, dim = 1],
        ]);
        samples
    },
    describe: |node| {
        let len = node.sources.get(1).and_then(|y| y.shape.get(node.params.size(0)));
        keys![len_y = len.unwrap_or(&0)]
    },
    ..Entry::BASE
};

/// `x`, repeated to the result's sizes.
pub(crate) const REPEAT: Entry = Entry {
    name: "repeat",
    keys: &[
        typed(PLAIN),
        D,
        N,
        BATCH,
        OUTER,
        repeated("d_x", "d"),
        repeated("n_x", "n"),
        repeated("batch_x", "batch"),
        repeated("outer_x", "outer"),
    ],
    operands: &[Operand::new(
        "x",
        TYPE,
        [Or("d_x", "d"), Or("n_x", "n"), Or("batch_x", "batch"), Or("outer_x", "outer")],
        Freedom::Rows,
    )],
    calls: &[Call::new(&[Source(0), LikeResult])],
    samples: || vec![keys![n_x = 1], keys![batch_x = 1], keys![d_x = 1]],
    ..Entry::BASE
};

const PART: &str = "the size of y; 0 is that of x";
const STEP: &str = "elements from one index of y to the next within x; 0 is as in x";
const PART_SIZES: [Size; 4] = [Or("d_y", "d"), Or("n_y", "n"), Or("batch_y", "batch"), Or("outer_y", "outer")];

/// The strides in elements that `y` has within `x`.
fn steps(case: &Case) -> [f64; 4] {
    let whole = Shape(TYPE, SIZES).sizes(case);
    let step =
        |key: &str, axis: usize| if case.size(key) == 0 { volume(&whole[..axis]) } else { case.size(key) as f64 };
    [1.0, step("step1", 1), step("step2", 2), step("step3", 3)]
}

fn check_part(case: &Case) -> Result<(), CaseError> {
    let mut reach = 1.0;
    for (size, step) in Shape(TYPE, PART_SIZES).sizes(case).into_iter().zip(steps(case)) {
        require(size == 1 || step >= reach, || "the rows of y must not overlap within x")?;
        reach += (size - 1) as f64 * step;
    }
    let count = volume(&Shape(TYPE, SIZES).sizes(case));
    require(case.size("start") as f64 + reach <= count, || "y must lie within x")?;
    // ggml holds offsets and strides in 32 bits.
    require(steps(case).into_iter().chain([count]).all(|elements| elements < 2e8), || "x must be smaller than 800 MB")
}

fn describe_part(node: &Outline) -> Keys {
    let step = |axis: usize| {
        let own = node.sources.first().map(|x| 4 * x.shape[..axis].iter().product::<usize>());
        if own == Some(node.params.size(axis - 1)) { 0 } else { node.params.int(axis - 1) / 4 }
    };
    keys![step1 = step(1), step2 = step(2), step3 = step(3), start = node.params.int(3) / 4]
}

/// `x` with `y` in the place of a part of it.
pub(crate) const SET: Entry = Entry {
    name: "set",
    keys: &[
        typed(&[DType::F32, DType::I32]),
        D,
        N,
        BATCH,
        OUTER,
        Key::count("d_y", 0, PART),
        Key::count("n_y", 0, PART),
        Key::count("batch_y", 0, PART),
        Key::count("outer_y", 0, PART),
        Key::count("start", 0, "elements of x before y"),
        Key::count("step1", 0, STEP),
        Key::count("step2", 0, STEP),
        Key::count("step3", 0, STEP),
        IN_PLACE,
    ],
    operands: &[x(Freedom::Contiguous), Operand::new("y", TYPE, PART_SIZES, Freedom::Rows)],
    params: &[
        Param::From(|case| 4 * steps(case)[1] as i32),
        Param::From(|case| 4 * steps(case)[2] as i32),
        Param::From(|case| 4 * steps(case)[3] as i32),
        Param::From(|case| 4 * case.int("start") as i32),
        Param::Choice("inplace", &[0, 1]),
    ],
    calls: &[Call::new(PART_ARGUMENTS), Call::new(PART_ARGUMENTS).implying(&[(4, 1)])],
    check: check_part,
    samples: || {
        vec![keys![n = 5, n_y = 2], keys![n = 5, n_y = 3, start = 80], keys![batch = 3, batch_y = 1], keys![d_y = 1]]
    },
    describe: describe_part,
    ..Entry::BASE
};

const PART_ARGUMENTS: &[super::Argument] = &[Source(0), Source(1), Bytes(0), Bytes(1), Bytes(2), Bytes(3)];

/// The same, with `y` added to that part.
pub(crate) const ACC: Entry = Entry {
    name: "acc",
    check: |case| {
        require(case.dtype("type") == DType::F32, || "acc exists only for f32")?;
        check_part(case)
    },
    ..SET
};
