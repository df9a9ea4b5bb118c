//! `conform run`.

use std::collections::BTreeSet;

use super::{resume, session::Session};
use conform_ops::DType;

use crate::{
    command::{
        cli::{Filters, RunArguments},
        exit::{Error, Exit},
        output,
    },
    source::{
        bundle::Bundle,
        import::{self, Imported},
        plan::{Choice, Plan},
    },
};

fn describe(arguments: &RunArguments, plan: &Plan, unmet: Vec<String>) -> conform_reports::Plan {
    conform_reports::Plan {
        named: arguments.cases.iter().map(|word| Bundle::shown(word)).collect(),
        ops: arguments.filters.ops.iter().map(ToString::to_string).collect(),
        types: arguments.filters.types.clone(),
        backends: arguments.judging.backends.iter().map(ToString::to_string).collect(),
        all_variants: arguments.judging.all_variants,
        repeat: arguments.repeat.unwrap_or(1),
        shard: arguments.filters.shard,
        unmet,
        cases: plan.cases.len(),
        total: plan.total,
        digest: format!("{:016x}", plan.digest),
    }
}

/// The cases of `--import`. It says at once what it leaves out.
pub(super) fn import(filters: &Filters) -> Result<Imported, Error> {
    let Some(path) = &filters.import else { return Ok(Imported::default()) };
    let imported = import::read(path)?;
    imported.remarks.iter().for_each(|remark| output::warning(remark));
    Ok(imported.unless_empty(path)?)
}

pub(crate) fn run(mut arguments: RunArguments) -> Result<Exit, Error> {
    if let Some(folder) = &arguments.dump {
        let refuse =
            |error: std::io::Error| Error::Usage(format!("cannot write to {}: {}", folder.display(), error.kind()));
        std::fs::create_dir_all(folder).map_err(refuse)?;
    }
    arguments.filters.resolve();
    resume::choose_wrong_cases(&mut arguments)?;
    let imported = import(&arguments.filters)?;
    // A report names its cases, and a resumed run is held against those names.
    arguments.cases.extend(imported.cases.iter().map(ToString::to_string));
    let earlier = resume::Earlier::adopt(&mut arguments)?;
    let files = arguments.cases.iter().filter(|word| Bundle::is_meant(word));
    let bundles = files
        .map(|word| Bundle::open(word).map_err(|error| Error::Usage(format!("{word}: {error}"))))
        .collect::<Result<Vec<_>, _>>()?;
    let plan = |has_ggml: bool, foreign: &[DType]| {
        Plan::new(&arguments.cases, &[], &bundles, &Choice { has_ggml, ..arguments.filters.choice() }, foreign)
    };
    let repeat = arguments.repeat.unwrap_or(1) as usize;
    let (mut session, whole) =
        Session::start(&arguments.judging, &arguments.gate, repeat, |foreign| plan(true, foreign))?;
    let plan = if session.settings.library.is_some() { whole } else { plan(false, &[])? };
    session.settings.bundles = bundles.into();
    session.keep_in_order(arguments.cases.len());
    if plan.total == 0 {
        return Err(Error::CannotTest("nothing was tested: no case matches these filters".to_owned()));
    }
    let (mut report, cases) = (session.report(plan.suite), &plan.cases);
    let mut unmet: BTreeSet<String> = plan.idle_filters.iter().cloned().collect();
    unmet.extend(imported.lost_failures(&arguments.filters.ops));
    unmet.extend(earlier.iter().flat_map(|earlier| earlier.unmet()).cloned());
    report.plan = Some(describe(&arguments, &plan, unmet.into_iter().collect()));
    report.warnings.extend(imported.remarks);
    // `merge` still needs the report of such a shard.
    report.untested = cases.is_empty().then(|| "nothing was tested: this shard has no case".to_owned());
    let partial = earlier.map(|earlier| earlier.carry_over(&mut report, cases)).transpose()?.flatten();
    session.begin(&report, partial.as_deref())?;

    let outcomes = session.run(cases, &mut report, |_| arguments.budget, arguments.dump.as_deref());
    session.finish(report, outcomes)
}
