//! Chooses the cases of a hunt on one target, by what became of the earlier ones.
//!
//! Every choice follows from the seed and the results. The clock has a part only where a driver stops to compile.

mod bug;
mod ground;
mod values;
mod vary;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub(crate) use bug::{Bug, parts};
use conform_ops::{Case, DType, Key, Op, Role, Setting, Suite, Value, keys};
use conform_reports::{CaseResult, Verdict};
use fastrand::Rng;
use ground::{Ground, Passed};
use values::{one_in, pick};
use vary::{Varier, price};

/// Cases that are drawn before any of their results is known.
const BATCH: usize = 48;
/// Candidates for each case, of which the most novel runs.
const CANDIDATES: usize = 2;
/// What most cases may cost, what one in ten may, and what one in a hundred may.
const PRICES: [f64; 3] = [2.5e3, 2e4, 1.5e5];
/// What a case for a race may cost, and how much more its runs do.
const RACE_PRICES: [f64; 3] = [2e4, 6e4, 2.4e5];
const RACE_FACTOR: f64 = 8.0;
/// The share of the prices that goes to races.
const RACE_SHARE: f64 = 0.2;
/// A kernel that took long to compile gets a case for each so much of that time, up to a limit.
const STAY_UNIT: Duration = Duration::from_millis(16);
const LONGEST_STAY: usize = 256;
/// One in so many runs of the cases that are expected to crash, by the catalogue or by what so many other ops do.
const CRASH_ODDS: u32 = 16;
const OPS_WITH_ONE_BUG: usize = 3;
/// More tokens than this are a prompt that is long enough to overrun something.
const LONG_PROMPT: Value = Value::Int(65);

/// A case to run.
pub(crate) struct Drawn {
    pub case: Case,
    /// Whether it is meant to find the weights of the case before it.
    pub is_sequel: bool,
    /// Whether it is meant for a kernel that has been compiled.
    pub is_of_a_stay: bool,
    parent: Option<Passed>,
}

impl Drawn {
    fn new(case: Case) -> Drawn {
        Drawn { case, is_sequel: false, is_of_a_stay: false, parent: None }
    }
}

pub(crate) enum Trial {
    Cases(Vec<Drawn>),
    /// A case to be run again and again, under load.
    Race(Drawn),
}

/// Which cases a hunt may draw. An empty list leaves none out.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub ops: &'a [Op],
    pub types: &'a [DType],
    /// The loaded library's own types.
    pub foreign: &'a [DType],
    pub is_ggml: bool,
}

impl Scope<'_> {
    fn has(&self, case: &Case) -> bool {
        let has_type = self.types.is_empty() || case.types().iter().any(|dtype| self.types.contains(dtype));
        has_type && (self.is_ggml || !case.is_for_ggml_alone())
    }

    fn bases(&self, op: Op) -> Vec<Case> {
        let mut cases = Suite::Smoke.cases_with(op, self.foreign);
        cases.extend(op.case(&keys![]));
        let retyped = |case: &Case| {
            let keys = case.in_role(Role::Type).flat_map(|(key, _)| self.types.iter().map(move |dtype| (key, dtype)));
            keys.filter_map(|(key, dtype)| vary::set(case, key, &dtype.value())).collect::<Vec<_>>()
        };
        let retyped: Vec<Case> = cases.iter().flat_map(retyped).collect();
        cases.into_iter().chain(retyped).filter(|case| self.has(case)).collect()
    }

    /// The ops of which it has a case, each with some.
    pub fn grounds(&self) -> impl Iterator<Item = (Op, Vec<Case>)> {
        // `elementwise` is only another name for ops of the table.
        let is_wanted = |op: &Op| if self.ops.is_empty() { *op != Op::Elementwise } else { self.ops.contains(op) };
        Op::every().filter(is_wanted).map(|op| (op, self.bases(op))).filter(|(_, bases)| !bases.is_empty())
    }
}

/// Whether a driver may compile a kernel for each value of this key.
fn chooses_kernel(key: &Key) -> bool {
    matches!(key.role(), Role::Type | Role::Tokens | Role::Depth)
}

/// Whether the catalogue says that a case hangs, or else crashes.
type IsKnownAs<'a> = Box<dyn Fn(&Case, Verdict) -> bool + 'a>;

pub(crate) struct Hunter<'a> {
    scope: Scope<'a>,
    varier: Varier,
    grounds: BTreeMap<Op, Ground>,
    /// A case whose kernel took long to compile, with how many more cases that is to get.
    stay: Option<(Case, usize)>,
    /// The parts of views on which several ops crash. That is one bug, which need not be found in each op.
    shunned: BTreeSet<BTreeSet<&'static str>>,
    /// Kernels that did not finish compiling.
    given_up: Vec<(Op, Vec<DType>)>,
    is_known_as: IsKnownAs<'a>,
    /// Cases that were not run because of a bug that is known.
    pub avoided: u64,
}

