//! `ggml_set_rows`.

use conform_ops::{DType, Problem};

use super::{Context, Outputs, lacks};

pub(super) fn build(graph: &mut Context, problem: &Problem) -> Outputs {
    if problem.inputs[1].layout.dtype == DType::I32 && graph.build.is_older_than([0, 9, 3]) {
        return lacks("set_rows with 32-bit ids");
    }
    if problem.inputs[0].layout.dtype == DType::F16 && graph.build.is_older_than([0, 25, 0]) {
        return lacks("set_rows from f16");
    }
    let cache = graph.tensor(problem.outputs[0].layout.dtype, problem.outputs[0].layout.shape)?;
    // SAFETY: this is the constructor's signature.
    Ok(vec![unsafe { graph.node("ggml_set_rows", (cache, graph.inputs[0], graph.inputs[1]))? }])
}
