//! Says why a run is garbage. It runs the user's command as often as that takes, and asks in this order:
//!
//! 1. What does the undisturbed run do?
//! 2. Is the model's file sound?
//! 3. Did the data arrive and stay, and is a kernel wrong? That is the [`watched`] pass.
//! 4. Is a group wrong though its nodes are right, or is it timing? That is [`unwatched`].
//! 5. Do the [`settings`] fit the model?
//!
//! What it accuses it then proves, and tries [`cures`] for.

mod clean;
mod cures;
mod proof;
mod remedies;
mod reproducers;
mod reruns;
mod settings;
mod unwatched;
mod watched;
mod words;
mod workaround;

use std::{
    ffi::OsString,
    io::IsTerminal,
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use conform_reports::{Answer, CaseResult, Diagnosis, Finding, Report};
use remedies::Circumstances;
use reruns::Reruns;
use watched::Watched;
use workaround::{Controls, flag};

use super::traced::{self, Replay};
use crate::{
    source::damage::{self, Scan},
    system::{self, machine, privacy::Scrubber},
    watch::{
        Unwatchable,
        pass::{self, Invocation, Pass, Program, Recording, Role},
        step::Fault,
    },
};

/// The shares of the budget for reading the file, and for replaying wrong nodes.
const SCAN_SHARE: f64 = 0.15;
const REPLAY_SHARE: f64 = 0.1;
/// With less time left, the build is not loaded for replays.
const LEAST_REPLAY: Duration = Duration::from_secs(4);

/// What a user should hear meanwhile.
pub(crate) enum Progress<'a> {
    /// The program waits for requests.
    Listening,
    /// A step begins, which goes over so many tokens.
    Pass {
        name: &'a str,
        tokens: usize,
    },
    Tokens(usize),
}

pub(crate) struct Request<'a> {
    pub words: &'a [OsString],
    /// For all that follows the first run.
    pub budget: Duration,
    /// It has a folder `logs`.
    pub folder: &'a Path,
    pub keeps_stdout: bool,
    pub scrubber: &'a Scrubber,
    pub progress: &'a (dyn Fn(Progress) + Sync),
    pub warn: fn(&str),
}

fn undecided(summary: String, next: &str) -> Diagnosis {
    Diagnosis { answer: Answer::Undecided, summary, next: Some(next.to_owned()), ..Diagnosis::default() }
}

/// The user's command. What they type reaches the program through a pipe, so the terminal does the editing.
fn invocation(words: &[OsString]) -> Invocation {
    let is_chat =
        Path::new(&words[0]).file_stem().is_some_and(|name| name == "llama-cli" || name == "llama-completion");
    let simple = (is_chat && std::io::stdin().is_terminal()).then(|| "--simple-io".into());
    Invocation { words: words.iter().cloned().chain(simple).collect(), variables: Vec::new() }
}

/// The prompt cache that the first run has written. A rerun would find its prompt there, and not compute it.
fn new_cache(program: &Program, since: SystemTime) -> Option<String> {
    let is_new =
        |path: &String| Path::new(path).metadata().and_then(|file| file.modified()).is_ok_and(|time| time >= since);
    flag(&["--prompt-cache"], "PROMPT_CACHE").values(program).pop().filter(is_new)
}

/// The steps after the watched pass.
struct Inquiry<'a> {
    reruns: Reruns<'a>,
    watched: Watched,
    controls: Controls,
    program: &'a Program,
    report: &'a Report,
}

impl Inquiry<'_> {
    fn of_fault(&mut self) -> Option<(Diagnosis, Circumstances)> {
        let proof = proof::prove(self.watched.cause(self.reruns.first)?, &self.watched, &mut self.reruns);
        let (mut diagnosis, mut known) = self.watched.diagnosis(self.reruns.first, &proof);
        let Fault::Kernel(wrong) = proof.fault else { return Some((diagnosis, known)) };
        let is_own = |finding: &&Finding| {
            let CaseResult { op, node, .. } = &finding.smallest;
            *op == wrong.site.op && node.as_ref().is_some_and(|node| node.name == wrong.site.node.name)
        };
        let finding = self.report.findings.iter().find(is_own);
        watched::add_boundaries(&mut diagnosis, wrong, finding);
        finding.into_iter().for_each(|finding| reproducers::add(&mut diagnosis, finding, self.program, &self.reruns));
        diagnosis.also.extend(
            finding.and_then(|finding| finding.upstream.as_ref()).map(|note| format!("known upstream: {note}")),
        );

        let target = self.report.targets.iter().find(|target| target.name == wrong.site.target);
        known.forces_cublas = target.is_some_and(|target| target.build_features.contains_key("FORCE_CUBLAS"));
        diagnosis.when.extend(known.forces_cublas.then(|| "this build forces cuBLAS".to_owned()));
        Some((diagnosis, known))
    }

    /// A wrong group or a race, where the watched pass found a slight fault that the garbage is not due to.
    fn of_another_cause(&mut self) -> Option<(Diagnosis, Circumstances)> {
        // A fault that comes and goes may just have stayed away from a rerun that is sound.
        let is_steady = !self.report.findings.iter().any(reproducers::passes_alone);
        (is_steady && unwatched::has_another_cause(&mut self.reruns, &self.watched)).then_some(())?;
        let (mut diagnosis, known) = unwatched::check(&mut self.reruns, &self.watched)?;
        diagnosis.also.extend(self.watched.faults().take(3).map(words::harmless));
        Some((diagnosis, known))
    }

    fn answer(&mut self, scan: &Scan) -> Diagnosis {
        let first = self.reruns.first;
        let not_repeated = clean::not_repeated(first, &self.watched);
        let is_comparable = not_repeated.is_none() && self.watched.recording.is_finite();
        let found = self
            .of_another_cause()
            .or_else(|| self.of_fault())
            .or_else(|| is_comparable.then(|| unwatched::check(&mut self.reruns, &self.watched))?);
        let unexplained = match found {
            Some((diagnosis, _)) if diagnosis.answer == Answer::Undecided => Some(diagnosis),
            Some((mut diagnosis, known)) => {
                cures::try_all(&mut self.reruns, &self.watched, &self.controls, &known, &mut diagnosis);
                // A fault that does not spoil the run must not hide a flag that does.
                if !first.has_broken_down() && !self.watched.harm(first).is_garbled() {
                    let (setting, _) = settings::check(&mut self.reruns, &self.watched, &self.controls);
                    diagnosis.also.splice(..0, setting.map(|setting| setting.summary));
                }
                return diagnosis;
            }
            None => not_repeated,
        };

        let (mut setting, mut notes) = settings::check(&mut self.reruns, &self.watched, &self.controls);
        // Only backends that are known to be right leave the blame with a flag.
        notes.extend(setting.take_if(|_| unexplained.is_some()).map(|setting| setting.summary));
        let rounding = self.watched.observed.faults.iter().find(|fault| fault.is_rounding());
        notes.extend(rounding.map(|fault| format!("{}, which does not spoil this run", words::fault(fault).summary)));
        let diagnosis = unexplained
            .or(setting)
            .or_else(|| clean::doubt(first, &self.watched))
            .unwrap_or_else(|| clean::sound(first, &self.watched));
        let (also, checked) = ([diagnosis.also, notes].concat(), clean::checked(self.report, &self.watched, scan));
        Diagnosis { also, checked, ..diagnosis }
    }
}

