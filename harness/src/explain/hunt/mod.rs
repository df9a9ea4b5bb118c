//! A hunt on one target: it runs what the hunter draws, isolates what goes wrong, and tells the hunter.

mod isolate;
mod record;

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use conform_backends::Target;
use conform_ops::{Case, Op};
use conform_reference::chance;
use conform_reports::{CaseResult, Coverage, Verdict};
use isolate::Wrong;
pub(crate) use record::Record;

use crate::{
    exec::{
        probe::Prober,
        run::{OUT_OF_TIME, Observer, Ran, Settings, Stream},
    },
    source::hunt::{Drawn, Hunter, Scope, Trial},
};

/// Workers are renewed after so many cases, since a search for a fault of history replays what one has run.
const WORKER_CASES: u64 = 20_000;
/// Trials for races are cut short where they would take more than this share of the time, and this much more.
const RACE_SHARE: f64 = 0.35;
const RACE_CREDIT: Duration = Duration::from_secs(2);
/// Other seeds under which a case is run if chance could have put it past its limit.
const OTHER_SEEDS: u64 = 8;
const BY_CHANCE: &str =
    "it is past its limit by less than chance does in so many values, and within it under other seeds";

pub(crate) struct Hunt<'a> {
    pub target: &'a Target,
    settings: &'a Settings,
    scope: Scope<'a>,
    /// How long one kernel may take to compile.
    compiling: Duration,
    hunter: Hunter<'a>,
    stream: Stream<'a>,
    prober: Prober<'a>,
    /// How many cases there were when those two were made.
    renewed_at: u64,
    last_pass: Option<Case>,
    tested: BTreeSet<Op>,
    coverage: Coverage,
    racing: Duration,
    pub spent: Duration,
    pub record: Record,
}

fn prober<'a>(target: &'a Target, settings: &Settings, compiling: Duration) -> Prober<'a> {
    let mut prober = Prober::new(target, settings, None);
    prober.runner.hurry(compiling);
    prober
}

impl<'a> Hunt<'a> {
    /// `described` is the target as the report has it.
    pub fn new(
        (target, described): (&'a Target, conform_reports::Target),
        settings: &'a Settings,
        scope: Scope<'a>,
        compiling: Duration,
    ) -> Hunt<'a> {
        let is_known_as = move |case: &Case, verdict: Verdict| described.is_known_for(verdict, case);
        Hunt {
            target,
            settings,
            scope,
            compiling,
            hunter: Hunter::new(scope, settings.seed, is_known_as),
            stream: Stream::new(target, settings, compiling),
            prober: prober(target, settings, compiling),
            renewed_at: 0,
            last_pass: None,
            tested: BTreeSet::new(),
            coverage: Coverage { target: target.name(), ..Coverage::default() },
            racing: Duration::ZERO,
            spent: Duration::ZERO,
            record: Record::default(),
        }
    }

    /// Why the target cannot be used any more, if so.
    pub fn lost(&self) -> Option<&String> {
        self.stream.lost()
    }

    pub fn can_go_on(&self) -> bool {
        self.lost().is_none() && self.hunter.ops().next().is_some()
    }

    pub fn coverage(&self) -> Coverage {
        let untested = self.hunter.ops().filter(|op| !self.tested.contains(op)).map(|op| op.to_string());
        Coverage {
            seconds: (10.0 * self.spent.as_secs_f64()).round() / 10.0,
            ops: self.tested.len(),
            untested_ops: untested.collect(),
            pairs: self.hunter.pairs(),
            avoided: self.hunter.avoided,
            ..self.coverage.clone()
        }
    }

    /// Whether a failure is within what chance does in so many values, and comes under no other seed.
    fn is_by_chance(&self, case: &Case, result: &CaseResult) -> bool {
        let growth = chance::growth(case.op(), self.coverage.values as f64);
        let is_near =
            result.measurement.as_ref().is_some_and(|it| it.error > it.limit && it.error <= growth * it.limit);
        let passes = |more: u64| {
            let settings = Settings { seed: self.settings.seed.wrapping_add(more), ..self.settings.clone() };
            let result = prober(self.target, &settings, self.compiling).probe(std::slice::from_ref(case));
            result.is_some_and(|result| result.verdict == Verdict::Pass)
        };
        let is_of_values = result.cause.as_deref().is_some_and(|cause| ["unknown", "low-precision"].contains(&cause));
        result.verdict == Verdict::Fail && is_of_values && is_near && (1..=OTHER_SEEDS).all(passes)
    }

    /// Whether the last case that passed still does. On a device that is lost, any case would seem to have the bug.
    fn is_device_sound(&mut self) -> bool {
        let prepared = self.last_pass.as_ref().and_then(|case| self.prober.preparer.prepare(case).ok());
        prepared.is_none_or(|prepared| self.prober.runner.attempt(&prepared).verdict == Verdict::Pass)
    }

    /// The same fault in a plain case, if it shows there in a fresh worker too.
    fn isolated(&mut self, drawn: &Wrong) -> Option<Wrong> {
        let mut wrong = drawn.clone();
        let shortcuts = self.hunter.suspects(&drawn.case, &drawn.result).map(|bug| bug.divide(&drawn.case, true));
        for shortcut in shortcuts {
            if wrong.adopt(&mut self.prober, shortcut)? {
                break;
            }
        }
        wrong.isolate(&mut self.prober);
        if self.record.has_wrong(&wrong.case) {
            return Some(wrong);
        }
        let alone = self.prober.runner.sibling().attempt(&self.prober.preparer.prepare(&wrong.case).ok()?);
        if alone.verdict != wrong.result.verdict {
            self.prober.forget();
            return None;
        }
        Some(Wrong { result: alone, ..wrong })
    }

