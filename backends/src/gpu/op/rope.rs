//! Rotary embeddings.

use std::f64::consts::TAU;

use conform_ops::rope::{Mode, Params};

use super::{Dispatch, Plan, source};

pub(super) fn plan(plan: &mut Plan) {
    let (params, [x, positions]) = (Params::of(&plan.problem.case), plan.inputs());
    let ([d, heads, n, seqs], pairs) = (x.shape, params.dims / 2);
    let mode = match params.mode {
        Mode::Normal => 0,
        Mode::Neox => 1,
        Mode::Sections => 2,
        Mode::Interleaved => 3,
        Mode::Vision => unreachable!("it has been declined"),
    };
    // Each pair turns this many octaves slower than the one before. YaRN's ramp lies between two rates of turning.
    let octaves = f64::from(params.freq_base).log2() / pairs as f64;
    let pair_at = |turns: f32| (params.original_context as f64 / TAU / f64::from(turns)).log2() / octaves;
    let ramp_start = pair_at(params.beta_fast).floor().max(0.0);
    let ramp_end = pair_at(params.beta_slow).ceil().min((params.dims - 1) as f64);
    let boost = if params.ext_factor == 0.0 { 1.0 } else { 1.0 + 0.1 * f64::from(params.freq_scale).recip().ln() };
    let [first, second, third, fourth] = params.sections;
    let dispatch = Dispatch::over(source!("rope"), [d / 2, heads, n, seqs])
        .read("x", x)
        .read("positions", positions)
        .maybe("factors", plan.named("factors"))
        .write("out", plan.output(0))
        .counts([("d", d), ("pairs", pairs), ("mode", mode)])
        .counts([("section0", first), ("section1", second), ("section2", third), ("section3", fourth)])
        .float("octaves", octaves as f32)
        .float("ramp_start", ramp_start as f32)
        .float("ramp_length", (ramp_end - ramp_start).max(0.001) as f32)
        .float("freq_scale", params.freq_scale)
        .float("ext_factor", params.ext_factor)
        .float("amplitude", (boost * f64::from(params.attn_factor)) as f32);
    plan.run(dispatch);
}
