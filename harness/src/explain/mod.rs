//! Turns one target's wrong results into findings: grouped by cause, shrunk, bounded and explained.

pub(crate) mod axis;
mod cause;
mod conditions;
pub(crate) mod diagnose;
mod dump;
mod experiment;
mod group;
pub(crate) mod hunt;
mod map;
mod recorded;
pub(crate) mod reproduce;
mod shrink;
pub(crate) mod sweep;
pub(crate) mod traced;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use conform_backends::Target;
use conform_ops::{Case, DType};
use conform_reference::{Cause, Class};
use conform_reports::{CaseResult, Control, Finding, Verdict};
use group::{Causes, Group, Member};
use shrink::Shrunk;

use crate::{
    exec::{counterpart::Counterparts, probe::Prober, run::Settings},
    source::bundle::Bundle,
};

/// How many faults one op, verdict and cause are searched for.
const MAX_FAULTS: usize = 4;

/// How findings are made in one run.
pub(crate) struct Inquiry<'a> {
    pub settings: &'a Settings,
    /// The `--lib` of a reproducing command, as a word for the shell.
    pub lib: Option<String>,
    /// The loaded library's own types.
    pub foreign: &'a [DType],
    /// What is left for all searches.
    pub budget: Duration,
    /// The groups that are still to share it.
    pub groups: usize,
    pub dump: Option<&'a Path>,
    pub counterparts: Counterparts,
    pub warn: fn(&str),
}

/// The groups that some results make. `cases` has one for each.
pub(crate) fn count_groups(cases: &[Case], results: &[CaseResult], foreign: &[DType]) -> usize {
    group::by_cause(cases, results, &Causes::new(), foreign).len()
}

/// A fault with the results that it explains.
struct Fault<'a> {
    shrunk: Shrunk,
    members: Vec<Member<'a>>,
    experiments: Vec<String>,
    out_of_time: bool,
}

impl Inquiry<'_> {
    /// Runs a search within its share of the budget. Most take a moment, so each may have twice an even share. A failure
    /// matters more than a hazard, and may have eight, up to half of what is left.
    fn search<T>(&mut self, target: &Target, is_hazard: bool, search: impl FnOnce(&mut Prober) -> T) -> T {
        let even = 1.0 / self.groups.max(1) as f64;
        let part = (2.0 * even).clamp(if is_hazard { 0.0 } else { (8.0 * even).min(0.5) }, 1.0);
        let (start, share) = (Instant::now(), self.budget.mul_f64(part));
        let found = search(&mut Prober::new(target, self.settings, Some(start + share)));
        self.budget = self.budget.saturating_sub(start.elapsed());
        found
    }

    /// `results` has one entry for each case. Hazards get the causes that experiments confirm.
    pub fn findings(&mut self, target: &Target, cases: &[Case], results: &mut [CaseResult]) -> Vec<Finding> {
        let mut causes = Causes::new();
        let mut prober = Prober::new(target, self.settings, None);
        for (case, result) in cases.iter().zip(results.iter_mut()) {
            if result.verdict == Verdict::Hazard && !case.is_recorded() {
                let confirmed = cause::confirm(&mut prober, case);
                result.cause = Some(confirmed.as_ref().map_or(Cause::Unknown, |one| one.cause).to_string());
                causes.extend(confirmed.map(|confirmed| (case.clone(), confirmed)));
            }
        }
        drop(prober);
        let mut findings = Vec::new();
        for group in group::by_cause(cases, results, &causes, self.foreign) {
            let faults =
                self.search(target, group.members[0].result.verdict == Verdict::Hazard, |prober| faults(group, prober));
            self.groups = self.groups.saturating_sub(1);
            findings.extend(faults.into_iter().map(|fault| self.finding(target, fault, cases, results)));
        }
        findings
    }

    fn finding(&mut self, target: &Target, fault: Fault, cases: &[Case], results: &[CaseResult]) -> Finding {
        let Fault { shrunk, members, experiments, out_of_time } = fault;
        let Shrunk { sequence, mut result, boundaries, mut alike, .. } = shrunk;
        alike.push(sequence[sequence.len() - 1].clone());
        let case = &sequence[sequence.len() - 1];
        let passed =
            |(other, result): &(&Case, &CaseResult)| other.op() == case.op() && result.verdict == Verdict::Pass;
        let passing = cases.iter().zip(results).filter(passed).map(|(case, _)| case).collect();
        let wrong: Vec<&Case> = members.iter().map(|member| member.case()).collect();
        // A smallest case has too few heads and tiles to show a pattern.
        // A hazard's cause says more than any.
        result.pattern =
            group::usual_pattern(&members).or(result.pattern).filter(|_| result.verdict != Verdict::Hazard);
        let saved = self.dump.map(|folder| dump::save(folder, target, self.settings, &sequence));
        let dump = saved
            .and_then(|saved| saved.inspect_err(|reason| (self.warn)(&format!("cannot save {case}: {reason}"))).ok());
        // What a victim of history looks like says nothing, and a boundary says more than the cases that ran.
        // A node that passes is listed with only one of its token counts.
        let is_listed = |key: &str| key != "n" || result.node.is_none();
        let is_open =
            |key: &str| sequence.len() == 1 && is_listed(key) && boundaries.iter().all(|boundary| boundary.key != key);
        let ids = members.iter().map(|member| member.result.case.clone()).collect();
        // A node's shape and its twin's say nothing of each other's conditions.
        alike.retain(|_| result.node.is_none());
        let conditions = conditions::conditions(&wrong, &alike, passing, is_open);
        let bundle = self.settings.bundle(members[0].case()).filter(|_| result.node.is_some());
        let reproduce = self.command(target, &sequence, result.verdict);
        Finding {
            c_file: self.c_file(target, &sequence, &result, &reproduce),
            conditions,
            bundle: bundle.map(|bundle| bundle.name.clone()),
            boundaries,
            experiments,
            control: self.control(target, &sequence),
            out_of_time,
            dump,
            map: map::draw(target, self.settings, &members),
            ..Finding::new(result, ids, reproduce)
        }
    }

    /// What our own kernels make of a case on the device on which a llama.cpp build got it wrong.
    fn control(&mut self, target: &Target, sequence: &[Case]) -> Option<Control> {
        // Our kernels are the control of the contract, not of what `--require` asks.
        let settings = Settings { loosest: Class::LOOSEST, ..self.settings.clone() };
        let run_on = |ours: &Target| {
            let result = Prober::new(ours, &settings, None).probe(sequence)?;
            result.verdict.is_tested().then_some(Control { target: result.target, verdict: result.verdict })
        };
        let control = run_on(self.counterparts.of(target)?)?;
        // If our kernels are wrong on the processor too, that is no evidence against the device.
        let elsewhere = control.verdict.is_finding().then(|| self.counterparts.on_cpu().and_then(run_on)).flatten();
        elsewhere.filter(|elsewhere| elsewhere.verdict.is_finding()).or(Some(control))
    }

    /// The command for a C file, given that which runs the case.
    fn c_file(&self, target: &Target, sequence: &[Case], result: &CaseResult, command: &str) -> Option<String> {
        let [case] = sequence else { return None };
        let has_data = !case.is_recorded() || self.settings.bundle(case).is_some();
        // A file holds to the whole contract.
        let is_of_contract = self.settings.loosest == Class::LOOSEST;
        let is_possible = self.lib.is_some() && has_data && is_of_contract && reproduce::can_show(target, case, result);
        is_possible.then(|| format!("{} --out repro.c", command.replacen("conform run", "conform reproduce", 1)))
    }

    pub fn command(&self, target: &Target, sequence: &[Case], verdict: Verdict) -> String {
        let quote = |word: &str| shlex::try_quote(word).map_or_else(|_| word.replace('\0', ""), String::from);
        let word =
            |case: &Case| self.settings.bundle(case).map_or_else(|| case.to_string(), |bundle| bundle.word_for(case));
        let ids: Vec<String> = sequence.iter().map(word).collect();
        let mut command = format!("conform run {} --backend {}", ids.join(" "), quote(&target.name()));
        if let Some(lib) = self.lib.as_ref().filter(|_| target.family() == conform_backends::Family::Ggml) {
            command += &format!(" --lib {lib}");
        }
        if target.server().is_some() {
            command += &format!(" --rpc {}", self.settings.servers.join(","));
        }
        if self.settings.seed != 0 {
            command += &format!(" --seed {}", self.settings.seed);
        }
        if self.settings.loosest != Class::LOOSEST {
            command += &format!(" --require {}", self.settings.loosest);
        }
        if verdict == Verdict::Flaky {
            command += &format!(" --repeat {}", self.settings.repeat.max(1000));
        }
        command
    }
}

