//! Convolutions, pooling and resizing. `x` is `[d, n, batch, outer]`: width, height, channels and images.

use super::{
    Argument::{self, Flag, Int, IntAsReal, ResultType, Size as ResultSize, Source},
    BATCH, Call, D, Entry, FLOATS, N, OUTER, Outline, Param, SIZES,
    copies::{TO_KEYS, TO_SIZES},
    newer, x, x_f32,
};
use crate::{
    Case, DType, Key, Keys, Role,
    data::profile,
    error::require,
    keys,
    operand::{
        F32, Freedom, ONE, Operand, Shape,
        Size::{self, From, Of},
        TYPE, Typed,
    },
    problem::volume,
};

const MOST: i64 = 1 << 16;
const KERNEL0: Key = Key::int("kernel0", 3, 1, MOST, "width of the window").printed();
const KERNEL1: Key = Key::int("kernel1", 3, 1, MOST, "height of the window");
const STRIDE0: Key = Key::int("stride0", 1, 1, MOST, "how far the window moves across");
const STRIDE1: Key = Key::int("stride1", 1, 0, MOST, "how far it moves down");
const PAD0: Key = Key::int("pad0", 0, 0, MOST, "columns added on each side");
const PAD1: Key = Key::int("pad1", 0, 0, MOST, "rows added on each side");
const DILATION0: Key = Key::int("dilation0", 1, 1, MOST, "columns from one tap to the next");
const DILATION1: Key = Key::int("dilation1", 1, 0, MOST, "rows from one tap to the next");
const FILTERS: Key = Key::size("filters", 1, "channels of the result").with_role(Role::Rows);
const TYPE_KERNEL: Key =
    Key::dtype("type_kernel", DType::F32, &[DType::F32, DType::F16], "type of the kernel").printed();

/// How often a window fits along one dimension.
fn places(case: &Case, [size, kernel, stride, pad, dilation]: [&str; 5]) -> usize {
    let dilation = if case.get(dilation).is_some() { case.size(dilation) } else { 1 };
    let room = (case.size(size) + 2 * case.size(pad)).checked_sub(dilation * (case.size(kernel) - 1) + 1);
    room.and_then(|room| room.checked_div(case.size(stride))).filter(|_| dilation > 0).map_or(0, |moves| moves + 1)
}

fn across(case: &Case) -> usize {
    places(case, ["d", "kernel0", "stride0", "pad0", "dilation0"])
}

fn down(case: &Case) -> usize {
    places(case, ["n", "kernel1", "stride1", "pad1", "dilation1"])
}

/// For an op that goes through each window of each channel once.
fn work_by_channel(case: &Case) -> f64 {
    volume(&[across(case), down(case)]) * volume(&case.sizes(["kernel0", "kernel1", "batch", "outer"]))
}

const GEOMETRY: &[Param] = &[
    Param::Int("stride0"),
    Param::Int("stride1"),
    Param::Int("pad0"),
    Param::Int("pad1"),
    Param::Int("dilation0"),
    Param::Int("dilation1"),
];
const CONVOLUTION: &[Argument] = &[Source(0), Source(1), Int(0), Int(1), Int(2), Int(3), Int(4), Int(5)];

/// Windows that keep the size, that halve it, that cut patches, and that reach with gaps.
fn windows() -> Vec<Keys> {
    vec![
        keys![pad0 = 1, pad1 = 1],
        keys![stride0 = 2, stride1 = 2, pad0 = 1, pad1 = 1],
        keys![n = 12, kernel0 = 4, kernel1 = 4, stride0 = 4, stride1 = 4],
        keys![kernel0 = 1, kernel1 = 1],
        keys![n = 9, kernel0 = 5, kernel1 = 2, stride1 = 3, pad0 = 2, dilation0 = 2, dilation1 = 3],
    ]
}

/// Kernels multiply in f16, whose range is judged only in `mul_mat`.
const fn within_f16(operand: Operand) -> Operand {
    operand.scaled_within(-4, 4)
}

