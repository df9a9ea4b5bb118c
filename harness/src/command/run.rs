//! `conform run`.

use std::collections::BTreeSet;

use super::{resume, session::Session};
use crate::{
    bundle::Bundle,
    cli::RunArguments,
    exit::{Error, Exit},
    import,
    plan::Plan,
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

pub(crate) fn run(mut arguments: RunArguments) -> Result<Exit, Error> {
    if let Some(folder) = &arguments.dump {
        let refuse =
            |error: std::io::Error| Error::Usage(format!("cannot write to {}: {}", folder.display(), error.kind()));
        std::fs::create_dir_all(folder).map_err(refuse)?;
    }
    resume::choose_wrong_cases(&mut arguments)?;
    let imported = arguments.filters.import.as_deref().map(import::read).transpose()?.unwrap_or_default();
    arguments.cases.extend(imported.ids.iter().cloned());
    let earlier = resume::Earlier::adopt(&mut arguments)?;
    let files = arguments.cases.iter().filter(|word| Bundle::is_meant(word));
    let bundles = files.map(|word| Bundle::open(word).map_err(Error::Usage)).collect::<Result<Vec<_>, _>>()?;
    let read = |foreign: &_| Plan::new(&arguments.cases, &bundles, &arguments.filters, foreign);
    let (mut session, plan) =
        Session::start(&arguments.judging, &arguments.gate, arguments.repeat.unwrap_or(1) as usize, read)?;
    session.settings.bundles = bundles.into();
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
