//! The sixteen ops as ggml nodes.
//!
//! ggml changes signatures and layouts under the same names. A module here tells the forms apart by what a
//! constructor makes of tensors of one element, by which other functions exist, or by the version; never by what a
//! kernel computes, which would adapt to its bugs.

pub(super) mod copy;
mod flash_attn;
mod gdn;
mod get_rows;
mod glu;
mod kv_cache;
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

use conform_ops::{Op, Problem};

use super::{
    api::Tensor,
    context::{Binary, Context, Unary},
    memory::Mapping,
};
use crate::Refusal;

/// The tensor of each output, or why there is none.
type Outputs = Result<Vec<Tensor>, Refusal>;

/// Adds a problem's op to a graph that holds its inputs.
pub(super) fn build(graph: &mut Context, problem: &Problem) -> Outputs {
    if let Some(nodes) = problem.graph() {
        return Ok(vec![super::graph::build(graph, problem, &nodes)?]);
    }
    let build = match problem.case.op() {
        Op::MulMat => mul_mat::build,
        Op::MulMatId => mul_mat_id::build,
        Op::FlashAttn => flash_attn::build,
        Op::Gdn => gdn::build,
        Op::SsmScan => ssm_scan::build,
        Op::SsmConv => ssm_conv::build,
        Op::MoeRoute => moe_route::build,
        Op::MoeFfn => moe_ffn::build,
        Op::RmsNorm => rms_norm::build,
        Op::L2Norm => l2_norm::build,
        Op::SoftMax => soft_max::build,
        Op::Rope | Op::RopeBack => rope::build,
        Op::Glu => glu::build,
        Op::GetRows => get_rows::build,
        Op::SetRows => set_rows::build,
        Op::KvCache => kv_cache::build,
        Op::Copy => copy::build,
        other => unreachable!("{other} has no binding"),
    };
    build(graph, problem)
}

/// Whether a problem's weights stay in host memory.
pub(super) fn is_offloaded(problem: &Problem) -> bool {
    matches!(problem.case.op(), Op::MulMatId | Op::MoeFfn) && conform_ops::mul_mat_id::is_offloaded(&problem.case)
}

fn lacks<T>(what: &str) -> Result<T, Refusal> {
    Err(Refusal::Unsupported(format!("this build has no {what}")))
}

/// Masks had no sequence dimension until the day on which ggml gained a version.
fn check_mask(graph: &Context, mask: Tensor) -> Result<(), Refusal> {
    if !mask.is_null() && graph.shape(mask)[2..] != [1, 1] && graph.build.version().is_none() {
        return lacks("masks for several sequences");
    }
    Ok(())
}