const fn kernel(sizes: [Size; 4]) -> Operand {
    within_f16(Operand::new("kernel", Typed::Of("type_kernel"), sizes, Freedom::Contiguous).filled_by(profile::small))
}

fn is_planar(case: &Case) -> bool {
    case.choice("dims") == "2"
}

fn if_planar(case: &Case, planar: usize, linear: usize) -> usize {
    if is_planar(case) { planar } else { linear }
}

/// Each place of the window as a row, which makes a convolution a product. In one dimension `n` counts the channels and
/// `batch` the signals.
pub(crate) const IM2COL: Entry = Entry {
    name: "im2col",
    keys: &[
        FLOATS,
        TYPE_KERNEL,
        Key::dtype("type_to", DType::F32, &[DType::F32, DType::F16], "type of the result").printed(),
        Key::choice("dims", &["2", "1"], "dimensions that the window moves in").printed(),
        D,
        N,
        BATCH,
        OUTER,
        Key::size("filters", 1, "the kernel's last size, which changes nothing"),
        KERNEL0,
        KERNEL1,
        STRIDE0,
        STRIDE1,
        PAD0,
        PAD1,
        DILATION0,
        DILATION1,
    ],
    operands: &[
        kernel([
            Of("kernel0"),
            From(|case| if_planar(case, case.size("kernel1"), case.size("n"))),
            From(|case| if_planar(case, case.size("batch"), case.size("filters"))),
            From(|case| if_planar(case, case.size("filters"), 1)),
        ])
        .unread(),
        x(Freedom::Matrices),
    ],
    params: &[
        GEOMETRY[0],
        GEOMETRY[1],
        GEOMETRY[2],
        GEOMETRY[3],
        GEOMETRY[4],
        GEOMETRY[5],
        Param::Choice("dims", &[1, 0]),
    ],
    result: Shape(
        Typed::Of("type_to"),
        [
            From(|case| {
                case.size("kernel0") * if_planar(case, case.size("kernel1") * case.size("batch"), case.size("n"))
            }),
            From(across),
            From(|case| if_planar(case, down(case), case.size("batch"))),
            Of("outer"),
        ],
    ),
    calls: &[Call::new(&[Source(0), Source(1), Int(0), Int(1), Int(2), Int(3), Int(4), Int(5), Flag(6), ResultType])],
    check: |case| {
        require(is_planar(case) || case.size("outer") == 1, || "dims=1 has no fourth dimension")?;
        require(is_planar(case) || case.size("pad1") == 0, || "dims=1 has no pad1")?;
        require(
            case.dtype("type") == DType::F32 || case.dtype("type_to") == DType::F16,
            || "an f16 x needs type_to=f16",
        )
    },
    samples: || {
        let halves = keys![type_kernel = DType::F16, type_to = DType::F16];
        let linear = [keys![pad0 = 1], keys![stride0 = 2, pad0 = 1, ..halves]]
            .map(|keys| keys![dims = 1, stride1 = 0, dilation1 = 0, ..keys]);
        let typed =
            windows().into_iter().enumerate().map(|(turn, keys)| if turn % 2 == 0 { keys.and(&halves) } else { keys });
        typed.chain(linear).collect()
    },
    describe: |node| match (node.sources[0].shape, node.params.int(6)) {
        ([_, kernel1, _, filters], 1) => keys![kernel1, filters],
        ([_, _, filters, _], _) => keys![filters],
    },
    since: |case| {
        let is_narrowed = case.dtype("type_to") == DType::F16 && case.dtype("type_kernel") == DType::F32;
        newer(is_narrowed, [0, 25, 0]).max(newer(case.dtype("type") == DType::F16, [0, 12, 0]))
    },
    ..Entry::BASE
};

