//! What differs between two reports.

use std::fmt::Write;

use super::{BOLD, count, outcome_style, plain, style};
use crate::{
    Verdict,
    diff::{Diff, Shift, Turn},
    text::to_text,
};

fn title(turn: Turn) -> (&'static str, Verdict) {
    match turn {
        Turn::Broke => ("Broke", Verdict::Fail),
        Turn::NoLongerTested => ("No longer tested", Verdict::Fail),
        Turn::LostPrecision => ("Lost precision", Verdict::Hazard),
        Turn::Changed => ("Wrong in another way", Verdict::Hazard),
        Turn::NewCase => ("Wrong, and only in the second run", Verdict::Hazard),
        Turn::Fixed => ("Fixed", Verdict::Pass),
        Turn::GainedPrecision => ("Gained precision", Verdict::Pass),
        Turn::NewlyTested => ("Newly tested", Verdict::Pass),
    }
}

/// The changes in the results, the gravest first, and then those in the machines.
pub fn diff(diff: &Diff) -> String {
    to_text(|out| {
        for shifts in diff.shifts.chunk_by(|a, b| a.turn == b.turn) {
            let (title, like) = title(shifts[0].turn);
            writeln!(out, "{0}{title}{0:#}", style(like).bold())?;
            for Shift { op, target, from, to, case, boundaries, cases, .. } in shifts {
                writeln!(
                    out,
                    "  {}",
                    plain(&format!("{op} on {target}, {}: {from} -> {to}", count(cases.len(), "case")))
                )?;
                [case].into_iter().chain(boundaries).try_for_each(|line| writeln!(out, "    {}", plain(line)))?;
            }
            writeln!(out)?;
        }
        if !diff.differences.is_empty() {
            writeln!(out, "{BOLD}The machines and the runs{BOLD:#}")?;
            diff.differences.iter().try_for_each(|difference| writeln!(out, "  {}", plain(&difference.to_string())))?;
            writeln!(out)?;
        }
        let head = match diff.shifts.iter().filter(|shift| shift.regression).count() {
            0 if diff.untested.is_some() => "Could not compare everything: no regression".to_owned(),
            0 => "No regression".to_owned(),
            regressions => count(regressions, "regression"),
        };
        writeln!(
            out,
            "{0}{head}{0:#} in {1} that both have.",
            outcome_style(diff.outcome()),
            count(diff.compared, "result")
        )
    })
}
