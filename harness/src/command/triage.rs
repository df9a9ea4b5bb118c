//! `conform triage`.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use conform_backends::Target;
use conform_ops::{Case, DType, Foreign};
use conform_reports::{
    FORMAT, read_text,
    terminal::{count, plain},
};

use super::{Outputs, conclusion, session::Session};
use crate::{
    command::{
        cli::{Gate, TriageArguments},
        exit::{Error, Exit},
        output,
    },
    exec::targets::is_host,
    source::{
        plan,
        triage::{Flags, Plan, Setup, seconds},
    },
    system::privacy::Scrubber,
    watch,
};

const MAX_TEXT_BYTES: u64 = 16 << 20;
/// The part of the budget after which no case is started. The rest is for looking into findings.
const RUNNING_SHARE: f64 = 0.8;
/// The part of it in which the build has to load the model and make its graphs.
const SURVEY_SHARE: f64 = 0.1;

fn unknown_types(setup: &Setup) -> impl Iterator<Item = &str> {
    setup.types().into_iter().filter(|name| name.parse::<DType>().is_err())
}

fn introduction(setup: &Setup) -> String {
    let understood = setup.understood().into_iter().map(|(label, text)| format!("  {label:<10} {}\n", plain(&text)));
    let unknown = unknown_types(setup)
        .map(|name| format!("conform does not know the type {name}; it is tested if the build has it"));
    let assumed: String =
        unknown.chain(setup.assumed.iter().cloned()).map(|text| format!("  {}\n", plain(&text))).collect();
    format!(
        "Understood\n{}{}{assumed}\n",
        understood.collect::<String>(),
        if assumed.is_empty() { "" } else { "Assumed\n" }
    )
}

/// What the reporter is to run. It needs neither the pasted text nor this machine.
fn command(setup: &Setup, arguments: &TriageArguments) -> String {
    let (models, flags) = setup.arguments();
    let budget = (arguments.budget.as_secs_f64() != 300.0)
        .then(|| ["--budget".to_owned(), arguments.budget.as_secs_f64().to_string()]);
    let fixed = ["--lib", "llama.cpp/build", "--json", "conform-report.json", "--"].map(str::to_owned);
    let words = models.into_iter().chain(budget.into_iter().flatten()).chain(fixed).chain(flags);
    let is_bare = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "/_.=+-:".contains(c));
    let scrubber = Scrubber::new();
    // PowerShell takes a comma for a list, and every shell takes these quotes.
    let quote = |word: String| match word {
        word if word.contains('/') && word.parse::<Case>().is_err() => scrubber.shell_word(word.as_ref()),
        word if is_bare(&word) => word,
        word if is_bare(&word.replace(',', "")) => format!("\"{word}\""),
        word => shlex::try_quote(&word).unwrap_or_default().into_owned(),
    };
    format!("conform triage {}", words.map(quote).collect::<Vec<_>>().join(" "))
}

fn show_plan(setup: &Setup, arguments: &TriageArguments) -> Result<Exit, Error> {
    let outputs = Outputs::json(arguments.judging.renderings.json.as_deref())?;
    // Only the library knows such a type's block. The usual one serves to list its cases.
    let foreign: Vec<DType> =
        unknown_types(setup).filter_map(|name| Foreign::new(name, 0, 32, 18).map(DType::Foreign)).collect();
    let plan = Plan::new(setup, &foreign, arguments.budget);
    let [cases, left_out] =
        [&plan.cases, &plan.left_out].map(|cases| cases.iter().map(Case::to_string).collect::<Vec<_>>());
    let (time, command) = (plan.cases.iter().map(seconds).sum::<f64>(), command(setup, arguments));
    let more = if left_out.is_empty() {
        String::new()
    } else {
        format!("; a larger --budget adds up to {} more", left_out.len())
    };
    outputs.print(&format!(
        "{}{}, likeliest first, in about {time:.0} s{more}\n{}\n\nAsk the reporter to run this, with the folder of their llama.cpp build:\n  {}\n{}\n",
        introduction(setup),
        count(cases.len(), "case"),
        cases.join("\n"),
        plain(&command),
        conclusion::LAST_WORDS,
    ));
    let understood: Vec<String> =
        setup.understood().into_iter().map(|(label, text)| format!("{label}: {text}")).collect();
    let unknown: Vec<&str> = unknown_types(setup).collect();
    outputs.save(&serde_json::json!({
        "format": FORMAT, "understood": understood, "assumed": setup.assumed, "unknown_types": unknown,
        "command": command, "cases": cases, "left_out": left_out,
    }))?;
    Ok(Exit::Clean)
}

