//! Looks into a node whose data is a model's.

use conform_reference::Cause;
use conform_reports::CaseResult;

use super::{
    experiment,
    group::{Member, is_marginal},
    shrink::{self, Shrunk},
};
use crate::exec::probe::Prober;

pub(super) const PASSES_ALONE: &str = "the bundle passes on its own, so the fault needs something else of the run";

/// Replays the node, and shrinks it: as an ordinary case if generated data shows the fault too, and else by cutting its own
/// data down. Gives the smallest case, and what the experiments showed.
pub(super) fn look_into(prober: &mut Prober, member: &Member) -> (Shrunk, Vec<String>) {
    let (mut shrunk, mut lines) = (Shrunk::as_it_is(&member.sequence, member.result), Vec::new());
    let is_traced = member.result.node.is_some();
    let Ok(problem) = prober.preparer.problem(member.case()) else {
        // Its shape is all that is left of it.
        shrunk.sequence = vec![member.case().generated()];
        return (shrunk, vec!["there is no bundle, so the command runs this shape on generated data".to_owned()]);
    };
    let Some(again) = prober.probe(&member.sequence).filter(|again| again.verdict.is_tested()) else {
        return (shrunk, lines);
    };
    if !again.verdict.is_finding() {
        lines.push(PASSES_ALONE.to_owned());
        return (shrunk, lines);
    }
    lines.extend(is_traced.then(|| "the bundle is wrong on its own too, without the model".to_owned()));

    let twin = [problem.twin()];
    let is_alike =
        |other: &CaseResult| (other.verdict, &other.cause) == (again.verdict, &again.cause) && !is_marginal(other);
    shrunk = match prober.probe(&twin).filter(is_alike) {
        Some(result) => {
            lines.push("generated data shows it too".to_owned());
            shrink::shrink(prober, &twin, &result)
        }
        None => shrink::shrink(prober, &member.sequence, &again),
    };
    let cause = shrunk.result.cause.as_deref().and_then(Cause::named).unwrap_or(Cause::Unknown);
    lines.extend(experiment::run(prober, &mut shrunk, cause));
    // The finding is still that of the node.
    shrunk.result.node.clone_from(&member.result.node);
    shrunk.result.op.clone_from(&member.result.op);
    (shrunk, lines)
}
