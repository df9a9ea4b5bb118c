//! `ssm_scan`: Mamba's selective scan.
//!
//! Each head of each sequence keeps a state `S[channel][i]`. With `e = softplus(dt)`, each token does
//!
//! ```text
//! S[channel][i] = S[channel][i] * exp(e * A) + B[i] * x[channel] * e
//! out[channel]  = sum over i of S[channel][i] * C[i]
//! ```
//!
//! Inputs: `state [d, channels, heads, slots]`, `x [channels, heads, n, seqs]`, `dt [heads, n, seqs]`, `A [1, heads]`
//! (`[d, heads]` in Mamba-1), `B` and `C` `[d, groups, n, seqs]`, all f32; and `ids`, i32 `[seqs]`, the slot that
//! each sequence starts from. Head `h` reads group `h / (heads / groups)`. The one output holds `out`, shaped like
//! `x`, and then each snapshot `[d, channels, heads, seqs]`, newest first.

pub use super::scan::parts;
use super::{Spec, require_multiple, scan};
use crate::{
    Case, CaseError, Cost, DType, Key, Keys, Layout, Output, Problem, Role, Suite,
    data::{Rng, Source, pow2},
    keys,
    operand::{
        F32, Freedom, I32, ONE, Operand,
        Size::{From, Of, Or},
    },
    problem::volume,
    suite::cycle,
};

pub(crate) const SPEC: Spec =
    Spec { name: "ssm_scan", keys: KEYS, operands: OPERANDS, check, cost, generate, suite, ..Spec::BASE };

const KEYS: &[Key] = &[
    Key::int("mamba", 2, 1, 2, "1 has a decay rate for each state value, 2 one for each head").printed(),
    Key::int("d", 128, 1, 1024, "state size").with_role(Role::Depth).printed(),
    Key::int("channels", 0, 0, 1024, "channels in a head; 0 is 64 in Mamba-2 and 1 in Mamba-1").with_role(Role::Depth),
    Key::size("heads", 4, "heads").with_role(Role::Batch).printed(),
    Key::size("groups", 1, "groups of heads that share B and C"),
    Key::N,
    Key::SEQS,
    Key::int("slots", 0, 0, i32::MAX as i64, "initial states to pick from; 0 is one for each sequence"),
    scan::SNAPSHOTS,
    scan::PARTS,
    scan::DECAY,
    Key::choice("view", &["none", "pad1"], "how x, B and C lie in memory"),
    Key::THREADS,
    Key::magnitude("mag", "x and the initial states are multiplied by 2^mag"),
    Key::data(&["normal", "outliers", "spread"]),
];

const OPERANDS: &[Operand] = &[
    Operand::new(
        "state",
        F32,
        [Of("d"), From(|case| Params::of(case).channels), Of("heads"), Or("slots", "seqs")],
        Freedom::Contiguous,
    ),
    Operand::new(
        "x",
        F32,
        [From(|case| Params::of(case).channels), Of("heads"), Of("n"), Of("seqs")],
        Freedom::Matrices,
    )
    .viewed_by("view")
    .unscaled(),
    Operand::new("dt", F32, [Of("heads"), Of("n"), Of("seqs"), ONE], Freedom::Contiguous),
    Operand::new("A", F32, [Of("d"), Of("heads"), ONE, ONE], Freedom::Contiguous),
    Operand::new("B", F32, [Of("d"), Of("groups"), Of("n"), Of("seqs")], Freedom::Matrices).viewed_by("view"),
    Operand::new("C", F32, [Of("d"), Of("groups"), Of("n"), Of("seqs")], Freedom::Matrices).viewed_by("view"),
    Operand::new("ids", I32, [Of("seqs"), ONE, ONE, ONE], Freedom::Contiguous).unscaled(),
];

/// The sizes of an `ssm_scan` case, under the names of its keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the keys say what each is")]
pub struct Params {
    pub is_mamba2: bool,
    pub d: usize,
    pub channels: usize,
    pub heads: usize,
    pub groups: usize,
    pub n: usize,
    pub seqs: usize,
    pub slots: usize,
    pub snapshots: usize,
}

impl Params {
    /// Reads them from an `ssm_scan` case.
    pub fn of(case: &Case) -> Params {
        let [d, heads, groups, n, seqs, snapshots] = case.sizes(["d", "heads", "groups", "n", "seqs", "snapshots"]);
        let is_mamba2 = case.int("mamba") == 2;
        let channels = case.size_or("channels", if is_mamba2 { 64 } else { 1 });
        Params { is_mamba2, d, channels, heads, groups, n, seqs, slots: case.size_or("slots", seqs), snapshots }
    }

    /// The number of output elements that come before the states.
    pub fn state_start(&self) -> usize {
        self.channels * self.heads * self.n * self.seqs
    }
}

fn check(case: &Case) -> Result<(), CaseError> {
    let params = Params::of(case);
    if !params.is_mamba2 && params.snapshots > 1 {
        return Err(CaseError::Impossible("Mamba-1 has only one snapshot".to_owned()));
    }
    require_multiple(case, "heads", params.groups, "groups")?;
    scan::check(case)
}

