//! The cases for a setup, likeliest first.
//!
//! Faults go with a type, a row length and a token count far more often than with a count of rows or heads. So the
//! first cases have the real values of those and few of the others, and whole layers come last.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use conform_ops::{Case, DType, Op, Value};

use super::{
    Flags, Setup,
    layers::{self, Rank},
};

/// The rest of the budget is for looking into findings.
const SHARE: f64 = 0.7;

/// About how long a case takes on two cores.
pub(crate) fn seconds(case: &Case) -> f64 {
    let cost = case.cost();
    let size = |key| if let Some(Value::Int(size)) = case.get(key) { *size as f64 } else { 1.0 };
    let (rate, decoded) = match case.op() {
        Op::MulMat | Op::MulMatId => (4e9, size("m") * size("k") * size("batch") * size("experts")),
        Op::MoeFfn => (1e9, 3.0 * size("ff") * size("k") * size("experts")),
        Op::FlashAttn => (1.5e9, 2.0 * size("kv") * size("d") * size("kv_heads")),
        Op::Gdn => (1e9, 0.0),
        _ => (2e8, 0.0),
    };
    0.02 + cost.work / rate + decoded / 6e7 + cost.values / 1e7 + cost.bytes / 3e8
}

/// Whether a case has what sets the run that fails apart from one that works.
fn bears_on_a_difference(case: &Case, flags: &Flags) -> bool {
    let has = |key: &str, sizes: &[u64]| case.get(key) >= Some(&Value::Int(sizes[0] as i64));
    flags.differences.iter().any(|flag| match *flag {
        "fa" => matches!(case.op(), Op::FlashAttn | Op::SoftMax),
        "ctk" => matches!(case.op(), Op::FlashAttn | Op::SetRows),
        "ub" => has("n", &flags.micro_batches),
        "c" => has("kv", &flags.contexts),
        _ => case.op() == Op::Copy,
    })
}

/// The real graphs' own nodes, which are whole layers unless they are quick.
fn surveyed(setup: &Setup) -> Vec<(Rank, Vec<Case>)> {
    const QUICK_SECONDS: f64 = 0.1;
    let ranks = setup.surveyed.iter().zip([Rank::WholeDecode, Rank::WholePrompt]);
    let cases = ranks.flat_map(|(cases, rank)| cases.iter().map(move |case| (case, rank)));
    cases
        .map(|(case, rank)| (if seconds(case) < QUICK_SECONDS { Rank::Core } else { rank }, vec![case.clone()]))
        .collect()
}

pub(crate) struct Plan {
    pub cases: Vec<Case>,
    /// Those that the budget has no room for.
    pub left_out: Vec<Case>,
}

impl Plan {
    /// `foreign` has the types that only the library knows.
    pub fn new(setup: &Setup, foreign: &[DType], budget: Duration) -> Plan {
        let mut turns = BTreeMap::<_, usize>::new();
        let mut ranked = Vec::new();
        let of_models = setup.models.iter().map(|model| layers::groups(model, &setup.flags, foreign));
        for (index, groups) in of_models.chain([surveyed(setup)]).enumerate() {
            for (rank, cases) in groups {
                let Some(first) = cases.first() else { continue };
                let is_likely = matches!(rank, Rank::Core | Rank::Range) && bears_on_a_difference(first, &setup.flags);
                let rank = if is_likely { Rank::Suspect } else { rank };
                // Ops and models take turns within a rank, so that a short budget reaches them all.
                let turn = turns.entry((rank, index, first.op())).or_default();
                *turn += 1;
                ranked.push((rank, *turn, cases));
            }
        }
        ranked.sort_by_key(|(rank, turn, _)| (*rank, *turn));
        let mut plan = Plan { cases: setup.cases.clone(), left_out: Vec::new() };
        let mut seen: HashSet<Case> = setup.cases.iter().cloned().collect();
        let mut left = SHARE * budget.as_secs_f64();
        for (rank, _, cases) in ranked {
            for case in cases.into_iter().filter(|case| seen.insert(case.clone())) {
                // No one case may crowd out those that are as likely.
                let most = if rank < Rank::WholePrompt { left / 4.0 } else { left };
                if seconds(&case) <= most || plan.cases.is_empty() {
                    left -= seconds(&case);
                    plan.cases.push(case);
                } else {
                    plan.left_out.push(case);
                }
            }
        }
        plan
    }
}
