//! What a trace has seen so far: one result for each node, however long the program runs.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
};

use conform_ops::{Case, Problem};
use conform_reports::{CaseResult, Finding, Node, Report, Target, Trace, Unjudged, Verdict, terminal::plain};

use super::graph::Site;
use crate::{bundle, explain::conditions::conditions, output};

/// The largest models have about 10,000 nodes. Beyond this, only wrong ones get a result.
const MAX_NODES: usize = 100_000;
const MAX_BUNDLES: usize = 8;

/// A target, op, verdict and cause: what the results of one finding share.
type Kind = (String, String, Verdict, Option<String>);

fn kind(result: &CaseResult) -> Kind {
    (result.target.clone(), result.op.clone(), result.verdict, result.cause.clone())
}

/// Orders results from the best pass to the worst failure.
pub(super) fn severity(result: &CaseResult) -> f64 {
    let ratio = result.measurement.as_ref().map_or(0.0, |found| found.error / found.limit);
    let rank = [Verdict::Pass, Verdict::Hazard].iter().position(|verdict| *verdict == result.verdict).unwrap_or(2);
    2.0 * rank as f64 + if ratio.is_nan() { 0.0 } else { ratio.atan() }
}

/// Whether a result is wrong in a way that this version of ggml is not known for.
fn is_news(result: &CaseResult, version: &str) -> bool {
    let target = || Target { name: result.target.clone(), driver: format!("ggml {version}"), ..Target::default() };
    result.verdict.is_finding() && !result.is_known_upstream(&target())
}

struct Entry {
    result: CaseResult,
    /// Where the result is from.
    site: Site,
    peak: f64,
}

#[derive(Default)]
pub(crate) struct Ledger {
    folder: PathBuf,
    entries: HashMap<(String, String, String), Entry>,
    /// The earliest node of each kind of finding, and the file that it is saved in.
    bundles: HashMap<Kind, ((u64, usize), PathBuf)>,
    trace: Trace,
    unjudged: BTreeMap<(String, String), u64>,
    first_non_finite: Option<Site>,
    has_announced: bool,
    /// The node that was being computed when a process went away.
    pub(super) last: Option<(Site, String)>,
    /// The path of the program's libggml, and its version.
    pub library: Option<(PathBuf, String)>,
    pub warnings: Vec<String>,
}

impl Ledger {
    /// Bundles go into `folder`.
    pub fn new(folder: &Path) -> Ledger {
        Ledger { folder: std::path::absolute(folder).unwrap_or_default(), ..Ledger::default() }
    }

    fn key(site: &Site) -> (String, String, String) {
        (site.node.name.clone(), site.op.clone(), site.target.clone())
    }

    /// The number of the next graph.
    pub(super) fn count_graph(&mut self) -> u64 {
        (self.trace.graphs, self.trace.graphs += 1).0
    }

