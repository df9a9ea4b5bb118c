//! Is a group wrong though its nodes are right?
//!
//! First each two layers are computed in one piece and held against the same node by node. In a stretch that differs, the part
//! that is left uncut is halved from each end. What is left may only have made much of a little noise, so a group is accused
//! only if its backend fuses it, and its own results are wrong.

use std::{collections::HashSet, io};

use conform_reference::unwatched::Comparison;

use super::{marks, trial::Trial};
use crate::watch::{
    Site,
    gap::{Gap, unless_lost},
    pass::{Next, Observer, Stop},
    wire::{Event, Order},
};

/// No backend fuses more computing nodes. What needs more of them in one piece is a matter of timing.
pub(crate) const MAX_GROUP: usize = 24;
/// How many stretches of one graph are looked into. A near tie among experts makes one differ by chance.
const MAX_STRETCHES: usize = 6;

/// Nodes that are right one by one, and wrong when their backend gets them together.
#[derive(Debug, Clone)]
pub(crate) struct Group {
    pub sites: Vec<Site>,
    /// Those of its graph.
    pub tokens: usize,
    /// The largest distance of a row of its result from the right one, over that row's length.
    pub error: f64,
}

/// The pass that looks for a wrong group.
pub(crate) struct Search {
    /// The first graph of each form is tried, and this one too.
    suspect: Option<usize>,
    forms: HashSet<u64>,
    /// The pass ends after so many tokens.
    tokens: usize,
    pub group: Option<Group>,
    /// Why a graph could not be tried, if so.
    pub gap: Option<String>,
    /// The groups with a choice of experts that have differed in one token, which is chance unless it recurs.
    ties: Vec<Vec<String>>,
}

impl Search {
    /// Within the first so many tokens.
    pub fn of_new_forms(tokens: usize) -> Search {
        Search { suspect: None, forms: HashSet::new(), tokens, group: None, gap: None, ties: Vec::new() }
    }

    pub fn with_suspect(self, suspect: Option<usize>) -> Search {
        Search { suspect, ..self }
    }

    fn is_chance(&mut self, sites: &[Site], comparison: &Comparison) -> bool {
        let ops: Vec<String> = sites.iter().map(|site| site.op.clone()).collect();
        if !ops.iter().any(|op| ["argsort", "top_k"].contains(&&op[..])) {
            return false;
        }
        self.ties.push(ops);
        let streak = self.ties.iter().filter(|other| Some(*other) == self.ties.last()).count();
        !comparison.is_beyond_a_tie(streak as u32 - 1)
    }

    fn try_graph(&mut self, stop: &mut Stop) -> Result<(), Gap> {
        let mut trial = Trial::new(stop.link, &stop.graph)?;
        let (suspects, stepwise) = trial.suspects()?;
        let mut seen = HashSet::new();
        for stretch in suspects.into_iter().take(MAX_STRETCHES) {
            let Some(run) = trial.narrow(stretch.clone(), &stepwise)?.filter(|run| run.clone().count() <= MAX_GROUP)
            else {
                continue;
            };
            for unit in trial.units(run, *stretch.end())?.into_iter().filter(|unit| seen.insert(unit.clone())) {
                let sites = stop.graph.computing[unit.clone()].to_vec();
                if let Some(comparison) = trial.confirm(&unit)?.filter(|found| !self.is_chance(&sites, found)) {
                    self.group = Some(Group { sites, tokens: stop.tokens, error: comparison.error });
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

impl Observer for Search {
    fn observe(&mut self, stop: &mut Stop) -> io::Result<Next> {
        let is_due = self.forms.insert(stop.form) || self.suspect == Some(stop.number);
        if !is_due || stop.graph.computing.is_empty() {
            return Ok(Next::Continue);
        }
        self.gap = self.gap.take().or(unless_lost(self.try_graph(stop))?.err().map(|gap| gap.to_string()));
        if self.group.is_some() || (stop.tokens > 0 && stop.first_token + stop.tokens >= self.tokens) {
            return Ok(Next::Stop);
        }
        // The trials have been undone. This one stands, and is right, so that later graphs start from a sound state.
        stop.link.order(&Order::Compute { marks: marks(&stop.graph, 0..stop.graph.computing.len()) })?;
        while let Event::After { .. } = stop.link.event()? {
            stop.link.order(&Order::Resume {})?;
        }
        Ok(Next::Continue)
    }
}