/// The shrinker goes by what the judge sees, which another cause can mimic. A case that drifted to one is not taken.
fn shrink_hazard(prober: &mut Prober, confirmed: &cause::Confirmed) -> Shrunk {
    let sequence = std::slice::from_ref(&confirmed.case);
    let shrunk = shrink::shrink(prober, sequence, &confirmed.result);
    match cause::confirm(prober, shrunk.case()) {
        Some(smaller) if smaller.cause != confirmed.cause => Shrunk::as_it_is(sequence, &confirmed.result),
        _ => shrunk,
    }
}

/// Shrinks the smallest member, sets aside those that the same fault explains, and goes on with the rest.
fn faults<'a>(Group { mut members, may_be_several }: Group<'a>, prober: &mut Prober) -> Vec<Fault<'a>> {
    let mut faults: Vec<Fault> = Vec::new();
    for attempt in 1.. {
        let Some(smallest) = members.first() else { break };
        if smallest.case().is_recorded() {
            let (shrunk, experiments) = recorded::look_into(prober, smallest);
            // Each bundle is a fault of its own, and stands for the nodes that were not saved.
            let first = members.remove(0);
            let alike =
                members.extract_if(.., |member| member.case().is_recorded() && !Bundle::holds_data_of(member.case()));
            let members = [first].into_iter().chain(alike).collect();
            faults.push(Fault { shrunk, members, experiments, out_of_time: prober.is_out_of_time });
            continue;
        }
        let confirmed = smallest.confirmed;
        let mut shrunk = match confirmed {
            Some(confirmed) => shrink_hazard(prober, confirmed),
            None => shrink::shrink(prober, &smallest.sequence, smallest.result),
        };
        let is_last = !may_be_several || attempt == MAX_FAULTS;
        let (mut explained, mut rest) = (vec![members.remove(0)], Vec::new());
        for member in members {
            let is_explained = is_last || shrunk.explains(prober, member.case()).unwrap_or(true);
            if is_explained { explained.push(member) } else { rest.push(member) }
        }
        members = rest;
        match faults.iter_mut().find(|fault| prober.is_out_of_time || fault.shrunk.resembles(&shrunk)) {
            Some(fault) => fault.members.extend(explained),
            None => {
                let cause = confirmed.map(|confirmed| confirmed.cause);
                let experiments = experiment::run(prober, &mut shrunk, cause.unwrap_or(Cause::Unknown));
                cause.into_iter().for_each(|cause| shrunk.rename(cause));
                faults.push(Fault { shrunk, members: explained, experiments, out_of_time: prober.is_out_of_time });
            }
        }
    }
    faults.iter_mut().for_each(|fault| group::sort(&mut fault.members));
    faults
}
