//! The sixteen ops in f64. The graph interpreter uses some of them too.

mod copy;
mod flash_attn;
pub(crate) mod gdn;
mod get_rows;
pub(crate) mod glu;
mod kv_cache;
pub(crate) mod l2_norm;
mod moe_ffn;
mod moe_route;
pub(crate) mod mul_mat;
pub(crate) mod mul_mat_id;
pub(crate) mod rms_norm;
pub(crate) mod rope;
mod scan;
mod set_rows;
mod soft_max;
mod ssm_conv;
mod ssm_scan;

use conform_ops::{Op, Problem};

use crate::{
    Class, Judgement, Unjudged,
    judge::{Leeway, Limits},
    precision::Bounded,
};

/// Multiply-adds below which waking another thread takes longer than it saves.
const SHARED_WORK: usize = 1 << 25;

/// The right answer to one problem.
pub(crate) trait Oracle: Send + Sync {
    /// The values of each output, round after round. Those that a kernel need not write are NaN.
    fn values(&self) -> Vec<Vec<f64>>;

    /// Judges values in that same order. Classes past `loosest` do not pass, even if the contract has them.
    fn judge(&self, got: &[Vec<f64>], loosest: Class) -> Judgement;

    /// What the whole contract allows each of the values.
    fn leeways(&self) -> Vec<Vec<Leeway>>;

    /// A judgement that can be given from the bytes of an answer in f32, with less work than judging them all takes.
    fn screen(&self, _answer: &[&[u8]], _loosest: Class) -> Option<Judgement> {
        None
    }

    /// The largest sum that a kernel may keep in f16 on its way, if the op has such sums.
    fn largest_intermediate(&self) -> f64 {
        0.0
    }

    /// Whether no value has a limit.
    fn is_unbounded(&self) -> bool {
        false
    }
}

pub(crate) fn oracle(problem: &Problem) -> Result<Box<dyn Oracle>, Unjudged> {
    Ok(match problem.case.op() {
        Op::MulMat => mul_mat::oracle(problem),
        Op::MulMatId => Box::new(mul_mat_id::oracle(problem)),
        Op::FlashAttn => flash_attn::oracle(problem),
        Op::Gdn => Box::new(gdn::oracle(problem)),
        Op::SsmScan => Box::new(ssm_scan::oracle(problem)),
        Op::SsmConv => Box::new(ssm_conv::oracle(problem)),
        Op::MoeRoute => Box::new(moe_route::oracle(problem)),
        Op::MoeFfn => Box::new(moe_ffn::oracle(problem)),
        Op::RmsNorm => Box::new(rms_norm::oracle(problem)),
        Op::L2Norm => Box::new(l2_norm::oracle(problem)),
        Op::SoftMax => Box::new(soft_max::oracle(problem)),
        Op::Rope | Op::RopeBack => Box::new(rope::oracle(problem)),
        Op::Glu => Box::new(glu::oracle(problem)),
        Op::GetRows => Box::new(get_rows::oracle(problem)),
        Op::SetRows => Box::new(set_rows::oracle(problem)),
        Op::KvCache => Box::new(kv_cache::oracle(problem)),
        Op::Copy => Box::new(copy::oracle(problem)),
        other => return Err(Unjudged::NoOracle(other)),
    })
}

/// One output that holds these parts, one after another.
impl Oracle for Vec<Limits> {
    fn leeways(&self) -> Vec<Vec<Leeway>> {
        vec![self.iter().flat_map(Limits::leeways).collect()]
    }

    fn values(&self) -> Vec<Vec<f64>> {
        vec![self.iter().flat_map(|part| &part.expected.values).copied().collect()]
    }

    fn judge(&self, got: &[Vec<f64>], loosest: Class) -> Judgement {
        let mut rest = &got[0][..];
        let mut next =
            |part: &Limits| rest.split_off(..part.expected.values.len()).expect("the output holds each part");
        Judgement::worst_of(self.iter().map(|part| part.judge(next(part), loosest)))
    }
}

/// The oracle of an op with one output, from a function that gives a round's values.
fn by_round<I: IntoIterator<Item = Bounded>>(
    problem: &Problem,
    axes: [&'static str; 4],
    round: impl Fn(usize) -> I,
) -> Vec<Limits> {
    vec![Limits::new("out", problem.outputs[0].layout.shape, axes, (0..problem.rounds()).flat_map(round))]
}
