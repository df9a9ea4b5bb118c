//! Writes a case as one C file that needs only ggml, for a maintainer who will not install conform.

mod data;
mod literal;
mod peer;
mod program;

use conform_backends::{Answer, Family, Target, transcript::Slot};
use conform_ops::{Case, DType, Keys, Op, Problem};
use conform_reference::{F16_MAX, Right, Tolerance, decode};
use conform_reports::{CaseResult, Verdict};

use crate::exec::{
    contract,
    probe::Prober,
    run::{Settings, Unprepared},
    worker::{self, Failure},
};

/// What follows the C file's name in that of its data.
pub(crate) const DATA_SUFFIX: &str = ".bin";

#[derive(Debug, thiserror::Error)]
pub(crate) enum Unwritten {
    #[error(transparent)]
    Unprepared(#[from] Unprepared),
    #[error(transparent)]
    Library(#[from] Failure),
    #[error("it does not run there: {0}")]
    NotRun(String),
}

pub(crate) struct Reproducer {
    pub source: String,
    /// What is too large for the source. It may be empty.
    pub data: Vec<u8>,
    /// What conform makes of the case on this target.
    pub result: CaseResult,
    /// Whether the program's own tests see that it is wrong.
    pub shows_fault: bool,
    /// What to add to `test-backend-ops`, if that can express it.
    pub peer_line: Option<String>,
}

/// Whether a wrong result is of a kind that a file can show.
pub(crate) fn can_show(target: &Target, case: &Case, result: &CaseResult) -> bool {
    let is_local = target.family() == Family::Ggml && target.server().is_none();
    // A file has no other tensors, and no other cases.
    let is_within = !matches!(result.cause.as_deref(), Some("resident-overwritten" | CaseResult::HISTORY));
    is_local && is_within && case.op() != Op::Copy
}

/// What each output must meet, less what the target or the output's type cannot be held to.
fn tolerances(target: &Target, problem: &Problem, mut all: Vec<Tolerance>) -> Vec<Tolerance> {
    contract::unpromised(target, &problem.case).into_iter().for_each(|values| all[0].rights[values].fill(Right::ANY));
    for (tolerance, output) in all.iter_mut().zip(&problem.outputs) {
        let largest =
            if output.layout.dtype == DType::F16 && !problem.case.is_recorded() { F16_MAX } else { f32::MAX.into() };
        let beyond = tolerance
            .rights
            .iter_mut()
            .filter(|right| right.value.is_finite() && right.value.abs() + right.limit > largest);
        beyond.for_each(|right| *right = Right::ANY);
    }
    all
}

/// The same in the order of a build that has its own. Only outputs of four bytes a value do, and their rows are lost.
fn as_placed(tolerance: Tolerance, slot: &Slot) -> Tolerance {
    let Some((piece_len, pieces)) = &slot.pieces else { return tolerance };
    let mut rights = vec![Right::ANY; slot.len / 4];
    for (from, to) in pieces {
        rights[to / 4..][..piece_len / 4].copy_from_slice(&tolerance.rights[from / 4..][..piece_len / 4]);
    }
    rights.iter_mut().for_each(|right| right.row_limit = f64::INFINITY);
    Tolerance { rights, row_len: 1, ..tolerance }
}

/// Runs a case, up to `settings.repeat` times while it passes, and writes the round in which it is furthest off. `name` is
/// that of the C file.
pub(crate) fn write(target: &Target, settings: &Settings, case: &Case, name: &str) -> Result<Reproducer, Unwritten> {
    let mut prober = Prober::new(target, settings, None);
    // A recorded node that has been varied is made by ordinary calls, and no longer from its raw fields.
    let case = case.varied(&Keys::default()).unwrap_or(case.clone());
    let problem = prober.preparer.problem(&case)?;
    let prepared = prober.preparer.with_reference(&problem)?;
    let mut attempt = || match prober.runner.ask(&case, &prepared.problem) {
        Ok(answer) => (prober.runner.judge(&prepared, &answer), Some(answer)),
        Err(result) => (*result, None),
    };
    let mut repeats = (1..settings.repeat).map(|_| attempt());
    let (result, answer) = repeats.find(|(result, _)| result.verdict != Verdict::Pass).unwrap_or_else(attempt);
    if !result.verdict.is_tested() {
        return Err(Unwritten::NotRun(result.detail.unwrap_or_default()));
    }
    let round = result.worst.as_ref().map_or(0, |worst| worst.round);
    let tolerances = tolerances(target, &problem, prepared.reference.tolerances(round));
    let is_wrong = |answer: &Answer| {
        let rounds = problem.outputs.iter().zip(&answer.outputs).map(|(output, bytes)| {
            decode(output.layout.dtype, bytes.chunks(output.layout.bytes()).nth(round).unwrap_or_default())
        });
        rounds.zip(&tolerances).any(|(got, tolerance)| !tolerance.accepts(&got))
    };
    let damage = answer.iter().flat_map(|answer| &answer.damage).find(|damage| damage.tensor.is_some());
    let shows_fault = damage.is_some() || answer.as_ref().is_none_or(is_wrong);
    prober.forget();

    let transcript = worker::transcribe(target, &prepared.problem, round)?;
    // The peer knows no buffer type but a device's own, and its cases run once.
    let is_expressible =
        transcript.weight_layout.is_none() && settings.repeat == 1 && result.verdict != Verdict::Timeout;
    let peer_line = is_expressible.then(|| peer::line(&mut prober, &case, &result)).flatten();
    let outputs = &transcript.slots[problem.inputs.len()..];
    let tolerances: Vec<Tolerance> =
        tolerances.into_iter().zip(outputs).map(|(tolerance, slot)| as_placed(tolerance, slot)).collect();
    let program = program::Program {
        name,
        target,
        problem: &problem,
        transcript: &transcript,
        result: &result,
        round,
        damage,
        repeat: settings.repeat,
        peer_line: peer_line.as_deref(),
    };
    let (source, data) = program.write(&tolerances);
    Ok(Reproducer { source, data, result, shows_fault, peer_line })
}