pub(crate) const CONV_2D: Entry = Entry {
    name: "conv_2d",
    keys: &[
        TYPE_KERNEL,
        D,
        N,
        BATCH,
        OUTER,
        FILTERS,
        KERNEL0,
        KERNEL1,
        STRIDE0,
        STRIDE1,
        PAD0,
        PAD1,
        DILATION0,
        DILATION1,
    ],
    operands: &[
        Operand { freedom: Freedom::Permuted, ..kernel([Of("kernel0"), Of("kernel1"), Of("batch"), Of("filters")]) },
        within_f16(x_f32(Freedom::Any)),
    ],
    params: GEOMETRY,
    result: Shape(F32, [From(across), From(down), Of("filters"), Of("outer")]),
    calls: &[Call::named("conv_2d_direct", CONVOLUTION)],
    work: |case| {
        volume(&[across(case), down(case), case.size("filters"), case.size("outer")])
            * volume(&case.sizes(["kernel0", "kernel1", "batch"]))
    },
    samples: windows,
    ..Entry::BASE
};

/// A convolution of each channel with a kernel of its own.
pub(crate) const CONV_2D_DW: Entry = Entry {
    name: "conv_2d_dw",
    keys: &[TYPE_KERNEL, D, N, BATCH, OUTER, KERNEL0, KERNEL1, STRIDE0, STRIDE1, PAD0, PAD1, DILATION0, DILATION1],
    operands: &[kernel([Of("kernel0"), Of("kernel1"), ONE, Of("batch")]), x_f32(Freedom::Contiguous)],
    params: GEOMETRY,
    result: Shape(F32, [From(across), From(down), Of("batch"), Of("outer")]),
    calls: &[Call::named("conv_2d_dw_direct", CONVOLUTION)],
    work: work_by_channel,
    samples: windows,
    ..Entry::BASE
};

/// How long a signal becomes when each of so many steps is spread over a window.
fn spread(case: &Case, steps: &str) -> usize {
    (case.size(steps) - 1) * case.size("stride0") + case.size("kernel0")
}

/// `x` is `[d, n]`: steps and channels.
pub(crate) const CONV_TRANSPOSE_1D: Entry = Entry {
    name: "conv_transpose_1d",
    keys: &[TYPE_KERNEL, D, N, FILTERS, KERNEL0, STRIDE0],
    operands: &[
        kernel([Of("kernel0"), Of("filters"), Of("n"), ONE]),
        within_f16(Operand::new("x", F32, [Of("d"), Of("n"), ONE, ONE], Freedom::Contiguous)),
    ],
    params: &[Param::Int("stride0"), Param::Unused, Param::From(|_| 1)],
    result: Shape(F32, [From(|case| spread(case, "d")), Of("filters"), ONE, ONE]),
    calls: &[Call::new(&[Source(0), Source(1), Int(0), Int(1), Int(2)])],
    work: |case| volume(&case.sizes(["d", "n", "filters", "kernel0"])),
    samples: || vec![keys![], keys![kernel0 = 4, stride0 = 2], keys![kernel0 = 2, stride0 = 3]],
    ..Entry::BASE
};

fn describe_columns(node: &Outline) -> Keys {
    keys![kernel0 = node.sources[0].shape[0].checked_div(node.params.size(1)).unwrap_or(0)]
}

/// Adds up the overlapping windows of a transposed convolution. `x` has a row for each of `n` steps.
pub(crate) const COL2IM_1D: Entry = Entry {
    name: "col2im_1d",
    keys: &[super::arithmetic::TYPE_X, N, Key::size("filters", 3, "channels of the result"), KERNEL0, STRIDE0, PAD0],
    operands: &[Operand::new(
        "x",
        TYPE,
        [From(|case| case.size("kernel0") * case.size("filters")), Of("n"), ONE, ONE],
        Freedom::Contiguous,
    )],
    params: &[Param::Int("stride0"), Param::Int("filters"), Param::Int("pad0")],
    result: Shape(
        TYPE,
        [From(|case| spread(case, "n").saturating_sub(2 * case.size("pad0"))), Of("filters"), ONE, ONE],
    ),
    calls: &[Call::new(&[Source(0), Int(0), Int(1), Int(2)])],
    samples: || vec![keys![], keys![kernel0 = 8, stride0 = 4, pad0 = 2, filters = 33], keys![kernel0 = 2, stride0 = 3]],
    describe: describe_columns,
    ..Entry::BASE
};

