//! `gdn`: the Gated DeltaNet scan.
//!
//! Each value head of each sequence keeps a `d` by `d` state `M`, with `M[j][i]` at `j * d + i`. Each token does
//!
//! ```text
//! M[j][i] *= exp(g), or exp(g[i]) with a gate for each channel
//! M[j][i] += beta * (v[j] - sum over i of M[j][i] * k[i]) * k[i]
//! out[j]   = sum over i of M[j][i] * q[i] / sqrt(d)
//! ```
//!
//! Inputs, all f32: `q` and `k` `[d, kv_heads, n, seqs]`, `v [d, heads, n, seqs]`, `g [1 or d, heads, n, seqs]`,
//! `beta [1, heads, n, seqs]`, `state [d, d, heads, seqs]`. Value head `h` reads head `h mod kv_heads` of q and k.
//! The one output holds `out [d, heads, n, seqs]` and then each snapshot `[d, d, heads, seqs]`: the final state, and
//! the states after each earlier token, newest first.

pub use super::scan::parts;
use super::{Spec, require_multiple, scan};
use crate::{
    Case, CaseError, Cost, DType, Key, Keys, Layout, Output, Problem, Role, Suite,
    data::{Rng, Source, pow2},
    keys,
    operand::{
        F32, Freedom, ONE, Operand,
        Size::{From, Of, Or},
    },
    problem::volume,
    suite::cycle,
};

pub(crate) const SPEC: Spec = Spec {
    name: "gdn",
    aliases: &["gated_delta_net"],
    keys: KEYS,
    operands: OPERANDS,
    check,
    cost,
    generate,
    suite,
    ..Spec::BASE
};

const VIEWS: &[&str] = &["none", "pad0", "pad1", "pad2", "swap12", "window"];

const KEYS: &[Key] = &[
    Key::int("d", 128, 1, 1024, "head size").with_role(Role::Depth).printed(),
    Key::size("heads", 4, "value heads").with_role(Role::Batch).printed(),
    Key::int("kv_heads", 0, 0, i32::MAX as i64, "query and key heads; 0 is one for each value head")
        .with_role(Role::Batch),
    Key::N,
    Key::SEQS,
    scan::SNAPSHOTS,
    scan::PARTS,
    Key::choice("gate", &["scalar", "channel"], "one gate for each head, or for each key channel (KDA)"),
    scan::DECAY_OR_NONE,
    Key::view("view_qk", VIEWS, "how q and k lie in memory"),
    Key::view("view_v", VIEWS, "how v lies in memory"),
    Key::THREADS,
    Key::magnitude("mag", "v and the initial state are multiplied by 2^mag"),
    Key::data(&["normal", "exact", "outliers"]),
];

const OPERANDS: &[Operand] = &[
    Operand::new("q", F32, [Of("d"), Or("kv_heads", "heads"), Of("n"), Of("seqs")], Freedom::Rows).viewed_by("view_qk"),
    Operand::new("k", F32, [Of("d"), Or("kv_heads", "heads"), Of("n"), Of("seqs")], Freedom::Rows)
        .viewed_by("view_qk")
        .scaled_within(-24, 0),
    Operand::new("v", F32, [Of("d"), Of("heads"), Of("n"), Of("seqs")], Freedom::Rows).viewed_by("view_v").unscaled(),
    Operand::new(
        "g",
        F32,
        [From(|case| Params::of(case).gates), Of("heads"), Of("n"), Of("seqs")],
        Freedom::Contiguous,
    ),
    Operand::new("beta", F32, [ONE, Of("heads"), Of("n"), Of("seqs")], Freedom::Contiguous).scaled_within(-24, 0),
    Operand::new("state", F32, [Of("d"), Of("d"), Of("heads"), Of("seqs")], Freedom::Contiguous),
];

/// The sizes of a `gdn` case.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Params {
    /// Head size.
    pub d: usize,
    /// Value heads.
    pub heads: usize,
    /// Query and key heads.
    pub kv_heads: usize,
    /// Tokens in each sequence.
    pub n: usize,
    /// Sequences.
    pub seqs: usize,
    /// Gates for each head and token: 1 or `d`.
    pub gates: usize,
    /// States in the output.
    pub snapshots: usize,
}

