//! One finding, as a block of labelled lines.

use std::fmt::{self, Write};

use super::{BOLD, boundary, count, plain, style};
use crate::{Control, Element, Finding, Report, Verdict};

/// Other cases that are named besides the smallest. The JSON has them all.
const MORE_CASES: usize = 2;

fn number(value: f64) -> String {
    match value.abs() {
        size if size == 0.0 || !size.is_finite() || (1e-4..1e7).contains(&size) => format!("{}", value as f32),
        _ => format!("{:e}", value as f32),
    }
}

/// Labels the first of any number of lines.
fn lines(
    line: &mut impl FnMut(&str, &str) -> fmt::Result,
    label: &str,
    texts: impl IntoIterator<Item = impl AsRef<str>>,
) -> fmt::Result {
    texts.into_iter().enumerate().try_for_each(|(index, text)| line(if index == 0 { label } else { "" }, text.as_ref()))
}

fn control(Control { target, verdict }: &Control) -> String {
    match verdict {
        Verdict::Pass => format!("our kernels pass it on the same device ({target}), which points at these kernels"),
        _ => format!(
            "our kernels get {verdict} too on the same device ({target}), which points at the driver or the card"
        ),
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
    lines(&mut line, "boundary", finding.boundaries.iter().map(boundary))?;
    lines(&mut line, "after", &result.after)?;
    line("smallest", &result.case)?;
    if let Some(detail) = &result.detail {
        line("what", detail)?;
    }
    lines(&mut line, "pattern", result.pattern.iter().map(|pattern| &pattern.text))?;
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
    lines(&mut line, "experiment", &finding.experiments)?;
    lines(&mut line, "control", finding.control.iter().map(control))?;
    let cut_short = finding.out_of_time.then_some("the search ran out of time; --budget gives it more");
    lines(&mut line, "note", result.note.as_deref().into_iter().chain(cut_short))?;
    lines(&mut line, "stderr", result.stderr.iter().flat_map(|stderr| stderr.lines()))?;
    lines(&mut line, "also", finding.cases.iter().filter(|case| **case != result.case).take(MORE_CASES))?;
    lines(&mut line, "tensors", &finding.dump)?;
    line("reproduce", &finding.reproduce)?;
    writeln!(out)
}
