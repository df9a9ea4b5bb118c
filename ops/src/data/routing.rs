//! Which experts a token goes to.

use super::Rng;
use crate::{Case, CaseError, Key};

pub(crate) const EXPERTS: Key = Key::int("experts", 8, 1, 4096, "experts").printed();
pub(crate) const USED: Key = Key::int("used", 2, 1, 256, "experts that each token goes to").printed();
pub(crate) const ROUTING: Key = Key::choice(
    "routing",
    &["even", "skewed", "same"],
    "skewed favours a few experts; same sends every token to the same ones",
);
pub(crate) const PLACE: Key = Key::choice(
    "place",
    &["device", "host"],
    "host keeps the experts in host memory for ggml's scheduler to offload, as --cpu-moe does",
);

pub(crate) fn check(case: &Case) -> Result<(), CaseError> {
    match (case.size("used"), case.size("experts")) {
        (used, experts) if used > experts => {
            Err(CaseError::Impossible(format!("used must be at most experts ({experts}), and {used} is not")))
        }
        _ => Ok(()),
    }
}

/// Picks distinct experts for a token.
pub(crate) fn picker(case: &Case) -> impl Fn(&mut Rng) -> Vec<usize> + Send + Sync + use<> {
    let (routing, experts, used) = (case.choice("routing").to_owned(), case.size("experts"), case.size("used"));
    move |rng| {
        let mut picked = Vec::with_capacity(used);
        while picked.len() < used {
            // The favourites are at the end, where a loop that stops short misses them.
            let rank = match &routing[..] {
                "even" => rng.below(experts),
                "skewed" => (rng.uniform() * rng.uniform() * rng.uniform() * experts as f64) as usize,
                _ => picked.len() * (experts / used),
            };
            let mut candidates = (rank..).map(|rank| experts - 1 - rank % experts);
            picked.push(candidates.find(|expert| !picked.contains(expert)).expect("an expert is left"));
        }
        picked
    }
}
