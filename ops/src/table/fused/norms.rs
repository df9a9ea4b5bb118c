//! Norms with what comes before and after them, up to the write into the KV cache.

use super::copied_out;
use crate::{
    Case, CaseError, DType, Key, Keys, Op, Role,
    data::{Rng, coprime_stride, profile},
    error::require,
    graph::{Builder, Params},
    keys,
    operand::{
        F32, Freedom, I32, ONE, Operand, Shape,
        Size::{self, From, Of, Or},
        TYPE, Typed,
    },
    table::{
        BATCH, D, Entry, N, OUTER, ROPE_MODES, SIZES, Y_KEYS, Y_SIZES, newer, repeated,
        rows::{EPS, GROUPS},
        x_f32,
    },
};

fn eps(case: &Case) -> Params {
    Params::NONE.with_real(0, case.number("eps"))
}

fn check_eps(case: &Case) -> Result<(), CaseError> {
    require(case.number("eps") >= 0.0, || "eps must not be negative")
}

fn norm_fused(builder: &mut Builder) -> usize {
    let case = builder.case;
    let (x, y, z) = (builder.activation("x"), builder.operand("y"), builder.activation("z"));
    let sum = [y, z]
        .into_iter()
        .cycle()
        .take(case.size("adds"))
        .fold(x, |sum, addend| builder.apply(Op::Add, &[sum, addend]));
    let normed = match case.choice("norm") {
        "rms" => builder.node(Op::RmsNorm, &[sum], eps(case)),
        "layer" => builder.node(Op::Norm, &[sum], eps(case)),
        _ => builder.node(
            Op::GroupNorm,
            &[sum],
            Params::NONE.with_int(0, case.int("groups") as i32).with_real(1, case.number("eps")),
        ),
    };
    let last = match case.choice("then") {
        "none" => normed,
        "scale" => builder.scale(normed, case.number("scale")),
        then => {
            let weighted = builder.apply(Op::Mul, &[normed, y]);
            match then {
                "mul" => weighted,
                "mul_add" => builder.apply(Op::Add, &[weighted, z]),
                "mul_residual" => builder.node_in(sum, Op::Add, &[sum, weighted], Params::NONE),
                _ => {
                    let (added, gain) = (builder.apply(Op::Add, &[weighted, z]), builder.operand("gain"));
                    builder.apply(Op::Mul, &[added, gain])
                }
            }
        }
    };
    copied_out(builder, last)
}

/// A norm of `x`, with the weight `y` and the addend `z`.
pub(crate) const NORM_FUSED: Entry = Entry {
    name: "norm_fused",
    keys: &[
        Key::choice("norm", &["rms", "layer", "group"], "the norm").printed(),
        Key::choice(
            "then",
            &["mul_add", "mul", "mul_add_mul", "mul_residual", "scale", "none"],
            "what follows it; mul_residual adds into the norm's own input",
        )
        .printed(),
        Key::int("adds", 0, 0, 8, "additions of y and z in turn that come before it"),
        D,
        N,
        BATCH,
        OUTER,
        Y_KEYS[0],
        Y_KEYS[1],
        Y_KEYS[2],
        Y_KEYS[3],
        repeated("d_z", "d"),
        repeated("n_z", "n"),
        repeated("batch_z", "batch"),
        repeated("outer_z", "outer"),
        GROUPS,
        EPS,
        Key::real("scale", "0.3", "the factor of then=scale"),
    ],
    operands: &[
        x_f32(Freedom::Rows).filled_by(profile::shifted),
        Operand::new("y", F32, Y_SIZES, Freedom::Rows),
        Operand::new(
            "z",
            F32,
            [Or("d_z", "d"), Or("n_z", "n"), Or("batch_z", "batch"), Or("outer_z", "outer")],
            Freedom::Rows,
        ),
        Operand::new("gain", F32, [ONE; 4], Freedom::Contiguous).only_if(|case| case.choice("then") == "mul_add_mul"),
    ],
    result: Shape(F32, SIZES),
    group: Some(norm_fused),
    check: |case| {
        let is_copied = case.view_of("x").is_none() || case.size("adds") > 0;
        require(
            is_copied || case.choice("then") != "mul_residual",
            || "then=mul_residual needs adds, or an x that is no view",
        )?;
        let is_even = case.choice("norm") != "group" || case.size("batch").is_multiple_of(case.size("groups"));
        require(is_even || case.size("outer") == 1, || "with outer above 1, batch must be a multiple of groups")?;
        check_eps(case)
    },
    samples: || {
        let weight = keys![n_y = 1, batch_y = 1, outer_y = 1];
        let after_adds = [(1, "mul"), (2, "mul_add"), (3, "none")]
            .map(|(adds, then)| keys![adds, then, d = 2048, n = 1, batch = 1, outer = 1]);
        let layer = ["mul", "scale"].map(|then| keys![norm = "layer", then, ..weight]);
        [weight.clone(), keys![norm = "group", batch = 4]].into_iter().chain(after_adds).chain(layer).collect()
    },
    ..Entry::BASE
};

