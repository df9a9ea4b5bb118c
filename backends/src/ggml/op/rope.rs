//! `ggml_rope_ext` and `ggml_rope_multi`.

use conform_ops::{
    Op, Problem,
    rope::{Mode, Params},
};

use super::{Context, Outputs, lacks};

pub(super) fn build(graph: &mut Context, problem: &Problem) -> Outputs {
    let p = Params::of(&problem.case);
    let mode: i32 = match p.mode {
        Mode::Normal => 0,
        Mode::Neox => 2,
        Mode::Sections => 8,
        Mode::Vision => 24,
        // A build without this mode would take it for the last in silence. This function came two weeks after it.
        Mode::Interleaved if graph.has("ggml_softplus") => 40,
        Mode::Interleaved => return lacks("interleaved mrope"),
    };
    let (positions, factors) = (graph.inputs[1], graph.optional(problem, "factors"));
    let (dims, context, sections) = (
        p.dims as i32 / if p.mode == Mode::Vision { 2 } else { 1 },
        p.original_context as i32,
        p.sections.map(|size| size as i32),
    );
    let Params {
        freq_base: base,
        freq_scale: scale,
        ext_factor: ext,
        attn_factor: attn,
        beta_fast: fast,
        beta_slow: slow,
        ..
    } = p;
    // SAFETY: these are the constructors' signatures, and the sections are copied.
    let turn = |x, suffix: &str| unsafe {
        if p.has_sections() {
            let sections = sections.as_ptr();
            graph.node(
                &format!("ggml_rope_multi{suffix}"),
                (x, positions, factors, dims, sections, mode, context, base, scale, ext, attn, fast, slow),
            )
        } else {
            graph.node(
                &format!("ggml_rope_ext{suffix}"),
                (x, positions, factors, dims, mode, context, base, scale, ext, attn, fast, slow),
            )
        }
    };
    let build = |x, suffix: &str| {
        let node = turn(x, if problem.case.op() == Op::RopeBack { "_back" } else { suffix })?;
        if p.offset > 0 {
            graph.set_rope_offset(node, p.offset as i32)?;
        }
        Ok(node)
    };
    Ok(vec![graph.on_first(problem, build)?])
}
