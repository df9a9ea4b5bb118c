//! `ggml_get_rows`.

use conform_ops::Problem;

use super::{Binary, Context, Outputs};

pub(super) fn build(graph: &mut Context, _: &Problem) -> Outputs {
    Ok(vec![graph.binary(Binary::GetRows, graph.inputs[0], graph.inputs[1])?])
}
