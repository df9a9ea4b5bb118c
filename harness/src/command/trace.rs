//! `conform trace`.

use std::{collections::BTreeSet, sync::Mutex, time::Duration};

use conform_reports::{
    Outcome, Report, Verdict,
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
    explain::traced::{self, Replay},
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
            "it must load a model, run in this container and not through sudo, and have ggml as a shared library, not statically linked; ik_llama.cpp cannot be watched",
        );
        return Err(Error::CannotTest(format!(
            "nothing was tested: {} never computed a graph; {how}",
            arguments.command[0].display()
        )));
    };
    let fail_on = arguments.fail_on.and_then(FailOn::recorded);
    let mut report = Report { complete: true, fail_on, ..blank_report(&scrubber) };
    let replay =
        Replay { library: &library, version: &version, budget: BUDGET, scrubber: &scrubber, warn: output::warning };
    let build = traced::explain(&mut report, ledger, replay);
    report.trace.iter_mut().for_each(|trace| trace.watch = format!("{:?}", arguments.watch).to_lowercase());
    report.library =
        build.filter(|_| outputs.has_files()).map(|(build, lib)| machine::library(&build, &lib, &scrubber));
    report.untested = untested(&report, arguments, &ending);
    scrubber.report(&mut report);
    report.rank_findings();
    outputs.print(&format!("\n{}", terminal::report(&report)));
    outputs.publish(&report, None)?;
    BaselineCheck::exit(report.outcome(), report.gap())
}
