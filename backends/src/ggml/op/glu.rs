//! ggml's gated linear units, which have a constructor for each activation and way of splitting.

use conform_ops::{
    Problem,
    glu::{Kind, Params, alpha_and_limit},
};

use super::{Context, Outputs, lacks};

pub(super) fn build(graph: &mut Context, problem: &Problem) -> Outputs {
    let Params { kind, swapped, .. } = Params::of(&problem.case);
    if !graph.inputs.iter().all(|&input| graph.has_even_rows(input)) {
        return lacks("gated unit on rows that are not evenly spaced");
    }
    let name = match kind {
        Kind::Swiglu => "ggml_swiglu",
        Kind::Reglu => "ggml_reglu",
        Kind::SwigluOai => "ggml_swiglu_oai",
        Kind::Geglu => "ggml_geglu",
        Kind::GegluErf => "ggml_geglu_erf",
        Kind::GegluQuick => "ggml_geglu_quick",
    };
    let [alpha, limit] = alpha_and_limit(&problem.case);
    // SAFETY: these are the constructors' signatures.
    let node = unsafe {
        match graph.inputs[..] {
            [gate, up] if kind == Kind::SwigluOai => graph.node(name, (gate, up, alpha, limit)),
            [gate, up] => graph.node(&format!("{name}_split"), (gate, up)),
            _ => graph.node(&format!("{name}{}", if swapped { "_swapped" } else { "" }), (graph.inputs[0],)),
        }
    };
    Ok(vec![node?])
}
