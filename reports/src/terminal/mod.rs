//! The report as text for a terminal: findings first, then what each target did.
//!
//! The text holds ANSI styles. Print it through a stream that strips them where they are not wanted.

mod finding;
mod summary;

use std::fmt::{self, Write};

use anstyle::{AnsiColor, Style};

use crate::{Boundary, Report, Target, Verdict};

const BOLD: Style = Style::new().bold();

fn style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Pass => AnsiColor::Green.on_default(),
        Verdict::Hazard => AnsiColor::Yellow.on_default().bold(),
        Verdict::Unsupported | Verdict::Skipped => Style::new().dimmed(),
        _ => AnsiColor::Red.on_default().bold(),
    }
}

/// One line of text from a driver, a kernel or a user, with whatever could steer a terminal spelled out.
pub fn plain(text: &str) -> String {
    let steers = |c: char| c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    let escape = |c: char| if steers(c) { c.escape_default().to_string() } else { c.to_string() };
    text.replace('\t', " ").chars().map(escape).collect()
}

/// A count with its noun.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn to_text(write: impl FnOnce(&mut String) -> fmt::Result) -> String {
    let mut text = String::new();
    write(&mut text).expect("writing to a string cannot fail");
    text
}

/// A boundary in one line, such as `n: 8 | 9  pass (f32) | hazard (f16-clamp)`.
fn boundary(boundary: &Boundary) -> String {
    let side =
        |verdict: Verdict, cause: &Option<String>, class: &Option<String>| match cause.as_ref().or(class.as_ref()) {
            Some(word) => format!("{verdict} ({word})"),
            None => verdict.to_string(),
        };
    let Boundary { key, last, first, from, to, from_class, to_class, from_cause, to_cause, .. } = boundary;
    format!("{key}: {last} | {first}  {} | {}", side(*from, from_cause, from_class), side(*to, to_cause, to_class))
}

/// The findings of a sweep, and each target's boundaries.
pub fn sweep(report: &Report) -> String {
    to_text(|out| {
        report.findings.iter().try_for_each(|finding| finding::write(out, finding, report))?;
        for target in &report.targets {
            heading(out, target, 0)?;
            let runs: Vec<_> = report.results.iter().filter(|result| result.target == target.name).collect();
            let own = report.boundaries.iter().flatten().filter(|boundary| boundary.target == target.name);
            let mut lines: Vec<String> = own.map(boundary).collect();
            if let (true, Some(result)) = (lines.is_empty(), runs.first()) {
                let word = result.cause.as_ref().or(result.class.as_ref()).or(result.detail.as_ref());
                lines.push(format!(
                    "no boundary: {}{}",
                    result.verdict,
                    word.map(|word| format!(" ({word})")).unwrap_or_default()
                ));
            }
            lines.iter().try_for_each(|line| writeln!(out, "  {}", plain(line)))?;
            writeln!(out, "  {} tried", count(runs.len(), "value"))?;
        }
        Ok(())
    })
}

/// The findings and the summary of each target.
pub fn report(report: &Report) -> String {
    to_text(|out| {
        for finding in &report.findings {
            finding::write(out, finding, report)?;
        }
        report.targets.iter().try_for_each(|target| summary::write(out, target, report))
    })
}

/// A target's name, hardware and driver, with the name in a column of this width.
fn heading(out: &mut String, target: &Target, width: usize) -> fmt::Result {
    let [name, description, driver] = [&target.name, &target.description, &target.driver].map(|text| plain(text));
    let software = if target.software { ", a software renderer" } else { "" };
    writeln!(out, "{BOLD}{name:width$}{BOLD:#}  {description}{software}; {driver}")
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
            let memory = target.memory_bytes.map(|bytes| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)));
            let feature = |(name, has): (&String, &bool)| {
                format!("{}: {}", plain(name).replace('_', " "), if *has { "yes" } else { "no" })
            };
            let facts: Vec<String> = memory.into_iter().chain(target.features.iter().map(feature)).collect();
            if !facts.is_empty() {
                writeln!(out, "{:width$}  {}", "", facts.join(", "))?;
            }
        }
        Ok(())
    })
}
