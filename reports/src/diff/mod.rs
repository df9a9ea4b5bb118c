//! Two reports side by side: two builds, drivers or cards.

mod setting;

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap, HashSet},
};

use serde::Serialize;
pub use setting::{Difference, differences};

use crate::{
    CaseResult, Outcome, Report, Target, Verdict, census::Census, facts, format::is_host, id::Id, precision::CLASSES,
    revision,
};

/// A class is inferred from noise, so neighbouring ones count as different only if the NMSE grew this much.
const NMSE_GROWTH: f64 = 4.0;

/// What happened to a case between the first report and the second.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Turn {
    /// It is wrong and was not, or it was a hazard and is worse.
    Broke,
    /// It ran, and is now unsupported or skipped.
    NoLongerTested,
    /// It passes in a looser class.
    LostPrecision,
    /// It is still wrong, in another way.
    Changed,
    /// It is wrong, and the first report does not have it.
    NewCase,
    /// It was wrong, and passes.
    Fixed,
    /// It passes in a tighter class.
    GainedPrecision,
    /// It passes, and was unsupported or skipped.
    NewlyTested,
}

/// The cases of one op that took the same turn.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Shift {
    /// Which.
    pub turn: Turn,
    /// Whether it counts as a regression.
    pub regression: bool,
    /// The target's name; both, if they differ.
    pub target: String,
    /// The op's name.
    pub op: String,
    /// The verdict in the first report, with its cause or class.
    pub from: String,
    /// In the second.
    pub to: String,
    /// The smallest case of the finding on the wrong side, or else the first case.
    pub case: String,
    /// That finding's boundaries.
    pub boundaries: Vec<String>,
    /// All the cases.
    pub cases: Vec<String>,
}

/// Which turns are regressions, besides new failures and cases that no longer run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strictness {
    /// No other.
    Fail,
    /// New hazards.
    Hazard,
    /// New hazards and lost precision.
    Precision,
}

/// What differs between two reports.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// The number of the format.
    pub format: u32,
    /// The cases that both reports have and at least one ran.
    pub compared: usize,
    /// Why the second cannot be called as good as the first even without a regression, if so.
    pub untested: Option<String>,
    /// The gravest first.
    pub shifts: Vec<Shift>,
    /// What differs between the machines and the runs.
    pub differences: Vec<Difference>,
}

fn turn(a: Option<&CaseResult>, b: &CaseResult) -> Option<Turn> {
    let Some(a) = a else { return b.verdict.is_finding().then_some(Turn::NewCase) };
    Some(match (a.verdict, b.verdict) {
        (Verdict::Pass, Verdict::Pass) => {
            let [from, to] =
                [a, b].map(|result| CLASSES.iter().position(|class| Some(*class) == result.class.as_deref()));
            let [before, after] = [a, b].map(|result| result.measurement.as_ref().map_or(f64::NAN, |found| found.nmse));
            match (from?, to?) {
                (from, to) if to > from + 1 || (to > from && after > NMSE_GROWTH * before) => Turn::LostPrecision,
                (from, to) if from > to + 1 || (from > to && before > NMSE_GROWTH * after) => Turn::GainedPrecision,
                _ => return None,
            }
        }
        (from, Verdict::Pass) if from.is_finding() => Turn::Fixed,
        (_, Verdict::Pass) => Turn::NewlyTested,
        (from, to) if !to.is_tested() => return from.is_tested().then_some(Turn::NoLongerTested),
        (from, to) if !from.is_finding() || (from == Verdict::Hazard && to != from) => Turn::Broke,
        (from, to) if from == to && (a.cause == b.cause || to == Verdict::Flaky) => return None,
        _ => Turn::Changed,
    })
}

fn state(result: Option<&CaseResult>) -> String {
    let word =
        |result: &CaseResult| facts::qualified(result.verdict, result.cause.as_deref().or(result.class.as_deref()));
    result.map_or_else(|| "not in the run".to_owned(), word)
}

/// One target's results in one report.
struct Side<'a> {
    report: &'a Report,
    target: &'a Target,
    listed: HashMap<Cow<'a, str>, &'a CaseResult>,
    /// Present if the report is compact, and is known to have run whatever the other did.
    census: Option<Census<'a>>,
    /// The cases of the other that its suite did not have yet.
    lacks: HashSet<String>,
}

