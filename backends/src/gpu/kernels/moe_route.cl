// Picks the experts of one token in each workgroup, best first. Of two that tie, the first is the better.

enum { SOFTMAX, SIGMOID, LATE_SOFTMAX };

// `top` and `total` are those of the softmax over all experts.
FUNCTION float score_of(u32 gating, float logit, float top, float total) {
    switch (gating) {
    case SOFTMAX: return weight_of(logit, top) / total;
    case SIGMOID: return sigmoid(logit);
    case LATE_SOFTMAX: return logit;
    default: return sqrt(fmax(softplus(logit), 0.0f));
    }
}

FUNCTION void softmax_in_place(GLOBAL float *values, u32 count) {
    float top = LOWEST, total = 0.0f;
    for (u32 i = 0; i < count; i++) top = fmax(top, values[i]);
    for (u32 i = 0; i < count; i++) total += weight_of(values[i], top);
    for (u32 i = 0; i < count; i++) values[i] = weight_of(values[i], top) / total;
}

KERNEL {
    SHARED float partials[LANES];
    u32 token = group_index(p.grid).x;
    Bytes row = ROW(logits, token, 0, 0);
    GLOBAL float *chosen = (GLOBAL float *)ROW(weights, token, 0, 0);
    float top = LOWEST, total = 0.0f;
    for (u32 expert = LANE; expert < p.experts; expert += LANES) top = fmax(top, GET(logits, row, expert));
    top = max_of_lanes(partials, top);
    for (u32 expert = LANE; expert < p.experts; expert += LANES) total += weight_of(GET(logits, row, expert), top);
    total = sum_of_lanes(partials, total);

    // Each round takes the best of the experts that rank after the last one taken.
    float last_rank = -(LOWEST);
    u32 last = 0;
    for (u32 place = 0; place < p.used; place++) {
        float best_rank = LOWEST;
        u32 best = p.experts - 1;
        for (u32 expert = LANE; expert < p.experts; expert += LANES) {
            float rank = score_of(p.gating, GET(logits, row, expert), top, total);
            if (p.has_bias) rank += GET(bias, ROW(bias, 0, 0, 0), expert);
            if (rank > best_rank && (rank < last_rank || (rank == last_rank && expert > last))) {
                best_rank = rank;
                best = expert;
            }
        }
        last_rank = max_of_lanes(partials, best_rank);
        last = (u32)-max_of_lanes(partials, best_rank == last_rank ? -(float)best : LOWEST);
        if (LANE == 0) {
            SET_INT(ROW(ids, token, 0, 0), place, last);
            chosen[place] = score_of(p.gating, GET(logits, row, last), top, total);
        }
    }
    if (LANE == 0) {
        if (p.gating == LATE_SOFTMAX) softmax_in_place(chosen, p.used);
        float sum = 0.0f;
        for (u32 i = 0; i < p.used; i++) sum += chosen[i];
        float divisor = p.normalize ? fmax(sum, p.min_sum) : 1.0f;
        for (u32 i = 0; i < p.used; i++) chosen[i] = chosen[i] / divisor * p.scale;
    }
}