fn rope_mode(case: &Case) -> Option<i32> {
    ROPE_MODES.iter().find(|(name, _)| *name == case.choice("rope")).map(|(_, mode)| *mode)
}

fn has_sections(case: &Case) -> bool {
    rope_mode(case) >= Some(8)
}

fn rope_params(case: &Case, mode: i32) -> Params {
    let d = case.int("d") as i32;
    let (dims, sections) = match case.choice("rope") {
        "vision" => (d / 2, [d / 4, d / 4, 0, 0]),
        _ if has_sections(case) => (d, [d / 6, d / 6, d / 2 - d / 6 * 2, 0]),
        _ => (d, [0; 4]),
    };
    let mut params = Params::NONE.with_int(1, dims).with_int(2, mode);
    // The base, no stretch, and YaRN's usual turns, which have no effect without it.
    for (index, value) in (5..).zip([10_000.0, 1.0, 0.0, 1.0, 32.0, 1.0]) {
        params = params.with_real(index, value);
    }
    params.0[11..15].copy_from_slice(&sections);
    params
}

fn rope_fused(builder: &mut Builder) -> usize {
    let case = builder.case;
    let mut last = builder.activation("x");
    let weight = builder.has("weight").then(|| builder.operand("weight"));
    let positions = builder.has("positions").then(|| builder.operand("positions"));
    let cache = builder.has("cache").then(|| (builder.operand("ids"), builder.destination("cache")));
    if case.is_on("adds") {
        let addends = ["y", "z"].map(|name| builder.activation(name));
        last = addends.into_iter().fold(last, |sum, addend| builder.apply(Op::Add, &[sum, addend]));
    }
    if case.is_on("norm") {
        last = builder.node(Op::RmsNorm, &[last], eps(case));
    }
    if let Some(weight) = weight {
        last = builder.apply(Op::Mul, &[last, weight]);
    }
    if let Some((positions, mode)) = positions.zip(rope_mode(case)) {
        last = builder.node(Op::Rope, &[last, positions], rope_params(case, mode));
    }
    let Some((ids, cache)) = cache else { return copied_out(builder, last) };
    let rows = builder.part(last, [case.size("d") * case.size("heads"), case.size("n"), 1, 1], 0);
    builder.node_in(cache, Op::SetRows, &[rows, ids, cache], Params::NONE)
}

fn writes_cache(case: &Case) -> bool {
    case.is_on("cache")
}

/// Twice the tokens, and one more.
fn cells(case: &Case) -> usize {
    2 * case.size("n") + 1
}

fn distinct_cells(case: &Case, _: usize, rng: &mut Rng, row: &mut [f64]) {
    let (first, stride) = (rng.below(cells(case)), coprime_stride(cells(case)));
    row.iter_mut().enumerate().for_each(|(token, id)| *id = ((first + token * stride) % cells(case)) as f64);
}

fn if_whole(case: &Case, key: &str) -> usize {
    if case.choice("weight") == "whole" { case.size(key) } else { 1 }
}

const HEADS: [Size; 4] = [Of("d"), Of("heads"), Of("n"), Of("seqs")];

const fn addend(name: &'static str) -> Operand {
    let operand = Operand::new(name, F32, [Of("d"), Of("heads"), Of("n"), ONE], Freedom::Rows);
    operand.scaled_within(-4, 4).only_if(|case| case.is_on("adds"))
}

fn rope_samples() -> Vec<Keys> {
    let plain = keys![norm = false, weight = "none"];
    let mut samples = vec![
        keys![],
        keys![cache = false],
        keys![rope = "none", weight = "none"],
        keys![rope = "normal", cache = false],
    ];
    samples.extend(ROPE_MODES.map(|(rope, _)| keys![rope, ..plain]));
    samples
}