/// Whether two runs were asked for the same cases, but for those that a later revision adds.
fn is_same_plan(a: &Report, b: &Report) -> bool {
    let Some((one, other)) = a.plan.as_ref().zip(b.plan.as_ref()) else { return false };
    let is_same_wish =
        (&a.suite, &one.named, &one.ops, &one.types) == (&b.suite, &other.named, &other.ops, &other.types);
    one.shard == other.shard && (one.digest == other.digest || (a.revision() != b.revision() && is_same_wish))
}

impl<'a> Side<'a> {
    fn new(report: &'a Report, target: &'a Target, other: &Report) -> Side<'a> {
        let own = report.results.iter().filter(|result| result.target == target.name && !result.is_pending());
        // A case that was named twice goes by the time that it did not pass.
        let (passes, others): (Vec<_>, Vec<_>) = own.partition(|result| result.verdict == Verdict::Pass);
        let listed = passes.into_iter().chain(others).map(|result| (result.name(), result)).collect();
        let census = (is_same_plan(report, other) && !report.omitted.is_empty()).then(|| Census::of(report));
        let lacks = if census.is_some() { revision::later_cases(other, report.revision()) } else { HashSet::new() };
        Side { report, target, listed, census, lacks }
    }

    /// A result that is left out is a pass, unless no case of its op and type passed.
    fn get(&self, other: &CaseResult) -> Option<CaseResult> {
        if let Some(result) = self.listed.get(&other.name()) {
            return Some((*result).clone());
        }
        if self.lacks.contains(&other.case) {
            return None;
        }
        let tally =
            self.census.as_ref()?.get(&self.target.name, &other.op)?.types.get(Id::new(&other.case).types()[0])?;
        let verdicts = || tally.iter().map(|(verdict, _)| verdict).filter(|verdict| !verdict.is_finding());
        let verdict = verdicts().find(|verdict| *verdict == other.verdict).or(verdicts().next())?;
        Some(CaseResult::new(&self.target.name, &other.case, verdict))
    }
}

/// Targets are set against those of their name; if there is none such, against the only other, or the only other GPU.
fn pairs<'a>(a: &'a Report, b: &'a Report) -> Vec<(&'a Target, &'a Target)> {
    let mut pairs = setting::namesakes(a, b);
    let lone = [a, b].map(|report| {
        let unpaired = report.targets.iter().filter(|target| pairs.iter().all(|pair| pair.0.name != target.name));
        unpaired.filter(|target| report.targets.len() == 1 || !is_host(&target.name)).collect::<Vec<_>>()
    });
    if let ([one], [other]) = (&lone[0][..], &lone[1][..]) {
        pairs.push((one, other));
    }
    pairs
}

/// Which turns count.
#[derive(Clone, Copy)]
struct Rules {
    strictness: Strictness,
    /// Whether a case may break in a way that llama.cpp is known for.
    allows_known: bool,
}

impl Diff {
    /// Compares `b` with `a`. `named` sets targets against each other by name; if it is empty, they are paired unaided.
    /// The error names a target that is not there.
    pub fn new(a: &Report, b: &Report, named: &[(String, String)], strictness: Strictness) -> Result<Diff, String> {
        Diff::under(Rules { strictness, allows_known: false }, a, b, named)
    }

    /// The same with [`Strictness::Hazard`], where what llama.cpp is known to get wrong is no regression.
    pub fn allowing_known(a: &Report, b: &Report, named: &[(String, String)]) -> Result<Diff, String> {
        Diff::under(Rules { strictness: Strictness::Hazard, allows_known: true }, a, b, named)
    }

    fn under(rules: Rules, a: &Report, b: &Report, named: &[(String, String)]) -> Result<Diff, String> {
        let find = |report: &'_ Report, name: &str| {
            let found = report.targets.iter().position(|target| target.name.eq_ignore_ascii_case(name));
            found.ok_or_else(|| {
                conform_ops::UnknownName::new("target", name, report.targets.iter().map(|one| &one.name)).to_string()
            })
        };
        let chosen = named.iter().map(|(one, other)| Ok((&a.targets[find(a, one)?], &b.targets[find(b, other)?])));
        let pairs = if named.is_empty() { pairs(a, b) } else { chosen.collect::<Result<_, String>>()? };
        let plans = a.plan.as_ref().zip(b.plan.as_ref());