fn cost(case: &Case) -> Cost {
    let Params { d, channels, heads, groups, n, seqs, slots, snapshots, .. } = Params::of(case);
    let values = volume(&[channels, heads, seqs, n + d * snapshots]);
    let inputs = volume(&[d, channels, heads, slots]) + 4.0 * volume(&[d, groups, n, seqs]);
    Cost { bytes: 16.0 * values + 4.0 * inputs, values, work: 3.0 * volume(&[d, channels, heads, n, seqs]) }
}

fn generate(case: &Case, rng: Rng) -> Problem {
    let params = Params::of(case);
    let Params { is_mamba2, d, channels, heads, groups, n, seqs, slots, snapshots } = params;
    let (source, data, magnitude) = (Source::new(case, rng, 1), case.choice("data"), pow2(case.int("mag")));
    let plain = |shape| Layout::contiguous(DType::F32, shape);
    let viewed = |shape| Layout::view(DType::F32, shape, case.choice("view"));
    let inputs = vec![
        source.normal("state", plain([d, channels, heads, slots]), magnitude),
        source.values("x", viewed([channels, heads, n, seqs]), |_, rng, row| {
            row.fill_with(|| {
                magnitude * rng.normal() * if data == "outliers" && rng.below(64) == 0 { 100.0 } else { 1.0 }
            });
        }),
        // Spread steps lie on both sides of 20, where softplus becomes the identity, and of 88, where exp overflows.
        source.values("dt", plain([heads, n, seqs, 1]), |_, rng, row| {
            row.fill_with(|| {
                rng.normal() * if data == "spread" { cycle(&[1.0, 12.0, 60.0], rng.below(3)) } else { 1.0 }
            });
        }),
        source.values("A", plain([if is_mamba2 { 1 } else { d }, heads, 1, 1]), |head, rng, row| {
            let rate = scan::rate(case, head);
            row.fill_with(|| -rate * (0.5 + rng.uniform()));
        }),
        source.normal("B", viewed([d, groups, n, seqs]), 0.5),
        source.normal("C", viewed([d, groups, n, seqs]), 0.5),
        // Backwards, so that no sequence but a middle one starts from the slot of its own number.
        source.values("ids", Layout::vector(DType::I32, seqs), |_, _, row| {
            row.iter_mut().enumerate().for_each(|(seq, id)| *id = (slots - 1 - seq % slots) as f64);
        }),
    ];
    let out = Layout::vector(DType::F32, params.state_start() + snapshots * d * channels * heads * seqs);
    Problem { case: case.clone(), inputs, outputs: vec![Output::new("out", out)] }
}

fn suite(suite: Suite) -> Vec<Keys> {
    let smoke = [
        keys![mamba = 2, d = 128, heads = 4, n = 1],
        keys![mamba = 2, d = 128, heads = 4, groups = 2, n = 9, seqs = 2],
        keys![mamba = 1, d = 16, heads = 128, n = 9],
    ];
    let mut keys: Vec<Keys> = smoke.into();
    if suite < Suite::Standard {
        return keys;
    }
    // With two groups or more, h mod groups and h / ratio name different groups.
    let head_shapes = [
        keys![d = 128, heads = 2],
        keys![d = 128, heads = 4, groups = 2],
        keys![d = 256, channels = 16, heads = 6, groups = 2],
        keys![d = 128, channels = 16, heads = 12, groups = 4],
        keys![d = 128, channels = 80, heads = 3],
    ];
    for (step, n) in [1, 2, 7, 8, 9, 33, 64, 127, 128, 129, 255, 257, 513].into_iter().enumerate() {
        for (turn, kind) in [(step, 2), (step + 2, 2), (step + 1, 1)] {
            let heads = if kind == 1 {
                cycle(&[keys![d = 16, heads = 128], keys![d = 16, heads = 384]], turn)
            } else {
                cycle(&head_shapes, turn)
            };
            let seqs = if n > 64 {
                keys![seqs = 1]
            } else {
                cycle(&[keys![seqs = 1, slots = 3], keys![seqs = 3, slots = 5], keys![seqs = 2, view = "pad1"]], turn)
            };
            let (decay, data) =
                (cycle(&["mixed", "slow", "fast", "slow"], turn), cycle(&["normal", "outliers", "spread"], step));
            keys.push(keys![mamba = kind, ..heads, n, ..seqs, decay, data]);
        }
    }
    keys.extend([
        keys![mamba = 2, d = 128, channels = 16, heads = 2, n = 4097, decay = "slow"],
        keys![mamba = 2, d = 128, channels = 16, heads = 1, n = 8400],
        keys![mamba = 1, d = 16, heads = 128, n = 2049, decay = "slow"],
        keys![mamba = 2, d = 128, heads = 2, n = 9, seqs = 2, snapshots = 3],
        keys![mamba = 2, d = 128, heads = 2, n = 2, snapshots = 4],
        keys![mamba = 2, d = 128, heads = 2, n = 130, snapshots = 2],
        keys![mamba = 2, d = 128, heads = 2, n = 65, seqs = 2, parts = 3, decay = "slow"],
        keys![mamba = 2, d = 128, heads = 2, n = 300, parts = 2, decay = "slow"],
        keys![mamba = 1, d = 16, heads = 128, n = 33, seqs = 2, parts = 3, decay = "slow"],
        keys![mamba = 2, d = 128, heads = 5, n = 3, seqs = 2, threads = 3],
        keys![mamba = 2, d = 20, channels = 7, heads = 3, n = 5],
    ]);
    keys
}