    /// What is left of a case without what its bug needs, if that is wrong too. The bug would have hidden that one.
    fn behind(&mut self, drawn: &Wrong, isolated: &Wrong) -> Option<Wrong> {
        let bug = self.hunter.suspects(&isolated.case, &isolated.result).next()?;
        let case = bug.divide(&drawn.case, false).filter(|rest| *rest != drawn.case)?;
        let is_cheap = case.cost().work <= 4.0 * drawn.case.cost().work;
        let result = self.prober.probe(&[is_cheap.then(|| case.clone())?])?;
        matches!(result.verdict, Verdict::Fail | Verdict::Crash).then_some(Wrong { case, result })
    }

    fn add(&mut self, case: &Case, result: CaseResult, observer: &mut dyn Observer) {
        self.record.add(case, result).into_iter().for_each(|listed| observer.finishes(listed));
    }

    /// Lists a wrong case as the plain ones that have its faults. Says whether one of those is a new bug.
    fn look_into(&mut self, drawn: Wrong, observer: &mut dyn Observer) -> bool {
        for provoker in drawn.result.after.iter().filter_map(|id| Case::parse(id, self.scope.foreign).ok()) {
            self.hunter.learn_provoker(&provoker);
        }
        let is_its_own = drawn.result.after.is_empty() && drawn.result.verdict != Verdict::Flaky;
        if !is_its_own || !self.is_device_sound() {
            self.add(&drawn.case, drawn.result, observer);
            return false;
        }
        let (mut is_new, mut next) = (false, Some(drawn));
        while let Some(drawn) = next {
            // Each probe of a hang would take as long as the hang.
            let isolated = (drawn.result.verdict != Verdict::Timeout).then(|| self.isolated(&drawn)).flatten();
            let isolated = isolated.unwrap_or_else(|| drawn.clone());
            is_new |= self.hunter.learn_bug(&isolated.case, &isolated.result);
            next = self.behind(&drawn, &isolated);
            self.add(&isolated.case, isolated.result, observer);
        }
        is_new
    }

    fn count(&mut self, drawn: &Drawn, ran: &Ran) {
        let (coverage, is_tested) = (&mut self.coverage, ran.result.verdict.is_tested());
        coverage.drawn += 1;
        if is_tested {
            self.tested.insert(drawn.case.op());
            coverage.tested += 1;
            coverage.wrong += u64::from(ran.result.verdict.is_finding());
            coverage.values += drawn.case.cost().values as u64;
            coverage.sequels += u64::from(drawn.is_sequel);
            coverage.races += u64::from(ran.runs > 0);
            coverage.race_runs += ran.runs as u64;
        }
    }

    fn run(&mut self, trial: Vec<Drawn>, racing: Duration, end: Instant, observer: &mut dyn Observer) {
        let mut batch = self.stream.prepare(trial.iter().map(|drawn| drawn.case.clone()).collect());
        let mut has_new_bug = false;
        for drawn in trial {
            let case = &drawn.case;
            if has_new_bug && self.hunter.is_suspect(case) {
                batch.pass_over();
                continue;
            }
            observer.starts(case);
            let Some(mut ran) = self.stream.run(&mut batch, case, racing) else { return };
            if ran.result.is_pending() || ran.result.detail.as_deref() == Some(OUT_OF_TIME) {
                return;
            }
            if self.is_by_chance(case, &ran.result) {
                let passed = CaseResult::new(&ran.result.target, &ran.result.case, Verdict::Pass);
                ran.result =
                    CaseResult { note: Some(BY_CHANCE.to_owned()), measurement: ran.result.measurement, ..passed };
            } else if ran.result.verdict == Verdict::Pass && racing.is_zero() {
                self.last_pass = Some(case.clone());
            }
            self.count(&drawn, &ran);
            self.hunter.learn(&drawn, &ran.result);
            match ran.result.verdict.is_finding() {
                true => has_new_bug |= self.look_into(Wrong { case: case.clone(), result: ran.result }, observer),
                false => self.add(case, ran.result, observer),
            }
            // A stay that led to another, and that to a third, would never let the hunt move on.
            let is_new_stay = ran.compiling.is_some() && !drawn.is_of_a_stay;
            match ran.compiling {
                Some(_) if drawn.is_of_a_stay => self.hunter.shorten_stay(),
                Some(time) => self.hunter.stay_with(case, time),
                None => {}
            }
            if ran.is_given_up {
                self.hunter.give_up(case);
            }
            if is_new_stay || ran.is_given_up || self.lost().is_some() || Instant::now() > end {
                return;
            }
        }
    }

    /// Runs the next trial, or as much of it as there is time for.
    pub fn step(&mut self, end: Instant, observer: &mut dyn Observer) {
        let start = Instant::now();
        if self.coverage.drawn >= self.renewed_at + WORKER_CASES {
            self.renewed_at = self.coverage.drawn;
            self.stream = Stream::new(self.target, self.settings, self.compiling);
            self.prober = prober(self.target, self.settings, self.compiling);
        }
        match self.hunter.next() {
            Trial::Cases(cases) => self.run(cases, Duration::ZERO, end, observer),
            Trial::Race(case) => {
                let time = (self.spent.mul_f64(RACE_SHARE) + RACE_CREDIT).saturating_sub(self.racing);
                self.run(vec![case], time.min(end.saturating_duration_since(start)), end, observer);
                self.racing += start.elapsed();
            }
        }
        self.spent += start.elapsed();
    }
}