        let differences = setting::between(a, b, &pairs);
        let mut diff = Diff { format: crate::FORMAT, compared: 0, untested: None, shifts: Vec::new(), differences };
        for (one, other) in &pairs {
            diff.compare([Side::new(a, one, b), Side::new(b, other, a)], rules);
        }
        diff.shifts.sort_by_key(|shift| (!shift.regression, shift.turn));

        let is_same_wish = named.is_empty() && plans.is_some_and(|(a, b)| a.backends == b.backends);
        let lost = a.targets.iter().find(|target| is_same_wish && pairs.iter().all(|pair| pair.0.name != target.name));
        diff.untested = match lost {
            _ if pairs.is_empty() => {
                Some("the reports have no target in common; --pair names two to compare".to_owned())
            }
            _ if diff.compared == 0 => Some("the reports have no tested case in common".to_owned()),
            _ if !a.complete || !b.complete => Some("a report is incomplete".to_owned()),
            Some(target) => Some(format!("the second run did not find {}", target.name)),
            None => None,
        };
        Ok(diff)
    }

    fn compare(&mut self, [a, b]: [Side; 2], Rules { strictness, allows_known }: Rules) {
        let own = |side: &'_ Side, result: &CaseResult| result.target == side.target.name && !result.is_pending();
        let mut seen = HashSet::new();
        let in_b = b.report.results.iter().filter(|result| own(&b, result));
        let listed = in_b.chain(a.report.results.iter().filter(|result| own(&a, result)));
        let mut groups = BTreeMap::<_, Vec<String>>::new();
        for result in listed.filter(|result| seen.insert(result.name())) {
            let (before, Some(after)) = (a.get(result), b.get(result)) else { continue };
            self.compared +=
                usize::from(before.as_ref().is_some_and(|one| one.verdict.is_tested() || after.verdict.is_tested()));
            let Some(turn) = turn(before.as_ref(), &after) else { continue };
            let is_corrected = |before: &CaseResult| {
                a.report.revision() < b.report.revision()
                    && before.verdict.is_finding()
                    && revision::may_correct(before.verdict, before.cause.as_deref(), &after)
            };
            let is_regression = match turn {
                Turn::NoLongerTested if before.as_ref().is_some_and(is_corrected) => false,
                Turn::Broke if allows_known && after.is_known_upstream(b.target) => false,
                Turn::Broke => after.verdict != Verdict::Hazard || strictness >= Strictness::Hazard,
                Turn::LostPrecision => strictness >= Strictness::Precision,
                turn => turn == Turn::NoLongerTested,
            };
            // Only a change of precision is told apart by class.
            let is_of_class = matches!(turn, Turn::LostPrecision | Turn::GainedPrecision);
            let [from, to] = [before, Some(after)].map(|one| {
                state(one.map(|one| CaseResult { class: one.class.filter(|_| is_of_class), ..one }).as_ref())
            });
            groups
                .entry((crate::id::op_order(&result.op), turn, is_regression, from, to))
                .or_default()
                .push(result.name().into_owned());
        }
        let (one, other) = (&a.target.name, &b.target.name);
        for (((_, op), turn, regression, from, to), cases) in groups {
            let wrong = if turn == Turn::Fixed { &a } else { &b };
            let mut findings =
                wrong.report.findings.iter().filter(|finding| finding.smallest.target == wrong.target.name);
            let finding = findings.find(|finding| finding.cases.contains(&cases[0]));
            self.shifts.push(Shift {
                turn,
                regression,
                target: if one == other { one.clone() } else { format!("{one} | {other}") },
                op: op.to_owned(),
                from,
                to,
                case: finding.map_or(&cases[0], |finding| &finding.smallest.case).clone(),
                boundaries: finding.iter().flat_map(|finding| &finding.boundaries).map(facts::boundary).collect(),
                cases,
            });
        }
    }

    /// What it comes to: a regression is a finding.
    pub fn outcome(&self) -> Outcome {
        match &self.untested {
            _ if self.shifts.iter().any(|shift| shift.regression) => Outcome::Findings,
            Some(_) => Outcome::Untested,
            None => Outcome::Clean,
        }
    }
}
