//! `conform selftest`.

use std::fmt::Write;

use conform_ops::Op;
use conform_reports::{CaseResult, FORMAT, Target, Verdict, terminal::count};

use super::Outputs;
use crate::{
    command::{
        cli::{FailOn, SelftestArguments},
        exit::{Error, Exit},
        output,
    },
    exec::{
        run::Settings,
        selftest::{self, Trial},
    },
    system,
};

fn describe(trials: &[Trial]) -> String {
    let (faults, variants): (Vec<&Trial>, Vec<&Trial>) = trials.iter().partition(|trial| trial.kind.is_some());
    let mut text =
        format!("{:<26}{:<9}{}\n", "kind of fault", "caught", "smallest error still caught, over the output's RMS");
    for kind in faults.chunk_by(|a, b| a.kind == b.kind) {
        let caught = format!("{} of {}", kind.iter().filter(|trial| trial.wrong.is_some()).count(), kind.len());
        let sized = kind.iter().filter_map(|trial| Some((trial.smallest?, trial)));
        let smallest = match sized.min_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((error, trial)) => format!("{error:.0e}, in {}: {}", trial.op, trial.name),
            None => "none of these has a size".to_owned(),
        };
        _ = writeln!(text, "{:<26}{caught:<9}{smallest}", kind[0].kind.unwrap_or_default());
    }
    text.push('\n');
    for trial in trials {
        match (trial.kind, &trial.wrong) {
            (Some(_), None) => _ = writeln!(text, "MISSED in {} cases: {}: {}", trial.cases, trial.op, trial.name),
            (None, Some(wrong)) => {
                _ = writeln!(text, "FALSE ALARM: {}: {} is a {} in {}", trial.op, trial.name, wrong.verdict, wrong.case)
            }
            _ => {}
        }
    }
    let wrong = |trials: &[&Trial]| trials.iter().filter(|trial| trial.wrong.is_some()).count();
    let rate = 100.0 * wrong(&faults) as f64 / faults.len().max(1) as f64;
    _ = writeln!(text, "Caught {} of {} ({rate:.0}%).", wrong(&faults), count(faults.len(), "fault"));
    let results = count(variants.iter().map(|trial| trial.cases).sum(), "result");
    text + &format!(
        "{} in {results} of {}.\n",
        count(wrong(&variants), "false alarm"),
        count(variants.len(), "correct variant")
    )
}

/// Whether a wrong result would turn a run red.
fn counts(result: &CaseResult, fail_on: FailOn) -> bool {
    match fail_on {
        FailOn::Hazard => true,
        FailOn::Fail => result.verdict != Verdict::Hazard,
        FailOn::New => !result.is_known_upstream(&Target { name: result.target.clone(), ..Target::default() }),
    }
}

pub(crate) fn selftest(arguments: &SelftestArguments) -> Result<Exit, Error> {
    let outputs = Outputs::json(arguments.json.as_deref())?;
    system::catch_interrupts();
    let ops: Vec<Op> = selftest::ops().filter(|op| arguments.ops.is_empty() || arguments.ops.contains(op)).collect();
    let settings = Settings::new(arguments.seed);
    let trials = selftest::run(
        &ops,
        &settings,
        &|result| counts(result, arguments.fail_on.unwrap_or(FailOn::Hazard)),
        |op, trials| output::stderr(&format!("{op}: {} tried\n", count(trials.len(), "kernel"))),
    );
    if system::interrupted() {
        return Err(Error::CannotTest("interrupted".to_owned()));
    }
    if let Some(op) = arguments.ops.iter().find(|op| trials.iter().all(|trial| trial.op != op.name())) {
        return Err(Error::CannotTest(format!("nothing was tested of --op {op}: no fault is planted in it")));
    }
    outputs.print(&describe(&trials));
    let (faults, variants): (Vec<&Trial>, Vec<&Trial>) = trials.iter().partition(|trial| trial.kind.is_some());
    outputs
        .save(&serde_json::json!({"format": FORMAT, "seed": arguments.seed, "faults": faults, "variants": variants}))?;
    if let Some(idle) = variants.iter().find(|trial| trial.cases == 0) {
        return Err(Error::CannotTest(format!("nothing was tested on the variant of {} with {}", idle.op, idle.name)));
    }
    let is_sound = trials.iter().all(|trial| trial.kind.is_some() == trial.wrong.is_some());
    Ok(if is_sound { Exit::Clean } else { Exit::Findings })
}
