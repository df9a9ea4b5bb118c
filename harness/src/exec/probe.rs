//! Runs single cases outside a plan, to answer a question about a target.

use std::{collections::HashMap, time::Instant};

use conform_backends::Target;
use conform_ops::Case;
use conform_reports::{CaseResult, Verdict};

use crate::{
    exec::run::{Entry, Preparer, Runner, Settings, replay},
    system,
};

pub(crate) struct Prober<'a> {
    pub runner: Runner<'a>,
    pub preparer: Preparer,
    /// Whether a wrong result counts only if it is wrong in a fresh worker too. Starting one can take seconds.
    pub isolates: bool,
    /// Whether a question went unanswered because time was up.
    pub is_out_of_time: bool,
    answered: HashMap<Vec<Case>, CaseResult>,
}

impl<'a> Prober<'a> {
    pub fn new(target: &'a Target, settings: &Settings, deadline: Option<Instant>) -> Prober<'a> {
        let mut runner = Runner::new(target, settings);
        runner.stop_by(deadline);
        Prober {
            runner,
            preparer: Preparer::new(&settings.on(&[target])),
            isolates: false,
            is_out_of_time: false,
            answered: HashMap::new(),
        }
    }

    fn has_time(&mut self) -> bool {
        self.is_out_of_time |=
            system::interrupted() || self.runner.deadline.is_some_and(|deadline| Instant::now() > deadline);
        !self.is_out_of_time
    }

    /// Starts again with a fresh worker, and trusts no earlier answer.
    pub fn forget(&mut self) {
        self.answered.clear();
        self.runner.restart();
    }

    /// The result of the last of some cases. Several run in a worker of their own, and the last one's going wrong is
    /// then put down to history. `None` if time is up.
    pub fn probe(&mut self, sequence: &[Case]) -> Option<CaseResult> {
        if let Some(result) = self.answered.get(sequence) {
            return Some(result.clone());
        }
        if !self.has_time() {
            return None;
        }
        let result = self.run(sequence);
        if !result.verdict.is_tested() && !self.has_time() {
            return None;
        }
        self.answered.insert(sequence.to_vec(), result.clone());
        Some(result)
    }

    fn run(&mut self, sequence: &[Case]) -> CaseResult {
        let (case, earlier) = sequence.split_last().expect("a sequence has a case");
        let entry = Entry::new(self.runner.target, case);
        let prepared = match self.preparer.prepare(case) {
            Ok(prepared) => prepared,
            Err(reason) => return entry.not_run(Verdict::Skipped, &reason.to_string()),
        };
        if earlier.is_empty() {
            let result = self.runner.attempt(&prepared);
            if !(self.isolates && result.verdict.is_finding()) || self.runner.earlier().is_empty() {
                return result;
            }
            self.runner.restart();
            return self.runner.attempt(&prepared);
        }
        match replay(&mut self.runner, &mut self.preparer, earlier, &prepared) {
            Some(result) if result.verdict.is_finding() => {
                let after = earlier.iter().map(Case::to_string).collect();
                CaseResult { verdict: Verdict::Fail, cause: Some(CaseResult::HISTORY.to_owned()), after, ..result }
            }
            Some(result) => result,
            None => entry.not_run(Verdict::Skipped, "the sequence could not be run"),
        }
    }
}
