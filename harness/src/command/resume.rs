//! `--resume` and `--rerun`: a stored report fills in what the command line leaves out.

use std::{
    collections::BTreeSet,
    fmt::Display,
    path::{Path, PathBuf},
    str::FromStr,
};

use conform_reports::{Journal, Report, Verdict, diff::differences, terminal::count};

use crate::{
    cli::{FailOn, Judging, RunArguments, from_home},
    exit::Error,
    output,
};

/// How often each case is run again if one was flaky.
const REPEATS_FOR_A_RACE: u32 = 100;

fn parsed<T: FromStr<Err: Display>, C: FromIterator<T>>(
    path: &Path,
    words: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<C, Error> {
    let parse = |word: &str| word.parse().map_err(|error| Error::Usage(format!("{}: {error}", path.display())));
    words.into_iter().map(|word| parse(word.as_ref())).collect()
}

fn or_else<T>(given: &mut Vec<T>, stored: Vec<T>) {
    if given.is_empty() {
        *given = stored;
    }
}

fn inherit(judging: &mut Judging, path: &Path, report: &Report) -> Result<(), Error> {
    judging.seed.get_or_insert(report.seed);
    judging.require = judging.require.or(parsed::<_, Vec<_>>(path, &report.require)?.pop());
    Ok(())
}

/// For `--rerun`, names the cases that were wrong, after those that provoked them.
pub(super) fn choose_wrong_cases(arguments: &mut RunArguments) -> Result<(), Error> {
    let Some(path) = &arguments.rerun else { return Ok(()) };
    let report = Report::open(path)?;
    let wrong = || report.results.iter().filter(|result| result.verdict.is_finding());
    if wrong().next().is_none() {
        return Err(Error::CannotTest(format!("nothing was tested: nothing went wrong in {}", path.display())));
    }
    let targets: BTreeSet<&String> = wrong().map(|result| &result.target).collect();
    // A report may come from anyone, so it never chooses the code that is loaded.
    let judging = &mut arguments.judging;
    if judging.backends.is_empty()
        && judging.build.lib.is_none()
        && targets.iter().any(|name| name.starts_with("ggml:"))
    {
        let hint = report.library.as_ref().map(|library| format!(", which was {}", library.path)).unwrap_or_default();
        return Err(Error::Usage(format!("{} is of a llama.cpp build: give --lib{hint}", path.display())));
    }
    or_else(&mut judging.backends, parsed(path, targets)?);
    inherit(judging, path, &report)?;
    arguments.cases = wrong().flat_map(|result| result.after.iter().chain([&result.case])).cloned().collect();
    arguments.repeat =
        arguments.repeat.or(wrong().any(|result| result.verdict == Verdict::Flaky).then_some(REPEATS_FOR_A_RACE));
    Ok(())
}

/// The report that `--resume` goes on from.
pub(super) struct Earlier {
    path: PathBuf,
    report: Report,
}

impl Earlier {
    /// Finds it, and has the run ask for what it asked for.
    pub fn adopt(arguments: &mut RunArguments) -> Result<Option<Earlier>, Error> {
        let Some(named) = arguments.resume.clone() else { return Ok(None) };
        let RunArguments { judging, filters, .. } = arguments;
        let wanted = named.clone().or(judging.renderings.json.clone());
        let wanted = wanted.ok_or_else(|| Error::Usage("--resume needs a report, or --json".to_owned()))?;
        let Some(path) = Journal::latest(&wanted).or(named) else { return Ok(None) };
        let report = Report::open(&path)?;
        let refuse = |reason: &str| Error::Usage(format!("{} cannot be resumed: {reason}", path.display()));
        let plan = report.plan.as_ref().ok_or_else(|| refuse("it does not say what `conform run` was asked to do"))?;
        if !report.omitted.is_empty() {
            return Err(refuse("it is compact"));
        }
        judging.renderings.json.get_or_insert(wanted);
        inherit(judging, &path, &report)?;
        or_else(&mut judging.backends, parsed(&path, &plan.backends)?);
        judging.all_variants |= plan.all_variants;
        judging.fail_on = judging.fail_on.or(report.fail_on.is_some().then_some(FailOn::Fail));
        let is_this_machine = report.machine.as_ref().is_some_and(|theirs| {
            let ours = crate::machine::machine(&crate::privacy::Scrubber::new());
            (&theirs.cpu, &theirs.kernel, theirs.memory_bytes) == (&ours.cpu, &ours.kernel, ours.memory_bytes)
        });
        let stored =
            report.library.as_ref().filter(|_| is_this_machine).map(|library| from_home(library.path.clone().into()));
        judging.build.lib = judging.build.lib.take().or(stored);
        or_else(&mut filters.ops, parsed(&path, &plan.ops)?);
        or_else(&mut filters.types, plan.types.clone());
        filters.suite = filters.suite.or(parsed::<_, Vec<_>>(&path, &report.suite)?.pop());
        filters.shard = filters.shard.or(plan.shard);
        or_else(&mut arguments.cases, plan.named.clone());
        arguments.repeat.get_or_insert(plan.repeat.max(1));
        Ok(Some(Earlier { path, report }))
    }

    /// Gives a fresh report the earlier results, if both are of the same run. Skipped cases get another try. Returns
    /// the earlier file if it is partial, and so may be replaced.
    pub fn carry_over(self, fresh: &mut Report) -> Result<Option<PathBuf>, Error> {
        let decisive =
            differences(&self.report, fresh).into_iter().filter(|one| one.is_decisive || one.what == "shard");
        let lines: Vec<String> = decisive.map(|difference| difference.to_string()).collect();
        if !lines.is_empty() {
            let path = self.path.display();
            return Err(Error::Usage(format!(
                "{path} cannot be resumed: this run differs from it (then | now)\n{}",
                lines.join("\n")
            )));
        }
        fresh.results = self.report.results.into_iter().filter(|result| result.verdict != Verdict::Skipped).collect();
        output::stderr(&format!("Resuming after {}\n", count(fresh.results.len(), "result")));
        Ok(self.path.canonicalize().ok().filter(|_| !self.report.complete))
    }
}
