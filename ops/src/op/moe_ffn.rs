//! `moe_ffn`: a whole mixture-of-experts layer as one graph. Each token is routed as in `moe_route`, and gets the
//! weighted sum over its experts of `down * (silu(gate * x) * (up * x))`.
//!
//! Inputs: `gate` and `up` `[k, ff, experts]`; `down [ff, k, experts]`; `x`, f32 `[k, n]`; `logits`, f32
//! `[experts, n]`, far enough apart that the choice is never in doubt. Output: f32 `[k, n]`.

use super::{Spec, moe_route, require_blocks};
use crate::{
    Case, CaseError, Cost, DType, Key, Keys, Layout, Output, Problem, Role, Suite,
    data::{GRAPH_ROUNDS, Rng, Source, activations::Activations, routing},
    keys,
    operand::{F32, Freedom, ONE, Operand, Size::Of, TYPE},
    problem::volume,
    suite::cycle,
};

pub(crate) const SPEC: Spec =
    Spec { name: "moe_ffn", keys: KEYS, operands: OPERANDS, check, cost, generate, suite, ..Spec::BASE };

const KEYS: &[Key] = &[
    Key::weights("type", DType::F32, "type of the weights").printed(),
    Key::N,
    Key::size("k", 256, "hidden size").with_role(Role::Depth).printed(),
    Key::size("ff", 256, "size within an expert").with_role(Role::Depth).printed(),
    routing::EXPERTS,
    routing::USED,
    moe_route::GATING,
    moe_route::NORM,
    moe_route::SCALE,
    routing::ROUTING,
    routing::PLACE,
    Key::THREADS,
    Key::magnitude("mag", "activations are multiplied by 2^mag"),
    Key::data(&["normal"]),
];

const OPERANDS: &[Operand] = &[
    Operand::new("gate", TYPE, [Of("k"), Of("ff"), Of("experts"), ONE], Freedom::Rows).scaled_within(-4, 4),
    Operand::new("up", TYPE, [Of("k"), Of("ff"), Of("experts"), ONE], Freedom::Rows).scaled_within(-4, 4),
    Operand::new("down", TYPE, [Of("ff"), Of("k"), Of("experts"), ONE], Freedom::Rows).scaled_within(-4, 4),
    Operand::new("x", F32, [Of("k"), Of("n"), ONE, ONE], Freedom::Contiguous).unscaled(),
    Operand::new("logits", F32, [Of("experts"), Of("n"), ONE, ONE], Freedom::Contiguous).scaled_within(0, 3),
];

fn check(case: &Case) -> Result<(), CaseError> {
    require_blocks(case, "k", "type")?;
    require_blocks(case, "ff", "type")?;
    routing::check(case)
}

fn cost(case: &Case) -> Cost {
    let [n, k, ff, experts, used] = case.sizes(["n", "k", "ff", "experts", "used"]);
    let values = volume(&[n, used, 3 * (k + ff), GRAPH_ROUNDS]);
    let bytes = 8.0 * volume(&[n, k + experts, GRAPH_ROUNDS]);
    Cost { bytes, values, work: volume(&[3, n, used, k, ff, GRAPH_ROUNDS]) }.with_input(
        case.dtype("type"),
        [k, ff, experts, 3],
        "none",
    )
}

fn generate(case: &Case, rng: Rng) -> Problem {
    let (source, dtype) = (Source::new(case, rng, GRAPH_ROUNDS), case.dtype("type"));
    let [n, k, ff, experts] = case.sizes(["n", "k", "ff", "experts"]);
    let weights = |name, [len, rows]: [usize; 2]| {
        source.fixed().blocks(name, Layout::contiguous(dtype, [len, rows, experts, 1]), "normal", 0).weight()
    };
    let x = Layout::contiguous(DType::F32, [k, n, 1, 1]);
    // Scaled so that the gates stay where SiLU bends.
    let magnitude = case.int("mag") + 2 - i64::from(k.ilog2()) / 2;
    let activations = Activations::new("normal", dtype, k, n, 1.0, magnitude).with_dense_rounds(GRAPH_ROUNDS);
    let pick = routing::picker(case);
    let inputs = vec![
        weights("gate", [k, ff]),
        weights("up", [k, ff]),
        weights("down", [ff, k]),
        activations.input(x, rng.named("x")),
        source.values("logits", Layout::contiguous(DType::F32, [experts, n, 1, 1]), |_, rng, row| {
            row.fill_with(|| -1.0 - 3.0 * rng.uniform());
            pick(rng).into_iter().for_each(|expert| row[expert] = 2.0 * rng.uniform() - 0.5);
        }),
    ];
    Problem { case: case.clone(), inputs, outputs: vec![Output::new("out", x)] }
}

fn suite(suite: Suite) -> Vec<Keys> {
    let mut keys: Vec<Keys> = [
        keys![r#type = DType::F16, n = 9, k = 64, ff = 32],
        keys![r#type = DType::Q4_K, n = 1, k = 256, ff = 256, experts = 4],
    ]
    .into();
    if suite < Suite::Standard {
        return keys;
    }
    let options = [
        keys![gating = "softmax"],
        keys![gating = "sigmoid", scale = 2.5],
        keys![gating = "late_softmax", norm = "no"],
        keys![routing = "same"],
        keys![norm = "no", routing = "skewed"],
    ];
    for (turn, dtype) in DType::WEIGHTS.into_iter().enumerate() {
        let size = dtype.block_len().max(64);
        for (turn, n) in [(turn, 1), (turn + 2, cycle(&[2, 9, 33, 8], turn))] {
            keys.push(keys![r#type = dtype, n, k = size, ff = size, experts = 4, used = 2, ..cycle(&options, turn)]);
        }
    }
    for dtype in [DType::F32, DType::Q8_0] {
        for (turn, n) in [1, 2, 9, 65].into_iter().enumerate() {
            for experts in [
                keys![experts = 256, used = 8],
                keys![experts = 512, used = 10],
                keys![experts = 32, used = 1],
                keys![experts = 64, used = 4, place = "host"],
            ] {
                keys.push(keys![r#type = dtype, n, k = 64, ff = 32, ..experts, ..cycle(&options, turn)]);
            }
        }
    }
    keys
}
