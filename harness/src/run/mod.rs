//! Runs a plan on its targets.
//!
//! Cases are the outer loop: one set of inputs and one reference serve every target, and the next case is prepared
//! while this one runs.

pub(crate) mod findings;
mod lane;
pub(crate) mod precision;
mod prepare;
mod progress;
mod result;

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use conform_backends::{Family, Target};
use conform_ops::Case;
use conform_reports::CaseResult;
use lane::Lane;
use progress::Progress;

use crate::{system, worker::Encoder};

/// What one target did.
pub(crate) struct Outcome {
    /// One for each case of the plan, in its order.
    pub results: Vec<CaseResult>,
    /// Why the target could not be used to the end, if so.
    pub lost: Option<String>,
}

/// Gives the outcome of each target. After an interrupt the remaining cases are skipped.
pub(crate) fn run(cases: &[Case], targets: &[Target], seed: u64, timeout: Option<Duration>) -> Vec<Outcome> {
    let (sender, prepared) = mpsc::sync_channel(0);
    let queue = cases.to_vec();
    let mut encoder = Encoder::new(targets.iter().find(|target| target.family() == Family::Ggml).cloned());
    // Not joined, so that an interrupt need not wait for a large reference.
    thread::spawn(move || {
        queue.iter().try_for_each(|case| sender.send(prepare::prepare(case, seed, &mut encoder)).map_err(drop))
    });
    let next = || loop {
        match prepared.recv_timeout(Duration::from_millis(50)) {
            _ if system::interrupted() => return Err("interrupted".to_owned()),
            Ok(prepared) => return prepared,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => panic!("preparing a case failed"),
        }
    };

    let mut lanes: Vec<Lane> = targets.iter().map(|target| Lane::new(target, timeout)).collect();
    let mut progress = Progress::new(cases.len(), targets.len());
    for case in cases {
        progress.start(case);
        let prepared = if system::interrupted() { Err("interrupted".to_owned()) } else { next() };
        for lane in &mut lanes {
            progress.record(lane.run(case, prepared.as_ref().map_err(String::as_str)));
        }
    }
    lanes.into_iter().map(Lane::finish).collect()
}
