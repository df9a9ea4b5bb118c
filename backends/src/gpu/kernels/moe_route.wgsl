// Picks the experts of one token in each workgroup, best first. Of two that tie, the first is the better.

const SOFTMAX = 0u;
const SIGMOID = 1u;
const LATE_SOFTMAX = 2u;

// `top` and `total` are those of the softmax over all experts.
fn score_of(logit: f32, top: f32, total: f32) -> f32 {
    switch p.gating {
        case SOFTMAX: { return weight_of(logit, top) / total; }
        case SIGMOID: { return sigmoid(logit); }
        case LATE_SOFTMAX: { return logit; }
        default: { return sqrt(max(softplus(logit), 0.0)); }
    }
}

// Turns the scores of the chosen experts into their weights.
fn finish(row: Row) {
    if p.gating == LATE_SOFTMAX {
        var top = LOWEST;
        var total = 0.0;
        for (var i = 0u; i < p.used; i++) { top = max(top, weights_get(row, i)); }
        for (var i = 0u; i < p.used; i++) { total += weight_of(weights_get(row, i), top); }
        for (var i = 0u; i < p.used; i++) { weights_set(row, i, weight_of(weights_get(row, i), top) / total); }
    }
    var sum = 0.0;
    for (var i = 0u; i < p.used; i++) { sum += weights_get(row, i); }
    let divisor = select(1.0, max(sum, p.min_sum), p.normalize != 0u);
    for (var i = 0u; i < p.used; i++) { weights_set(row, i, weights_get(row, i) / divisor * p.scale); }
}

fn run(group: vec4<u32>, lane: u32) {
    let row = logits_row(group.x, 0u, 0u);
    var top = LOWEST;
    var total = 0.0;
    for (var expert = lane; expert < p.experts; expert += LANES) { top = max(top, logits_get(row, expert)); }
    top = max_of_lanes(top, lane);
    for (var expert = lane; expert < p.experts; expert += LANES) { total += weight_of(logits_get(row, expert), top); }
    total = sum_of_lanes(total, lane);

    // Each round takes the best of the experts that rank after the last one taken.
    var last_rank = -LOWEST;
    var last = 0u;
    for (var place = 0u; place < p.used; place++) {
        var best_rank = LOWEST;
        var best = p.experts - 1u;
        for (var expert = lane; expert < p.experts; expert += LANES) {
            var rank = score_of(logits_get(row, expert), top, total);
            if p.has_bias != 0u {
                rank += bias_get(bias_row(0u, 0u, 0u), expert);
            }
            if rank > best_rank && (rank < last_rank || (rank == last_rank && expert > last)) {
                best_rank = rank;
                best = expert;
            }
        }
        last_rank = max_of_lanes(best_rank, lane);
        last = u32(-max_of_lanes(select(LOWEST, -f32(best), best_rank == last_rank), lane));
        if lane == 0u {
            ids_set_int(ids_row(group.x, 0u, 0u), place, last);
            weights_set(weights_row(group.x, 0u, 0u), place, score_of(logits_get(row, last), top, total));
        }
    }
    if lane == 0u {
        finish(weights_row(group.x, 0u, 0u));
    }
}
