//! The Gated DeltaNet scan: in chunks for a prompt under scalar gates, and otherwise token by token.

use conform_ops::{DType, gdn::Params};

use super::{Dispatch, ITERATIONS, Plan, scan, source, weights};

/// Tokens in a chunk; the kernel has the same number.
const CHUNK: usize = 16;

pub(super) fn plan(plan: &mut Plan) {
    let (params, [q, k, v, g, beta, initial]) = (Params::of(&plan.problem.case), plan.inputs());
    let Params { d, heads, kv_heads, n, seqs, gates, snapshots, .. } = params;
    let (state, out) = (weights::converted(plan, initial, DType::F32), plan.output(0).part(0, [d, heads, n, seqs]));
    scan::run(plan, state, params.state_start(), snapshots, |plan, tokens| {
        // The tokens that a kernel takes at a time, and the iterations of its loops for those.
        let (kernel, step, iterations) = match gates == 1 && tokens.len() >= CHUNK {
            true => (source!("gdn_chunked"), CHUNK, (2 * CHUNK + 8) * (d + CHUNK)),
            false => (source!("gdn_recurrent"), 1, 2 * d + 4),
        };
        for span in scan::spans(tokens, step * (ITERATIONS / iterations).max(1)) {
            let dispatch = Dispatch::over(kernel, [d, heads, 1, seqs])
                .read("q", q)
                .read("k", k)
                .read("v", v)
                .read("g", g)
                .read("beta", beta)
                .write("state", state)
                .write("out", out)
                .counts([("d", d), ("kv_heads", kv_heads), ("gates", gates), ("first", span.start), ("end", span.end)]);
            plan.run(dispatch.looping(span.len().div_ceil(step) * iterations));
        }
    });
}
