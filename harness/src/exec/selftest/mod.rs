//! Tests the harness itself: `standard` must catch each planted fault, and accuse no correct variant.

mod simulated;

use std::{slice, sync::Mutex, thread};

use conform_backends::{Planted, Target};
use conform_ops::{DType, Op, Problem, Suite};
use conform_reference::Ruling;
use conform_reports::{CaseResult, Verdict};
use serde::Serialize;
use serde_bytes::ByteBuf;

use crate::{
    exec::run::{Entry, Prepared, Preparer, Runner, Settings},
    system,
};

/// A correct variant runs one in this many of the cases that it changes, and another seed picks others.
const VARIANT_SHARE: u64 = 4;
/// How often an error is halved at most. By then it is below the rounding of f32.
const MAX_HALVINGS: i32 = 30;

/// What became of one planted fault or correct variant.
#[derive(Debug, Serialize)]
pub(crate) struct Trial {
    pub op: &'static str,
    pub name: &'static str,
    /// `None` for a correct variant.
    pub kind: Option<&'static str>,
    /// The cases that were judged on it.
    pub cases: usize,
    /// The first result that was wrong: a detection, or a false alarm.
    pub wrong: Option<CaseResult>,
    /// For a fault that leaves finite numbers, the smallest share of its error that this case still catches, as a
    /// share of the output's RMS.
    pub smallest: Option<f64>,
}

impl Trial {
    fn new(op: Op, name: &'static str, kind: Option<&'static str>) -> Trial {
        Trial { op: op.name(), name, kind, cases: 0, wrong: None, smallest: None }
    }
}

/// Halves the difference between a right and a wrong answer for as long as it is caught.
fn smallest_error(problem: &Problem, prepared: &Prepared, right: &[u8], wrong: &[u8]) -> Option<f64> {
    let is_float = matches!(&problem.outputs[..], [output] if output.layout.dtype == DType::F32);
    let floats =
        |output: &[u8]| -> Vec<f32> { output.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect() };
    let (right, wrong) = (floats(right), floats(wrong));
    let pairs =
        || right.iter().zip(&wrong).filter(|(right, _)| right.is_finite()).map(|(a, b)| (f64::from(*a), f64::from(*b)));
    let error = (pairs().map(|(a, b)| (a - b).powi(2)).sum::<f64>() / pairs().map(|(a, _)| a * a).sum::<f64>()).sqrt();
    if !is_float || !error.is_normal() {
        return None;
    }
    let is_caught = |share: &f32| {
        let blend = right
            .iter()
            .zip(&wrong)
            .flat_map(|(a, b)| if a.is_finite() { a + share * (b - a) } else { *a }.to_le_bytes());
        prepared
            .judge(&[ByteBuf::from(blend.collect::<Vec<u8>>())])
            .is_some_and(|judgement| judgement.ruling != Ruling::Pass)
    };
    (0..=MAX_HALVINGS)
        .map(|halvings| 0.5f32.powi(halvings))
        .take_while(is_caught)
        .last()
        .map(|share| f64::from(share) * error)
}

/// Whether a wrong result would turn a run red.
type Counts<'a> = &'a (dyn Fn(&CaseResult) -> bool + Sync);

