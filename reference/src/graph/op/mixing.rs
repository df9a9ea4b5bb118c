//! DeepSeek's indexer and hyper-connections.

use super::{
    Call,
    dots::{Rows, Strip},
};
use crate::{
    dense::LANES,
    precision::{Bounded, exact, recurrence::sinkhorn_error},
};

/// Residual streams, in a comb.
const STREAMS: usize = 4;

pub(super) fn lightning_indexer(call: &Call) -> Vec<Bounded> {
    let [q, k, weights, mask] = call.first();
    let ([len, heads, tokens, _], cells) = (q.shape, call.shape[0]);
    let mut out = call.each(|place| mask.repeated(place));
    for (seq, out) in out.chunks_mut(cells * tokens).enumerate() {
        let keys = k.data[seq * cells * len..][..cells * len].chunks(LANES * len);
        let strips: Vec<Strip> = keys.map(|keys| Strip::of(keys, len, call.shortcuts)).collect();
        for (token, out) in out.chunks_mut(cells).enumerate() {
            let queries = &q.data[(seq * tokens + token) * heads * len..][..heads * len];
            let (queries, weights) = (Rows::new(queries, len, call.shortcuts), weights.row([token, 0, seq]));
            for (strip, out) in strips.iter().zip(out.chunks_mut(LANES)) {
                if out.iter().all(|hiding| hiding.value.is_infinite()) {
                    continue;
                }
                let scores = queries.times(
                    strip,
                    #[inline(always)]
                    |head, product| product.clamp(0.0, f64::MAX) * weights[head],
                );
                for (lane, hiding) in out.iter_mut().enumerate().filter(|(_, hiding)| !hiding.value.is_infinite()) {
                    *hiding = Bounded::sum(scores.iter().map(|scores| scores[lane]).chain([*hiding]));
                }
            }
        }
    }
    out
}

pub(super) fn hc_comb(call: &Call) -> Vec<Bounded> {
    let ([mixes, scale, base], eps) = (call.first(), call.params.real(0));
    // Columns first and last.
    let steps = 2 * call.params.size(1) - 1;
    let mut out = Vec::new();
    for token in mixes.rows() {
        let logits: Vec<Bounded> =
            token.iter().zip(&base.data).skip(2 * STREAMS).map(|(&x, &base)| x * scale.data[2] + base).collect();
        let start: Vec<Bounded> =
            logits.chunks(STREAMS).flat_map(|row| Bounded::softmax(row, None)).map(|p| p + exact(eps)).collect();
        let mut comb: Vec<f64> = start.iter().map(|one| one.value).collect();
        for step in 0..steps {
            let (between, within) = if step % 2 == 0 { (1, STREAMS) } else { (STREAMS, 1) };
            for line in (0..STREAMS).map(|line| (0..STREAMS).map(move |at| line * between + at * within)) {
                let sum = f64::from(eps) + line.clone().map(|at| comb[at]).sum::<f64>();
                line.for_each(|at| comb[at] /= sum);
            }
        }
        let share = sinkhorn_error(start.iter().map(|one| one.error / one.value).fold(0.0, f64::max), steps);
        out.extend(comb.into_iter().map(|value| exact(value).widened(share * value)));
    }
    out
}

pub(super) fn hc_pre(call: &Call) -> Vec<Bounded> {
    let ([x, weights], is_gated) = (call.first(), call.params.int(1) != 0);
    call.each(|[column, token, ..]| {
        let terms = (0..x.shape[1]).map(|stream| {
            let place = [column, stream, token, 0];
            x.at(place) * if is_gated { weights.at(place).sigmoid() } else { weights.at([stream, token, 0, 0]) }
        });
        Bounded::sum(terms) * exact(call.params.real(0))
    })
}

pub(super) fn hc_post(call: &Call) -> Vec<Bounded> {
    let [x, residual, post] = call.first();
    call.each(|place @ [column, stream, token, _]| {
        let own = x.at([column, token, 0, 0]) * post.at([stream, token, 0, 0]);
        let Some(comb) = call.sources.get(3) else { return own + residual.at(place) };
        let mixed = (0..residual.shape[1])
            .map(|from| residual.at([column, from, token, 0]) * comb.at([stream, from, token, 0]));
        Bounded::sum(mixed.chain([own]))
    })
}