impl Params {
    /// Reads them from a `gdn` case.
    pub fn of(case: &Case) -> Params {
        let [d, heads, n, seqs, snapshots] = case.sizes(["d", "heads", "n", "seqs", "snapshots"]);
        let gates = if case.choice("gate") == "channel" { d } else { 1 };
        Params { d, heads, kv_heads: case.size_or("kv_heads", heads), n, seqs, gates, snapshots }
    }

    /// The number of output elements that come before the final state.
    pub fn state_start(&self) -> usize {
        self.d * self.heads * self.n * self.seqs
    }
}

fn check(case: &Case) -> Result<(), CaseError> {
    require_multiple(case, "heads", Params::of(case).kv_heads, "kv_heads")?;
    scan::check(case)
}

fn cost(case: &Case) -> Cost {
    let Params { d, heads, kv_heads, n, seqs, snapshots, .. } = Params::of(case);
    let values = volume(&[d, heads, seqs, n + d * snapshots]);
    Cost { bytes: 8.0 * values, values, work: volume(&[4, d, d, heads, n, seqs]) }
        .with_input(DType::F32, [d, kv_heads, n, 2 * seqs], case.choice("view_qk"))
        .with_input(DType::F32, [d, heads, n, seqs], case.choice("view_v"))
}

fn generate(case: &Case, rng: Rng) -> Problem {
    let Params { d, heads, kv_heads, n, seqs, gates, snapshots } = Params::of(case);
    let (exact, outliers) = (case.choice("data") == "exact", case.choice("data") == "outliers");
    let magnitude = pow2(case.int("mag"));
    let input = |name: &str, shape, view: &str, fill: &(dyn Fn(usize, &mut Rng, &mut [f64]) + Sync)| {
        Source::new(case, rng, 1).values(name, Layout::view(DType::F32, shape, view), fill)
    };
    let unit_vector = |rng: &mut Rng, row: &mut [f64]| {
        row.fill_with(|| rng.normal());
        if outliers {
            // A channel that all keys share makes them nearly parallel, so each token overwrites the last.
            row[d / 3] += (d as f64).sqrt();
        }
        let norm = row.iter().map(|value| value * value).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
        row.iter_mut().for_each(|value| *value /= norm);
    };
    let values = |_, rng: &mut Rng, row: &mut [f64]| {
        row.fill_with(|| magnitude * if exact { rng.int(-15, 15) as f64 } else { rng.normal() });
        if outliers {
            row[rng.below(d)] *= 1000.0;
        }
    };
    let query = |_, rng: &mut Rng, row: &mut [f64]| match exact {
        true => row.fill_with(|| rng.int(-4, 4) as f64 / 8.0),
        false => unit_vector(rng, row),
    };
    // An exact key picks one column of the state, and a beta of 1 replaces that column with v.
    let key = |index: usize, rng: &mut Rng, row: &mut [f64]| match exact {
        true => row[(index / kv_heads + 37 * (index % kv_heads)) % d] = rng.sign(),
        false => unit_vector(rng, row),
    };
    let beta = |_, rng: &mut Rng, row: &mut [f64]| {
        row[0] = if exact { cycle(&[1.0, 1.0, 0.5, 0.0], rng.below(4)) } else { rng.uniform() };
    };
    let gate = |index: usize, rng: &mut Rng, row: &mut [f64]| {
        if case.choice("decay") == "none" || (exact && case.choice("decay") == "mixed") {
            return;
        }
        let rate = scan::rate(case, index % heads);
        row.fill_with(|| -2.0 * rate * rng.uniform());
    };
    let inputs = vec![
        input("q", [d, kv_heads, n, seqs], case.choice("view_qk"), &query),
        input("k", [d, kv_heads, n, seqs], case.choice("view_qk"), &key),
        input("v", [d, heads, n, seqs], case.choice("view_v"), &values),
        input("g", [gates, heads, n, seqs], "none", &gate),
        input("beta", [1, heads, n, seqs], "none", &beta),
        input("state", [d, d, heads, seqs], "none", &values),
    ];
    let out = Layout::contiguous(DType::F32, [d * heads, (n + d * snapshots) * seqs, 1, 1]);
    Problem { case: case.clone(), inputs, outputs: vec![Output::new("out", out)] }
}

