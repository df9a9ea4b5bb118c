//! Joins the reports of a plan's shards.

use std::collections::HashSet;

use crate::{Finding, Plan, Report, Verdict, diff::differences, id::Id};

/// Whether two shards' findings are of one fault.
fn is_alike(a: &Finding, b: &Finding) -> bool {
    let kind = |one: &Finding| {
        let result = &one.smallest;
        (result.target.clone(), result.op.clone(), result.verdict, result.cause.clone())
    };
    // A cause such as `unknown` may stand for several faults, and then their smallest cases need different options.
    let may_be_several =
        matches!(a.smallest.verdict, Verdict::Fail | Verdict::Crash) && !a.out_of_time && !b.out_of_time;
    let options = |one: &Finding| Id::new(&one.smallest.case).options().map(str::to_owned).collect::<Vec<_>>();
    kind(a) == kind(b) && (!may_be_several || options(a) == options(b))
}

fn absorb(findings: &mut Vec<Finding>, others: Vec<Finding>) {
    // One shard's findings were told apart by experiments, so no two of them go into the same one.
    let mut is_taken = vec![false; findings.len()];
    for mut other in others {
        let Some(index) = (0..is_taken.len()).find(|&index| !is_taken[index] && is_alike(&findings[index], &other))
        else {
            findings.push(other);
            continue;
        };
        is_taken[index] = true;
        let kept = &mut findings[index];
        if (other.out_of_time, kept.boundaries.len()) < (kept.out_of_time, other.boundaries.len()) {
            std::mem::swap(kept, &mut other);
        }
        kept.conditions.retain(|condition| other.conditions.contains(condition));
        kept.cases.extend(other.cases);
    }
}

fn plan_of((name, report): &(String, Report)) -> Result<(u64, u64, &Plan), String> {
    if let Some(reason) = report.lacks_results() {
        return Err(format!("{name} cannot be merged: {reason}"));
    }
    let sharded = report.plan.as_ref().and_then(|plan| Some((plan.shard?.index, plan.shard?.count, plan)));
    let (index, count, plan) = sharded.ok_or_else(|| format!("{name} is not the report of a run with --shard"))?;
    let expected = plan.cases.saturating_mul(report.targets.len());
    if report.results.len() != expected {
        return Err(format!("{name} has {} results, and its plan has {expected}", report.results.len()));
    }
    Ok((index, count, plan))
}

/// Why the reports are not exactly the shards of one run, if so.
fn check(shards: &[(String, Report)]) -> Result<(), String> {
    let first = shards.first().ok_or("no report was given")?;
    let (_, count, plan) = plan_of(first)?;
    let mut indices: Vec<(u64, &str)> = Vec::new();
    for shard in shards {
        let (name, (index, own_count, _)) = (&shard.0, plan_of(shard)?);
        let mut mixed = differences(&first.1, &shard.1);
        mixed.retain(|difference| difference.is_decisive);
        let mut lines: Vec<String> = mixed.iter().map(ToString::to_string).collect();
        lines.extend((own_count != count).then(|| format!("shards: {count} | {own_count}")));
        if !lines.is_empty() {
            return Err(format!("{} and {name} are not shards of one run:\n{}", first.0, lines.join("\n")));
        }
        if let Some((_, other)) = indices.iter().find(|(other, _)| *other == index) {
            return Err(format!("shard {index}/{count} is there twice: {other} and {name}"));
        }
        indices.push((index, name));
    }
    let missing = (1..=count).filter(|index| indices.iter().all(|(other, _)| other != index)).take(20);
    let missing: Vec<String> = missing.map(|index| format!("{index}/{count}")).collect();
    if !missing.is_empty() {
        return Err(format!("missing shards: {}", missing.join(", ")));
    }
    // A case that was named twice runs twice, in one shard.
    let mut seen = HashSet::new();
    let mut cases = 0;
    for (_, report) in shards {
        let first = report.targets.first().map(|target| &target.name);
        let own = report.results.iter().filter(|result| Some(&result.target) == first).map(|result| &result.case);
        cases += own.clone().filter(|case| !seen.contains(case)).count();
        seen.extend(own);
    }
    match cases == plan.total {
        true => Ok(()),
        false => Err(format!("the shards hold {cases} cases, and their plan has {}", plan.total)),
    }
}

/// The report of a whole run, from those of all its shards. Each comes with a name for the error, which says how they
/// are mixed or which are missing. What the shards were held against a baseline for is dropped.
pub fn merge(mut shards: Vec<(String, Report)>) -> Result<Report, String> {
    check(&shards)?;
    shards.sort_by_key(|(_, report)| report.plan.as_ref().and_then(|plan| plan.shard).map(|shard| shard.index));
    shards.iter_mut().for_each(|(_, report)| report.clear_left_out());
    let repeat = shards.iter().filter_map(|(_, report)| Some(report.plan.as_ref()?.repeat)).min().unwrap_or(1);
    let mut whole = Report { results: Vec::new(), findings: Vec::new(), untested: None, ..shards[0].1.clone() };
    let is_tested = |report: &Report| report.results.iter().any(|result| result.verdict.is_tested());
    for (name, report) in shards {
        let drift = differences(&whole, &report).into_iter().filter(|difference| difference.what != "shard");
        let drift: Vec<String> = drift.map(|difference| format!("the shards differ in {difference}")).collect();
        // A shard may happen to hold no case that a device takes. One that lost its device is another matter.
        let is_lost = report.results.iter().any(|result| result.verdict == Verdict::Skipped) || is_tested(&report);
        whole.untested =
            whole.untested.or(report.untested.filter(|_| is_lost).map(|reason| format!("in {name}, {reason}")));
        for warning in report.warnings.into_iter().chain(drift) {
            if !whole.warnings.contains(&warning) {
                whole.warnings.push(warning);
            }
        }
        absorb(&mut whole.findings, report.findings);
        whole.results.extend(report.results);
    }
    whole.results.sort_by_key(|result| whole.targets.iter().position(|target| target.name == result.target));
    whole.plan = whole.plan.map(|plan| Plan { shard: None, cases: plan.total, repeat, ..plan });
    whole.drop_baseline();
    whole.summarize_precision();
    Ok(whole)
}
