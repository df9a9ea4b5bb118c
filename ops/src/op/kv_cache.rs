//! `kv_cache`: rows are written into a cache with `set_rows`, and read again on the same device. No codec has a part in it,
//! so it tests a type that only the device's kernels know.
//!
//! Inputs: `x [d * heads, kv]`, which fills the cache; `ids [kv]`, each row's cell; `cells [n]`, those that are read; and for
//! attention `q [d, n, heads]` and a `mask [kv, n]` that shows each query its one cell. Output: `out [d, heads, n]`.

use super::{Spec, require_blocks};
use crate::{
    Case, CaseError, Cost, DType, Key, Keys, Layout, Output, Problem, Role, Suite,
    data::{Rng, Source, coprime_stride},
    error::require,
    keys,
};

pub(crate) const SPEC: Spec =
    Spec { name: "kv_cache", revision: 4, keys: KEYS, check, cost, generate, suite, foreign, ..Spec::BASE };

const KEYS: &[Key] = &[
    Key::weights("type", DType::Q8_0, "type of the cache").printed(),
    Key::int("d", 128, 32, 1024, "head size").with_role(Role::Depth).printed(),
    Key::size("heads", 2, "heads in a cell").with_role(Role::Batch),
    Key::N,
    Key::size("kv", 256, "cells, all of which are written").with_role(Role::Context).printed(),
    Key::choice("read", &["rows", "attention"], "get_rows, or attention that sees one cell").printed(),
    Key::choice("rotated", &["no", "yes"], "the type keeps its values turned, and only their length comes back"),
    Key::THREADS,
];

/// Fewer bits than this lose so much that a wrong row cannot be told from a right one.
const LEAST_BITS: f64 = 2.5;

/// The bits that a type has for each value, its scales included.
pub fn bits(dtype: DType) -> f64 {
    8.0 * dtype.block_bytes() as f64 / dtype.block_len() as f64
}

/// Whether a case is read by attention.
pub fn is_attended(case: &Case) -> bool {
    case.choice("read") == "attention"
}

/// Whether a case is for a type that keeps its values turned.
pub fn is_rotated(case: &Case) -> bool {
    case.is_on("rotated")
}

fn check(case: &Case) -> Result<(), CaseError> {
    let dtype = case.dtype("type");
    let is_cache = DType::CACHE.contains(&dtype) || (dtype.is_foreign() && bits(dtype) >= LEAST_BITS);
    require(is_cache, || format!("{dtype} is no type of cache"))?;
    require(!is_rotated(case) || dtype.is_foreign(), || format!("{dtype} is never rotated"))?;
    require_blocks(case, "d", "type")
}

fn cost(case: &Case) -> Cost {
    let [d, heads, n, kv] = case.sizes(["d", "heads", "n", "kv"]);
    let cost = Cost::elementwise([d, heads, n, 1], "none").with_input(DType::F32, [d, heads, kv, 2], "none");
    let attended = if is_attended(case) { [d, heads, n, kv].iter().map(|size| *size as f64).product() } else { 0.0 };
    Cost { work: cost.work + attended, ..cost }.with_input(DType::F16, [kv, n, 1, 1], "none")
}

fn generate(case: &Case, rng: Rng) -> Problem {
    let (source, [d, heads, n, kv]) = (Source::new(case, rng, 1), case.sizes(["d", "heads", "n", "kv"]));
    let (stride, cell_of) = (coprime_stride(kv), |token: usize| kv - 1 - token * 7 % kv);
    let mut inputs = vec![
        source.normal("x", Layout::contiguous(DType::F32, [d * heads, kv, 1, 1]), 1.0),
        source.values("ids", Layout::vector(DType::I64, kv), |_, _, ids| {
            ids.iter_mut().enumerate().for_each(|(row, id)| *id = (row * stride % kv) as f64);
        }),
        source.values("cells", Layout::vector(DType::I32, n), |_, _, cells| {
            cells.iter_mut().enumerate().for_each(|(token, cell)| *cell = cell_of(token) as f64);
        }),
    ];
    if is_attended(case) {
        inputs.push(source.normal("q", Layout::contiguous(DType::F32, [d, n, heads, 1]), 1.0));
        inputs.push(source.values("mask", Layout::contiguous(DType::F16, [kv, n, 1, 1]), |token, _, row| {
            row.fill(f64::NEG_INFINITY);
            row[cell_of(token)] = 0.0;
        }));
    }
    let out = Output::new("out", Layout::contiguous(DType::F32, [d, heads, n, 1]));
    Problem { case: case.clone(), inputs, outputs: vec![out] }
}

/// Both ways of reading, in decoding and in a prompt, at the two head sizes that most models have.
fn forms(dtype: DType) -> [Keys; 4] {
    [("rows", 128, 33), ("attention", 128, 1), ("attention", 256, 33), ("rows", 256, 3)]
        .map(|(read, d, n)| keys![r#type = dtype, d, n, read])
}

fn suite(suite: Suite) -> Vec<Keys> {
    let types = [DType::Q8_0, DType::Q4_0].into_iter().flat_map(forms);
    types.take(if suite == Suite::Smoke { 1 } else { usize::MAX }).collect()
}

/// Only the build tells whether a type is rotated, so each form is asked for both ways.
fn foreign(dtype: DType) -> Vec<Keys> {
    forms(dtype).iter().flat_map(|form| [false, true].map(|rotated| keys![..form, rotated])).collect()
}
