//! The front page of a site that compares devices and builds.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Write},
};

use super::{LEGEND, cell, document, tone};
use crate::{
    Report,
    census::Census,
    facts,
    id::op_order,
    text::{count, escaped, to_text},
};

/// A report with its name and the address of its page.
type Page<'a> = (&'a str, &'a str, &'a Report);

fn matrix(out: &mut String, pages: &[Page]) -> fmt::Result {
    let censuses: Vec<Census> = pages.iter().map(|(.., report)| Census::of(report)).collect();
    let mut rows: Vec<_> = pages
        .iter()
        .zip(&censuses)
        .flat_map(|(page, census)| page.2.targets.iter().map(move |target| (target, page, census)))
        .collect();
    rows.sort_by_key(|(target, ..)| (&target.description, &target.name));
    let ops: BTreeSet<_> =
        rows.iter().flat_map(|(target, _, census)| census.ops(&target.name)).map(|(op, _)| op_order(op)).collect();
    let heads: String =
        ops.iter().map(|(_, op)| format!("<th scope=\"col\"><span>{}</span></th>", escaped(op))).collect();
    writeln!(
        out,
        "<div class=\"wide\"><table class=\"grid matrix\"><thead><tr><td></td><td></td>{heads}</tr></thead>"
    )?;
    for device in rows.chunk_by(|a, b| a.0.description == b.0.description) {
        let software = if device[0].0.software { ", a software renderer" } else { "" };
        let (columns, description) = (ops.len() + 2, escaped(&device[0].0.description));
        writeln!(
            out,
            "<tbody><tr><th class=\"device\" colspan=\"{columns}\" scope=\"rowgroup\">{description}{software}</th></tr>"
        )?;
        for (target, (name, address, report), census) in device {
            let scope = format!("{}{}", facts::scope(report), if report.complete { "" } else { ", incomplete" });
            let [own, driver, name, address, scope] =
                [&target.name, &target.driver, *name, address, &scope].map(escaped);
            write!(out, "<tr><th scope=\"row\">{own}<br><span class=\"quiet\">{driver}</span></th>")?;
            write!(out, "<th><a href=\"{address}\">{name}</a><br><span class=\"quiet\">{scope}</span></th>")?;
            ops.iter().try_for_each(|(_, op)| cell(out, census.get(&target.name, op).map(|own| own.all), op, ""))?;
            writeln!(out, "</tr>")?;
        }
        writeln!(out, "</tbody>")?;
    }
    writeln!(out, "</table></div>")
}

fn findings(out: &mut String, pages: &[Page]) -> fmt::Result {
    let mut kinds = BTreeMap::<_, BTreeSet<String>>::new();
    for (name, address, report) in pages {
        for finding in &report.findings {
            let result = &finding.smallest;
            let link = format!("<a href=\"{}\">{} {}</a>", escaped(address), escaped(name), escaped(&result.target));
            let kind =
                (finding.upstream.is_some(), result.verdict, op_order(&result.op), &result.cause, &finding.upstream);
            kinds.entry(kind).or_default().insert(link);
        }
    }
    if kinds.is_empty() {
        return Ok(());
    }
    writeln!(out, "<h2>Findings, and where they occur</h2>\n<div class=\"wide\"><table><thead><tr>")?;
    writeln!(
        out,
        "<th>Verdict</th><th>Op</th><th>Cause</th><th>Known upstream</th><th>Where</th></tr></thead><tbody>"
    )?;
    for ((_, verdict, (_, op), cause, upstream), links) in kinds {
        let [op, cause, upstream] =
            [Some(op), cause.as_deref(), upstream.as_deref()].map(|text| escaped(text.unwrap_or_default()));
        let (badge, links) =
            (format!("<span class=\"badge {}\">{verdict}</span>", tone(verdict)), Vec::from_iter(links).join("<br>"));
        writeln!(
            out,
            "<tr><td>{badge}</td><td>{op}</td><td class=\"whole\">{cause}</td><td>{upstream}</td><td class=\"whole\">{links}</td></tr>"
        )?;
    }
    writeln!(out, "</tbody></table></div>")
}

/// The page that lists every target of some reports. Each report comes after its name and the address of its own page.
pub fn index(pages: &[(&str, &str, &Report)]) -> String {
    let targets = count(pages.iter().map(|(.., report)| report.targets.len()).sum(), "target");
    let body = to_text(|out| {
        writeln!(out, "<header><p class=\"quiet\">conform · {targets} in {}</p>", count(pages.len(), "report"))?;
        writeln!(out, "<h1>Hardware matrix</h1></header>\n{LEGEND}")?;
        matrix(out, pages)?;
        findings(out, pages)
    });
    document("conform: hardware matrix", &body, &[])
}
