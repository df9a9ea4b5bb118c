//! The report as JUnit XML: a suite for each target and a test for each result.
//!
//! It has a failure or an error exactly if the run's exit code is not 0.

use std::{collections::HashMap, fmt::Write};

use crate::{
    CaseResult, Deviation, Finding, Report, Verdict, facts,
    text::{escaped, to_text},
};

#[derive(Default)]
struct Suite {
    body: String,
    /// Tests, failures, errors and those skipped.
    counts: [usize; 4],
}

impl Suite {
    /// `mark` is the element that says what became of the test, with its message and its lines.
    fn add(&mut self, class: &str, name: &str, mark: Option<(&str, &str, &[String])>) {
        self.counts[0] += 1;
        _ = write!(self.body, "    <testcase classname=\"{}\" name=\"{}\"", escaped(class), escaped(name));
        let Some((element, message, lines)) = mark else { return self.body += "/>\n" };
        let (message, text) = (escaped(message), lines.iter().map(|line| escaped(line)).collect::<Vec<_>>().join("\n"));
        _ = match ["failure", "error", "skipped"].iter().position(|name| *name == element) {
            Some(index) => {
                self.counts[1 + index] += 1;
                writeln!(self.body, "><{element} message=\"{message}\">{text}</{element}></testcase>")
            }
            None => writeln!(self.body, "><{element}>{message}\n{text}</{element}></testcase>"),
        };
    }
}

fn attributes([tests, failures, errors, skipped]: [usize; 4]) -> String {
    format!("tests=\"{tests}\" failures=\"{failures}\" errors=\"{errors}\" skipped=\"{skipped}\"")
}

fn add_result(
    suite: &mut Suite,
    report: &Report,
    result: &CaseResult,
    finding: Option<&Finding>,
    objection: Option<&Deviation>,
) {
    let (class, name) = (format!("{}.{}", result.target, result.op), result.name());
    let is_red = if report.deviations.is_some() { objection.is_some() } else { report.counts(result) };
    let element = match result.verdict {
        Verdict::Crash | Verdict::Timeout if is_red => "error",
        _ if is_red => "failure",
        Verdict::Pass => return suite.add(&class, &name, None),
        Verdict::Unsupported | Verdict::Skipped => "skipped",
        _ => "system-out",
    };
    let state = facts::qualified(result.verdict, result.cause.as_deref().or(result.detail.as_deref()));
    let mut lines: Vec<String> = result.cause.as_ref().and(result.detail.clone()).into_iter().collect();
    lines.extend(result.stderr.iter().flat_map(|stderr| stderr.lines()).map(str::to_owned));
    if let Some(finding) = finding {
        let is_first = finding.cases.first() == Some(&result.case);
        let shown = if is_first { facts::finding(finding).0 } else { vec![("reproduce", finding.reproduce.clone())] };
        lines.extend(shown.into_iter().map(|(label, text)| format!("{label:<10} {text}")));
    }
    suite.add(&class, &name, Some((element, objection.map_or(&state, |objection| &objection.text), &lines)));
}

/// The whole document.
pub fn report(report: &Report) -> String {
    let findings =
        report.findings.iter().flat_map(|one| one.cases.iter().map(move |case| ((&one.smallest.target, case), one)));
    let objections = report.objections().flat_map(|one| one.cases.iter().map(move |case| ((&one.target, case), one)));
    let (findings, objections): (HashMap<_, _>, HashMap<_, _>) = (findings.collect(), objections.collect());
    let mut suites = Vec::new();
    for target in &report.targets {
        let mut suite = Suite::default();
        for result in report.results.iter().filter(|result| result.target == target.name) {
            let key = (&result.target, &result.case);
            add_result(&mut suite, report, result, findings.get(&key).copied(), objections.get(&key).copied());
        }
        suites.push((&target.name[..], facts::device(target), suite));
    }
    if let Some(gap) = report.gap() {
        let mut suite = Suite::default();
        suite.add("conform", "everything was tested", Some(("error", gap, &[])));
        suites.push(("conform", report.version.clone(), suite));
    }
    let totals = std::array::from_fn(|index| suites.iter().map(|(.., suite)| suite.counts[index]).sum());
    to_text(|out| {
        writeln!(
            out,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"conform\" {}>",
            attributes(totals)
        )?;
        for (name, device, Suite { body, counts }) in &suites {
            writeln!(out, "  <testsuite name=\"{}\" {}>", escaped(name), attributes(*counts))?;
            let properties = [("device", escaped(device)), ("seed", report.seed.to_string())];
            let properties = properties.map(|(name, value)| format!("<property name=\"{name}\" value=\"{value}\"/>"));
            writeln!(out, "    <properties>{}</properties>\n{body}  </testsuite>", properties.concat())?;
        }
        writeln!(out, "</testsuites>")
    })
}