/// A key's way into the cache: its norm and weight, rope, and the write. Any of them can be left out.
pub(crate) const ROPE_FUSED: Entry = Entry {
    name: "rope_fused",
    keys: &[
        Key::dtype("type", DType::F16, &[DType::F16, DType::F32, DType::BF16], "type of the cache").printed(),
        Key::size("d", 64, "head size").with_role(Role::Depth).printed(),
        Key::size("heads", 1, "heads").with_role(Role::Batch),
        N,
        Key::SEQS,
        Key::choice("adds", &["no", "yes"], "y and z are added to x before all else"),
        Key::choice("norm", &["yes", "no"], "rms_norm comes first"),
        Key::choice("weight", &["row", "whole", "none"], "the shape of the norm's weight"),
        Key::choice("rope", &["neox", "normal", "mrope", "imrope", "vision", "none"], "the mode of rope").printed(),
        Key::choice("cache", &["yes", "no"], "set_rows comes last"),
        Key::dtype("type_ids", DType::I64, &[DType::I64, DType::I32], "type of the row numbers"),
        EPS,
    ],
    operands: &[
        // An f16 cache holds no more.
        Operand::new("x", F32, HEADS, Freedom::Rows).scaled_within(-4, 4),
        addend("y"),
        addend("z"),
        Operand::new(
            "weight",
            F32,
            [Of("d"), From(|case| if_whole(case, "heads")), From(|case| if_whole(case, "n")), ONE],
            Freedom::Rows,
        )
        .scaled_within(-4, 4)
        .only_if(|case| case.choice("weight") != "none"),
        Operand::new(
            "positions",
            I32,
            [From(|case| case.size("n") * if has_sections(case) { 4 } else { 1 }), ONE, ONE, ONE],
            Freedom::Contiguous,
        )
        .unscaled()
        .filled_by(|_, _, rng, row| row.fill_with(|| rng.below(512) as f64))
        .only_if(|case| rope_mode(case).is_some()),
        Operand::new("ids", Typed::Of("type_ids"), [Of("n"), ONE, ONE, ONE], Freedom::Contiguous)
            .unscaled()
            .filled_by(distinct_cells)
            .only_if(writes_cache),
        Operand::new(
            "cache",
            TYPE,
            [From(|case| case.size("d") * case.size("heads")), From(cells), ONE, ONE],
            Freedom::EvenRows,
        )
        .unread()
        .only_if(writes_cache),
    ],
    result: Shape(F32, HEADS),
    group: Some(rope_fused),
    check: |case| {
        let step = if case.choice("rope") == "vision" { 4 } else { 2 };
        let is_long_enough = case.size("d").is_multiple_of(step) && (case.size("d") >= 6 || !has_sections(case));
        require(rope_mode(case).is_none() || is_long_enough, || "d must be even, and leave a pair for each section")?;
        require(case.is_on("norm") || rope_mode(case).is_some(), || "it needs a norm or rope")?;
        require(!writes_cache(case) || case.size("seqs") == 1, || "the cache takes one sequence")?;
        check_eps(case)
    },
    samples: rope_samples,
    since: |case| newer(case.choice("rope") == "imrope", [0, 9, 4]),
    ..Entry::BASE
};

/// Several `l2_norm`s in a row, on parts of one tensor, as DeltaNet has for its queries and keys. Their results are added.
pub(crate) const L2_NORM_BATCH: Entry = Entry {
    name: "l2_norm_batch",
    keys: &[
        Key::int("count", 2, 2, 8, "norms").printed(),
        D,
        N,
        BATCH,
        OUTER,
        Key::choice("parts", &["views", "copies"], "what the norms read"),
        EPS,
    ],
    operands: &[Operand::new(
        "x",
        F32,
        [Of("d"), From(|case| case.size("n") * case.size("count")), Of("batch"), Of("outer")],
        Freedom::Rows,
    )],
    result: Shape(F32, SIZES),
    group: Some(|builder| {
        let (case, x) = (builder.case, builder.activation("x"));
        let (shape, [_, strides @ ..]) = (Shape(F32, SIZES).sizes(case), builder.layout(x).strides);
        let mut parts: Vec<usize> = (0..case.size("count"))
            .map(|index| builder.view(x, shape, strides, index * shape[1] * strides[0]))
            .collect();
        if case.choice("parts") == "copies" {
            parts = parts.into_iter().map(|part| builder.apply(Op::Cont, &[part])).collect();
        }
        let norms: Vec<usize> = parts.into_iter().map(|part| builder.node(Op::L2Norm, &[part], eps(case))).collect();
        let sum = norms[1..].iter().fold(norms[0], |sum, &norm| builder.apply(Op::Add, &[sum, norm]));
        copied_out(builder, sum)
    }),
    check: check_eps,
    samples: || vec![keys![], keys![count = 5, d = 128]],
    ..Entry::BASE
};
