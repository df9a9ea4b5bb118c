//! One module for each op, named after it. `ops/` defines their tensors and their meaning.

mod copy;
mod flash_attn;
mod gdn;
mod get_rows;
mod glu;
mod l2_norm;
mod moe_ffn;
mod moe_route;
mod mul_mat;
mod mul_mat_id;
mod rms_norm;
mod rope;
mod scan;
mod set_rows;
mod soft_max;
mod ssm_conv;
mod ssm_scan;

use bytemuck::cast_slice_mut as typed;
use conform_ops::{Case, Op, Problem};
use rayon::prelude::*;

use super::{Kernels, Tensor};
use crate::Refusal;

/// A task takes at least this many values, so that tiny rows do not cost a hand-over each.
const TASK_VALUES: usize = 4096;

/// Declines what [`run`] cannot compute.
pub(super) fn check(case: &Case) -> Result<(), Refusal> {
    crate::refuse_what_we_lack(case)?;
    if case.op() == Op::Copy { copy::check(case) } else { Ok(()) }
}

/// Computes one round of a problem on the current thread pool. Outputs must be aligned for floats.
pub(super) fn run(kernels: &dyn Kernels, problem: &Problem, inputs: &[Tensor], outputs: &mut [&mut [u8]]) {
    let call = &Call { kernels, problem, inputs };
    let (out, others) = outputs.split_first_mut().expect("every op has an output");
    match problem.case.op() {
        Op::MulMat => mul_mat::run(call, typed(out)),
        Op::MulMatId => mul_mat_id::run(call, typed(out)),
        Op::FlashAttn => flash_attn::run(call, typed(out)),
        Op::Gdn => gdn::run(call, typed(out)),
        Op::SsmScan => ssm_scan::run(call, typed(out)),
        Op::SsmConv => ssm_conv::run(call, typed(out)),
        Op::MoeRoute => moe_route::run(call, typed(out), typed(others[0])),
        Op::MoeFfn => moe_ffn::run(call, typed(out)),
        Op::RmsNorm => rms_norm::run(call, typed(out)),
        Op::L2Norm => l2_norm::run(call, typed(out)),
        Op::SoftMax => soft_max::run(call, typed(out)),
        Op::Rope => rope::run(call, out),
        Op::Glu => glu::run(call, out),
        Op::GetRows => get_rows::run(call, typed(out)),
        Op::SetRows => set_rows::run(call, out),
        Op::Copy => copy::run(call, out),
        other => unreachable!("{other} has no kernel here, and should have been declined"),
    }
}

/// What an op is given besides its outputs.
struct Call<'a> {
    kernels: &'a dyn Kernels,
    problem: &'a Problem,
    inputs: &'a [Tensor<'a>],
}

impl<'a> Call<'a> {
    fn case(&self) -> &'a Case {
        &self.problem.case
    }

    /// The first inputs, which every case of the op has.
    fn first<const N: usize>(&self) -> [Tensor<'a>; N] {
        std::array::from_fn(|slot| self.inputs[slot])
    }

    /// An input that a case may lack.
    fn named(&self, name: &str) -> Option<Tensor<'a>> {
        self.problem.inputs.iter().position(|input| input.name == name).map(|slot| self.inputs[slot])
    }
}

/// The rows of an output with their numbers, in parallel.
fn par_rows<T: Send>(out: &mut [T], len: usize) -> impl IndexedParallelIterator<Item = (usize, &mut [T])> {
    out.par_chunks_mut(len).enumerate().with_min_len(TASK_VALUES.div_ceil(len))
}

/// `ln(1 + exp(x))`, in a form that cannot overflow.
fn softplus(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}
