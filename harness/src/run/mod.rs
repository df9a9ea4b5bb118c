//! Runs a plan on its targets.
//!
//! Cases are the outer loop: one set of inputs and one reference serve every target, and the next case is prepared
//! while this one runs.

mod history;
mod lane;
pub(crate) mod precision;
mod prepare;
mod progress;
mod result;
mod runner;

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use conform_backends::Target;
use conform_ops::Case;
use conform_reference::Class;
use conform_reports::CaseResult;
pub(crate) use history::replay;
use lane::Lane;
pub(crate) use prepare::{Prepared, Preparer};
use progress::Progress;
pub(crate) use result::Blank;
pub(crate) use runner::Runner;

use crate::system;

/// The cause of a result that is wrong only after other cases.
pub(crate) const HISTORY: &str = "history";

/// A case that needs more memory than this is prepared and run with no other in memory.
const SOLITARY_BYTES: f64 = (1u64 << 30) as f64;

/// What decides a case's result, besides its id and its target.
#[derive(Clone)]
pub(crate) struct Settings {
    pub seed: u64,
    pub timeout: Option<Duration>,
    /// The loosest class that passes.
    pub loosest: Class,
    /// How often a case that passes is run.
    pub repeat: usize,
    /// A target of the loaded llama.cpp build, which encodes that build's own types.
    pub library: Option<Target>,
}

/// What one target did.
pub(crate) struct Outcome {
    /// One for each case of the plan, in its order.
    pub results: Vec<CaseResult>,
    /// Why the target could not be used to the end, if so.
    pub lost: Option<String>,
}

/// Gives the outcome of each target. After an interrupt the remaining cases are skipped.
pub(crate) fn run(cases: &[Case], targets: &[Target], settings: &Settings) -> Vec<Outcome> {
    let ((order, orders), (sender, prepared)) = (mpsc::channel::<Case>(), mpsc::channel());
    let mut preparer = Preparer::new(settings);
    // Not joined, so that an interrupt need not wait for a large reference.
    thread::spawn(move || orders.iter().try_for_each(|case| sender.send(preparer.prepare(&case)).map_err(drop)));
    let receive = || loop {
        match prepared.recv_timeout(Duration::from_millis(50)) {
            _ if system::interrupted() => return Err("interrupted".to_owned()),
            Ok(prepared) => return prepared,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => panic!("preparing a case failed"),
        }
    };
    let is_small = |case: &Case| prepare::memory_needed(case.cost()) < SOLITARY_BYTES;

    let mut lanes: Vec<Lane> = targets.iter().map(|target| Lane::new(target, settings)).collect();
    let (mut progress, mut is_ordered) = (Progress::new(cases.len(), targets.len()), false);
    for (index, case) in cases.iter().enumerate() {
        progress.start(case);
        let next = cases.get(index + 1).filter(|next| is_small(case) && is_small(next));
        let prepared = if system::interrupted() {
            Err("interrupted".to_owned())
        } else {
            // If the thread is gone, receiving finds that out.
            (!is_ordered).then_some(case).into_iter().chain(next).for_each(|case| _ = order.send(case.clone()));
            receive()
        };
        is_ordered = next.is_some();
        for lane in &mut lanes {
            progress.record(lane.run(case, prepared.as_ref().map_err(String::as_str)));
        }
    }
    lanes.into_iter().map(Lane::finish).collect()
}
