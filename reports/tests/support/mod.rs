//! Reports made to order.

use conform_ops::Suite;
use conform_reports::{CaseResult, FORMAT, Plan, Report, Target, Verdict, to_json};

/// A result without its target: a case, its verdict and its cause, which may be empty.
pub type Row<'a> = (&'a str, Verdict, &'a str);

pub fn target(name: &str) -> Target {
    let (description, driver) = ("Card".to_owned(), "ggml 0.25.3".to_owned());
    Target { name: name.to_owned(), description, driver, ..Target::default() }
}

/// A whole run of `standard` at the latest revision, as far as these rows go, with its findings ranked.
pub fn report(name: &str, rows: &[Row]) -> Report {
    let result = |&(case, verdict, cause): &Row| CaseResult {
        cause: (!cause.is_empty()).then(|| cause.to_owned()),
        ..CaseResult::new(name, case, verdict)
    };
    let report = Report {
        format: FORMAT,
        complete: true,
        suite: Some("standard".to_owned()),
        revision: Some(Suite::REVISION),
        plan: Some(Plan::default()),
        targets: vec![target(name)],
        results: rows.iter().map(result).collect(),
        ..Report::default()
    };
    // Opening a report groups its wrong results.
    let mut report = Report::parse(&to_json(&report), "made").unwrap();
    report.rank_findings();
    report
}
