//! `mul_mat_id`: multiplies each token with the weights of each expert that it is routed to.
//!
//! Inputs: `w [k, m, experts]`; `x`, f32 `[k, 1 or used, n]`; `ids`, i32 `[used, n]`. Output: f32 `[m, used, n]`.

use super::{Spec, require_blocks};
use crate::{
    Case, CaseError, Cost, DType, Key, Keys, Layout, Output, Problem, Role, Suite,
    data::{GRAPH_ROUNDS, Rng, Source, activations::Activations, routing},
    keys,
    operand::{
        F32, Freedom, I32, ONE, Operand,
        Size::{From, Of},
        TYPE,
    },
    problem::volume,
    suite::cycle,
};

pub(crate) const SPEC: Spec =
    Spec { name: "mul_mat_id", keys: KEYS, operands: OPERANDS, check, cost, generate, suite, foreign, ..Spec::BASE };

const KEYS: &[Key] = &[
    Key::weights("type", DType::F32, "type of the weights").printed(),
    Key::size("m", 64, "rows of each expert").with_role(Role::Rows).printed(),
    Key::N,
    Key::size("k", 256, "length of a row").with_role(Role::Depth).printed(),
    routing::EXPERTS,
    routing::USED,
    Key::choice("x", &["shared", "each"], "a token's experts share its activations, or each has its own"),
    routing::ROUTING,
    routing::PLACE,
    Key::view("view_x", &["none", "pad0", "pad1"], "how the activations lie in memory"),
    Key::view("view_ids", &["pad0", "none"], "how the ids lie in memory; llama.cpp's have gaps"),
    Key::THREADS,
    Key::magnitude("mag", "activations are multiplied by 2^mag"),
    Key::magnitude("mag_w", "weights are multiplied by 2^mag_w"),
    Key::data(Activations::PROFILES),
];

const OPERANDS: &[Operand] = &[
    Operand::new("w", TYPE, [Of("k"), Of("m"), Of("experts"), ONE], Freedom::Rows).unscaled(),
    Operand::new("x", F32, [Of("k"), From(|case| shapes(case)[1][1]), Of("n"), ONE], Freedom::Rows)
        .viewed_by("view_x")
        .unscaled(),
    Operand::new("ids", I32, [Of("used"), Of("n"), ONE, ONE], Freedom::Rows).viewed_by("view_ids").unscaled(),
];

/// Whether a `mul_mat_id` or `moe_ffn` case keeps its experts in host memory.
pub fn is_offloaded(case: &Case) -> bool {
    case.choice("place") == "host"
}

fn check(case: &Case) -> Result<(), CaseError> {
    require_blocks(case, "k", "type")?;
    routing::check(case)
}

/// The shapes of `w`, `x` and the output.
fn shapes(case: &Case) -> [[usize; 4]; 3] {
    let [m, n, k, experts, used] = case.sizes(["m", "n", "k", "experts", "used"]);
    [[k, m, experts, 1], [k, if case.choice("x") == "each" { used } else { 1 }, n, 1], [m, used, n, 1]]
}

fn activations(case: &Case) -> Activations {
    let [[k, ..], [_, rows, n, _], out] = shapes(case);
    // Each round routes anew, which is what shows a scheduler that keeps the last round's experts.
    let dense_rounds = if is_offloaded(case) { GRAPH_ROUNDS } else { 1 };
    Activations::new(case.choice("data"), case.dtype("type"), k, rows * n, volume(&out) * k as f64, case.int("mag"))
        .with_dense_rounds(dense_rounds)
}

fn cost(case: &Case) -> Cost {
    let ([w, x, out], rounds) = (shapes(case), activations(case).rounds());
    let outputs = volume(&out) * rounds as f64;
    Cost {
        bytes: 8.0 * outputs,
        values: outputs * (1.0 + w[0] as f64 / w[1] as f64 / 2.0),
        work: outputs * w[0] as f64,
    }
    .with_input(case.dtype("type"), w, "none")
    .with_input(DType::I32, [out[1], out[2], rounds, 1], case.choice("view_ids"))
    .with_input(DType::F32, [x[0], x[1], x[2], rounds], case.choice("view_x"))
}