const POOLING: Key = Key::choice("pool", &["avg", "max"], "what is kept of a window").printed();

/// An average leaves the padding out.
pub(crate) const POOL_1D: Entry = Entry {
    name: "pool_1d",
    keys: &[POOLING, D, N, BATCH, OUTER, KERNEL0, STRIDE0, PAD0],
    operands: &[x_f32(Freedom::EvenRows)],
    params: &[Param::Choice("pool", &[1, 0]), Param::Int("kernel0"), Param::Int("stride0"), Param::Int("pad0")],
    result: Shape(F32, [From(across), Of("n"), Of("batch"), Of("outer")]),
    calls: &[Call::new(&[Source(0), Int(0), Int(1), Int(2), Int(3)])],
    samples: || {
        vec![keys![kernel0 = 2, stride0 = 2], keys![pad0 = 1], keys![pool = "max", kernel0 = 5, stride0 = 3, pad0 = 2]]
    },
    since: |case| newer(case.size("pad0") > 0 || case.size("kernel0") != case.size("stride0"), [0, 9, 6]),
    ..Entry::BASE
};

/// An average counts the padding as zeros.
pub(crate) const POOL_2D: Entry = Entry {
    name: "pool_2d",
    keys: &[POOLING, D, N, BATCH, OUTER, KERNEL0, KERNEL1, STRIDE0, STRIDE1, PAD0, PAD1],
    operands: &[x_f32(Freedom::Contiguous)],
    params: &[
        Param::Choice("pool", &[1, 0]),
        Param::Int("kernel0"),
        Param::Int("kernel1"),
        Param::Int("stride0"),
        Param::Int("stride1"),
        Param::Int("pad0"),
        Param::Int("pad1"),
    ],
    result: Shape(F32, [From(across), From(down), Of("batch"), Of("outer")]),
    calls: &[Call::new(&[Source(0), Int(0), Int(1), Int(2), Int(3), Int(4), IntAsReal(5), IntAsReal(6)])],
    work: work_by_channel,
    samples: || {
        let uneven = keys![n = 9, kernel0 = 5, kernel1 = 2, stride1 = 3, pad0 = 2];
        vec![
            keys![n = 6, kernel0 = 2, kernel1 = 2, stride0 = 2, stride1 = 2],
            keys![pad0 = 1, pad1 = 1],
            keys![pool = "max", ..uneven],
            uneven,
        ]
    },
    ..Entry::BASE
};

const FILTERINGS: &[&str] =
    &["nearest", "bilinear", "bicubic", "bilinear_aligned", "bicubic_aligned", "bilinear_antialias"];

/// Resizes the first two dimensions with a filter, and the others to the nearest index.
pub(crate) const UPSCALE: Entry = Entry {
    name: "upscale",
    keys: &[
        Key::choice("mode", FILTERINGS, "the filter; aligned keeps the corners").printed(),
        D,
        N,
        BATCH,
        OUTER,
        TO_KEYS[0],
        TO_KEYS[1],
        TO_KEYS[2],
        TO_KEYS[3],
    ],
    operands: &[Operand::new("x", F32, SIZES, Freedom::Any)],
    params: &[Param::Choice("mode", &[0, 1, 2, 0x101, 0x102, 0x201])],
    result: Shape(F32, TO_SIZES),
    calls: &[Call::named(
        "interpolate",
        &[Source(0), ResultSize(0), ResultSize(1), ResultSize(2), ResultSize(3), Int(0)],
    )],
    work: |case| 100.0 * volume(&Shape(F32, TO_SIZES).sizes(case)),
    samples: || {
        let smaller = FILTERINGS.iter().map(|mode| keys![mode, n = 9, d_to = 17, n_to = 4]);
        [keys![n = 5, d_to = 80, n_to = 13]].into_iter().chain(smaller).collect()
    },
    since: |case| newer(case.choice("mode") == "bilinear_antialias", [0, 9, 5]),
    ..Entry::BASE
};
