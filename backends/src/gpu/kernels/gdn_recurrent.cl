// The Gated DeltaNet recurrence over the tokens from `first` to `end`. A lane owns one row of one head's `state`.

KERNEL {
    Index group = group_index(p.grid);
    u32 j = group.x * LANES + LANE, head = group.y, seq = group.w;
    if (j >= p.d) return;
    GLOBAL float *row = (GLOBAL float *)ROW(state, j, head, seq);
    for (u32 token = p.first; token < p.end; token++) {
        Bytes query = ROW(q, head % p.kv_heads, token, seq), key = ROW(k, head % p.kv_heads, token, seq);
        float decay = 0.0f, recalled = 0.0f, sum = 0.0f;
        for (u32 i = 0; i < p.d; i++) {
            if (i < p.gates) decay = exp(GET(g, ROW(g, head, token, seq), i));
            row[i] *= decay;
            recalled += row[i] * GET(k, key, i);
        }
        float delta = GET(beta, ROW(beta, head, token, seq), 0) * (GET(v, ROW(v, head, token, seq), j) - recalled);
        for (u32 i = 0; i < p.d; i++) {
            row[i] += delta * GET(k, key, i);
            sum += row[i] * GET(q, query, i);
        }
        SET(out, ROW(out, head, token, seq), j, sum * rsqrt((float)p.d));
    }
}
