//! Writes the baseline that some reports meet.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Write},
};

use conform_ops::Suite;

use super::{Baseline, FORMAT, learn};
use crate::{
    CaseResult, Report, Target, Verdict, facts,
    format::is_host,
    id::{op_named, op_order},
    text::{plain, to_text},
};

const PREAMBLE: &str = "\
# What `conform run --baseline` expects. A case that no entry matches must pass.
# In a case, a|b is either value, 9..64 a range, and * anything, the keys that are left out included.
# target, device and driver take * and | too. With expect = \"some\", only some of an entry's cases need to be wrong.
";

fn quoted(text: &str) -> String {
    toml::Value::from(plain(text)).to_string()
}

/// A pattern that matches the text, and holds nothing that needs an escape.
fn literal(text: &str) -> String {
    let is_bare = |c: char| c == ' ' || (c.is_ascii_graphic() && !"|*\"\\".contains(c));
    quoted(&text.trim().chars().map(|c| if is_bare(c) { c } else { '?' }).collect::<String>())
}

/// A verdict, with the op and the cause if it is a finding.
type Kind<'a> = (Verdict, (usize, &'a str), Option<&'a str>);

fn kind(result: &CaseResult) -> Kind<'_> {
    match result.verdict {
        Verdict::Flaky => (result.verdict, op_order(&result.op), None),
        verdict if verdict.is_finding() => (verdict, op_order(&result.op), result.cause.as_deref().or(Some("unknown"))),
        verdict => (verdict, (0, ""), None),
    }
}

/// The patterns for one op's results of one kind. `all` has the target's results, by id.
fn patterns(op: &str, own: &[&str], kind: Kind, all: &BTreeMap<&str, &CaseResult>, revision: u32) -> Vec<String> {
    let Some(op) = op_named(op) else { return Vec::new() };
    if kind.0 == Verdict::Flaky {
        // A race strikes other cases in each run.
        return vec![format!("{op}/*")];
    }
    // A pattern for a finding says that its cases are wrong, which nobody knows of those that did not run.
    let listed = if kind.0.is_finding() { Suite::Large.cases_at(revision, op, &[]) } else { Vec::new() };
    let unseen: Vec<String> = listed.iter().map(ToString::to_string).filter(|id| !all.contains_key(&id[..])).collect();
    let others = all.values().filter(|result| result.op == op.name() && self::kind(result) != kind);
    let unwanted: Vec<&str> = others.map(|result| &result.case).chain(&unseen).map(String::as_str).collect();
    learn::patterns(op, own, &unwanted)
}

fn note(kind: Kind, target: &Target, results: &[&CaseResult], reports: &[&Report]) -> String {
    let findings = reports.iter().flat_map(|report| &report.findings);
    let mut own = findings.filter(|one| one.smallest.target == target.name && self::kind(&one.smallest) == kind);
    let said = own.find_map(|finding| finding.upstream.clone().or(finding.boundaries.first().map(facts::boundary)));
    let reasons: BTreeSet<&str> = results.iter().filter_map(|result| result.detail.as_deref()).collect();
    said.or((!kind.0.is_tested()).then(|| reasons.into_iter().take(2).collect::<Vec<_>>().join("; ")))
        .unwrap_or_default()
}

fn entries(out: &mut String, target: &Target, reports: &[&Report]) -> fmt::Result {
    let mut all = BTreeMap::<&str, &CaseResult>::new();
    let mut kinds = BTreeMap::<Kind, Vec<&CaseResult>>::new();
    for report in reports {
        // A case that was named twice may be wrong only the second time.
        let own = report.results.iter().filter(|result| result.target == target.name);
        let (passes, others): (Vec<_>, Vec<_>) = own.partition(|result| result.verdict == Verdict::Pass);
        for result in others.into_iter().chain(passes) {
            if !all.contains_key(&result.case[..]) {
                all.insert(&result.case, result);
                kinds.entry(kind(result)).or_default().push(result);
            }
        }
    }
    let revision = reports.iter().map(|report| report.revision()).max().unwrap_or(1);
    kinds.retain(|kind, _| kind.0 != Verdict::Pass);
    writeln!(out, "\n# {}: {}", plain(&target.name), plain(&facts::device(target)))?;
    // The library and conform are what a gate sees change, so only a GPU's own driver is held to its version.
    let driver = match target.driver.split_once(' ') {
        Some((name @ ("ggml" | "conform"), _)) => quoted(&format!("{name} *")),
        _ => literal(&target.driver),
    };
    for (kind, results) in kinds {
        let mut by_op = BTreeMap::<_, Vec<&str>>::new();
        results.iter().for_each(|result| by_op.entry(op_order(&result.op)).or_default().push(&result.case));
        let cases: Vec<String> =
            by_op.iter().flat_map(|((_, op), own)| patterns(op, own, kind, &all, revision)).collect();
        let cases = match &cases.iter().map(|case| quoted(case)).collect::<Vec<_>>()[..] {
            [] => continue,
            [only] => only.clone(),
            several => format!("\n    {},\n", several.join(",\n    ")),
        };
        let (name, device) = (literal(&target.name), literal(&target.description));
        writeln!(out, "\n[[known]]\ntarget = {name}\ndevice = {device}\ndriver = {driver}\ncases = [{cases}]")?;
        writeln!(out, "verdict = \"{}\"", kind.0)?;
        kind.2.iter().try_for_each(|cause| writeln!(out, "cause = {}", quoted(cause)))?;
        if kind.2 == Some(CaseResult::HISTORY) {
            writeln!(out, "expect = \"some\"")?;
        }
        writeln!(out, "note = {}", quoted(&note(kind, target, &results, reports)))?;
    }
    Ok(())
}

/// The GPUs that every report has. Which targets a processor has varies among the runners of one pool.
fn common_cards(reports: &[Report]) -> Vec<String> {
    let is_everywhere = |target: &&Target| reports.iter().all(|report| report.target(&target.name).is_some());
    let cards = reports.iter().take(1).flat_map(|report| &report.targets).filter(|target| !is_host(&target.name));
    cards.filter(is_everywhere).map(|target| literal(&target.name)).collect()
}

impl Baseline {
    /// The text of a baseline that these reports meet. Where two have a case on the same device, the first counts.
    pub fn describe(reports: &[Report]) -> String {
        let is_same =
            |a: &Target, b: &Target| (&a.name, &a.description, &a.driver) == (&b.name, &b.description, &b.driver);
        let targets: Vec<&Target> = reports.iter().flat_map(|report| &report.targets).collect();
        to_text(|out| {
            writeln!(out, "{PREAMBLE}format = {FORMAT}")?;
            // TOML's integers are signed.
            let seed = reports.first().map(|report| report.seed).filter(|&seed| i64::try_from(seed).is_ok());
            seed.iter().try_for_each(|seed| writeln!(out, "seed = {seed}"))?;
            writeln!(out, "revision = {}", reports.iter().map(Report::revision).min().unwrap_or(1))?;
            let cards = common_cards(reports);
            if !cards.is_empty() {
                writeln!(out, "targets = [{}]", cards.join(", "))?;
            }
            for (index, target) in targets.iter().enumerate() {
                if !targets[..index].iter().any(|earlier| is_same(earlier, target)) {
                    let own = reports.iter().filter(|report| report.targets.iter().any(|other| is_same(other, target)));
                    entries(out, target, &own.collect::<Vec<_>>())?;
                }
            }
            Ok(())
        })
    }
}
