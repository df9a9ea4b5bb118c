//! `ssm_conv`: `out[i, t] = sum over w of x[t + w, i] * kernel[w, i]`, optionally plus a bias and through SiLU.
//!
//! Inputs, all f32: `x [width - 1 + n, d, seqs]` with the history first; `kernel [width, d]`; with
//! `fuse=bias_silu`, `bias [d]`. Output: `[d, n, seqs]`.

use super::Spec;
use crate::{
    Case, Cost, DType, Key, Keys, Layout, Output, Problem, Role, Suite,
    data::{GRAPH_ROUNDS, Rng, Source},
    keys,
    operand::{
        F32, Freedom, ONE, Operand,
        Size::{From, Of},
    },
    suite::cycle,
};

pub(crate) const SPEC: Spec =
    Spec { name: "ssm_conv", keys: KEYS, operands: OPERANDS, cost, generate, suite, ..Spec::BASE };

const FUSIONS: &[&str] = &["none", "silu", "bias_silu"];

const KEYS: &[Key] = &[
    Key::size("d", 256, "channels").with_role(Role::Depth).printed(),
    Key::int("width", 4, 1, 64, "taps of the kernel").printed(),
    Key::N,
    Key::SEQS,
    Key::choice("fuse", FUSIONS, "the ops that follow it in one graph"),
    Key::THREADS,
    Key::data(&["normal", "outliers"]),
];

const OPERANDS: &[Operand] = &[
    Operand::new(
        "x",
        F32,
        [From(|case| case.size("width") - 1 + case.size("n")), Of("d"), Of("seqs"), ONE],
        Freedom::Matrices,
    ),
    Operand::new("kernel", F32, [Of("width"), Of("d"), ONE, ONE], Freedom::Contiguous),
    Operand::new("bias", F32, [Of("d"), ONE, ONE, ONE], Freedom::Contiguous)
        .only_if(|case| case.choice("fuse") == "bias_silu"),
];

/// Whether the result of an `ssm_conv` case goes through SiLU.
pub fn has_silu(case: &Case) -> bool {
    case.choice("fuse") != "none"
}

fn cost(case: &Case) -> Cost {
    let [d, width, n, seqs] = case.sizes(["d", "width", "n", "seqs"]);
    Cost::elementwise([width + n, d, seqs, 1], "none")
}

fn generate(case: &Case, rng: Rng) -> Problem {
    let source = Source::new(case, rng, if has_silu(case) { GRAPH_ROUNDS } else { 1 });
    let [d, width, n, seqs] = case.sizes(["d", "width", "n", "seqs"]);
    let outliers = case.choice("data") == "outliers";
    let mut inputs = vec![
        source.values("x", Layout::contiguous(DType::F32, [width - 1 + n, d, seqs, 1]), |_, rng, row| {
            row.fill_with(|| rng.normal() * if outliers && rng.below(16) == 0 { 300.0 } else { 1.0 });
        }),
        source.fixed().normal("kernel", Layout::contiguous(DType::F32, [width, d, 1, 1]), 0.5),
    ];
    if case.choice("fuse") == "bias_silu" {
        inputs.push(source.fixed().normal("bias", Layout::vector(DType::F32, d), 1.0));
    }
    Problem {
        case: case.clone(),
        inputs,
        outputs: vec![Output::new("out", Layout::contiguous(DType::F32, [d, n, seqs, 1]))],
    }
}

fn suite(suite: Suite) -> Vec<Keys> {
    let mut keys: Vec<Keys> =
        [keys![d = 256, width = 4, n = 1], keys![d = 128, width = 4, n = 33, seqs = 2, fuse = "silu"]].into();
    if suite < Suite::Standard {
        return keys;
    }
    let mut turn = 0;
    for n in [1, 2, 3, 8, 31, 32, 33, 64, 65, 513] {
        for fuse in FUSIONS {
            turn += 1;
            // Channels come in whole groups of 128 in every model, and GPU kernels insist on that.
            let (d, width) = (cycle(&[128, 384, 256, 1024], turn), cycle(&[4, 3, 4, 9, 4], turn));
            let data = cycle(&["normal", "outliers"], turn);
            keys.push(keys![d, width, n, seqs = cycle(&[1, 1, 3, 1, 2, 1, 1], turn), fuse, data]);
        }
    }
    let edges = [
        keys![d = 8192, width = 4, n = 9, fuse = "silu"],
        keys![d = 33, width = 4, n = 7, threads = 3],
        keys![d = 1, width = 3, n = 5],
        keys![d = 128, width = 4, n = 8400],
    ];
    keys.extend(edges);
    keys
}
