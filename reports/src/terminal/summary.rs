//! What one target did: verdicts by op, the precision it used, and what it did not run.

use std::{
    collections::BTreeMap,
    fmt::{self, Write},
};

use super::{heading, plain, style};
use crate::{CaseResult, Precision, Report, Target, Verdict};

/// Types that are named in a line before the rest are counted.
const NAMED_TYPES: usize = 6;
/// Reasons for not running that are shown for each op.
const REASONS: usize = 3;

pub(super) fn write(out: &mut String, target: &Target, report: &Report) -> fmt::Result {
    heading(out, target, 0)?;
    let results: Vec<&CaseResult> = report.results.iter().filter(|result| result.target == target.name).collect();
    let mut ops: Vec<&str> = Vec::new();
    for result in &results {
        if !ops.contains(&result.op.as_str()) {
            ops.push(&result.op);
        }
    }
    // A target such as BLAS declines most ops whole, and one line says so.
    let is_declined =
        |op: &&str| results.iter().all(|result| result.op != *op || result.verdict == Verdict::Unsupported);
    let (declined, ops): (Vec<&str>, Vec<&str>) = if ops.iter().filter(|op| is_declined(op)).count() > 2 {
        ops.into_iter().partition(is_declined)
    } else {
        (Vec::new(), ops)
    };
    let width = ops.iter().map(|op| op.len()).max().unwrap_or(0);
    for op in ops {
        let mut verdicts = BTreeMap::<Verdict, usize>::new();
        let mut reasons = BTreeMap::<&str, usize>::new();
        for result in results.iter().filter(|result| result.op == op) {
            *verdicts.entry(result.verdict).or_default() += 1;
            if let Some(reason) = result.detail.as_deref().filter(|_| !result.verdict.is_tested()) {
                *reasons.entry(reason).or_default() += 1;
            }
        }
        let tally = |(verdict, count): (&Verdict, &usize)| format!("{0}{count} {verdict}{0:#}", style(*verdict));
        let nothing = if verdicts.keys().any(|verdict| verdict.is_tested()) { "" } else { "nothing tested: " };
        writeln!(
            out,
            "  {:width$}  {nothing}{}",
            plain(op),
            verdicts.iter().map(tally).collect::<Vec<_>>().join(", ")
        )?;
        let rows: Vec<_> = report.precision.iter().filter(|row| row.target == target.name && row.op == op).collect();
        // f32 throughout goes without saying.
        let is_notable = rows.iter().flat_map(|row| &row.classes).any(|(class, _)| class != "f32");
        for precision in rows.into_iter().filter(|_| is_notable) {
            writeln!(out, "  {:width$}    {}", "", plain(&precision_line(precision)))?;
        }
        let mut reasons: Vec<_> = reasons.into_iter().collect();
        reasons.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        for (reason, count) in reasons.into_iter().take(REASONS) {
            writeln!(out, "  {:width$}    {count} not run: {}", "", plain(reason))?;
        }
    }
    if !declined.is_empty() {
        writeln!(out, "  not tested, unsupported: {}", plain(&declined.join(", ")))?;
    }
    Ok(())
}

fn precision_line(Precision { types, classes, .. }: &Precision) -> String {
    let mut names = types[..types.len().min(NAMED_TYPES)].join(" ");
    if types.len() > NAMED_TYPES {
        names += &format!(" and {} more", types.len() - NAMED_TYPES);
    }
    let class = |(class, counts): &(String, Vec<u64>)| match counts[..] {
        [n] => format!("{class} at n = {n}"),
        [first, .., last] => format!("{class} at n = {first} to {last}"),
        [] => class.clone(),
    };
    format!("{names}: {}", classes.iter().map(class).collect::<Vec<_>>().join(", "))
}
