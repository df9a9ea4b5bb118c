//! Each op as ggml nodes.

mod gdn;
mod mul_mat;

use conform_ops::{Op, Problem};

use super::{api::Tensor, graph::Graph};
use crate::Refusal;

/// Adds a problem's op to a graph that holds its inputs, and gives the tensor of each output.
pub(super) fn build(graph: &Graph, problem: &Problem) -> Result<Vec<Tensor>, Refusal> {
    match problem.case.op() {
        Op::MulMat => mul_mat::build(graph, problem),
        Op::Gdn => gdn::build(graph, problem),
    }
}
