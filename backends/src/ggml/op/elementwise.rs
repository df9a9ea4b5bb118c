//! ggml's simple ops, each by the constructor of its name.

use conform_ops::{Problem, elementwise::Params};

use super::{Graph, Outputs, Unary, lacks};

pub(super) fn build(graph: &mut Graph, problem: &Problem) -> Outputs {
    let Params { kind, numbers: [first, second], mode, .. } = Params::of(&problem.case);
    let (name, out) = (&format!("ggml_{kind}"), problem.outputs[0].layout);
    // SAFETY: these are the constructors' signatures, and the case has the inputs of its kind.
    let node = unsafe {
        match (kind, &graph.inputs[..]) {
            ("add" | "sub" | "mul" | "div", &[x, y]) => graph.node(name, (x, y)),
            ("add_id", &[x, y, ids]) => graph.node(name, (x, y, ids)),
            ("concat", &[x, y]) => graph.node(name, (x, y, mode as i32)),
            ("scale", &[x]) if second == 0.0 => graph.node(name, (x, first)),
            ("scale", &[x]) => graph.node("ggml_scale_bias", (x, first, second)),
            // It works in place.
            ("clamp", &[x]) => graph.node(name, (graph.unary(Unary::Cont, x)?, first, second)),
            ("norm", &[x]) => graph.node(name, (x, first)),
            ("cpy" | "repeat", &[x]) => graph.node(name, (x, graph.tensor(out.dtype, out.shape)?)),
            ("argsort", &[x]) => graph.node(name, (x, mode as i32)),
            ("top_k", &[x]) if graph.has("ggml_argsort_top_k") => graph.node(name, (x, out.shape[0] as i32)),
            ("add" | "sub" | "mul" | "div" | "add_id" | "concat" | "top_k", _) | (_, &[] | &[_, _, ..]) => lacks(kind),
            (_, &[x]) => graph.node(name, (x,)),
        }
    };
    Ok(vec![node?])
}
