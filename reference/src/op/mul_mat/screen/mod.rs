//! Checks every value of a large product without computing it.
//!
//! A sample of tokens is judged value by value. It names the class, and shows how quiet the kernel is, which decides how many
//! outputs can be folded into one. Folds can only clear a token. One that they do not clear is judged value by value too.

mod fold;
mod part;

use std::sync::OnceLock;

use conform_ops::{Case, Op, Problem, Value};
use part::{Part, spread};

use super::Product;
use crate::{Class, Judgement, Ruling, dense::LANES, judge::Leeway, op::Oracle};

/// The least rows and tokens, and multiply-adds, for which folding pays.
const MIN_SIDE: usize = 128;
const MIN_WORK: f64 = (1u64 << 30) as f64;
/// In longer rows the noise of f32, which a fold must be allowed, comes too near to the limits of a single value.
const MAX_LEN: usize = 1 << 16;
/// How many values, activations included, are judged at a time once there are more than a sample's.
const PART_VALUES: usize = 1 << 21;

/// Whether a case is checked in this way.
pub fn is_screened(case: &Case) -> bool {
    let size = |key| if let Some(&Value::Int(size)) = case.get(key) { size as usize } else { 0 };
    let is_one_matrix = ["batch", "outer", "broadcast", "broadcast_outer"].into_iter().all(|key| size(key) == 1);
    let is_fused = case.options().any(|key| key.name() == "fuse");
    let [m, n, k] = ["m", "n", "k"].map(size);
    let is_large = k <= MAX_LEN && m.min(n) >= MIN_SIDE && m as f64 * n as f64 * k as f64 >= MIN_WORK;
    case.op() == Op::MulMat && is_one_matrix && !is_fused && !case.is_recorded() && is_large
}

pub(super) struct Screened {
    problem: Problem,
    /// One for each round.
    samples: Vec<Part>,
    whole: OnceLock<Product>,
}

/// What has become of the tokens of an answer.
#[derive(Default)]
struct Account {
    judgements: Vec<Judgement>,
    /// Those that were judged value by value.
    judged: usize,
    /// Those of the last round that its folds did not clear, if it was folded.
    suspects: Option<Vec<usize>>,
}

impl Account {
    /// Adds a part, and says whether it fails.
    fn fails_with(&mut self, part: &Part, answer: &[u8], loosest: Class) -> bool {
        let judgement = part.judge(answer, loosest);
        let fails = matches!(judgement.ruling, Ruling::Fail(_));
        self.judged += part.tokens.len();
        self.judgements.push(judgement);
        fails
    }
}

impl Screened {
    pub fn new(problem: &Problem) -> Screened {
        let sampled = spread(&Vec::from_iter(0..problem.outputs[0].layout.shape[1]));
        let samples = (0..problem.rounds()).map(|round| Part::new(problem, round, sampled.clone())).collect();
        Screened { problem: problem.clone(), samples, whole: OnceLock::new() }
    }

    fn whole(&self) -> &Product {
        self.whole.get_or_init(|| super::whole(&self.problem))
    }

    /// Goes through one round until a part fails, and says whether one did.
    fn fails_in(&self, sample: &Part, answer: &[u8], loosest: Class, account: &mut Account) -> bool {
        let (w, x, round) = (&self.problem.inputs[0], &self.problem.inputs[1], sample.round);
        account.suspects = None;
        if account.fails_with(sample, answer, loosest) {
            return true;
        }
        account.suspects =
            sample.folding(&self.problem, answer, loosest).map(|folding| folding.suspects(w, x, round, answer));
        let mut suspects = account.suspects.clone().unwrap_or_else(|| (0..x.layout.rows()).collect());
        let per_part = (PART_VALUES / (w.layout.shape[0] + w.layout.shape[1])).max(1).next_multiple_of(LANES);
        // A few usually show what is wrong with many.
        let first = (account.suspects.is_some() && suspects.len() > per_part).then(|| spread(&suspects));
        suspects.retain(|token| first.as_ref().is_none_or(|first| !first.contains(token)));
        let mut parts = first.into_iter().chain(suspects.chunks(per_part).map(<[usize]>::to_vec));
        parts.any(|tokens| account.fails_with(&Part::new(&self.problem, round, tokens), answer, loosest))
    }
}

impl Oracle for Screened {
    fn leeways(&self) -> Vec<Vec<Leeway>> {
        self.whole().leeways()
    }

    fn values(&self) -> Vec<Vec<f64>> {
        vec![super::plain::values(&self.problem)]
    }

    fn screen(&self, answer: &[&[u8]], loosest: Class) -> Option<Judgement> {
        // The limits of f32 itself are tighter than a fold can show.
        if loosest == Class::F32 {
            return None;
        }
        let (layout, mut account) = (self.problem.outputs[0].layout, Account::default());
        let mut rounds = self.samples.iter().zip(answer[0].chunks(layout.bytes()));
        let fails = rounds.any(|(sample, answer)| self.fails_in(sample, answer, loosest, &mut account));
        let (n, judged) = (layout.shape[1], account.judged.min(layout.shape[1] * self.samples.len()));
        let extent = match account.suspects.as_deref() {
            Some([only]) if fails => {
                format!("told from token {only} of {n}, the only one that projection does not clear")
            }
            Some(all @ [first, .., last]) if fails => format!(
                "told from a sample of the {} tokens that projection does not clear, token {first} to {last} of {n}",
                all.len()
            ),
            _ if fails => format!("told from a sample of its {n} tokens"),
            _ if judged == n * self.samples.len() => {
                "every token was judged value by value, a part at a time".to_owned()
            }
            _ => format!(
                "{judged} of {} tokens were judged value by value, and every other value by projection",
                n * self.samples.len()
            ),
        };
        Some(Judgement { extent: Some(extent), ..Judgement::worst_of(account.judgements) })
    }

    fn judge(&self, got: &[Vec<f64>], loosest: Class) -> Judgement {
        self.whole().judge(got, loosest)
    }

    fn largest_intermediate(&self) -> f64 {
        self.whole().largest_intermediate()
    }
}
