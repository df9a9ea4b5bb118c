//! Spreads the time that a watched pass may take over its run, in proportion to what the undisturbed one took.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::screen::Leisure;
use crate::watch::pass::{Recording, Stop};

/// So many graphs of each form are watched, whatever the time.
const GRAPHS_OF_A_FORM: usize = 2;

/// The time for all graphs together.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    /// Nodes are judged whole only within this.
    pub wanted: Duration,
    /// Graphs are passed over to keep within this.
    pub most: Duration,
}

pub(super) struct Pace<'a> {
    first: &'a Recording,
    allowance: Allowance,
    /// For each graph of the first run, the share of its time that had gone by at its end.
    shares: Vec<f64>,
    /// The graph in which its results first were not finite.
    spoilt: Option<usize>,
    /// In the graphs before the present one.
    spent: Duration,
    start: Instant,
    /// The shares at the start of the present graph, and at its end.
    due: [f64; 2],
    forms: HashMap<u64, usize>,
}

impl<'a> Pace<'a> {
    pub fn new(first: &'a Recording, allowance: Allowance) -> Pace<'a> {
        let (total, mut gone) = (first.computing_time().as_secs_f64().max(f64::MIN_POSITIVE), 0.0);
        let share = |time: Duration| {
            gone += time.as_secs_f64();
            gone / total
        };
        let shares = first.graphs.iter().map(|graph| graph.time).map(share).collect();
        let spoilt = first.rows.iter().find(|row| !row.sketch.is_finite()).map(|row| row.graph);
        let (spent, start, due, forms) = (Duration::ZERO, Instant::now(), Default::default(), HashMap::new());
        Pace { first, allowance, shares, spoilt, spent, start, due, forms }
    }

    pub fn is_last(&self, stop: &Stop) -> bool {
        stop.first_token + stop.tokens >= self.first.tokens() && stop.number + 1 >= self.first.graphs.len()
    }

    /// Begins a graph, and says whether it is to be watched.
    pub fn admits(&mut self, stop: &Stop) -> bool {
        let due = |graph: Option<usize>| graph.map_or(0.0, |graph| self.shares.get(graph).copied().unwrap_or(1.0));
        self.due = [stop.number.checked_sub(1), Some(stop.number)].map(due);
        self.start = Instant::now();
        let seen = self.forms.entry(stop.form).or_default();
        *seen += 1;
        let is_suspect = self.spoilt.is_some_and(|spoilt| (stop.number..stop.number + 3).contains(&spoilt));
        *seen <= GRAPHS_OF_A_FORM
            || is_suspect
            || self.is_last(stop)
            || self.spent <= self.allowance.most.mul_f64(self.due[0])
    }

    /// `done` is the share of the graph's nodes that have been computed.
    pub fn leisure(&self, done: f64) -> Leisure {
        let due = self.allowance.wanted.mul_f64(self.due[0] + (self.due[1] - self.due[0]) * done);
        match self.spent + self.start.elapsed() {
            // Half of the time is left for what must be done anyway, so that no graph is passed over for a luxury.
            spent if 2 * spent < due => Leisure::Much,
            spent if spent < self.allowance.most => Leisure::Some,
            _ => Leisure::None,
        }
    }

    pub fn end_graph(&mut self) {
        self.spent += self.start.elapsed();
    }

    pub fn is_overdue(&self) -> bool {
        self.spent > 2 * self.allowance.wanted
    }
}
