//! Makes the findings of a watched run: replays its wrong nodes on the build that computed them.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::Duration,
};

use conform_backends::{Family, Library};
use conform_ops::Case;
use conform_reports::{CaseResult, Finding, Report, Target};

use super::{Inquiry, count_groups};
use crate::{
    exec::{counterpart::Counterparts, run::Settings, targets::record, worker},
    source::bundle::Bundle,
    system::privacy::Scrubber,
    watch::Ledger,
};

/// Where wrong nodes are replayed.
#[derive(Clone, Copy)]
pub(crate) struct Replay<'a> {
    /// The path of the program's libggml, and its version.
    pub library: &'a Path,
    pub version: &'a str,
    /// For looking into all findings. With none, the build is not even loaded.
    pub budget: Duration,
    pub scrubber: &'a Scrubber,
    pub warn: fn(&str),
}

/// Adds a result that cannot be replayed to the finding of its kind.
fn add_as_it_is(findings: &mut Vec<Finding>, result: &CaseResult, bundle: Option<&Bundle>, lib: &str) {
    let kind = |one: &CaseResult| (one.target.clone(), one.op.clone(), one.verdict, one.cause.clone());
    if let Some(finding) = findings.iter_mut().find(|finding| kind(&finding.smallest) == kind(result)) {
        return finding.cases.push(result.case.clone());
    }
    let target = shlex::try_quote(&result.target).unwrap_or_default();
    let reproduce = match (bundle, &result.op[..]) {
        (Some(bundle), _) => format!("conform run {} --backend {target} --lib {lib}", bundle.word_for(&bundle.case)),
        (None, "copy") => format!("conform run --op copy --backend {target} --lib {lib}"),
        (None, _) => "conform trace --watch layers -- COMMAND".to_owned(),
    };
    let bundle = bundle.map(|bundle| bundle.name.clone());
    findings.push(Finding { bundle, ..Finding::new(result.clone(), vec![result.case.clone()], reproduce) });
}

/// Makes the findings of a trace's results, in the order in which they first went wrong. `saved` has the bundles.
fn findings(
    results: &[CaseResult],
    saved: &[(usize, PathBuf)],
    targets: &[conform_backends::Target],
    lib: String,
    Replay { budget, warn, .. }: Replay,
) -> Vec<Finding> {
    let opened = saved.iter().filter_map(|(place, path)| Some((*place, Bundle::open(path.to_str()?).ok()?)));
    let (places, bundles): (Vec<usize>, Vec<Bundle>) = opened.unzip();
    let settings = Settings { bundles: bundles.into(), ..Settings::new(0) };
    let mut by_target: Vec<(Vec<Case>, Vec<CaseResult>)> = targets.iter().map(|_| Default::default()).collect();
    let mut others = Vec::new();
    for (place, result) in results.iter().enumerate() {
        let bundle = places.iter().position(|own| *own == place).map(|index| &settings.bundles[index]);
        let case =
            bundle.map(|bundle| bundle.case.clone()).or_else(|| Some(result.case.parse::<Case>().ok()?.recorded([])));
        // A copy between devices is no node that could be replayed.
        let target = targets.iter().position(|target| target.name() == result.target && result.op != "copy");
        match case.zip(target) {
            Some((case, target)) => {
                by_target[target].0.push(case);
                by_target[target].1.push(result.clone());
            }
            None if result.verdict.is_finding() => others.push((result, bundle)),
            None => {}
        }
    }
    let mut findings = Vec::new();
    others.sort_by_key(|(result, _)| result.node.as_ref().map(|node| node.graph));
    others.into_iter().for_each(|(result, bundle)| add_as_it_is(&mut findings, result, bundle, &lib));

    let groups = by_target.iter().map(|(cases, results)| count_groups(cases, results, &[])).sum();
    let (lib, counterparts) = (Some(lib), Counterparts::default());
    let mut inquiry =
        Inquiry { settings: &settings, lib, foreign: &[], budget, groups, dump: None, counterparts, warn };
    for (target, (cases, results)) in targets.iter().zip(&mut by_target) {
        findings.extend(inquiry.findings(target, cases, results));
    }
    findings.sort_by_cached_key(|finding| {
        let node = finding.smallest.node.as_ref();
        (node.map(|node| node.graph), results.iter().position(|result| result.node.as_ref() == node))
    });
    findings
}

/// Gives a report a ledger's results, their targets and their findings. Returns the build with its folder, if it loads.
pub(crate) fn explain(report: &mut Report, ledger: Ledger, replay: Replay) -> Option<(Library, PathBuf)> {
    let (saved, mut counterparts) = (ledger.close(report), Counterparts::default());
    let lib = replay
        .library
        .parent()
        .and_then(|folder| dunce::canonicalize(folder).ok())
        .unwrap_or(replay.library.to_owned());
    let found = (!replay.budget.is_zero()).then(|| worker::discover(Family::Ggml, Some(&lib)).ok());
    let found = found.flatten().unwrap_or_default();
    for name in BTreeSet::from_iter(report.results.iter().map(|result| &result.target)) {
        let known = found.targets.iter().find(|target| target.name() == *name);
        let unknown = || Target { name: name.clone(), driver: format!("ggml {}", replay.version), ..Target::default() };
        report.targets.push(known.map_or_else(unknown, |target| record(target, &mut counterparts, replay.scrubber)));
    }
    report.findings = findings(&report.results, &saved, &found.targets, replay.scrubber.shell_word(&lib), replay);
    found.library.map(|build| (build, lib))
}
