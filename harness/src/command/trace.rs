//! `conform trace`.

use std::{collections::BTreeSet, path::Path, sync::Mutex, time::Duration};

use conform_backends::{Discovery, Family};
use conform_reports::{Finding, Outcome, Report, Target, Verdict, terminal};

use super::{Outputs, report::Gatekeeper, session::blank_report};
use crate::{
    bundle::Bundle,
    cli::{FailOn, TraceArguments, Watch},
    counterpart::Counterparts,
    exit::{Error, Exit},
    explain::Inquiry,
    machine,
    privacy::Scrubber,
    probe::Prober,
    run::Settings,
    targets::record,
    trace::{self, Ending, Ledger, op_name},
    worker,
};

/// Replays a finding's bundle on its own target and on our kernels, and gives it the command that does so.
fn look_into(finding: &mut Finding, found: &Discovery, lib: &Path, scrubber: &Scrubber) {
    let (name, word) = (&finding.smallest.target, scrubber.shell_word(lib));
    let bundle = finding.bundle.as_deref().and_then(|path| Bundle::open(path).ok());
    let target = shlex::try_quote(name).unwrap_or_default();
    finding.reproduce = match (&bundle, &finding.smallest.op[..]) {
        (Some(bundle), _) => format!("conform run {} --backend {target} --lib {word}", bundle.word),
        (None, "copy") => format!("conform run --op copy --backend {target} --lib {word}"),
        (None, _) if finding.smallest.case.parse::<conform_ops::Case>().is_ok() => {
            finding.experiments.push("there is no bundle, so the command runs this shape on generated data".to_owned());
            format!("conform run {} --backend {target} --lib {word}", finding.smallest.case)
        }
        (None, _) => "conform trace --watch layers -- COMMAND".to_owned(),
    };
    let Some((bundle, target)) = bundle.zip(found.targets.iter().find(|target| target.name() == *name)) else { return };
    let case = [bundle.problem.case.clone()];
    let settings = Settings { bundles: vec![bundle].into(), ..Settings::new(0) };
    let again = Prober::new(target, &settings, None).probe(&case).filter(|result| result.verdict.is_tested());
    finding.experiments.extend(again.map(|again| match again.verdict.is_finding() {
        true => "the bundle is wrong on its own too, without the model".to_owned(),
        false => "the bundle passes on its own, so the fault needs something else of the run".to_owned(),
    }));
    let counterparts = Counterparts::default();
    let mut inquiry = Inquiry {
        settings: &settings,
        lib: None,
        foreign: &[],
        budget: Duration::ZERO,
        groups: 0,
        dump: None,
        counterparts,
    };
    finding.control = inquiry.control(target, &case);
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
    let (scrubber, ledger) = (Scrubber::new(), Mutex::new(Ledger::new(&arguments.bundles)));
    let ending = trace::run(arguments, !outputs.has_stdout(), &ledger)?;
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
    ledger.close(&mut report);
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
    report.findings.iter_mut().for_each(|finding| look_into(finding, &found, &lib, &scrubber));
    report.untested = untested(&report, arguments, &ending);
    scrubber.report(&mut report);
    report.rank_findings();
    outputs.print(&format!("\n{}", terminal::report(&report)));
    outputs.publish(&report, None)?;
    Gatekeeper::exit(report.outcome(), report.gap())
}
