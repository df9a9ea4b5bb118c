//! What a run was asked to test and did not. A run that left something out is never clean.

use std::collections::BTreeSet;

use crate::{Report, Target, Verdict, census::Census, id::op_order, text::count};

/// What a target skipped, if anything, with an example for its reason.
fn skips(report: &Report, census: &Census, target: &Target) -> Option<String> {
    let own = report.results.iter().filter(|result| result.target == target.name && result.verdict == Verdict::Skipped);
    let example = own.clone().next()?;
    let ops: BTreeSet<_> = own.map(|result| op_order(&result.op)).collect();
    let ops: Vec<&str> = ops.into_iter().map(|(_, op)| op).collect();
    let tally = census.target(&target.name);
    Some(format!(
        "{} skipped {} of {} ({}), such as {}: {}",
        target.name,
        tally.count(|verdict| verdict == Verdict::Skipped),
        count(tally.count(|_| true), "case"),
        ops.join(", "),
        example.case,
        example.detail.as_deref().unwrap_or("no reason is given"),
    ))
}

impl Report {
    /// Takes back what was said to be left out, since a baseline changes that.
    pub(crate) fn clear_left_out(&mut self) {
        let said = std::mem::take(&mut self.left_out).join("\n");
        self.untested.take_if(|reason| *reason == said);
    }

    /// Says that these were left out, and whatever the plan had no case for.
    pub(crate) fn set_left_out(&mut self, lines: Vec<String>) {
        self.clear_left_out();
        // A run that is cut short or tested nothing has a graver gap.
        if !self.complete || self.results_with(Verdict::is_tested) == 0 {
            return;
        }
        self.left_out = self.plan.iter().flat_map(|plan| plan.unmet.clone()).chain(lines).collect();
        if self.untested.is_none() && !self.left_out.is_empty() {
            self.untested = Some(self.left_out.join("\n"));
        }
    }

    /// Sets `left_out`, and with it `untested`, from the plan and the skipped cases. A baseline does this for the report
    /// that it checks.
    pub fn note_left_out(&mut self) {
        // Nobody asked for the cases of a hunt. It says itself which ops it did not test.
        if self.deviations.is_none() && self.hunt.is_none() {
            let census = Census::of(self);
            let lines = self.targets.iter().filter_map(|target| skips(self, &census, target)).collect();
            self.set_left_out(lines);
        }
    }
}
