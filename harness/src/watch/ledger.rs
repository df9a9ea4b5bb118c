//! What a trace has seen so far: one result for each node, however long the program runs.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
};

use conform_ops::Problem;
use conform_reference::F16_MAX;
use conform_reports::{CaseResult, Node, Report, Target, Trace, Unjudged, Verdict};

use super::{gap::Gap, graph::Site};
use crate::source::bundle;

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

/// What a user should hear while the program still runs.
pub(crate) enum Notice<'a> {
    Warning(&'a str),
    FirstWrong { node: &'a str, target: &'a str },
}

#[derive(Default)]
pub(crate) struct Ledger {
    notify: Option<fn(Notice)>,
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
    pub fn new(folder: &Path, notify: fn(Notice)) -> Ledger {
        Ledger { notify: Some(notify), folder: std::path::absolute(folder).unwrap_or_default(), ..Ledger::default() }
    }

    fn key(site: &Site) -> (String, String, String) {
        (site.node.name.clone(), site.op.clone(), site.target.clone())
    }

    /// The number of the next graph.
    pub(super) fn count_graph(&mut self) -> u64 {
        self.trace.graphs += 1;
        self.trace.graphs - 1
    }

    /// The numbers of the next so many tokens.
    pub(super) fn count_tokens(&mut self, count: u64) -> std::ops::Range<u64> {
        self.trace.tokens += count;
        self.trace.tokens - count..self.trace.tokens
    }

    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) && self.warnings.len() < 32 {
            self.notify.inspect(|notify| notify(Notice::Warning(&warning)));
            self.warnings.push(warning);
        }
    }

    pub(super) fn unjudged(&mut self, op: &str, reason: &Gap) {
        *self.unjudged.entry((op.to_owned(), reason.to_string())).or_default() += 1;
    }

    pub(super) fn non_finite(&mut self, site: &Site) {
        self.first_non_finite.get_or_insert_with(|| site.clone());
    }

    pub(super) fn is_wrong(&self, site: &Site) -> bool {
        self.entries.get(&Ledger::key(site)).is_some_and(|entry| entry.result.verdict.is_finding())
    }

    fn save(&mut self, site: &Site, result: &CaseResult, problem: impl FnOnce() -> Option<Problem>) {
        let kind = kind(&CaseResult { op: site.op.clone(), ..result.clone() });
        let worst = result.worst.as_ref().map_or([0; 4], |worst| worst.index);
        let earlier = self.bundles.get(&kind);
        let is_wanted = earlier.map_or(self.bundles.len() < MAX_BUNDLES, |(order, _)| site.order() < *order);
        // A ledger that has no folder saves nothing.
        let is_wanted = is_wanted && !self.folder.as_os_str().is_empty();
        let Some(problem) = is_wanted.then(problem).flatten() else { return };
        let stem: String =
            site.node.name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' }).collect();
        let mut paths = (1..).map(|number| self.folder.join(format!("{}-{number}.bundle", stem.trim_matches('-'))));
        let path = paths.find(|path| !path.exists()).expect("endless");
        let origin = format!("{} on {}, graph {}", site.node.name, site.target, site.node.graph);
        match std::fs::create_dir_all(&self.folder).and_then(|()| bundle::save(&path, &problem, &origin, worst)) {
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
            self.notify.inspect(|notify| notify(Notice::FirstWrong { node: &site.node.name, target: &site.target }));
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
            self.save(site, &result, problem);
        }
        self.enter(site, result, peak);
    }

    /// Lays the program's death on the node that it was computing, if it was computing one.
    pub fn blame(&mut self, cause: &str, how: &str) {
        let Some((site, case)) = self.last.take() else { return };
        let result = CaseResult::new(&site.target, &case, Verdict::Crash);
        self.enter(&site, CaseResult { cause: Some(cause.to_owned()), detail: Some(how.to_owned()), ..result }, 0.0);
    }

    /// Gives a report the results in the order of their graphs, and what was not judged. Returns the bundle of each result
    /// that has one, by its place.
    pub fn close(self, report: &mut Report) -> Vec<(usize, PathBuf)> {
        let mut entries: Vec<Entry> = self.entries.into_values().collect();
        let result = |Entry { result, site, peak }: &Entry| CaseResult {
            node: Some(Node { headroom: (*peak > 0.0).then(|| F16_MAX / peak), ..site.node.clone() }),
            ..result.clone()
        };
        entries.sort_by(|a, b| (a.site.index, &a.site.node.name).cmp(&(b.site.index, &b.site.node.name)));
        report.results = entries.iter().map(result).collect();
        let saved = |(place, entry): (usize, &Entry)| {
            let (order, path) = self.bundles.get(&kind(&entry.result))?;
            (*order == entry.site.order()).then(|| (place, path.clone()))
        };
        let bundles = entries.iter().enumerate().filter_map(saved).collect();
        let mut unjudged: Vec<Unjudged> =
            self.unjudged.into_iter().map(|((op, reason), nodes)| Unjudged { op, reason, nodes }).collect();
        unjudged.sort_by_key(|one| std::cmp::Reverse(one.nodes));
        report.trace =
            Some(Trace { unjudged, first_non_finite: self.first_non_finite.map(|site| site.node), ..self.trace });
        report.warnings.extend(self.warnings);
        bundles
    }
}