/// All that follows the first run.
fn look_into(request: &Request, mut reruns: Reruns, report: &mut Report) -> Diagnosis {
    let first = reruns.first;
    (request.progress)(Progress::Pass { name: "the model's file", tokens: 0 });
    let scan = damage::scan(&first.models, Instant::now() + reruns.time_left().mul_f64(SCAN_SHARE));
    let program = match (&scan.damaged, &first.program) {
        (Some(damaged), _) => {
            return Diagnosis { passes: reruns.passes, ..words::file(damaged) };
        }
        (None, None) => return Diagnosis { passes: reruns.passes, ..clean::nothing_computed(first) },
        (None, Some(program)) => program,
    };

    let controls = Controls::of(&reruns.invocation, program);
    if first.is_divided {
        reruns.twin = controls.apply(&remedies::by_layers(), reruns.invocation.clone());
    }
    let mut watched = Watched::run(&mut reruns);
    watched.observed.traits.splits_weights |= first.is_divided;
    let ledger = std::mem::take(&mut watched.observed.ledger);
    let has_time = reruns.time_left() > LEAST_REPLAY;
    let budget =
        if has_time { request.budget.mul_f64(REPLAY_SHARE).min(reruns.time_left() / 4) } else { Duration::ZERO };
    (request.progress)(Progress::Pass { name: "replays", tokens: 0 });
    let replay = Replay {
        library: &program.library,
        version: &program.version,
        budget,
        scrubber: request.scrubber,
        warn: request.warn,
    };
    report.library =
        traced::explain(report, ledger, replay).map(|(build, lib)| machine::library(&build, &lib, request.scrubber));
    report.trace.iter_mut().for_each(|trace| trace.watch = "samples".to_owned());

    let mut inquiry = Inquiry { reruns, watched, controls, program, report };
    let mut diagnosis = inquiry.answer(&scan);
    let twin =
        "-sm tensor cannot be watched, so nodes were judged with -sm layer, and this run was held against that one";
    diagnosis.also.extend(inquiry.reruns.twin.is_some().then(|| twin.to_owned()));
    Diagnosis {
        build: Some(words::build(&program.version, &report.targets, &inquiry.watched.observed.traits.devices())),
        passes: inquiry.reruns.passes,
        profile: inquiry.watched.observed.profile,
        ..diagnosis
    }
}

fn first_run(request: &Request, invocation: &Invocation) -> Result<Recording, Unwatchable> {
    system::catch_interrupts();
    system::tell_termination_apart();
    let role =
        Role::First { keeps_stdout: request.keeps_stdout, on_listening: &|| (request.progress)(Progress::Listening) };
    let first = pass::run(Pass { invocation, role, observer: None, patience: request.budget });
    // Ctrl-C is how a server is ended. Another one ends the diagnosis.
    system::forget_interrupt();
    first
}

/// Gives a report its diagnosis, and the results of the watched pass.
pub(crate) fn diagnose(request: &Request, report: &mut Report) -> Result<(), Unwatchable> {
    let (mut invocation, start) = (invocation(request.words), SystemTime::now());
    let first = first_run(request, &invocation)?;
    if let Some(cache) = first.program.as_ref().and_then(|program| new_cache(program, start)) {
        invocation.hide(cache);
    }
    let Request { budget, folder, progress, .. } = *request;
    let passes = vec![reruns::entry("undisturbed", &first)];
    // What is left over is for writing the report.
    let reruns = Reruns {
        invocation,
        twin: None,
        first: &first,
        budget,
        deadline: Instant::now() + budget.mul_f64(0.95),
        folder,
        progress,
        passes,
    };
    report.diagnosed = Some(look_into(request, reruns, report));
    Ok(())
}
