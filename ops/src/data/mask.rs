//! Attention masks: one row for each query, added to the logits of its keys.

use super::Rng;
use crate::{Case, CaseError, Key};

pub(crate) const MASK: Key = Key::choice(
    "mask",
    &["causal", "none", "random", "blank"],
    "random hides scattered keys and whole runs; blank also hides every key from some queries",
);
pub(crate) const WINDOW: Key =
    Key::int("window", 0, 0, i32::MAX as i64, "a causal mask shows only this many keys; 0 is all");
pub(crate) const ALIBI: Key = Key::int("alibi", 0, 0, 16, "ALiBi's largest bias; 0 is none");
pub(crate) const SINKS: Key = Key::choice("sinks", &["no", "yes"], "one more logit in each head's denominator");

/// Kernels skip runs of this many keys, or a multiple, when all are hidden.
const RUN: usize = 64;

pub(crate) fn check(case: &Case) -> Result<(), CaseError> {
    match (case.choice("mask"), case.int("window"), case.int("alibi")) {
        ("none", _, 1..) => Err(CaseError::Impossible("alibi needs a mask, which holds the distances".to_owned())),
        ("none" | "random" | "blank", 1.., _) => Err(CaseError::Impossible("window needs mask=causal".to_owned())),
        _ => Ok(()),
    }
}

/// Fills the rows of a case's mask. The queries are the last `n` positions of the context.
pub(crate) fn filler(case: &Case) -> impl Fn(usize, usize, &mut Rng, &mut [f64]) + Send + Sync + use<> {
    let (kind, n, kv) = (case.choice("mask").to_owned(), case.size("n"), case.size("kv"));
    let (window, alibi) = (case.size_or("window", kv), case.int("alibi") > 0);
    move |_, row, rng, values| {
        let (query, seq) = (row % n, row / n);
        // Sequences differ in length, so that reading another's mask shows.
        let position = (kv + query).saturating_sub(n + 3 * seq);
        let shared = Rng::new(seq as u64);
        let reach = if kind == "causal" { (position + 1).saturating_sub(window)..position + 1 } else { 0..kv };
        values.fill(f64::NEG_INFINITY);
        for (key, value) in values.iter_mut().enumerate().take(reach.end).skip(reach.start) {
            let shown = match &kind[..] {
                "causal" => true,
                "blank" if query % 3 == 0 => false,
                _ => key == position || (rng.below(4) > 0 && shared.at(key / (2 * RUN)).below(3) > 0),
            };
            *value = match (shown, &kind[..]) {
                (false, _) => f64::NEG_INFINITY,
                _ if alibi => -(position.abs_diff(key) as f64),
                (true, "random") => rng.int(-4, 4) as f64 / 4.0,
                _ => 0.0,
            };
        }
    }
}
