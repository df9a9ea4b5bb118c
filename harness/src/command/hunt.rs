//! `conform hunt`.

use std::time::{Duration, Instant};

use conform_backends::{Family, Target};
use conform_ops::{DType, Op};
use conform_reports::{Report, terminal::count};

use super::{
    cli::HuntArguments,
    exit::{Error, Exit},
    output,
    progress::Progress,
    session::{Observers, Session},
};
use crate::{
    exec::run::{Outcome, Settings},
    explain::{
        count_groups,
        hunt::{Hunt, Record},
    },
    source::{hunt::Scope, plan},
    system,
};

/// Once something is wrong, this share of the budget is kept to look into it, up to a limit.
const INQUIRY_SHARE: f64 = 0.2;
const LONGEST_INQUIRY: Duration = Duration::from_secs(120);
/// One kernel may take this share of the budget to compile.
const COMPILING_SHARE: f64 = 0.25;
/// What it may take at least, and how long the last case may go on after the budget. A hang takes that long to be sure of.
const GRACE: Duration = Duration::from_secs(15);

/// Gives the next turn to the target that has had the least time, until the budget is spent.
fn take_turns(hunts: &mut [Hunt], start: Instant, budget: Duration, observers: &mut Observers) {
    let for_inquiry = budget.mul_f64(INQUIRY_SHARE).min(LONGEST_INQUIRY);
    loop {
        let has_findings = hunts.iter().any(|hunt| hunt.record.has_findings());
        let end = start + if has_findings { budget - for_inquiry } else { budget };
        match hunts.iter_mut().filter(|hunt| hunt.can_go_on()).min_by_key(|hunt| hunt.spent) {
            Some(hunt) if Instant::now() < end && !system::interrupted() => hunt.step(end, observers),
            _ => return,
        }
    }
}

/// A line for each `--op` and `--type` of which no target tested anything.
fn unmet(ops: &[Vec<Op>], types: &[DType], records: &[(Record, Option<String>)], foreign: &[DType]) -> Vec<String> {
    let tested = || records.iter().flat_map(|(record, _)| &record.results).filter(|result| result.verdict.is_tested());
    let has_op = |named: &&Vec<Op>| tested().any(|result| named.iter().any(|op| op.name() == result.op));
    let has_type = |dtype: &&DType| {
        tested().filter_map(|result| plan::case(&result.case, foreign).ok()).any(|case| case.types().contains(dtype))
    };
    let ops = ops.iter().filter(|named| !has_op(named)).map(|named| format!("--op {}", named[0]));
    let types = types.iter().filter(|dtype| !has_type(dtype)).map(|dtype| format!("--type {dtype}"));
    ops.chain(types).map(|filter| format!("nothing was tested of {filter}")).collect()
}

fn look_into(session: &Session, report: &mut Report, records: &mut [(Record, Option<String>)], budget: Duration) {
    let (targets, foreign) = (&session.selection.targets, &session.selection.foreign_types);
    let cases = |record: &Record| if record.has_findings() { record.cases(foreign) } else { Vec::new() };
    let cases: Vec<_> = records.iter().map(|(record, _)| cases(record)).collect();
    let groups = records.iter().zip(&cases).map(|((record, _), cases)| count_groups(cases, &record.results, foreign));
    let groups = groups.sum();
    if groups > 0 && !system::interrupted() {
        output::stderr(&format!("Looking into {}, for up to {budget:.0?}\n", count(groups, "cause")));
    }
    let mut inquiries = [budget, Duration::ZERO].map(|budget| session.inquiry(budget, groups, None));
    for ((target, cases), (record, lost)) in targets.iter().zip(&cases).zip(records) {
        report.warnings.extend(lost.iter().map(|reason| format!("{} was given up: {reason}", target.name())));
        // Every probe of a lost device would go wrong.
        report.findings.extend(inquiries[usize::from(lost.is_some())].findings(target, cases, &mut record.results));
        report.omitted.extend(record.omitted());
    }
}

pub(crate) fn hunt(arguments: &HuntArguments) -> Result<Exit, Error> {
    let HuntArguments { budget, judging, gate, .. } = arguments;
    let read = |foreign: &[DType]| arguments.types.iter().map(|name| plan::dtype(name, "--type", foreign)).collect();
    let (mut session, types): (_, Vec<DType>) = Session::start(judging, gate, 1, read)?;
    let (start, ops, foreign) = (Instant::now(), arguments.ops.concat(), session.selection.foreign_types.clone());
    let scope = |target: &Target| {
        let is_ggml = target.family() == Family::Ggml;
        Scope { ops: &ops, types: &types, foreign: if is_ggml { &foreign } else { &[] }, is_ggml }
    };
    if session.selection.targets.iter().all(|target| scope(target).grounds().next().is_none()) {
        return Err(Error::CannotTest(
            "nothing was tested: no target has a case that matches these filters".to_owned(),
        ));
    }
    let mut summary = conform_reports::Hunt {
        budget: budget.as_secs_f64(),
        ops: ops.iter().map(Op::to_string).collect(),
        types: arguments.types.clone(),
        coverage: Vec::new(),
    };
    let mut report = Report { hunt: Some(summary.clone()), ..session.report(None) };
    session.begin(&report, None)?;

    let settings = Settings { deadline: Some(start + *budget + GRACE), ..session.settings.clone() };
    let compiling = budget.mul_f64(COMPILING_SHARE).max(GRACE);
    let targets = session.selection.targets.iter().zip(report.targets.clone());
    let mut hunts: Vec<Hunt> =
        targets.map(|target| Hunt::new(target.clone(), &settings, scope(target.0), compiling)).collect();
    let progress = Progress::for_a_time(*budget, hunts.len());
    take_turns(&mut hunts, start, *budget, &mut Observers(progress, &mut session.recorder));
    summary.coverage = hunts.iter().map(Hunt::coverage).collect();
    report.hunt = Some(summary);
    let finish = |hunt: Hunt| {
        let lost = hunt.lost().cloned();
        (hunt.record, lost)
    };
    let mut records: Vec<_> = hunts.into_iter().map(finish).collect();

    // What was found in the last moment is looked into as well.
    let left = budget.saturating_sub(start.elapsed()).max(budget.mul_f64(INQUIRY_SHARE / 2.0).min(GRACE));
    look_into(&session, &mut report, &mut records, left);
    let unmet = unmet(&arguments.ops, &types, &records, &foreign);
    report.untested = (!unmet.is_empty()).then(|| unmet.join("\n"));
    let outcomes = records.into_iter().map(|(record, lost)| Outcome { results: record.results, lost });
    session.finish(report, outcomes.collect())
}
