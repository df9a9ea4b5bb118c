//! Runs a plan on its targets. Devices work side by side, and the targets of one device take turns. A processor's targets
//! have several workers each, which share a long plan.

mod crew;
mod deal;
mod entry;
mod history;
mod judging;
mod lane;
mod loss;
mod pace;
mod prepare;
mod runner;
mod slabs;
mod stream;
mod supply;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use conform_backends::{Family, Target};
use conform_ops::Case;
use conform_reference::Class;
use conform_reports::{CaseResult, Verdict};
use crew::{Crew, crews, outcomes};
pub(crate) use entry::Entry;
pub(crate) use history::replay;
pub(crate) use prepare::{Prepared, Preparer, Ready, Unprepared};
pub(crate) use runner::Runner;
pub(crate) use stream::{Ran, Stream};
use supply::{Job, Supply};

use crate::{exec::targets::is_host, source::bundle::Bundle, system};

/// What the harness and a worker take before they have a case.
pub(crate) const OWN_BYTES: u64 = 64 << 20;

/// Why a case is skipped after the deadline.
pub(crate) const OUT_OF_TIME: &str = "out of time";

/// What the reason starts with when a build has an op in a form that we do not know.
pub(crate) const UNKNOWN_ABI: &str = "unknown ABI";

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
    /// The data of the cases that are recorded.
    pub bundles: Arc<Vec<Bundle>>,
    /// When cases are no longer started, or waited for.
    pub deadline: Option<Instant>,
    /// The bytes that all processes may take together.
    pub memory: Option<u64>,
    /// The RPC servers, as words for the shell.
    pub servers: Vec<String>,
    /// Whether every target can run a case in slabs, and whether any keeps its tensors in the host's memory.
    pub takes_slabs: bool,
    pub is_on_host: bool,
    /// How many of a plan's first cases must run in one worker.
    pub in_order: usize,
}

impl Settings {
    /// Each case once, under the whole contract.
    pub fn new(seed: u64) -> Settings {
        Settings {
            seed,
            timeout: None,
            loosest: Class::LOOSEST,
            repeat: 1,
            library: None,
            bundles: Arc::default(),
            deadline: None,
            memory: None,
            servers: Vec::new(),
            takes_slabs: false,
            is_on_host: true,
            in_order: usize::MAX,
        }
    }

    /// The same, for cases that only these targets will run.
    pub fn on(&self, targets: &[&Target]) -> Settings {
        let takes_slabs = targets.iter().all(|target| target.family() == Family::Ggml);
        Settings { takes_slabs, is_on_host: targets.iter().any(|target| is_host(target)), ..self.clone() }
    }

    /// What `memory` leaves to cases. The rest is for the processes themselves, and for what allocators hold on to.
    fn room(&self) -> Option<u64> {
        self.memory.map(|bytes| bytes.saturating_sub(OWN_BYTES) / 4 * 3)
    }

    /// The bundle that has a recorded case's data.
    pub fn bundle(&self, case: &Case) -> Option<&Bundle> {
        self.bundles.iter().find(|bundle| bundle.is_source_of(case))
    }
}

/// Hears how a run goes.
pub(crate) trait Observer: Send {
    fn starts(&mut self, case: &Case);
    /// Only of results that are new.
    fn finishes(&mut self, result: &CaseResult);
}

/// What one target did.
pub(crate) struct Outcome {
    /// One for each case of the plan, in its order.
    pub results: Vec<CaseResult>,
    /// Why the target could not be used to the end, if so.
    pub lost: Option<String>,
}

/// Which targets run together. An RPC server serves one client at a time, so each of its devices waits for the last.
fn waves(targets: &[Target]) -> Vec<Vec<&Target>> {
    let mut waves: Vec<Vec<&Target>> = Vec::new();
    for target in targets {
        let is_rival = |other: &&Target| target.server().is_some() && other.server() == target.server();
        match waves.iter_mut().find(|wave| !wave.iter().any(is_rival)) {
            Some(wave) => wave.push(target),
            None => waves.push(vec![target]),
        }
    }
    waves
}

/// Gives the outcome of each target. What `earlier` has a result for is not run again.
/// After an interrupt the remaining cases are skipped.
pub(crate) fn run(
    cases: &[Case],
    targets: &[Target],
    settings: &Settings,
    earlier: &[CaseResult],
    observer: &mut dyn Observer,
) -> Vec<Outcome> {
    let observer = Mutex::new(observer);
    let waves = waves(targets).into_iter();
    let mut outcomes: Vec<_> =
        waves.flat_map(|wave| run_together(cases, &wave, settings, earlier, &observer)).collect();
    outcomes.sort_by_key(|(own, _)| targets.iter().position(|target| std::ptr::eq(target, *own)));
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}

fn run_together<'a>(
    cases: &[Case],
    targets: &[&'a Target],
    settings: &Settings,
    earlier: &[CaseResult],
    observer: &Mutex<&mut dyn Observer>,
) -> Vec<(&'a Target, Outcome)> {
    let settings = &settings.on(targets);
    let earlier: HashMap<_, _> =
        earlier.iter().map(|result| ((result.target.clone(), result.case.clone()), result)).collect();
    let known = |target: &Target, case: &Case| earlier.get(&(target.name(), case.to_string())).copied();
    let needs = |target: &Target, case: &Case| target.declines(case).is_none() && known(target, case).is_none();
    let is_open: Vec<bool> = cases.iter().map(|case| targets.iter().any(|target| needs(target, case))).collect();

    let mut crews = crews(cases, targets, settings);
    let takers = |index: usize| (0..crews.len()).filter(|&crew| crews[crew].takes[index]).collect();
    let open = (0..cases.len()).filter(|&index| is_open[index]).map(|index| (cases[index].clone(), takers(index)));
    let supplies = Supply::start(open.collect(), crews.len(), settings);
    let turn = Mutex::new(());
    let observer = || observer.lock().expect("no holder panics");

    let work = |Crew { lanes, takes }: &mut Crew, mut supply: Supply| {
        for ((case, is_open), _) in cases.iter().zip(&is_open).zip(&*takes).filter(|(_, takes)| **takes) {
            let job = if *is_open && !system::interrupted() { supply.next() } else { None };
            let _turn = job.as_ref().filter(|job| job.is_solitary).map(|_| turn.lock());
            let prepared = match &job {
                Some(job) => Ok(job),
                None if system::interrupted() => Err(&Unprepared::Interrupted),
                None => Err(&Unprepared::OutOfTime),
            };
            observer().starts(case);
            for lane in lanes.iter_mut() {
                if let Some(result) = known(lane.target, case) {
                    lane.adopt(result.clone());
                    continue;
                }
                let target = lane.target;
                if let Some(refusal) = target.declines(case) {
                    let result = Entry::new(target, case).not_run(Verdict::Unsupported, &refusal.to_string());
                    observer().finishes(&result);
                    lane.adopt(result);
                    continue;
                }
                let is_new = |job: &Arc<Job>| job.prepared.as_ref().is_ok_and(|it| needs(target, it.case()));
                let upcoming = &mut |others| supply.peek(others).filter(is_new);
                if let Some(result) = Some(lane.run(case, prepared, upcoming)).filter(|result| !result.is_pending()) {
                    observer().finishes(result);
                }
            }
        }
    };
    thread::scope(|scope| {
        for (crew, supply) in crews.iter_mut().zip(supplies) {
            scope.spawn(|| work(crew, supply));
        }
    });
    outcomes(targets, crews)
}