/// Adds the nodes of the graphs that the build makes for each model that is a file.
fn survey(setup: &mut Setup, lib: &Path, time: Duration) {
    /// A larger batch has the same kinds of node, and takes the build more memory.
    const MAX_TOKENS: u64 = 512;
    let (start, tokens) = (Instant::now(), setup.flags.micro_batches[0].clamp(2, MAX_TOKENS));
    for file in setup.models.iter().filter_map(|model| model.file.as_deref()) {
        match watch::survey(lib, Path::new(file), tokens, time.saturating_sub(start.elapsed())) {
            Ok(cases) => setup.surveyed.iter_mut().zip(cases).for_each(|(all, own)| all.extend(own)),
            Err(reason) => {
                let reason = Scrubber::new().text(&reason.to_string());
                setup
                    .assumed
                    .push(format!("the ops are taken from the file's header and not from its graph: {reason}"));
            }
        }
    }
}

/// Whether llama.cpp would compute on a target under these flags.
fn is_used(target: &Target, all: &[Target], flags: &Flags) -> bool {
    let is_named = |target: &Target| flags.devices.iter().any(|name| name.eq_ignore_ascii_case(&target.device));
    match is_host(target) {
        // Of the CPU's variants it loads only the best.
        true => !target.device.contains('-'),
        false => !flags.is_host_only() && (is_named(target) || !all.iter().any(is_named)),
    }
}

pub(crate) fn triage(mut arguments: TriageArguments) -> Result<Exit, Error> {
    let start = Instant::now();
    let text = arguments.from.as_deref().map(|path| read_text(path, MAX_TEXT_BYTES)).transpose()?;
    if text.is_none() && arguments.models.is_empty() && arguments.flags.is_empty() {
        return Err(Error::Usage(
            "give --model with a GGUF file or a model's name, or --from with a pasted log".to_owned(),
        ));
    }
    let mut setup = Setup::new(&arguments.models, text.as_deref(), &arguments.flags)
        .map_err(|error| Error::Usage(error.to_string()))?;
    setup.cases.splice(..0, arguments.cases.iter().cloned());
    if let Some(lib) = &arguments.judging.build.lib {
        survey(&mut setup, lib, arguments.budget.mul_f64(SURVEY_SHARE));
    }
    if arguments.plan {
        return show_plan(&setup, &arguments);
    }
    let is_chosen = !arguments.judging.backends.is_empty();
    if arguments.judging.build.lib.is_some() && !is_chosen {
        arguments.judging.backends.push("ggml".parse().expect("a backend"));
    }
    let read = |foreign: &_| {
        setup.demanded.iter().try_for_each(|name| plan::dtype(name, "the KV cache", foreign).map(drop))?;
        Ok(Plan::new(&setup, foreign, arguments.budget))
    };
    let (mut session, plan) = Session::start(&arguments.judging, &Gate::default(), 1, read)?;
    output::stderr(&introduction(&setup));

    let (selection, mut warnings) = (&mut session.selection, Vec::new());
    if selection.library.is_none() {
        warnings.push("no llama.cpp build is tested, only conform's own kernels; give --lib".to_owned());
    } else if !is_chosen {
        let all = selection.targets.clone();
        selection.targets.retain(|target| is_used(target, &all, &setup.flags));
    }
    let is_there = |name: &&String| {
        *name == "none" || selection.targets.iter().any(|target| name.eq_ignore_ascii_case(&target.device))
    };
    let absent = setup.flags.devices.iter().find(|name| !is_there(name) && !is_chosen);
    let absent = absent.map(|name| format!("the flags name the device {name}, which was not found"));
    let lacking = unknown_types(&setup).filter(|name| DType::parse(name, &selection.foreign_types).is_err());
    warnings.extend(lacking.map(|name| format!("the type {name} is not tested: neither conform nor the build has it")));
    warnings.iter().for_each(|warning| output::warning(warning));
    selection.warnings.extend(warnings);

    let mut report = session.report(None);
    report.untested = absent;
    session.begin(&report, None)?;
    session.settings.deadline = Some(start + arguments.budget.mul_f64(RUNNING_SHARE));
    let rest = |settings: &mut crate::exec::run::Settings| {
        settings.deadline = Some(start + arguments.budget);
        arguments.budget.saturating_sub(start.elapsed())
    };
    let outcomes = session.run(&plan.cases, &mut report, rest, None);
    session.finish_with(report, outcomes, |report| conclusion::write(report, &setup, &plan))
}
