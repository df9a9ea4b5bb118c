//! Tries workarounds on the user's own command.

use conform_reports::{Answer, Diagnosis, Threshold};

use super::{
    Watched,
    remedies::{self, Circumstances, MICRO_BATCHES, micro_batch},
    reruns::Reruns,
    workaround::{Controls, Workaround},
};
use crate::watch::{
    Ledger,
    groups::Search,
    pass::{End, Invocation, Recording},
    step::Leads,
};

/// After so many cures, the dearer ones are left untried.
const ENOUGH: usize = 2;
/// No trial takes more of the time that is left.
const SHARE: f64 = 0.6;

struct Trial<'a, 'b> {
    reruns: &'a mut Reruns<'b>,
    watched: &'a Watched,
    answer: Answer,
    name: String,
    invocation: Invocation,
    /// Whether its graphs have turned out to be such as cannot be watched.
    is_divided: bool,
}

/// Each function here gives `None` if the trial tells nothing: time ran out, or the program did not take the change.
impl Trial<'_, '_> {
    /// Whether the results alone show that the fault is gone. The inner `None` is that they are too near to tell.
    fn by_results(&mut self) -> Option<Option<bool>> {
        let (first, sound) = (self.reruns.first, &self.watched.recording);
        let horizon = if first.has_broken_down() { first } else { sound };
        let run = self.reruns.run_command(&self.name, &self.invocation, None, horizon, SHARE);
        self.is_divided = run.is_divided;
        let is_slow = run.end == End::OutOfTime || (run.end == End::Hung && first.end != End::Hung);
        if is_slow || run.graphs.is_empty() || self.is_ignored(&run) {
            return None;
        }
        if run.has_broken_down() || !run.is_finite() {
            return Some(Some(false));
        } else if first.has_broken_down() {
            return (run.end == End::Well && run.tokens() >= first.tokens()).then_some(Some(true));
        }
        let (before, after) = (sound.compare(first).distances, sound.compare(&run));
        let change = run.compare(first).distances;
        Some(match self.watched.observed.is_mended {
            true if after.missing > 0 => return None,
            _ if change.count() > 0 && change.largest() == 0.0 && before.largest() > 0.0 => Some(false),
            true if after.distances.is_as_garbled_as(&before) => Some(false),
            true if before.is_garbled() && after.distances.is_rid_of(&before) => Some(true),
            true if self.answer == Answer::Timing => Some(after.distances.is_rid_of(&before)),
            _ => None,
        })
    }

    /// A script may give the program a flag that overrides our variable.
    fn is_ignored(&self, run: &Recording) -> bool {
        let is_by_variable =
            self.invocation.variables.iter().any(|(name, value)| name.starts_with("LLAMA_ARG_") && value.is_some());
        is_by_variable && run.graphs.iter().zip(&self.reruns.first.graphs).all(|(own, first)| own.form == first.form)
    }

    /// Looks for the fault as it was found.
    fn by_watching(&mut self) -> Option<bool> {
        let (name, horizon) = (format!("{}, watched", self.name), &self.watched.recording);
        if self.answer == Answer::Fusion {
            let mut search = Search::of_new_forms(horizon.tokens());
            let run = self.reruns.run_command(&name, &self.invocation, Some(&mut search), horizon, SHARE);
            return (search.group.is_some() || (run.end == End::Well && search.gap.is_none()))
                .then_some(search.group.is_none());
        }
        let mut stepper =
            self.reruns.stepper(Leads::default(), Ledger::default()).quick(self.watched.observed.accused.clone());
        let run = self.reruns.run_command(&name, &self.invocation, Some(&mut stepper), horizon, SHARE);
        let is_accused = self.watched.observed.faults.iter().all(|fault| fault.is_rounding());
        let has_fault = stepper.finish().faults.iter().any(|fault| is_accused || !fault.is_rounding());
        (has_fault || (run.end == End::Well && run.tokens() >= horizon.tokens())).then_some(!has_fault)
    }

    fn cures(&mut self) -> Option<bool> {
        match self.by_results()? {
            // A race may be lost and won by chance.
            Some(true) if self.answer == Answer::Timing => self.by_results()?,
            Some(is_cured) => Some(is_cured),
            None if self.is_divided => None,
            None => self.by_watching(),
        }
    }
}

/// A micro-batch that cures is a guess. Raises it to the largest that does, which is where the fault starts.
fn find_batch_edge(
    diagnosis: &mut Diagnosis,
    tokens: usize,
    mut cures: impl FnMut(&Workaround) -> Option<bool>,
) -> Option<()> {
    let place =
        |size: usize| diagnosis.workarounds.iter().position(|tried| tried.change == micro_batch(size).to_string());
    let has = |size: &usize, cured: bool| place(*size).is_some_and(|at| diagnosis.workarounds[at].cured == Some(cured));
    let mut right = MICRO_BATCHES.into_iter().find(|size| has(size, true))?;
    let failed = MICRO_BATCHES.into_iter().find(|size| *size > right && has(size, false));
    let (mut wrong, entry) = (failed.unwrap_or(tokens), place(right)?);
    while wrong - right > 1 {
        // Most edges are near the guess, so the first steps are short.
        let middle = right.midpoint(wrong).min(2 * right);
        if cures(&micro_batch(middle))? {
            right = middle;
            diagnosis.workarounds[entry].change = micro_batch(right).to_string();
        } else {
            wrong = middle;
        }
    }
    diagnosis.workarounds.retain(|tried| failed.is_none_or(|size| tried.change != micro_batch(size).to_string()));
    diagnosis.when.insert(0, format!("from {wrong} tokens in a batch"));
    diagnosis.boundaries.push(Threshold { key: "n".to_owned(), last: right as i64, first: wrong as i64 });
    Some(())
}

/// Gives a diagnosis its workarounds.
pub(super) fn try_all(
    reruns: &mut Reruns,
    watched: &Watched,
    controls: &Controls,
    known: &Circumstances,
    diagnosis: &mut Diagnosis,
) {
    let answer = diagnosis.answer;
    let mut cures = |workaround: &Workaround| {
        let invocation = controls.apply(workaround, reruns.invocation.clone())?;
        Trial { reruns, watched, answer, name: workaround.to_string(), invocation, is_divided: false }.cures()
    };
    for workaround in remedies::list(diagnosis, known, &watched.observed.traits, controls) {
        let is_wanted = diagnosis.workarounds.iter().filter(|tried| tried.cured == Some(true)).count() < ENOUGH;
        let cured = is_wanted.then(|| cures(&workaround)).flatten();
        let firmer = remedies::without_offloading(&workaround).filter(|_| cured == Some(false));
        let cure = firmer.filter(|firmer| cures(firmer) == Some(true));
        let (workaround, cured) = cure.map_or((workaround, cured), |cure| (cure, Some(true)));
        diagnosis.workarounds.push(conform_reports::Workaround { change: workaround.to_string(), cured });
    }
    // A race is lost or won by chance, so it has no edge that a few runs could find.
    if answer != Answer::Timing && diagnosis.boundaries.iter().all(|edge| edge.key != "n") {
        find_batch_edge(diagnosis, known.tokens, cures);
    }
}
