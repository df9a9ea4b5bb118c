//! `conform trace`.

use std::{collections::BTreeSet, path::PathBuf, sync::Mutex, time::Duration};

use conform_backends::Family;
use conform_ops::Case;
use conform_reports::{
    CaseResult, Finding, Outcome, Report, Target, Verdict,
    terminal::{self, plain},
};

use super::{
    Outputs,
    cli::{FailOn, TraceArguments, Watch},
    exit::{Error, Exit},
    output,
    report::BaselineCheck,
    session::blank_report,
};
use crate::{
    exec::{counterpart::Counterparts, run::Settings, targets::record, worker},
    explain::{Inquiry, count_groups},
    source::bundle::Bundle,
    system::{self, machine, privacy::Scrubber},
    watch::{self, Ending, Ledger, Notice, Scope, Unwatched, op_name},
};

/// For looking into all findings.
const BUDGET: Duration = Duration::from_secs(30);

fn tell(notice: Notice) {
    match notice {
        Notice::Warning(warning) => output::warning(warning),
        Notice::FirstWrong { node, target } => output::stderr(&format!(
            "
conform: {} is wrong on {}; the report follows when the program ends
",
            plain(node),
            plain(target)
        )),
    }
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
    let mut inquiry = Inquiry {
        settings: &settings,
        lib,
        foreign: &[],
        budget: BUDGET,
        groups,
        dump: None,
        counterparts,
        warn: output::warning,
    };
    for (target, (cases, results)) in targets.iter().zip(&mut by_target) {
        findings.extend(inquiry.findings(target, cases, results));
    }
    findings.sort_by_cached_key(|finding| {
        let node = finding.smallest.node.as_ref();
        (node.map(|node| node.graph), results.iter().position(|result| result.node.as_ref() == node))
    });
    findings
}

/// The first part of `--op`, `--layers` or `--tokens` that no judged node answers.
fn idle_filter(report: &Report, arguments: &TraceArguments) -> Option<String> {
    let (tokens, results) = (report.trace.as_ref()?.tokens, || report.results.iter());
    let layers: BTreeSet<u64> = results().filter_map(|result| result.node.as_ref()?.layer).collect();
    let op = arguments.ops.iter().find(|op| results().all(|result| result.op != op_name(op)));
    let layer = arguments.layers.iter().find(|span| layers.range((*span).clone()).next().is_none());
    let token = arguments.tokens.iter().find(|span| *span.start() >= tokens);
    op.map(|op| format!("--op {op}"))
        .or(layer.map(|span| format!("--layers {}", span.start())))
        .or(token.map(|span| format!("--tokens {}", span.start())))
}

/// Why the trace cannot be called clean even without findings that count, if so.
fn untested(report: &Report, arguments: &TraceArguments, ending: &Ending) -> Option<String> {
    let trace = report.trace.as_ref()?;
    // A finding that counts explains a crash or a spoilt value. One that is allowed leaves the rest untested.
    let is_explained = report.outcome() == Outcome::Findings;
    let failure = match ending {
        Ending::Crashed(..) if is_explained && report.results.iter().any(|one| one.verdict == Verdict::Crash) => None,
        ending => ending.failure().map(str::to_owned),
    };
    let spoilt =
        trace.first_non_finite.as_ref().filter(|_| !is_explained).map(|node| match report.findings.is_empty() {
            true => format!("{} is not finite and no kernel is to blame; check the model's file", node.name),
            false => format!("{} is not finite, so the nodes that read it were not judged", node.name),
        });
    let is_compared = arguments.watch == Watch::Nodes || report.results.iter().any(|result| result.op == "graph");
    (trace.judged == 0)
        .then(|| "nothing was tested: no node was judged".to_owned())
        .or(failure)
        .or(idle_filter(report, arguments).map(|what| format!("nothing was tested of {what}: no such node was judged")))
        .or((!is_compared).then(|| "no unwatched run could be compared".to_owned()))
        .or(spoilt)
}

pub(crate) fn trace(arguments: &TraceArguments) -> Result<Exit, Error> {
    let outputs = Outputs::new(&arguments.renderings, &[])?;
    let (scrubber, ledger) = (Scrubber::new(), Mutex::new(Ledger::new(&arguments.bundles, tell)));
    let unwatched = match arguments.watch {
        Watch::Nodes => None,
        Watch::Layers => Some(Unwatched::Layers),
        Watch::Outputs => Some(Unwatched::Whole),
    };
    let scope = Scope { layers: &arguments.layers, ops: &arguments.ops, tokens: &arguments.tokens, unwatched };
    let ending = watch::run(&arguments.command, &scope, !outputs.has_stdout(), &ledger);
    let ending = ending.map_err(|error| Error::CannotTest(error.to_string()))?;
    // Ctrl-C is how a server is ended. Another one ends the search for causes.
    system::forget_interrupt();
    let mut ledger = ledger.into_inner().expect("no holder panics");
    if let Ending::Crashed(cause, how) = &ending {
        ledger.blame(cause, how);
    }
    let Some((library, version)) = ledger.library.take() else {
        let how = ending.failure().unwrap_or(
            "it must load a model, run in this container and not through sudo, and have ggml as a shared library, not statically linked",
        );
        return Err(Error::CannotTest(format!(
            "nothing was tested: {} never computed a graph; {how}",
            arguments.command[0].display()
        )));
    };
    let fail_on = arguments.fail_on.and_then(FailOn::recorded);
    let mut report = Report { complete: true, fail_on, ..blank_report(&scrubber) };
    let saved = ledger.close(&mut report);
    report.trace.iter_mut().for_each(|trace| trace.watch = format!("{:?}", arguments.watch).to_lowercase());

    let lib = library.parent().and_then(|folder| folder.canonicalize().ok()).unwrap_or(library);
    let (found, mut counterparts) =
        (worker::discover(Family::Ggml, Some(&lib)).unwrap_or_default(), Counterparts::default());
    for name in BTreeSet::from_iter(report.results.iter().map(|result| &result.target)) {
        let known = found
            .targets
            .iter()
            .find(|target| target.name() == *name)
            .map(|target| record(target, &mut counterparts, &scrubber));
        report.targets.push(known.unwrap_or_else(|| Target {
            name: name.clone(),
            driver: format!("ggml {version}"),
            ..Target::default()
        }));
    }
    report.library =
        found.library.as_ref().filter(|_| outputs.has_files()).map(|build| machine::library(build, &lib, &scrubber));
    report.findings = findings(&report.results, &saved, &found.targets, scrubber.shell_word(&lib));
    report.untested = untested(&report, arguments, &ending);
    scrubber.report(&mut report);
    report.rank_findings();
    outputs.print(&format!("\n{}", terminal::report(&report)));
    outputs.publish(&report, None)?;
    BaselineCheck::exit(report.outcome(), report.gap())
}