fn suite(suite: Suite) -> Vec<Keys> {
    let mut ids: Vec<Keys> = [
        keys![d = 128, heads = 4, kv_heads = 2, n = 1, data = "normal"],
        keys![d = 128, heads = 6, kv_heads = 2, n = 9, seqs = 2, data = "exact"],
        keys![d = 64, heads = 3, n = 65, decay = "slow", data = "normal"],
        keys![d = 32, heads = 4, kv_heads = 2, n = 17, seqs = 3, gate = "channel", data = "normal"],
        keys![d = 64, heads = 2, n = 33, decay = "fast", view_v = "pad1", data = "outliers"],
    ]
    .into();
    if suite < Suite::Standard {
        return ids;
    }
    // With two key heads or more, h mod kv_heads and h / ratio name different heads.
    let head_shapes = [
        keys![heads = 1],
        keys![heads = 4, kv_heads = 2],
        keys![heads = 6, kv_heads = 2],
        keys![heads = 3],
        keys![heads = 12, kv_heads = 2],
    ];
    let mut turn = 0;
    for d in [16, 32, 64, 128] {
        for gate in ["scalar", "channel"] {
            for n in [1, 2, 7, 8, 9, 31, 33, 63, 64, 65, 129] {
                turn += 1;
                let heads = cycle(&head_shapes, turn);
                let seqs = cycle(&[1, 2, 1, 3], turn);
                let decay = cycle(&["mixed", "slow", "fast"], turn);
                let data = cycle(&["normal", "exact", "normal", "outliers", "normal", "exact", "outliers"], turn);
                ids.push(keys![d, ..heads, n, seqs, gate, decay, data]);
            }
            ids.push(keys![d, heads = 2, n = 513, gate, decay = "slow", data = "normal"]);
        }
    }
    for (step, view) in VIEWS[1..].iter().enumerate() {
        for (view_key, n) in [("view_qk", 1), ("view_v", 1), ("view_qk", 19), ("view_v", 19)] {
            let d = cycle(&[128, 64, 32], step + n);
            ids.push(keys![d, heads = 6, kv_heads = 3, n, seqs = 2, data = "normal"].with(view_key, view));
        }
    }
    for gate in ["scalar", "channel"] {
        let scans = [
            keys![d = 128, heads = 4, kv_heads = 2, n = 5, seqs = 2, snapshots = 3],
            keys![d = 64, heads = 2, n = 4, snapshots = 4, data = "exact"],
            keys![d = 32, heads = 3, n = 2, seqs = 2, snapshots = 4],
            keys![d = 64, heads = 2, n = 130, snapshots = 2, decay = "slow"],
            keys![d = 128, heads = 4, kv_heads = 2, n = 66, seqs = 2, parts = 2, decay = "slow"],
            keys![d = 64, heads = 2, n = 200, parts = 4, decay = "slow", data = "exact"],
            keys![d = 64, heads = 2, n = 2049, decay = "slow"],
            keys![d = 32, heads = 2, n = 4097, data = "exact"],
            keys![d = 16, heads = 3, n = 8400],
        ];
        ids.extend(scans.map(|keys| keys![..keys, gate]));
    }
    // The layers of Qwen3.5 and 3.6.
    for heads in [32, 48, 64] {
        ids.extend([1, 16].map(|n| keys![d = 128, heads, kv_heads = 16, n, view_v = "pad1", data = "normal"]));
    }
    ids.extend([1, 3, 7].map(|threads| keys![d = 32, heads = 5, n = 9, seqs = 2, threads, data = "exact"]));
    ids
}
