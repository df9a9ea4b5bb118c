//! The report as text for a terminal: findings first, then what each target did.
//!
//! The text holds ANSI styles. Print it through a stream that strips them where they are not wanted.

mod brief;
mod diff;
mod summary;

use std::fmt::{self, Write};

use anstyle::{AnsiColor, Style};
pub use brief::brief;
pub use diff::diff;

pub use crate::text::{count, plain};
use crate::{Deviation, Outcome, Report, Target, Verdict, causes::Cause, census::Census, facts, text::to_text};

const BOLD: Style = Style::new().bold();

fn style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Pass => AnsiColor::Green.on_default(),
        Verdict::Hazard => AnsiColor::Yellow.on_default().bold(),
        Verdict::Unsupported | Verdict::Skipped => Style::new().dimmed(),
        _ => AnsiColor::Red.on_default().bold(),
    }
}

fn outcome_style(outcome: Outcome) -> Style {
    match outcome {
        Outcome::Clean => style(Verdict::Pass).bold(),
        Outcome::Findings => style(Verdict::Fail),
        Outcome::Untested => style(Verdict::Hazard),
    }
}

fn cause(out: &mut String, cause: &Cause, census: &Census) -> fmt::Result {
    let (finding, title) = (cause.first(), plain(&cause.title()));
    let (colour, verdict) = (style(finding.smallest.verdict), finding.smallest.verdict.to_string().to_uppercase());
    writeln!(out, "{colour}{verdict}{colour:#} {BOLD}{title}{BOLD:#} ({})", cause.share(census))?;
    // What the baseline expects needs no second reading.
    let is_shown = |label: &str| finding.baseline.is_none() || matches!(label, "baseline" | "reproduce");
    for (label, text) in cause.lines().0.iter().filter(|(label, _)| is_shown(label)) {
        writeln!(out, "  {label:<10} {}", plain(text))?;
    }
    writeln!(out)
}

fn deviation(out: &mut String, deviation: &Deviation) -> fmt::Result {
    let (word, text) = facts::deviation(deviation);
    let colour = style(if deviation.allowed { Verdict::Hazard } else { Verdict::Fail });
    writeln!(out, "{colour}{}{colour:#} {}", word.to_uppercase(), plain(&text))?;
    deviation.cases.iter().take(3).try_for_each(|case| writeln!(out, "  {}", plain(case)))
}

/// One target's boundaries in a sweep.
fn boundaries(out: &mut String, target: &Target, report: &Report) -> fmt::Result {
    heading(out, target, 0)?;
    let runs: Vec<_> = report.results.iter().filter(|result| result.target == target.name).collect();
    let own = report.boundaries.iter().flatten().filter(|boundary| boundary.target == target.name);
    let mut lines: Vec<String> = own.map(facts::boundary).collect();
    if let (true, Some(result)) = (lines.is_empty(), runs.first()) {
        let word = result.cause.as_deref().or(result.class.as_deref()).or(result.detail.as_deref());
        lines.push(format!("no boundary: {}", facts::qualified(result.verdict, word)));
    }
    lines.iter().try_for_each(|line| writeln!(out, "  {}", plain(line)))?;
    writeln!(out, "  {} tried", count(runs.len(), "value"))
}

/// What a report comes to, and what a trace or a triage concludes.
fn ending(out: &mut String, report: &Report) -> fmt::Result {
    let (colour, (head, rest)) = (outcome_style(report.outcome()), report.headline());
    if report.trace.is_some() || report.diagnosed.is_some() || report.hunt.is_some() {
        writeln!(out)?;
        facts::conclusion(report)
            .0
            .iter()
            .try_for_each(|(label, text)| writeln!(out, "{label:<12} {}", plain(text)))?;
    }
    writeln!(out, "\n{colour}{head}{colour:#}{rest}")?;
    if !report.diagnosis.is_empty() {
        let lines: Vec<String> = report.diagnosis.iter().map(|line| plain(line).replace("```", "'''")).collect();
        writeln!(out, "\n{BOLD}To paste into the issue:{BOLD:#}\n```text\n{}\n```", lines.join("\n"))?;
    }
    Ok(())
}

/// The findings, what each target did, how that differs from the baseline, and what it all comes to.
pub fn report(report: &Report) -> String {
    let census = Census::of(report);
    to_text(|out| {
        Cause::all(report).iter().try_for_each(|one| cause(out, one, &census))?;
        for target in &report.targets {
            match report.boundaries {
                Some(_) => boundaries(out, target, report)?,
                None => summary::write(out, target, report, &census)?,
            }
        }
        if let Some(deviations) = report.deviations.as_ref().filter(|deviations| !deviations.is_empty()) {
            writeln!(out, "\n{BOLD}Against the baseline{BOLD:#}")?;
            deviations.iter().try_for_each(|one| deviation(out, one))?;
        }
        ending(out, report)
    })
}

/// The lines to paste into an issue.
pub fn diagnosis(diagnosis: &crate::Diagnosis) -> String {
    diagnosis.lines().0.iter().map(|(label, text)| format!("{label:<10} {}\n", plain(text))).collect()
}

/// The run, the machine and the library.
pub fn setting(report: &Report) -> String {
    facts::setting(report).0.iter().map(|(label, text)| format!("{label:<10} {}\n", plain(text))).collect::<String>()
        + "\n"
}

/// Each target of several reports, which come with their names, and the ops that are wrong on it.
pub fn matrix(reports: &[(String, Report)]) -> String {
    to_text(|out| {
        for (name, report) in reports {
            let (census, (head, rest)) = (Census::of(report), report.headline());
            writeln!(out, "{BOLD}{}{BOLD:#} ({}): {head}{rest}", plain(name), plain(&facts::scope(report)))?;
            for target in &report.targets {
                writeln!(out, "  {}  {}", plain(&target.name), plain(&facts::device(target)))?;
                writeln!(out, "    {}", census.target(&target.name).text())?;
            }
        }
        Ok(())
    })
}

/// A target's name, hardware and driver, with the name in a column of this width.
fn heading(out: &mut String, target: &Target, width: usize) -> fmt::Result {
    writeln!(out, "{BOLD}{:width$}{BOLD:#}  {}", plain(&target.name), plain(&facts::device(target)))
}

/// A table of targets, with what each device has.
pub fn targets(targets: &[Target]) -> String {
    let width = targets.iter().map(|target| plain(&target.name).chars().count()).max().unwrap_or(0);
    to_text(|out| {
        for target in targets {
            if target.variant {
                let name = plain(&target.name);
                writeln!(out, "{BOLD}{name:width$}{BOLD:#}  a variant, which runs if named or with --all-variants")?;
                continue;
            }
            heading(out, target, width)?;
            facts::equipment(target).iter().try_for_each(|text| writeln!(out, "{:width$}  {}", "", plain(text)))?;
        }
        Ok(())
    })
}
