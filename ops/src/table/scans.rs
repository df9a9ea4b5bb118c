//! Recurrences. RWKV's take `n` tokens in all, sequence after sequence, and give the outputs and then the final states.

use super::{
    Argument::{Always, Real, Source},
    BATCH, Call, Entry, N, OUTER, Param,
};
use crate::{
    Case, CaseError, Key, Keys, Role,
    data::{Rng, profile},
    keys,
    operand::{
        F32, Freedom, ONE, Operand, Shape,
        Size::{From, Of},
    },
    problem::volume,
    registry::require_multiple,
};

const HEAD: Key = Key::int("d", 64, 1, 1024, "head size").printed();
const HEADS: Key = Key::size("heads", 1, "heads").with_role(Role::Batch);

const fn per_token(name: &'static str) -> Operand {
    Operand::new(name, F32, [Of("d"), Of("heads"), Of("n"), ONE], Freedom::Contiguous)
}

const fn decay(name: &'static str) -> Operand {
    per_token(name).filled_by(profile::decays).scaled_within(-24, 0)
}

const STATE: Operand = Operand::new(
    "state",
    F32,
    [From(|case| case.size("d").pow(2) * case.size("heads")), Of("seqs"), ONE, ONE],
    Freedom::Contiguous,
);

fn check(case: &Case) -> Result<(), CaseError> {
    require_multiple(case, "n", case.size("seqs"), "seqs")
}

fn samples() -> Vec<Keys> {
    vec![keys![], keys![n = 6, seqs = 3], keys![d = 128, n = 4, seqs = 4]]
}

/// With `S[i][j]`: `out[j] = sum of r[i] (S[i][j] + bonus[i] k[i] v[j])`, and then `S[i][j] = decay[i] S[i][j] + k[i] v[j]`.
pub(crate) const RWKV_WKV6: Entry = Entry {
    name: "rwkv_wkv6",
    keys: &[HEAD, HEADS, N, Key::SEQS],
    operands: &[
        per_token("k"),
        per_token("v"),
        per_token("r"),
        Operand::new("bonus", F32, [Of("d"), Of("heads"), ONE, ONE], Freedom::Contiguous),
        decay("decay"),
        STATE,
    ],
    result: Shape(
        F32,
        [
            From(|case| case.size("d") * case.size("heads")),
            From(|case| case.size("n") + case.size("d") * case.size("seqs")),
            ONE,
            ONE,
        ],
    ),
    calls: &[Call::new(&[Source(0), Source(1), Source(2), Source(3), Source(4), Source(5)])],
    check,
    work: |case| 4.0 * volume(&case.sizes(["d", "d", "heads", "n"])),
    samples,
    ..Entry::BASE
};

/// The same state, with `out[j] = scale * sum of q[i] S[i][j]` after its step.
pub(crate) const GATED_LINEAR_ATTN: Entry = Entry {
    name: "gated_linear_attn",
    keys: &[HEAD, HEADS, N, Key::SEQS, Key::real("scale", "0.125", "the factor on q")],
    operands: &[per_token("k"), per_token("v"), per_token("q"), decay("decay"), STATE],
    params: &[Param::Real("scale")],
    calls: &[Call::new(&[Source(0), Source(1), Source(2), Source(3), Source(4), Real(0)])],
    ..RWKV_WKV6
};

/// As in the model, `b` takes away a part of what `a` reads, so they point the same way whatever the seed.
fn direction(case: &Case, index: usize, row: &mut [f64]) {
    profile::unit_vector(case, index, &mut Rng::new(index as u64), row);
}

/// `S[i][j] = S[i][j] decay[j] + v[i] k[j] + b[j] (sum of S[i][l] a[l])`, and then `out[i] = sum of S[i][j] r[j]`.
pub(crate) const RWKV_WKV7: Entry = Entry {
    name: "rwkv_wkv7",
    operands: &[
        per_token("r"),
        decay("decay"),
        per_token("k"),
        per_token("v"),
        per_token("a").filled_by(|case, index, _, row| direction(case, index, row)).scaled_within(-24, 0),
        per_token("b").scaled_within(-24, 0).filled_by(|case, index, rng, row| {
            direction(case, index, row);
            row.iter_mut().for_each(|value| *value *= -rng.uniform());
        }),
        STATE,
    ],
    calls: &[Call::new(&[Source(0), Source(1), Source(2), Source(3), Source(4), Source(5), Source(6)])],
    check: |case| {
        require_multiple(case, "d", 64, "the step of ggml's kernels")?;
        check(case)
    },
    ..RWKV_WKV6
};

/// Rows of a lower triangle that is far from singular.
fn triangle(_: &Case, index: usize, rng: &mut Rng, row: &mut [f64]) {
    let (line, spread) = (index % row.len(), (row.len() as f64).sqrt());
    rng.fill_normal(&mut row[..line], 1.0 / spread);
    row[line] = rng.sign() * (1.0 + rng.uniform());
}

/// The `out` for which `a out = y`, where `a` is a lower triangle.
pub(crate) const SOLVE_TRI: Entry = Entry {
    name: "solve_tri",
    keys: &[
        Key::size("d", 64, "rows and columns of the triangle").with_role(Role::Depth).printed(),
        Key::size("n", 1, "right-hand sides").with_role(Role::Tokens).printed(),
        BATCH,
        OUTER,
    ],
    operands: &[
        Operand::new("a", F32, [Of("d"), Of("d"), Of("batch"), Of("outer")], Freedom::Contiguous).filled_by(triangle),
        Operand::new("y", F32, [Of("n"), Of("d"), Of("batch"), Of("outer")], Freedom::Contiguous),
    ],
    result: Shape(F32, [Of("n"), Of("d"), Of("batch"), Of("outer")]),
    calls: &[Call::new(&[Source(0), Source(1), Always(true), Always(true), Always(false)])],
    work: |case| volume(&case.sizes(["d", "d", "batch", "outer"])) * (case.size("d") / 4 + case.size("n")) as f64,
    // DeltaNet's chunks, and both sides of the sizes at which a GPU turns to a library.
    samples: || vec![keys![], keys![n = 64], keys![n = 32, d = 16], keys![d = 65, n = 33]],
    ..Entry::BASE
};