impl<'a> Hunter<'a> {
    pub fn new(scope: Scope<'a>, seed: u64, is_known_as: impl Fn(&Case, Verdict) -> bool + 'a) -> Hunter<'a> {
        Hunter {
            scope,
            varier: Varier { rng: Rng::with_seed(seed), foreign: scope.foreign.to_vec(), is_ggml: scope.is_ggml },
            grounds: scope.grounds().map(|(op, bases)| (op, Ground::new(bases))).collect(),
            stay: None,
            shunned: BTreeSet::new(),
            given_up: Vec::new(),
            is_known_as: Box::new(is_known_as),
            avoided: 0,
        }
    }

    pub fn ops(&self) -> impl Iterator<Item = Op> {
        self.grounds.keys().copied()
    }

    /// How many pairs of a key's kind of value with another's have been tried.
    pub fn pairs(&self) -> usize {
        self.grounds.values().map(|ground| ground.tried.len()).sum()
    }

    fn ground(&mut self, op: Op) -> &mut Ground {
        self.grounds.get_mut(&op).expect("it drew a case of the op")
    }

    fn admits(&mut self, case: &Case) -> bool {
        let rng = &mut self.varier.rng;
        let is_shunned = |view: &Value| self.shunned.iter().any(|shunned| shunned.is_subset(&parts(view)));
        let is_shunned = case.spelt().any(|(key, value)| key.role() == Role::View && is_shunned(value));
        // The catalogue's patterns are wide, so only what costs a worker is kept out by them.
        let is_admitted = self.grounds[&case.op()].admits(rng, case)
            && !(self.is_known_as)(case, Verdict::Timeout)
            && (one_in(rng, CRASH_ODDS) || !(is_shunned || (self.is_known_as)(case, Verdict::Crash)));
        self.avoided += u64::from(!is_admitted);
        is_admitted && !self.given_up.contains(&(case.op(), case.types()))
    }

    fn candidate(&mut self, op: Op, most: f64) -> Option<Drawn> {
        let (ground, varier) = (&self.grounds[&op], &mut self.varier);
        let source = pick(&mut varier.rng, &[&[][..], &[], &ground.kept, &ground.kept, &ground.at_edges]);
        let parent = varier.rng.choice(source).cloned();
        let case = match &parent {
            Some(parent) if one_in(&mut varier.rng, 4) => varier.nudged(&parent.case),
            Some(parent) => varier.neighbour(&parent.case, |_| true),
            None => {
                let base = pick(&mut varier.rng, &ground.bases);
                varier.fresh(&base)
            }
        };
        let is_new = |case: &Case| parent.as_ref().is_none_or(|parent| parent.case != *case);
        let case = varier.within(case, most).filter(|case| self.scope.has(case) && is_new(case))?;
        Some(Drawn { parent, ..Drawn::new(case) })
    }

    fn of_a_stay(&mut self) -> Option<Drawn> {
        let (case, left) = self.stay.as_mut()?;
        let (other, most) = (self.varier.neighbour(case, |key| !chooses_kernel(key)), price(case).max(PRICES[1]));
        *left -= 1;
        self.stay.take_if(|(_, left)| *left == 0);
        (price(&other) <= most).then_some(Drawn { is_of_a_stay: true, ..Drawn::new(other) })
    }

    fn of_the_next_op(&mut self) -> Option<Drawn> {
        let (&op, ground) = self.grounds.iter_mut().min_by(|a, b| a.1.lead().total_cmp(&b.1.lead()))?;
        // Drawing is not free, and an op whose cases are all kept out must not be the next for ever.
        ground.spent += 100.0;
        // A device may take so few cases that none would be drawn. The bases have a plain one of every type.
        if let Some(base) = ground.bases.get(ground.asked).filter(|_| !ground.has_run && !ground.tried.is_empty()) {
            ground.asked += 1;
            return Some(Drawn::new(base.clone()));
        }
        let rank = self.varier.rng.u32(..100);
        let most = PRICES[usize::from(rank < 10) + usize::from(rank < 1)];
        let candidates: Vec<Drawn> = (0..CANDIDATES).filter_map(|_| self.candidate(op, most)).collect();
        let novelty = |drawn: &Drawn| self.grounds[&op].novelty(&drawn.case);
        candidates.into_iter().max_by(|a, b| novelty(a).total_cmp(&novelty(b)))
    }

    fn cases(&mut self) -> Vec<Drawn> {
        let mut batch = Vec::new();
        for _ in 0..BATCH {
            let is_staying = self.stay.is_some();
            let drawn = if is_staying { self.of_a_stay() } else { self.of_the_next_op() };
            let Some(drawn) = drawn.filter(|drawn| self.admits(&drawn.case)) else { continue };
            let op = drawn.case.op();
            let has_sequel = !is_staying && op.has_weights() && !self.ground(op).spoils_its_weights;
            let has_sequel = has_sequel && one_in(&mut self.varier.rng, 10);
            let sequels = if has_sequel { self.varier.sequence(&drawn.case) } else { Vec::new() };
            let sequels = sequels.into_iter().filter(|case| self.admits(case));
            let own: Vec<Drawn> =
                [drawn].into_iter().chain(sequels.map(|case| Drawn { is_sequel: true, ..Drawn::new(case) })).collect();
            self.ground(op).spent += own.iter().map(|drawn| price(&drawn.case)).sum::<f64>();
            batch.extend(own);
        }
        batch
    }

    fn race(&mut self) -> Option<Drawn> {
        let sum = |of: fn(&Ground) -> f64| self.grounds.values().map(of).sum::<f64>();
        let raced = sum(|ground| ground.spent_on_races) + RACE_FACTOR * RACE_PRICES[0];
        if self.stay.is_some() || raced > RACE_SHARE * (raced + sum(|ground| ground.spent)) {
            return None;
        }
        let open = self.grounds.values_mut().filter(|ground| !ground.kept.is_empty() && !ground.has_race);
        let ground = open.min_by(|a, b| a.lead_in_races().total_cmp(&b.lead_in_races()))?;
        let (parent, most) = (pick(&mut self.varier.rng, &ground.kept), pick(&mut self.varier.rng, &RACE_PRICES));
        let case = self.varier.enlarged(&parent.case, most);
        ground.spent_on_races += RACE_FACTOR * price(&case);
        self.admits(&case).then(|| Drawn::new(case))
    }

    pub fn next(&mut self) -> Trial {
        self.race().map_or_else(|| Trial::Cases(self.cases()), Trial::Race)
    }

    pub fn learn(&mut self, drawn: &Drawn, result: &CaseResult) {
        let ground = self.grounds.get_mut(&drawn.case.op()).expect("it drew the case");
        ground.learn(&mut self.varier.rng, &drawn.case, drawn.parent.as_ref(), result);
    }

    /// The bugs that have been found which may be why a case has this result.
    pub fn suspects<'b>(&'b self, case: &'b Case, result: &'b CaseResult) -> impl Iterator<Item = &'b Bug> {
        self.grounds[&case.op()].bugs.iter().filter(|bug| bug.is_like(result) && bug.may_be_in(case))
    }

    /// `case` has only what the bug needs. Says whether the bug is a new one.
    pub fn learn_bug(&mut self, case: &Case, result: &CaseResult) -> bool {
        let bug = Bug::new(case, result);
        let view = bug.crashing_view().cloned();
        let is_new = self.ground(case.op()).learn_bug(bug);
        let has_it = |ground: &&Ground| ground.bugs.iter().any(|bug| bug.crashing_view() == view.as_ref());
        if self.grounds.values().filter(has_it).count() >= OPS_WITH_ONE_BUG {
            self.shunned.extend(view);
        }
        is_new
    }

    /// Whether a case that was drawn before a bug was found may have it.
    pub fn is_suspect(&self, case: &Case) -> bool {
        self.grounds[&case.op()].bugs.iter().any(|bug| bug.may_be_in(case))
    }

    /// Keeps away from what makes later cases go wrong.
    pub fn learn_provoker(&mut self, provoker: &Case) {
        let ground = self.ground(provoker.op());
        match provoker.in_role(Role::Tokens).find(|(_, tokens)| **tokens > LONG_PROMPT) {
            Some((_, tokens)) => ground.spoils_from = Some(tokens.clone()),
            None => ground.spoils_its_weights = true,
        }
    }

    /// Gives a kernel cases for about as long as it took to compile.
    pub fn stay_with(&mut self, case: &Case, compiling: Duration) {
        let count = (compiling.div_duration_f64(STAY_UNIT) as usize).next_power_of_two();
        self.stay.get_or_insert((case.clone(), count.min(LONGEST_STAY)));
    }

    /// For when a case of the stay was slow too. Then staying saves less than it seemed to, or nothing.
    pub fn shorten_stay(&mut self) {
        self.stay.iter_mut().for_each(|(_, left)| *left = left.div_ceil(2));
    }

    pub fn give_up(&mut self, case: &Case) {
        self.given_up.push((case.op(), case.types()));
    }
}

#[cfg(test)]
mod tests;
