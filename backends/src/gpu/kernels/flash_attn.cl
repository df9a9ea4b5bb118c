// Attention of four queries that share a KV head, over one span of the context, in tiles of one key for each lane.

#define QUERIES 4u
#define EACH_QUERY for (u32 j = 0; j < QUERIES; j++)

KERNEL {
    // For each key of the tile, and each query.
    SHARED float logits[LANES][QUERIES], weights[LANES][QUERIES];
    Index group = group_index(p.grid);
    u32 heads = p.ratio * p.grid.z, end = min((group.x + 1) * p.span, p.kv);
    Bytes queries[QUERIES], masks[QUERIES];
    GLOBAL float *rows[QUERIES];
    float slopes[QUERIES], tops[QUERIES], totals[QUERIES];
    EACH_QUERY {
        // Queries past the last repeat it, and write what it writes.
        u32 member = min(QUERIES * group.y + j, p.n * p.ratio - 1);
        u32 token = member / p.ratio, head = group.z * p.ratio + member % p.ratio;
        queries[j] = ROW(q, token, head, group.w);
        masks[j] = ROW(mask, token, 0, group.w);
        rows[j] = (GLOBAL float *)ROW(sums, group.x, token * heads + head, group.w);
        slopes[j] = slope_of(p.max_bias, heads, head);
        tops[j] = LOWEST;
        totals[j] = 0.0f;
        for (u32 channel = LANE; channel < p.d_v; channel += LANES) rows[j][channel] = 0.0f;
    }

    for (u32 first = group.x * p.span; first < end; first += LANES) {
        u32 count = min(LANES, end - first), own = first + min(LANE, count - 1);
        float added[QUERIES], dots[QUERIES] = {0.0f}, rescales[QUERIES];
        bool is_shown = false;
        EACH_QUERY {
            added[j] = p.has_mask ? GET(mask, masks[j], own) : 0.0f;
            is_shown |= added[j] > LOWEST;
        }
        for (u32 i = 0; is_shown && i < p.d; i++) {
            float value = GET(k, ROW(k, own, group.z, group.w), i);
            EACH_QUERY dots[j] += value * GET(q, queries[j], i);
        }
        EACH_QUERY {
            float logit = p.softcap != 0.0f ? p.softcap * tanh(dots[j] * p.scale / p.softcap) : dots[j] * p.scale;
            logits[LANE][j] = added[j] > LOWEST ? logit + slopes[j] * added[j] : LOWEST;
        }
        BARRIER;
        EACH_QUERY {
            float earlier = tops[j];
            for (u32 key = 0; key < count; key++) tops[j] = fmax(tops[j], logits[key][j]);
            weights[LANE][j] = weight_of(logits[LANE][j], tops[j]);
            rescales[j] = weight_of(earlier, tops[j]);
        }
        BARRIER;

        // From here on a lane owns channels of the values.
        for (u32 channel = LANE; channel < p.d_v; channel += LANES) {
            float running[QUERIES];
            EACH_QUERY running[j] = rows[j][channel] * rescales[j];
            for (u32 key = 0; key < count; key++) {
                float value = GET(v, ROW(v, first + key, group.z, group.w), channel);
                EACH_QUERY running[j] = accumulate(running[j], weights[key][j] * value);
            }
            EACH_QUERY rows[j][channel] = running[j];
        }
        if (LANE == 0) EACH_QUERY {
            float tile_total = 0.0f;
            for (u32 key = 0; key < count; key++) tile_total += weights[key][j];
            totals[j] = totals[j] * rescales[j] + tile_total;
        }
    }
    if (LANE == 0) EACH_QUERY {
        rows[j][p.d_v] = tops[j];
        rows[j][p.d_v + 1] = totals[j];
    }
}
