//! The page of one report.

use std::fmt::{self, Write};

use super::{LEGEND, cell, data, definitions, document, map, tone};
use crate::{
    Finding, Outcome, Report, Target,
    causes::Cause,
    census::Census,
    facts::{self, Lines},
    text::{count, escaped, to_text},
};

const FILTERS: &str = r#"<form id="filters" hidden>
<label>Target <select name="target"></select></label>
<label>Op <select name="op"></select></label>
<label>Type <select name="type"></select></label>
<label>Verdict <select name="verdict"></select></label>
<label>Text <input name="text" type="search" placeholder="n=9 clamp"></label>
<button type="reset">Clear</button>
</form>"#;

const SCRIPTED: &str = r#"<section id="plots" hidden><h2>Error against size</h2>
<p><span id="plotted"></span> <label>along <select id="key"></select></label></p>
<div class="figures"></div></section>
<section id="results" hidden><h2>Results</h2>
<p id="shown" aria-live="polite"></p>
<div class="wide"><table><thead><tr><th>Verdict</th><th>Target</th><th>Case</th><th>Cause or class</th>
<th class="number">Error / limit</th><th class="number">NMSE</th><th>Detail</th></tr></thead><tbody></tbody></table></div>
<button id="more" type="button">Show more</button></section>"#;

fn finding(out: &mut String, index: usize, finding: &Finding, is_open: bool, census: &Census) -> fmt::Result {
    let result = &finding.smallest;
    let label = facts::familiarity(finding);
    let (target, op, verdict) = (escaped(&result.target), escaped(&result.op), result.verdict);
    let open = if is_open { " open" } else { "" };
    writeln!(
        out,
        "<details class=\"finding\" data-index=\"{index}\" data-target=\"{target}\" data-op=\"{op}\" data-verdict=\"{verdict}\"{open}>\
         <summary><span class=\"badge {}\">{verdict}</span> <b>{}</b> <span class=\"quiet\">{} of {}</span>{}</summary>",
        tone(verdict),
        escaped(&facts::title(finding)),
        finding.cases.len(),
        count(census.tested(&result.target, &result.op), "case"),
        label.map(|label| format!(" <span class=\"badge idle\">{label}</span>")).unwrap_or_default(),
    )?;
    definitions(out, &facts::finding(finding))?;
    writeln!(out, "<div class=\"figures\">")?;
    finding.map.iter().try_for_each(|one| map::write(out, one))?;
    writeln!(out, "</div></details>")
}

/// The findings of one cause, under one heading if there are several. Each keeps its own plots and filters.
fn cause(out: &mut String, place: usize, cause: &Cause, report: &Report, census: &Census) -> fmt::Result {
    // A page of a hundred open findings is no easier to read than none.
    let is_open = place == 0 || (facts::familiarity(cause.first()).is_none() && place < 10);
    let is_shared = cause.0.len() > 1;
    if is_shared {
        writeln!(out, "<div class=\"cause\"><h3>{}</h3>", escaped(&cause.title()))?;
    }
    for (rank, one) in cause.0.iter().enumerate() {
        let index = report.findings.iter().position(|other| std::ptr::eq(*one, other)).expect("it is the report's");
        finding(out, index, one, is_open && rank == 0, census)?;
    }
    if is_shared { writeln!(out, "</div>") } else { Ok(()) }
}

