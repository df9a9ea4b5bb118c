//! The report on one screen: what is news in full, and a line or two for each cause that is not.

use std::fmt::{self, Write};

use super::{BOLD, cause, deviation, ending, plain, style};
use crate::{
    Report, Target, Verdict,
    causes::Cause,
    census::Census,
    facts,
    text::{clipped, count, to_text},
};

const SCREEN_LINES: usize = 40;
const SCREEN_COLUMNS: usize = 120;
/// Room for the headline and the hint before it.
const ENDING_LINES: usize = 4;
/// Deviations that are allowed and still get a line of their own.
const ALLOWED_DEVIATIONS: usize = 5;

/// Text that ends at the screen's edge, when it starts after so many columns.
fn fitted(text: &str, start: usize) -> String {
    clipped(&plain(text), SCREEN_COLUMNS - start - 1)
}

/// One verdict and cause that are no news, on every target that has them.
struct Known<'a> {
    verdict: Verdict,
    cause: &'a str,
    ops: Vec<&'a str>,
    targets: Vec<&'a str>,
    note: &'a str,
}

fn add_once<'a>(list: &mut Vec<&'a str>, name: &'a str) {
    if !list.contains(&name) {
        list.push(name);
    }
}

fn across_targets<'a>(causes: &[&Cause<'a>]) -> Vec<Known<'a>> {
    let mut rows: Vec<Known> = Vec::new();
    for own in causes {
        let (finding, result) = (own.first(), &own.first().smallest);
        let cause = result.cause.as_deref().unwrap_or("unknown");
        let note = finding.upstream.as_deref().or(finding.baseline.as_deref()).unwrap_or_default();
        let place = rows.iter().position(|row| (row.verdict, row.cause, row.note) == (result.verdict, cause, note));
        let place = place.unwrap_or(rows.len());
        if place == rows.len() {
            rows.push(Known { verdict: result.verdict, cause, ops: Vec::new(), targets: Vec::new(), note });
        }
        own.ops().into_iter().for_each(|op| add_once(&mut rows[place].ops, op));
        add_once(&mut rows[place].targets, &result.target);
    }
    rows
}

/// `has_room` gives each note a line of its own.
fn known(out: &mut String, causes: &[Cause], has_room: bool) -> fmt::Result {
    for why in ["known upstream", "in the baseline"] {
        let own: Vec<&Cause> = causes.iter().filter(|one| facts::familiarity(one.first()) == Some(why)).collect();
        if own.is_empty() {
            continue;
        }
        writeln!(out, "{BOLD}{} {why}{BOLD:#}", count(own.iter().map(|one| one.0.len()).sum(), "finding"))?;
        for Known { verdict, cause, ops, targets, note } in across_targets(&own) {
            let (colour, word) = (style(verdict), verdict.to_string().to_uppercase());
            let title = format!("{} on {}: {cause}", ops.join(", "), targets.join(", "));
            let lines = if has_room { vec![title, note.to_owned()] } else { vec![format!("{title}. {note}")] };
            writeln!(out, "  {colour}{word:<7}{colour:#} {}", fitted(&lines[0], 10))?;
            lines[1..].iter().try_for_each(|line| writeln!(out, "{:10}{}", "", fitted(line, 10)))?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn target(out: &mut String, target: &Target, census: &Census) -> fmt::Result {
    let name = clipped(&plain(&target.name), SCREEN_COLUMNS / 2);
    writeln!(out, "{BOLD}{name}{BOLD:#}  {}", fitted(&facts::device(target), name.chars().count() + 2))?;
    let ops = census.ops(&target.name);
    let idle = ops.iter().filter(|(_, own)| own.all.count(Verdict::is_tested) == 0);
    let idle: Vec<&str> = idle.map(|(op, _)| *op).collect();
    let tally = census.target(&target.name).text();
    let line = match idle.len() {
        0 => tally,
        1..=4 => format!("{tally}; nothing tested of {}", idle.join(", ")),
        idle => format!("{tally}; nothing tested of {idle} of {} ops", ops.len()),
    };
    writeln!(out, "  {}", fitted(&line, 2))
}

fn deviations(out: &mut String, report: &Report) -> fmt::Result {
    let Some(all) = report.deviations.as_ref().filter(|all| !all.is_empty()) else { return Ok(()) };
    writeln!(out, "\n{BOLD}Against the baseline{BOLD:#}")?;
    report.objections().try_for_each(|one| deviation(out, one))?;
    let allowed: Vec<_> = all.iter().filter(|one| one.allowed).collect();
    for (word, text) in allowed.iter().take(ALLOWED_DEVIATIONS).map(|one| facts::deviation(one)) {
        let colour = style(Verdict::Hazard);
        writeln!(out, "{colour}{}{colour:#} {}", word.to_uppercase(), plain(&text))?;
    }
    match allowed.len().saturating_sub(ALLOWED_DEVIATIONS) {
        0 => Ok(()),
        more => writeln!(out, "and {more} more, all allowed"),
    }
}

/// The same as [`report`](super::report) if that fits on a screen, or is of named cases, a sweep or a trace. Otherwise
/// only the findings that are news are told in full.
pub fn brief(report: &Report) -> String {
    let whole = super::report(report);
    let is_survey = report.suite.is_some() || report.hunt.is_some() || !report.diagnosis.is_empty();
    if !is_survey || whole.lines().count() <= SCREEN_LINES {
        return whole;
    }
    let (census, causes) = (Census::of(report), Cause::all(report));
    let rest = |has_room| {
        to_text(|out| {
            known(out, &causes, has_room)?;
            report.targets.iter().try_for_each(|one| target(out, one, &census))?;
            deviations(out, report)
        })
    };
    let roomy = rest(true);
    let rest = if roomy.lines().count() + ENDING_LINES <= SCREEN_LINES { roomy } else { rest(false) };
    to_text(|out| {
        let mut news = causes.iter().filter(|one| facts::familiarity(one.first()).is_none());
        news.try_for_each(|one| cause(out, one, &census))?;
        writeln!(out, "{rest}\n--details, or `conform report` on the JSON, shows every finding and each op.")?;
        ending(out, report)
    })
}
