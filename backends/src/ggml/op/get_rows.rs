//! `ggml_get_rows`.

use conform_ops::Problem;

use super::{Binary, Graph, Outputs};

pub(super) fn build(graph: &mut Graph, _: &Problem) -> Outputs {
    Ok(vec![graph.binary(Binary::GetRows, graph.inputs[0], graph.inputs[1])?])
}