fn generate(case: &Case, rng: Rng) -> Problem {
    let ([w, x, out], activations) = (shapes(case), activations(case));
    let source = Source::new(case, rng.at(w[0]), activations.rounds());
    let x = Layout::view(DType::F32, x, case.choice("view_x"));
    let pick = routing::picker(case);
    let inputs = vec![
        source
            .fixed()
            .blocks("w", Layout::contiguous(case.dtype("type"), w), case.choice("data"), case.int("mag_w"))
            .weight(),
        activations.input(x, rng.named("x")),
        source.deferred(
            "ids",
            Layout::view(DType::I32, [out[1], out[2], 1, 1], case.choice("view_ids")),
            move |_, _, rng, row| {
                row.iter_mut().zip(pick(rng)).for_each(|(id, expert)| *id = expert as f64);
            },
        ),
    ];
    Problem { case: case.clone(), inputs, outputs: vec![Output::new("out", Layout::contiguous(DType::F32, out))] }
}

fn keys_of(dtype: DType, turn: usize, suite: Suite) -> Vec<Keys> {
    let block = dtype.block_len();
    let [short, long] = [256, 512].map(|k: usize| k.next_multiple_of(block));
    let mut keys = vec![keys![m = 16, n = cycle(&[1, 9], turn), k = short, experts = 4, used = 2, data = "exact"]];
    if suite >= Suite::Standard {
        let odd = if block == 1 { 66 } else { 3 * block };
        for (step, n) in [1, 2, 4, 8, 9, 17, 33, 129].into_iter().enumerate() {
            let turn = turn + step;
            let (m, k) = (cycle(&[32, 33, 48, 7, 80], turn), cycle(&[short, odd, long], turn));
            let experts = cycle(
                &[
                    keys![experts = 8, used = 2],
                    keys![experts = 4, used = 4],
                    keys![experts = 16, used = 6],
                    keys![experts = 5, used = 1],
                ],
                turn,
            );
            let (x, routing) = (cycle(&["shared", "each"], turn / 2), cycle(&["even", "skewed", "same"], step));
            keys.push(keys![m, n, k, ..experts, x, routing, data = "exact"]);
        }
        keys.extend([
            keys![m = 32, n = 1, k = 4 * short, experts = 8, used = 2, data = "normal"],
            keys![m = 32, n = 33, k = 4 * short, experts = 8, used = 2, data = "normal"],
            keys![m = 16, n = 9, k = 8 * short, experts = 4, used = 2, x = "each", data = "outliers"],
            keys![
                m = 16,
                n = 5,
                k = short,
                experts = 4,
                used = 2,
                x = "each",
                view_x = cycle(&["pad0", "pad1"], turn),
                view_ids = "none",
                data = "exact"
            ],
            keys![
                m = 16,
                n = cycle(&[33, 3], turn),
                k = odd,
                experts = 64,
                used = 2,
                routing = "skewed",
                place = "host",
                data = "normal"
            ],
        ]);
    }
    keys.into_iter().map(|keys| keys![r#type = dtype, ..keys]).collect()
}

fn suite(suite: Suite) -> Vec<Keys> {
    let mut keys: Vec<Keys> =
        DType::WEIGHTS.into_iter().enumerate().flat_map(|(turn, dtype)| keys_of(dtype, turn, suite)).collect();
    if suite >= Suite::Standard {
        for dtype in [DType::F16, DType::Q4_K, DType::MXFP4] {
            let many = [
                keys![n = 1, experts = 256, used = 8, data = "exact"],
                keys![n = 65, experts = 512, used = 10, data = "exact"],
                keys![n = 513, experts = 256, used = 8, routing = "skewed", x = "each", data = "normal"],
                keys![n = 513, experts = 512, used = 10, routing = "same", data = "normal"],
                keys![n = 64, experts = 512, used = 10, place = "host", data = "exact"],
                keys![n = 17, experts = 8, used = 3, threads = 3, data = "exact"],
            ];
            keys.extend(many.map(|keys| keys![r#type = dtype, m = 16, k = 256, ..keys]));
        }
        keys.push(keys![r#type = DType::Q8_0, m = 8, n = 8400, k = 32, experts = 16, used = 8, data = "normal"]);
    }
    keys
}

fn foreign(dtype: DType) -> Vec<Keys> {
    keys_of(dtype, 0, Suite::Standard)
}
