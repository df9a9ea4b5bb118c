//! One finding, as a block of labelled lines.

use std::fmt::{self, Write};

use super::{BOLD, count, plain, style};
use crate::{Element, Finding, Report};

/// Other cases that are named besides the smallest. The JSON has them all.
const MORE_CASES: usize = 2;

fn number(value: f64) -> String {
    match value.abs() {
        size if size == 0.0 || !size.is_finite() || (1e-4..1e7).contains(&size) => format!("{}", value as f32),
        _ => format!("{:e}", value as f32),
    }
}

pub(super) fn write(out: &mut String, finding: &Finding, report: &Report) -> fmt::Result {
    let result = &finding.smallest;
    let tested = |other: &&crate::CaseResult| {
        other.target == result.target && other.op == result.op && other.verdict.is_tested()
    };
    let colour = style(result.verdict);
    writeln!(
        out,
        "{colour}{}{colour:#} {BOLD}{} on {}: {}{BOLD:#} ({} of {})",
        result.verdict.to_string().to_uppercase(),
        plain(&result.op),
        plain(&result.target),
        plain(result.cause.as_deref().unwrap_or("unknown")),
        finding.cases.len(),
        count(report.results.iter().filter(tested).count(), "case"),
    )?;
    let mut line = |label: &str, text: &str| writeln!(out, "  {label:<10} {}", plain(text));
    if !finding.conditions.is_empty() {
        line("only with", &finding.conditions.join("; "))?;
    }
    line("smallest", &result.case)?;
    if let Some(detail) = &result.detail {
        line("what", detail)?;
    }
    if let Some(Element { tensor, round, index, got, want, allowed }) = &result.worst {
        let round = if *round > 0 { format!(" in round {round}") } else { String::new() };
        line(
            "worst",
            &format!("{tensor}{index:?}{round}: got {}, want {}, allowed ±{allowed:.1e}", number(*got), number(*want)),
        )?;
        if let Some(found) = &result.measurement {
            let class =
                result.class.as_ref().map(|class| format!("; the errors are those of {class}")).unwrap_or_default();
            let (check, error, limit, nmse) = (&found.check, found.error, found.limit, found.nmse);
            line(
                "error",
                &format!("{error:.1e} against a limit of {limit:.1e} ({check} check); NMSE {nmse:.1e}{class}"),
            )?;
        }
    }
    if let Some(note) = &result.note {
        line("note", note)?;
    }
    for (index, text) in result.stderr.iter().flat_map(|stderr| stderr.lines()).enumerate() {
        line(if index == 0 { "stderr" } else { "" }, text)?;
    }
    for (index, case) in finding.cases.iter().skip(1).take(MORE_CASES).enumerate() {
        line(if index == 0 { "also" } else { "" }, case)?;
    }
    line("reproduce", &finding.reproduce)?;
    writeln!(out)
}