fn target(out: &mut String, target: &Target, report: &Report, census: &Census) -> fmt::Result {
    let (name, types) = (escaped(&target.name), census.types(&target.name));
    writeln!(out, "<article class=\"target\" data-target=\"{name}\"><h3>{name}</h3>")?;
    let mut about =
        [Some(facts::device(target)), facts::equipment(target)].into_iter().flatten().map(|text| escaped(&text));
    writeln!(
        out,
        "<p>{}<br><span class=\"quiet\">{}</span></p>",
        about.next().unwrap_or_default(),
        about.collect::<String>()
    )?;
    let heads: String =
        types.iter().map(|dtype| format!("<th scope=\"col\"><span>{}</span></th>", escaped(dtype))).collect();
    writeln!(out, "<div class=\"wide\"><table class=\"grid\"><thead><tr><td></td>{heads}</tr></thead><tbody>")?;
    for (op, own) in census.ops(&target.name) {
        write!(out, "<tr data-op=\"{0}\"><th scope=\"row\">{0}</th>", escaped(op))?;
        for dtype in &types {
            cell(
                out,
                own.types.get(dtype).copied(),
                &format!("{op} {dtype}"),
                &format!(" data-type=\"{}\"", escaped(dtype)),
            )?;
        }
        writeln!(out, "</tr>")?;
    }
    writeln!(out, "</tbody></table></div>")?;
    let precision = report.precision.iter().filter(|row| row.target == target.name);
    let swept = report.boundaries.iter().flatten().filter(|boundary| boundary.target == target.name);
    let lines = precision.map(|row| ("", format!("{} {}", row.op, facts::precision(row))));
    let lines = Lines(lines.chain(swept.map(|boundary| ("", facts::boundary(boundary)))).collect());
    if !lines.0.is_empty() {
        writeln!(
            out,
            "<details{}><summary>Precision</summary>",
            if report.boundaries.is_some() { " open" } else { "" }
        )?;
        definitions(out, &lines)?;
        writeln!(out, "</details>")?;
    }
    writeln!(out, "</article>")
}

/// The whole page.
pub fn report(report: &Report) -> String {
    let (census, (head, rest)) = (Census::of(report), report.headline());
    let body = to_text(|out| {
        let tone = match report.outcome() {
            Outcome::Clean => "pass",
            Outcome::Findings => "fail",
            Outcome::Untested => "hazard",
        };
        writeln!(
            out,
            "<header><p class=\"quiet\">conform · {} · seed {}</p>",
            escaped(&facts::scope(report)),
            report.seed
        )?;
        writeln!(out, "<h1><span class=\"{tone}\">{head}</span>{rest}</h1>")?;
        report
            .gap()
            .into_iter()
            .flat_map(str::lines)
            .try_for_each(|gap| writeln!(out, "<p class=\"notice\">Not a clean run: {}</p>", escaped(gap)))?;
        writeln!(out, "</header>\n{FILTERS}")?;
        Some(facts::conclusion(report))
            .filter(|lines| !lines.0.is_empty())
            .iter()
            .try_for_each(|lines| definitions(out, lines))?;
        if let Some(profile) = report.diagnosed.as_ref().and_then(|diagnosis| diagnosis.profile.as_ref()) {
            map::profile(out, profile)?;
        }
        if let Some(deviations) = report.deviations.as_ref().filter(|deviations| !deviations.is_empty()) {
            writeln!(out, "<section id=\"deviations\"><h2>Against the baseline</h2>")?;
            for deviation in deviations {
                let ((word, text), tone) =
                    (facts::deviation(deviation), if deviation.allowed { "idle" } else { "fail" });
                let (text, case) = (escaped(&text), escaped(deviation.cases.first().map_or("", String::as_str)));
                writeln!(
                    out,
                    "<p><span class=\"badge {tone}\">{word}</span> {text}<br><code class=\"quiet\">{case}</code></p>"
                )?;
            }
            writeln!(out, "</section>")?;
        }
        if !report.findings.is_empty() {
            writeln!(out, "<section id=\"findings\"><h2>Findings</h2><p id=\"unmatched\" class=\"quiet\"></p>")?;
            Cause::all(report)
                .iter()
                .enumerate()
                .try_for_each(|(place, one)| cause(out, place, one, report, &census))?;
            writeln!(out, "</section>")?;
        }
        writeln!(out, "<section id=\"targets\"><h2>Targets</h2>{LEGEND}")?;
        report.targets.iter().try_for_each(|one| target(out, one, report, &census))?;
        writeln!(out, "</section>")?;
        if !report.omitted.is_empty() {
            writeln!(
                out,
                "<p class=\"notice\">This report is compact: the plots and the list hold the wrong results and a few others.</p>"
            )?;
        }
        writeln!(out, "{SCRIPTED}\n<section id=\"machine\"><h2>The run and the machine</h2>")?;
        definitions(out, &facts::setting(report))?;
        writeln!(out, "</section>\n<script id=\"data\" type=\"application/json\">{}</script>", data::json(report))
    });
    document(&format!("conform: {head}{rest}"), &body, &[include_str!("plot.js"), include_str!("page.js")])
}
