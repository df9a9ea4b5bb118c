//! `--resume` and `--rerun`: a stored report fills in what the command line leaves out.

use std::{
    collections::{BTreeSet, HashSet},
    fmt::Display,
    path::{Path, PathBuf},
    str::FromStr,
};

use conform_ops::Case;
use conform_reports::{CaseResult, Journal, Plan, Report, Verdict, diff::differences, terminal::count};

use crate::command::{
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
    // Several targets may have got the same case wrong.
    let mut seen = HashSet::new();
    let distinct = wrong().filter(|result| seen.insert((&result.after, &result.case)));
    arguments.cases = distinct.flat_map(|result| result.after.iter().chain([&result.case])).cloned().collect();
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
        judging.fail_on = judging.fail_on.or(FailOn::of(&report));
        let is_this_machine = report.machine.as_ref().is_some_and(|theirs| {
            let ours = crate::system::machine::machine(&crate::system::privacy::Scrubber::new());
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

    fn plan(&self) -> &Plan {
        self.report.plan.as_ref().expect("one without is not adopted")
    }

    /// What the earlier run was asked for and had no case for. Its imported log is not read again.
    pub fn unmet(&self) -> &[String] {
        &self.plan().unmet
    }

    /// Whether a fresh run is asked for the same cases, in a suite that has grown since.
    fn has_grown_into(&self, fresh: &Report) -> bool {
        let wish = |plan: &Plan| (plan.named.clone(), plan.ops.clone(), plan.types.clone());
        self.report.revision < fresh.revision && fresh.plan.as_ref().map(wish) == Some(wish(self.plan()))
    }

    /// How a fresh run differs from it, where that keeps their results apart.
    fn conflicts(&self, fresh: &Report) -> Vec<String> {
        let may_differ = |what: &str| self.has_grown_into(fresh) && matches!(what, "revision" | "cases");
        let mut all = differences(&self.report, fresh);
        all.retain(|one| (one.is_decisive || one.what == "shard") && !may_differ(&one.what));
        all.iter().map(ToString::to_string).collect()
    }

    /// Gives a fresh report the earlier results that still answer what it asks, if both are of the same run. Returns
    /// the earlier file if it is partial, and so may be replaced.
    pub fn carry_over(self, fresh: &mut Report, cases: &[Case]) -> Result<Option<PathBuf>, Error> {
        let conflicts = self.conflicts(fresh);
        if !conflicts.is_empty() {
            let (path, lines) = (self.path.display(), conflicts.join("\n"));
            return Err(Error::Usage(format!(
                "{path} cannot be resumed: this run differs from it (then | now)\n{lines}"
            )));
        }
        let has_more_repeats = fresh.plan.as_ref().is_some_and(|plan| plan.repeat > self.plan().repeat.max(1));
        let has_other_rules = self.has_grown_into(fresh);
        // A case is named twice for what comes between, so all of that must run in one go.
        let is_sequence = cases.iter().collect::<HashSet<_>>().len() < cases.len();
        let stands = |result: &CaseResult| match result.verdict {
            _ if is_sequence => false,
            Verdict::Skipped => false,
            Verdict::Pass => !has_more_repeats,
            _ => !has_other_rules,
        };
        let all = self.report.results.iter().filter(|result| !result.is_pending()).count();
        fresh.results = self.report.results.into_iter().filter(stands).collect();
        let again = match all - fresh.results.len() {
            0 => String::new(),
            again => format!("; {again} more must be run again"),
        };
        output::stderr(&format!("Resuming after {}{again}\n", count(fresh.results.len(), "result")));
        Ok(self.path.canonicalize().ok().filter(|_| !self.report.complete))
    }
}
