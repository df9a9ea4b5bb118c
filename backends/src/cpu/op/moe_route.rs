//! The choice of experts, best first, and their weights.

use conform_ops::moe_route::{Gating, MIN_SUM, Params};
use rayon::prelude::*;

use super::{Call, TASK_VALUES, soft_max::normalize, softplus};

/// Also routes for `moe_ffn`, so the inputs go by name.
pub(super) fn run(call: &Call, ids: &mut [i32], weights: &mut [f32]) {
    let (kernels, params) = (call.kernels, Params::of(call.case()));
    let (logits, bias) = (call.named("logits").expect("a routing problem"), call.named("bias"));
    let (used, bias) = (params.used, bias.map(|bias| bias.floats(0)));
    let tokens = ids.par_chunks_mut(used).zip(weights.par_chunks_mut(used)).enumerate();
    let tokens = tokens.with_min_len(TASK_VALUES.div_ceil(logits.layout.shape[0]));
    tokens.for_each_init(<(Vec<f32>, Vec<(f32, usize)>)>::default, |(scores, ranks), (token, (ids, weights))| {
        logits.floats(token).clone_into(scores);
        match params.gating {
            Gating::Softmax => normalize(kernels, scores, None),
            Gating::Sigmoid => scores.iter_mut().for_each(|x| *x = 1.0 / (1.0 + (-*x).exp())),
            Gating::SqrtSoftplus => scores.iter_mut().for_each(|x| *x = softplus(*x).sqrt()),
            Gating::LateSoftmax => {}
        }
        ranks.clear();
        ranks.extend(scores.iter().enumerate().map(|(id, score)| (score + bias.map_or(0.0, |bias| bias[id]), id)));
        let best_first = |a: &(f32, usize), b: &(f32, usize)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
        ranks.select_nth_unstable_by(used - 1, best_first);
        ranks[..used].sort_unstable_by(best_first);
        for (place, &(_, id)) in ranks[..used].iter().enumerate() {
            (ids[place], weights[place]) = (id as i32, scores[id]);
        }
        if params.gating == Gating::LateSoftmax {
            normalize(kernels, weights, None);
        }
        let sum = if params.normalize { weights.iter().sum::<f32>().max(MIN_SUM) } else { 1.0 };
        kernels.scale(weights, params.scale / sum);
    });
}
