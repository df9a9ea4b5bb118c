//! Planted faults, by kind. Each strikes only under conditions that a real fault of its kind could have.

mod edges;
mod logic;
mod range;
mod state;

use super::Change;

pub(super) const KINDS: &[(&str, &[Change])] = &[
    ("f16 range", range::F16_RANGE),
    ("tail or tile edge", edges::TAILS),
    ("stride or view", edges::STRIDES),
    ("index or grid limit", edges::INDICES),
    ("race", state::RACES),
    ("stale memory", state::STALE),
    ("fusion", state::FUSION),
    ("history", state::HISTORY),
    ("head mapping", logic::HEADS),
    ("ties and skew", logic::TIES),
    ("wrong formula", logic::FORMULAS),
    ("kernel selection or copy", logic::SELECTION),
];
