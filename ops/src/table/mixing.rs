//! DeepSeek's indexer, and the hyper-connections that mix several residual streams.

use super::{
    Argument::{Int, Real, Source},
    Call, D, Entry, N, Param, repeated,
};
use crate::{
    DType, Key, Role,
    data::profile,
    error::require,
    keys,
    operand::{
        F32, Freedom, ONE, Operand, Shape,
        Size::{From, Is, Of, Or},
        TYPE, Typed,
    },
    problem::volume,
};

/// Each key's score: `mask + sum over heads of weights * relu(q . k)`.
pub(crate) const LIGHTNING_INDEXER: Entry = Entry {
    name: "lightning_indexer",
    keys: &[
        Key::dtype("type", DType::F16, &DType::CACHE, "type of the keys").printed(),
        Key::size("d", 128, "head size").with_role(Role::Depth).printed(),
        Key::size("heads", 32, "heads").with_role(Role::Batch).printed(),
        N,
        Key::size("kv", 40, "context length").with_role(Role::Context).printed(),
        Key::SEQS,
        repeated("seqs_mask", "seqs"),
    ],
    operands: &[
        // Kernels multiply in f16, whose range is judged only in `mul_mat`.
        Operand::new("q", F32, [Of("d"), Of("heads"), Of("n"), Of("seqs")], Freedom::Rows).scaled_within(-4, 4),
        Operand::new("k", TYPE, [Of("d"), ONE, Of("kv"), Of("seqs")], Freedom::Rows).scaled_within(-4, 4),
        Operand::new("weights", F32, [Of("heads"), Of("n"), ONE, Of("seqs")], Freedom::Rows),
        Operand::new("mask", Typed::Is(DType::F16), [Of("kv"), Of("n"), ONE, Or("seqs_mask", "seqs")], Freedom::Rows)
            .unscaled()
            .filled_by(profile::mask),
    ],
    result: Shape(F32, [Of("kv"), Of("n"), ONE, Of("seqs")]),
    calls: &[Call::new(&[Source(0), Source(1), Source(2), Source(3)])],
    work: |case| volume(&case.sizes(["d", "heads", "n", "kv", "seqs"])),
    samples: || vec![keys![], keys![heads = 64, kv = 9], keys![d = 64, heads = 4]],
    ..Entry::BASE
};

/// A 4 by 4 matrix for each token: the softmax of the last 16 of its `mixes`, made doubly stochastic by Sinkhorn's steps.
pub(crate) const DSV4_HC_COMB: Entry = Entry {
    name: "dsv4_hc_comb",
    keys: &[
        N,
        Key::int("steps", 20, 1, 64, "how often the columns are normalized").printed(),
        Key::number("eps", "1e-6", "what is added to each weight and each sum"),
        Key::int("scales", 3, 3, 64, "values in scale, of which the third is used"),
    ],
    operands: &[
        Operand::new("mixes", F32, [Is(24), Of("n"), ONE, ONE], Freedom::Any).scaled_within(-24, 2),
        Operand::new("scale", F32, [Of("scales"), ONE, ONE, ONE], Freedom::Contiguous)
            .filled_by(profile::small)
            .scaled_within(-24, 2),
        Operand::new("base", F32, [Is(24), ONE, ONE, ONE], Freedom::Contiguous)
            .filled_by(profile::small)
            .scaled_within(-24, 2),
    ],
    params: &[Param::Real("eps"), Param::Int("steps")],
    result: Shape(F32, [Is(4), Is(4), Of("n"), ONE]),
    calls: &[Call::new(&[Source(0), Source(1), Source(2), Real(0), Int(1)])],
    check: |case| require(case.number("eps") > 0.0, || "eps must be positive"),
    work: |case| 64.0 * volume(&case.sizes(["n", "steps"])),
    samples: || vec![keys![], keys![steps = 1], keys![steps = 2, eps = 1e-2]],
    ..Entry::BASE
};

const STREAMS: Key = Key::size("streams", 4, "residual streams").printed();

/// The weighted sum of a token's streams. With `gated`, each value has a weight of its own, which goes through a sigmoid.
pub(crate) const DSV4_HC_PRE: Entry = Entry {
    name: "dsv4_hc_pre",
    keys: &[
        D,
        STREAMS,
        N,
        Key::choice("gated", &["no", "yes"], "a gate for each value"),
        Key::real("scale", "1", "the factor on a gated sum"),
    ],
    operands: &[
        Operand::new("x", F32, [Of("d"), Of("streams"), Of("n"), ONE], Freedom::Any),
        Operand::new(
            "weights",
            F32,
            [
                From(|case| case.size(if case.is_on("gated") { "d" } else { "streams" })),
                From(|case| case.size(if case.is_on("gated") { "streams" } else { "n" })),
                From(|case| if case.is_on("gated") { case.size("n") } else { 1 }),
                ONE,
            ],
            Freedom::Any,
        ),
    ],
    params: &[Param::Real("scale"), Param::Choice("gated", &[0, 1])],
    result: Shape(F32, [Of("d"), Of("n"), ONE, ONE]),
    calls: &[
        Call::new(&[Source(0), Source(1)]).implying(&[(0, 1f32.to_bits() as i32)]),
        Call::named("dsv4_hc_pre_gated", &[Source(0), Source(1), Real(0)]).implying(&[(1, 1)]),
    ],
    check: |case| require(case.is_on("gated") || case.number("scale") == 1.0, || "only a gated sum has a scale"),
    samples: || vec![keys![], keys![gated = true, scale = 0.25]],
    ..Entry::BASE
};

/// Each stream becomes `post * x` plus the old streams mixed by `comb`, or without that plus itself.
pub(crate) const DSV4_HC_POST: Entry = Entry {
    name: "dsv4_hc_post",
    keys: &[D, STREAMS, N, Key::choice("comb", &["yes", "no"], "the streams are mixed")],
    operands: &[
        Operand::new("x", F32, [Of("d"), Of("n"), ONE, ONE], Freedom::Any),
        Operand::new("residual", F32, [Of("d"), Of("streams"), Of("n"), ONE], Freedom::Any),
        Operand::new("post", F32, [Of("streams"), Of("n"), ONE, ONE], Freedom::Any),
        Operand::new("comb", F32, [Of("streams"), Of("streams"), Of("n"), ONE], Freedom::Any)
            .only_if(|case| case.is_on("comb")),
    ],
    result: Shape(F32, [Of("d"), Of("streams"), Of("n"), ONE]),
    calls: &[Call::new(&[Source(0), Source(1), Source(2), Source(3)])],
    describe: |node| keys![comb = node.sources.len() > 3],
    ..Entry::BASE
};