    /// The numbers of the next so many tokens.
    pub(super) fn count_tokens(&mut self, count: u64) -> std::ops::Range<u64> {
        self.trace.tokens += count;
        self.trace.tokens - count..self.trace.tokens
    }

    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) && self.warnings.len() < 32 {
            output::warning(&warning);
            self.warnings.push(warning);
        }
    }

    pub(super) fn unjudged(&mut self, op: &str, reason: &str) {
        *self.unjudged.entry((op.to_owned(), reason.to_owned())).or_default() += 1;
    }

    pub(super) fn non_finite(&mut self, site: &Site) {
        self.first_non_finite.get_or_insert_with(|| site.clone());
    }

    pub(super) fn is_wrong(&self, site: &Site) -> bool {
        self.entries.get(&Ledger::key(site)).is_some_and(|entry| entry.result.verdict.is_finding())
    }

    fn save(&mut self, site: &Site, kind: Kind, problem: impl FnOnce() -> Option<Problem>) {
        let earlier = self.bundles.get(&kind);
        let is_wanted = earlier.map_or(self.bundles.len() < MAX_BUNDLES, |(order, _)| site.order() < *order);
        let Some(problem) = is_wanted.then(problem).flatten() else { return };
        let stem: String =
            site.node.name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' }).collect();
        let mut paths = (1..).map(|number| self.folder.join(format!("{}-{number}.bundle", stem.trim_matches('-'))));
        let path = paths.find(|path| !path.exists()).expect("endless");
        let origin = format!("{} on {}, graph {}", site.node.name, site.target, site.node.graph);
        match std::fs::create_dir_all(&self.folder).and_then(|()| bundle::save(&path, &problem, &origin)) {
            Ok(()) => self
                .bundles
                .insert(kind, (site.order(), path))
                .into_iter()
                .for_each(|(_, later)| _ = std::fs::remove_file(later)),
            Err(error) => self.warn(format!("cannot save a bundle in {}: {error}", self.folder.display())),
        }
    }

    /// Enters a result that is no computing node's.
    pub(super) fn enter(&mut self, site: &Site, result: CaseResult, peak: f64) {
        let result = CaseResult { op: site.op.clone(), ..result };
        if result.verdict.is_finding() && !std::mem::replace(&mut self.has_announced, true) {
            output::stderr(&format!(
                "\nconform: {} is wrong on {}; the report follows when the program ends\n",
                plain(&site.node.name),
                plain(&site.target)
            ));
        }
        let has_room = self.entries.len() < MAX_NODES * if result.verdict.is_finding() { 2 } else { 1 };
        let version = self.library.as_ref().map_or("", |(_, version)| version);
        let Some(entry) = self.entries.get_mut(&Ledger::key(site)) else {
            return self
                .entries
                .extend(has_room.then(|| (Ledger::key(site), Entry { result, site: site.clone(), peak })));
        };
        entry.peak = entry.peak.max(peak);
        let is_same = result.verdict.is_finding() && result.verdict == entry.result.verdict;
        let is_graver =
            if is_same { site.order() < entry.site.order() } else { severity(&result) > severity(&entry.result) };
        // A node keeps one result, and one that `--fail-on new` allows must not stand for one that it does not.
        let [is_news, was_news] = [&result, &entry.result].map(|one| is_news(one, version));
        if if is_news == was_news { is_graver } else { is_news } {
            (entry.result, entry.site) = (result, site.clone());
        }
    }

    /// Enters a node's result. `problem` gives its inputs, should they be worth saving.
    pub(super) fn judged(
        &mut self,
        site: &Site,
        result: CaseResult,
        peak: f64,
        problem: impl FnOnce() -> Option<Problem>,
    ) {
        self.trace.judged += 1;
        if result.verdict.is_finding() {
            self.save(site, kind(&CaseResult { op: site.op.clone(), ..result.clone() }), problem);
        }
        self.enter(site, result, peak);
    }

    /// Lays the program's death on the node that it was computing, if it was computing one.
    pub fn blame(&mut self, cause: &str, how: &str) {
        let Some((site, case)) = self.last.take() else { return };
        let result = CaseResult::new(&site.target, &case, Verdict::Crash);
        self.enter(&site, CaseResult { cause: Some(cause.to_owned()), detail: Some(how.to_owned()), ..result }, 0.0);
    }

    /// Gives a report the results in the order of their graphs, and findings whose `reproduce` is still empty.
    pub fn close(self, report: &mut Report) {
        let mut entries: Vec<Entry> = self.entries.into_values().collect();
        entries.sort_by_key(|entry| entry.site.order());
        let result = |Entry { result, site, peak }: &Entry| CaseResult {
            node: Some(Node { headroom: (*peak > 0.0).then(|| 65504.0 / peak), ..site.node.clone() }),
            ..result.clone()
        };
        for result in entries.iter().filter(|entry| entry.result.verdict.is_finding()).map(result) {
            match report.findings.iter_mut().find(|finding| kind(&finding.smallest) == kind(&result)) {
                Some(finding) => finding.cases.push(result.case),
                None => {
                    let bundle = self.bundles.get(&kind(&result)).map(|(_, path)| path.display().to_string());
                    report
                        .findings
                        .push(Finding { bundle, ..Finding::new(result.clone(), vec![result.case], String::new()) });
                }
            }
        }
        entries.sort_by(|a, b| (a.site.index, &a.site.node.name).cmp(&(b.site.index, &b.site.node.name)));
        report.results = entries.iter().map(result).collect();
        for finding in &mut report.findings {
            let is_like = |one: &&CaseResult| {
                (&one.target, &one.op, one.verdict) == (&finding.smallest.target, &finding.smallest.op, Verdict::Pass)
            };
            let passing: Vec<Case> =
                report.results.iter().filter(is_like).filter_map(|one| one.case.parse().ok()).collect();
            let wrong: Vec<Case> = finding.cases.iter().filter_map(|id| id.parse().ok()).collect();
            if !wrong.is_empty() {
                // A node that passes is listed with only one of its token counts.
                finding.conditions = conditions(&Vec::from_iter(&wrong), Vec::from_iter(&passing), |key| key != "n");
            }
        }
        let mut unjudged: Vec<Unjudged> =
            self.unjudged.into_iter().map(|((op, reason), nodes)| Unjudged { op, reason, nodes }).collect();
        unjudged.sort_by_key(|one| std::cmp::Reverse(one.nodes));
        report.trace =
            Some(Trace { unjudged, first_non_finite: self.first_non_finite.map(|site| site.node), ..self.trace });
        report.warnings.extend(self.warnings);
    }
}
