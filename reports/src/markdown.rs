//! The report as Markdown that fits a GitHub comment or a job summary.
//!
//! Text from outside is always code, so it can neither mention anyone nor become a link or a picture.

use std::fmt::Write;

use crate::{
    Outcome, Report, Verdict,
    causes::Cause,
    census::Census,
    facts::{self, Lines},
    text::{clipped, count, escaped, plain},
};

/// A comment takes 65,536 characters. The rest is for whoever posts it.
const MAX_BYTES: usize = 60_000;
/// What the parts other than the findings may take of that.
const TABLE_BYTES: usize = 12_000;
const SETTING_BYTES: usize = 8_000;
const MAX_LINE: usize = 600;
const GAP_LINES: usize = 4;

fn code(text: &str) -> String {
    let text = plain(&clipped(text, MAX_LINE / 2));
    if !text.trim().is_empty() && !text.contains(['`', '|', '<', '\\', '[']) {
        return format!("`{text}`");
    }
    let entity = |c: char| if c.is_ascii_punctuation() { format!("&#{};", c as u32) } else { c.to_string() };
    format!("<code>{}</code>", text.chars().map(entity).collect::<String>())
}

fn block(lines: &Lines) -> String {
    let lines: Vec<String> =
        lines.0.iter().map(|(label, text)| format!("{label:<10} {}", plain(&clipped(text, MAX_LINE)))).collect();
    match lines.iter().any(|line| line.contains(['`', '<'])) {
        true => format!("<pre>\n{}\n</pre>\n", lines.iter().map(|line| escaped(line)).collect::<Vec<_>>().join("\n")),
        false => format!("```text\n{}\n```\n", lines.join("\n")),
    }
}

/// As many parts as fit, and a line that counts the rest.
fn fitting(parts: impl ExactSizeIterator<Item = String>, room: usize, noun: &str) -> String {
    let (mut text, total) = (String::new(), parts.len());
    for (index, part) in parts.enumerate() {
        if text.len() + part.len() > room {
            return format!(
                "{text}\n*{} more did not fit; the JSON and HTML reports have all.*\n",
                count(total - index, noun)
            );
        }
        text += &part;
    }
    text
}

fn cause(cause: &Cause, census: &Census) -> String {
    let (verdict, title) = (cause.first().smallest.verdict.to_string().to_uppercase(), cause.title());
    let (share, body) = (format!("({})", cause.share(census)), block(&cause.lines()));
    match facts::familiarity(cause.first()) {
        None => format!("\n**{verdict}** {} {share}\n\n{body}", code(&title)),
        Some(why) => {
            let title = escaped(&clipped(&title, MAX_LINE));
            format!(
                "\n<details><summary>{verdict} <code>{title}</code> {share}, {why}</summary>\n\n{body}\n</details>\n"
            )
        }
    }
}

fn table(reports: &[(Option<&str>, &Report)]) -> String {
    let mut rows = Vec::new();
    for (name, report) in reports {
        let (census, name) = (Census::of(report), name.map(|name| format!("| {} ", code(name))).unwrap_or_default());
        for target in &report.targets {
            let tally = census.target(&target.name);
            let device =
                [Some(facts::device(target)), facts::equipment(target)].into_iter().flatten().map(|text| code(&text));
            let counts = [
                tally.count(|verdict| verdict == Verdict::Pass),
                tally.count(|verdict| verdict == Verdict::Hazard),
                tally.count(|verdict| verdict.is_finding() && verdict != Verdict::Hazard),
                tally.count(|verdict| !verdict.is_tested()),
            ];
            let (device, counts) =
                (device.collect::<Vec<_>>().join("<br>"), counts.map(|count| count.to_string()).join(" | "));
            rows.push(format!("{name}| {} | {device} | {counts} |\n", code(&target.name)));
        }
    }
    let is_matrix = reports.iter().any(|(name, _)| name.is_some());
    let (column, rule, room) = if is_matrix { ("| Report ", "|---", MAX_BYTES) } else { ("", "", TABLE_BYTES) };
    let rows = fitting(rows.into_iter(), room, "target");
    format!("{column}| Target | Device | Pass | Hazard | Fail | Not run |\n{rule}|---|---|--:|--:|--:|--:|\n{rows}")
}

/// The outcome, the deviations from the baseline, the findings, the targets and the machine.
pub fn report(report: &Report) -> String {
    let mark = match report.outcome() {
        Outcome::Clean => "✅",
        Outcome::Findings => "❌",
        Outcome::Untested => "⚠️",
    };
    let (head, rest) = report.headline();
    let mut text = format!("## {mark} conform: {head}{rest}\n");
    report
        .gap()
        .into_iter()
        .flat_map(str::lines)
        .take(GAP_LINES)
        .for_each(|gap| _ = writeln!(text, "\n> Not a clean run: {}", code(gap)));
    let deviations = report.deviations.as_deref().unwrap_or_default();
    if !deviations.is_empty() {
        let line = |one: &crate::Deviation| {
            let (word, line) = facts::deviation(one);
            format!("- **{word}** {}, such as {}\n", code(&line), code(one.cases.first().map_or("", String::as_str)))
        };
        text += &format!(
            "\n### Against the baseline\n\n{}",
            fitting(deviations.iter().map(line), TABLE_BYTES, "deviation")
        );
    }

    let [setting, conclusion] = [facts::setting(report), facts::conclusion(report)].map(|mut lines| {
        while block(&lines).len() > SETTING_BYTES {
            lines.0.truncate(lines.0.len() * 3 / 4);
        }
        lines
    });
    if !conclusion.0.is_empty() {
        text += &format!("\n{}", block(&conclusion));
    }
    let mut tail = format!("\n### Targets\n\n{}", table(&[(None, report)]));
    if let Some(boundaries) = report.boundaries.as_ref().filter(|boundaries| !boundaries.is_empty()) {
        let line = |one: &crate::Boundary| format!("- {} {}\n", code(&one.target), code(&facts::boundary(one)));
        tail += &format!("\n### Boundaries\n\n{}", fitting(boundaries.iter().map(line), TABLE_BYTES, "line"));
    }
    tail += &format!("\n<details><summary>The run and the machine</summary>\n\n{}\n</details>\n", block(&setting));
    if !report.findings.is_empty() {
        let (census, room) = (Census::of(report), MAX_BYTES.saturating_sub(text.len() + tail.len()));
        text += &format!(
            "\n### Findings\n{}",
            fitting(Cause::all(report).iter().map(|one| cause(one, &census)), room, "finding")
        );
    }
    text + &tail
}

/// A table of the targets of several reports, which come with their names.
pub fn matrix(reports: &[(String, Report)]) -> String {
    table(&reports.iter().map(|(name, report)| (Some(&name[..]), report)).collect::<Vec<_>>())
}