/// Runs an op's suite on each change to that op, until the change has given a wrong result.
fn try_op(op: Op, sound: &Target, planted: &[Planted], settings: &Settings, counts: Counts) -> Vec<Trial> {
    let trial = |planted: &Planted| Trial::new(op, planted.name, planted.kind);
    let own = planted.iter().filter(|planted| planted.op == op);
    let mut trials: Vec<_> =
        own.map(|planted| (planted, Runner::new(&planted.target, settings), trial(planted))).collect();
    let (mut preparer, mut sound) = (Preparer::new(settings), Runner::new(sound, settings));
    for case in Suite::Standard.cases(op) {
        if system::interrupted() || trials.iter().all(|(.., trial)| trial.wrong.is_some()) {
            break;
        }
        let Ok(problem) = preparer.problem(&case) else { continue };
        let is_for_variants = (case.stable_hash() ^ settings.seed).is_multiple_of(VARIANT_SHARE);
        let mut prepared = None;
        for (planted, runner, trial) in &mut trials {
            if trial.wrong.is_some() || !planted.applies(&problem) || (planted.kind.is_none() && !is_for_variants) {
                continue;
            }
            let Ok(prepared) = prepared.get_or_insert_with(|| preparer.with_reference(&problem)) else { break };
            let answer = runner.ask(&case, &prepared.problem);
            let result = match &answer {
                Ok(answer) => runner.judge(prepared, answer),
                Err(result) => CaseResult::clone(result),
            };
            trial.cases += usize::from(result.verdict.is_tested());
            if !result.verdict.is_finding() || (planted.kind.is_some() && !counts(&result)) {
                continue;
            }
            // A case that is wrong without the fault has detected nothing.
            let right = sound
                .ask(&case, &prepared.problem)
                .ok()
                .filter(|right| sound.judge(prepared, right).verdict == Verdict::Pass);
            if planted.kind.is_none() || right.is_some() {
                trial.smallest = right.zip(answer.ok()).and_then(|(right, wrong)| {
                    smallest_error(&problem, prepared, &right.outputs[0], &wrong.outputs[0])
                });
                trial.wrong = Some(result);
                runner.restart();
            }
        }
    }
    trials.into_iter().map(|(.., trial)| trial).collect()
}

/// The same for the faults that are simulated in an op.
fn simulate(op: Op, settings: &Settings, counts: Counts) -> Vec<Trial> {
    let own = simulated::FAULTS.iter().filter(|fault| fault.ops.contains(&op));
    let mut trials: Vec<_> = own.map(|fault| (fault, Trial::new(op, fault.name, Some(fault.kind)))).collect();
    let mut preparer = Preparer::new(settings);
    for case in Suite::Standard.cases(op) {
        if system::interrupted() || trials.iter().all(|(_, trial)| trial.wrong.is_some()) {
            break;
        }
        let Ok(problem) = preparer.problem(&case) else { continue };
        for (fault, trial) in trials.iter_mut().filter(|(_, trial)| trial.wrong.is_none()) {
            let Some(wrong) = fault.answer(&problem) else { continue };
            let Ok(prepared) = preparer.with_reference(&problem) else { break };
            let judge = |output: &ByteBuf| {
                let judgement = prepared.judge(slice::from_ref(output))?;
                Some(Entry::named("simulated", &case).judged(judgement, &[]))
            };
            trial.cases += 1;
            let Some(result) = judge(&wrong).filter(|result| result.verdict.is_finding() && counts(result)) else {
                continue;
            };
            let passes = |right: &ByteBuf| judge(right).is_some_and(|result| result.verdict == Verdict::Pass);
            if let Some(right) = simulated::sound_answer(&problem).filter(passes) {
                (trial.smallest, trial.wrong) = (smallest_error(&problem, &prepared, &right, &wrong), Some(result));
            }
        }
    }
    trials.into_iter().map(|(_, trial)| trial).collect()
}

/// The ops that have a fault.
pub(crate) fn ops() -> impl Iterator<Item = Op> {
    Op::every().filter(|op| op.is_of_every_backend() || simulated::FAULTS.iter().any(|fault| fault.ops.contains(op)))
}

/// The trials of these ops, by kind of fault. `done` hears of each op.
pub(crate) fn run(ops: &[Op], settings: &Settings, counts: Counts, done: impl Fn(Op, &[Trial]) + Sync) -> Vec<Trial> {
    let (sound, planted) = Planted::all();
    let (queue, trials) = (Mutex::new(ops.iter()), Mutex::new(Vec::new()));
    let next = || queue.lock().expect("no holder panics").next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from).min(4) {
            scope.spawn(|| {
                while let Some(&op) = next() {
                    let own = match op.is_of_every_backend() {
                        true => try_op(op, &sound, &planted, settings, counts),
                        false => simulate(op, settings, counts),
                    };
                    done(op, &own);
                    trials.lock().expect("no holder panics").extend(own);
                }
            });
        }
    });
    let mut trials: Vec<Trial> = trials.into_inner().expect("no holder panics");
    trials.sort_by_key(|trial| {
        let kind = planted.iter().position(|planted| planted.kind == trial.kind);
        let own = planted.iter().position(|planted| (planted.op.name(), planted.name) == (trial.op, trial.name));
        (trial.kind.is_none(), kind.is_none(), kind, trial.kind, own.is_none(), own, trial.name, trial.op)
    });
    trials
}
