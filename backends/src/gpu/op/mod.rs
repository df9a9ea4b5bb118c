//! Each op as a plan. The header of each kernel's WGSL file says what its tensors and its grid are.

mod blas;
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
mod weights;

use conform_ops::{DType, Op, Problem};

use super::{
    Arithmetic, Compute, Dispatch, LANES, Tensor,
    dispatch::{ITERATIONS, source},
    plan::Plan,
};
use crate::Refusal;

pub(super) fn plan(problem: &Problem, arithmetic: Arithmetic) -> Result<Plan<'_>, Refusal> {
    crate::refuse_what_we_lack(&problem.case)?;
    if let Some(reason) = declined(problem, arithmetic) {
        return Err(Refusal::Unsupported(reason.to_owned()));
    }
    let add = match problem.case.op() {
        Op::MulMat => mul_mat::plan,
        Op::MulMatId => mul_mat_id::plan,
        Op::FlashAttn => flash_attn::plan,
        Op::Gdn => gdn::plan,
        Op::SsmScan => ssm_scan::plan,
        Op::SsmConv => ssm_conv::plan,
        Op::MoeRoute => moe_route::plan,
        Op::MoeFfn => moe_ffn::plan,
        Op::RmsNorm => rms_norm::plan,
        Op::L2Norm => l2_norm::plan,
        Op::SoftMax => soft_max::plan,
        Op::Rope => rope::plan,
        Op::Glu => glu::plan,
        Op::GetRows => get_rows::plan,
        Op::SetRows => set_rows::plan,
        Op::Copy => copy::plan,
        other => unreachable!("{other} has no kernel here, and should have been declined"),
    };
    let mut plan = Plan::new(problem, arithmetic);
    add(&mut plan);
    plan.check().map(|()| plan)
}

/// A variant takes only the cases in which it differs from the default kernels, and in which the contract allows it.
fn declined(problem: &Problem, arithmetic: Arithmetic) -> Option<&'static str> {
    let op = problem.case.op();
    let needs_f32_sums = match op {
        Op::MulMat if conform_ops::mul_mat::Params::of(&problem.case).f32_precision => true,
        Op::MulMat | Op::MulMatId | Op::MoeFfn => problem.inputs[0].layout.dtype == DType::F32,
        _ => false,
    };
    match arithmetic {
        Arithmetic::F16Accumulator if !matches!(op, Op::MulMat | Op::MulMatId | Op::MoeFfn | Op::FlashAttn) => {
            Some("this variant has only products and attention")
        }
        Arithmetic::Blas(_) if op != Op::MulMat || problem.inputs.len() > 2 => {
            Some("this variant has only mul_mat, unfused")
        }
        Arithmetic::F16Accumulator | Arithmetic::Blas(Compute::F16) if needs_f32_sums => {
            Some("the case needs an f32 accumulator")
        }
        _ => None,
    }
}
