//! The report as text for a terminal: findings first, then what each target did.
//!
//! The text holds ANSI styles. Print it through a stream that strips them where they are not wanted.

mod finding;
mod summary;

use std::fmt::{self, Write};

use anstyle::{AnsiColor, Style};

use crate::{Report, Target, Verdict};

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

/// The findings and the summary of each target.
pub fn report(report: &Report) -> String {
    to_text(|out| {
        for finding in &report.findings {
            finding::write(out, finding, report)?;
        }
        report.targets.iter().try_for_each(|target| summary::write(out, target, report))
    })
}

/// A table of targets.
pub fn targets(targets: &[Target]) -> String {
    let width = targets.iter().map(|target| plain(&target.name).chars().count()).max().unwrap_or(0);
    to_text(|out| {
        for Target { name, description, driver } in targets {
            writeln!(out, "{BOLD}{:width$}{BOLD:#}  {}; {}", plain(name), plain(description), plain(driver))?;
        }
        Ok(())
    })
}
