//! The report as JUnit XML: a suite for each target and a test for each result.
//!
//! It has a failure or an error exactly if the run's exit code is not 0.

use std::{collections::HashMap, io};

use quick_xml::{
    Writer,
    events::{BytesDecl, BytesText, Event},
};

use crate::{CaseResult, Deviation, Finding, Report, Verdict, facts, text::plain};

type Xml = Writer<Vec<u8>>;

/// The element that says what became of a test.
struct Mark {
    element: &'static str,
    message: String,
    lines: Vec<String>,
}

struct Test {
    class: String,
    name: String,
    mark: Option<Mark>,
}

impl Test {
    fn write(&self, xml: &mut Xml) -> io::Result<()> {
        let test = xml
            .create_element("testcase")
            .with_attributes([("classname", &plain(&self.class)[..]), ("name", &plain(&self.name))]);
        let Some(Mark { element, message, lines }) = &self.mark else { return test.write_empty().map(drop) };
        // Output has no message, so that comes first in its text.
        let is_output = *element == "system-out";
        let text: Vec<String> = is_output.then_some(message).into_iter().chain(lines).map(|line| plain(line)).collect();
        let mark = |xml: &mut Xml| {
            let message = plain(message);
            let mark = xml.create_element(*element).with_attributes((!is_output).then_some(("message", &message[..])));
            mark.write_text_content(BytesText::new(&text.join(
                "
",
            )))
            .map(drop)
        };
        test.write_inner_content(mark).map(drop)
    }
}

struct Suite<'a> {
    name: &'a str,
    device: String,
    tests: Vec<Test>,
}

/// An element's name, and how many of its tests had each end.
fn attributes<'a>(name: &str, tests: impl Iterator<Item = &'a Test> + Clone) -> [(&'static str, String); 5] {
    let count = |element: &str| {
        tests.clone().filter(|test| test.mark.as_ref().is_some_and(|mark| mark.element == element)).count().to_string()
    };
    [
        ("name", plain(name)),
        ("tests", tests.clone().count().to_string()),
        ("failures", count("failure")),
        ("errors", count("error")),
        ("skipped", count("skipped")),
    ]
}

fn borrowed<'a>(attributes: &'a [(&'static str, String)]) -> impl Iterator<Item = (&'a str, &'a str)> {
    attributes.iter().map(|(name, value)| (*name, &value[..]))
}

impl Suite<'_> {
    fn write(&self, xml: &mut Xml, seed: u64) -> io::Result<()> {
        let properties = |xml: &mut Xml| {
            for (name, value) in [("device", plain(&self.device)), ("seed", seed.to_string())] {
                xml.create_element("property").with_attributes([("name", name), ("value", &value)]).write_empty()?;
            }
            Ok(())
        };
        let content = |xml: &mut Xml| {
            xml.create_element("properties").write_inner_content(properties)?;
            self.tests.iter().try_for_each(|test| test.write(xml))
        };
        let own = attributes(self.name, self.tests.iter());
        xml.create_element("testsuite").with_attributes(borrowed(&own)).write_inner_content(content).map(drop)
    }
}

fn test(report: &Report, result: &CaseResult, finding: Option<&Finding>, objection: Option<&Deviation>) -> Test {
    let (class, name) = (format!("{}.{}", result.target, result.op), result.name());
    let is_red = if report.deviations.is_some() { objection.is_some() } else { report.counts(result) };
    let element = match result.verdict {
        Verdict::Crash | Verdict::Timeout if is_red => "error",
        _ if is_red => "failure",
        Verdict::Pass => return Test { class, name: name.to_string(), mark: None },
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
    let message = objection.map_or(state, |objection| objection.text.clone());
    Test { class, name: name.to_string(), mark: Some(Mark { element, message, lines }) }
}

/// The whole document.
pub fn report(report: &Report) -> String {
    let findings =
        report.findings.iter().flat_map(|one| one.cases.iter().map(move |case| ((&one.smallest.target, case), one)));
    let objections = report.objections().flat_map(|one| one.cases.iter().map(move |case| ((&one.target, case), one)));
    let (findings, objections): (HashMap<_, _>, HashMap<_, _>) = (findings.collect(), objections.collect());
    let mut suites = Vec::new();
    for target in &report.targets {
        let mut tests = Vec::new();
        for result in report.results.iter().filter(|result| result.target == target.name) {
            let key = (&result.target, &result.case);
            tests.push(test(report, result, findings.get(&key).copied(), objections.get(&key).copied()));
        }
        suites.push(Suite { name: &target.name, device: facts::device(target), tests });
    }
    if let Some(diagnosis) = report.diagnosed.as_ref().filter(|diagnosis| diagnosis.is_fault()) {
        let lines = diagnosis.lines().0.into_iter().map(|(label, text)| format!("{label:<10} {text}")).collect();
        let mark = Some(Mark { element: "failure", message: diagnosis.summary.clone(), lines });
        let test = Test { class: "conform".to_owned(), name: "the run is sound".to_owned(), mark };
        suites.push(Suite { name: "diagnosis", device: report.version.clone(), tests: vec![test] });
    }
    if let Some(gap) = report.gap() {
        let mark = Some(Mark { element: "error", message: gap.to_owned(), lines: Vec::new() });
        let test = Test { class: "conform".to_owned(), name: "everything was tested".to_owned(), mark };
        suites.push(Suite { name: "conform", device: report.version.clone(), tests: vec![test] });
    }
    let mut xml = Writer::new_with_indent(Vec::new(), b' ', 2);
    let totals = attributes("conform", suites.iter().flat_map(|suite| &suite.tests));
    let written = xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None))).and_then(|()| {
        let content = |xml: &mut Xml| suites.iter().try_for_each(|suite| suite.write(xml, report.seed));
        xml.create_element("testsuites").with_attributes(borrowed(&totals)).write_inner_content(content).map(drop)
    });
    written.expect("memory takes any bytes");
    String::from_utf8(xml.into_inner()).expect("it was written from text")
        + "
"
}
