//! What one target did: verdicts by op, the precision it used, and what it did not run.

use std::{
    collections::BTreeMap,
    fmt::{self, Write},
};

use super::{heading, plain, style};
use crate::{
    Report, Target, Verdict,
    census::{Census, OpCensus},
    facts,
};

/// Reasons for not running that are shown for each op.
const REASONS: usize = 3;

pub(super) fn write(out: &mut String, target: &Target, report: &Report, census: &Census) -> fmt::Result {
    heading(out, target, 0)?;
    // A target such as BLAS declines most ops whole, and one line says so.
    let is_declined = |(_, own): &(&str, &OpCensus)| own.all.count(|verdict| verdict != Verdict::Unsupported) == 0;
    let ops = census.ops(&target.name);
    let is_folded = ops.iter().filter(|op| is_declined(op)).count() > 2;
    let (declined, ops): (Vec<_>, Vec<_>) = ops.into_iter().partition(|op| is_folded && is_declined(op));
    // A compact report has too few of these to count.
    let not_run = report.results.iter().filter(|result| !result.verdict.is_tested() && report.omitted.is_empty());
    let not_run: Vec<_> = not_run.filter(|result| result.target == target.name).collect();

    let width = ops.iter().map(|(op, _)| op.len()).max().unwrap_or(0).min(40);
    for (op, own) in ops {
        let tally: Vec<_> =
            own.all.iter().map(|(verdict, count)| format!("{0}{count} {verdict}{0:#}", style(verdict))).collect();
        let nothing = if own.all.count(Verdict::is_tested) > 0 { "" } else { "nothing tested: " };
        writeln!(out, "  {:width$}  {nothing}{}", plain(op), tally.join(", "))?;
        let rows: Vec<_> = report.precision.iter().filter(|row| row.target == target.name && row.op == op).collect();
        // f32 throughout goes without saying.
        let is_notable = rows.iter().flat_map(|row| &row.classes).any(|(class, _)| class != "f32");
        for precision in rows.into_iter().filter(|_| is_notable) {
            writeln!(out, "  {:width$}    {}", "", plain(&facts::precision(precision)))?;
        }
        let mut reasons = BTreeMap::<&str, usize>::new();
        for reason in not_run.iter().filter(|result| result.op == op).filter_map(|result| result.detail.as_deref()) {
            *reasons.entry(reason).or_default() += 1;
        }
        let mut reasons: Vec<_> = reasons.into_iter().collect();
        reasons.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        for (reason, count) in reasons.into_iter().take(REASONS) {
            writeln!(out, "  {:width$}    {count} not run: {}", "", plain(reason))?;
        }
    }
    if !declined.is_empty() {
        let names: Vec<&str> = declined.into_iter().map(|(op, _)| op).collect();
        writeln!(out, "  not tested, unsupported: {}", plain(&names.join(", ")))?;
    }
    Ok(())
}
