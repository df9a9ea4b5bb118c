//! The report as one page that needs no other file and no network, and several as a site.
//!
//! Findings, grids and error maps are plain HTML and SVG. A script adds the filters, the plots and the list of results.

mod data;
mod map;
mod page;
mod site;

use std::fmt::{self, Write};

pub use page::report;
pub use site::index;

use crate::{Verdict, census::Tally, facts::Lines, text::escaped};

/// Nothing may be fetched, whatever a report holds.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

fn document(title: &str, body: &str, scripts: &[&str]) -> String {
    let scripts: String =
        scripts.iter().map(|script| format!("<script type=\"module\">\n{script}</script>\n")).collect();
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
         <title>{}</title>\n<style>\n{}</style>\n</head>\n<body>\n\
         <button id=\"theme\" type=\"button\" hidden>Switch theme</button>\n{body}\
         <script type=\"module\">\n{}</script>\n{scripts}</body>\n</html>\n",
        escaped(title),
        include_str!("page.css"),
        include_str!("theme.js"),
    )
}

/// The colour that a verdict has.
fn tone(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "pass",
        Verdict::Hazard => "hazard",
        Verdict::Unsupported | Verdict::Skipped => "idle",
        _ => "fail",
    }
}

/// A cell of a grid. Its text tells the verdicts apart without colour.
fn cell(out: &mut String, tally: Option<Tally>, label: &str, attributes: &str) -> fmt::Result {
    let Some((tally, verdict)) = tally.and_then(|tally| Some((tally, tally.verdict()?))) else {
        return write!(out, "<td></td>");
    };
    let text = match tone(verdict) {
        "pass" => tally.count(Verdict::is_tested).to_string(),
        "idle" => "–".to_owned(),
        tone => format!("{}{}", if tone == "hazard" { "▲" } else { "✕" }, tally.count(Verdict::is_finding)),
    };
    write!(
        out,
        "<td class=\"{}\" title=\"{}: {}\"{attributes}>{text}</td>",
        tone(verdict),
        escaped(label),
        tally.text()
    )
}

const LEGEND: &str = "<p class=\"legend\"><span class=\"pass\">12</span> cases pass <span class=\"hazard\">▲2</span> hazards \
                      <span class=\"fail\">✕3</span> wrong, some worse than hazards <span class=\"idle\">–</span> not run</p>";

fn definitions(out: &mut String, lines: &Lines) -> fmt::Result {
    writeln!(out, "<dl>")?;
    for (label, text) in &lines.0 {
        let term = if label.is_empty() { String::new() } else { format!("<dt>{label}</dt>") };
        let class = if *label == "reproduce" { " class=\"command\"" } else { "" };
        writeln!(out, "{term}<dd{class}>{}</dd>", escaped(text))?;
    }
    writeln!(out, "</dl>")
}
