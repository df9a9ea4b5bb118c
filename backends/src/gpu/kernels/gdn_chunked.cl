// The Gated DeltaNet scan in chunks, under scalar gates.

#define CHUNK 16u

// These take a token of the chunk.
#define KEY(t, i) GET(k, ROW(k, head % p.kv_heads, first + (t), seq), i)
#define QUERY(t, i) GET(q, ROW(q, head % p.kv_heads, first + (t), seq), i)

// `gates` is the first token's, and `stride` leads to the next.
FUNCTION float decay_over(Bytes gates, u64 stride, u32 first, u32 end) {
    float sum = 0.0f;
    for (u32 t = first; t < end; t++) sum += GET(g, gates + t * stride, 0);
    return exp(sum);
}

KERNEL {
    // For tokens s <= t: the decay from s to t, times key s dotted with key t and with query t.
    SHARED float with_keys[CHUNK][CHUNK], with_queries[CHUNK][CHUNK];
    // The decay from the start of the chunk through each token, and from after it to the end.
    SHARED float from_start[CHUNK], to_end[CHUNK];
    Index group = group_index(p.grid);
    u32 j = group.x * LANES + LANE, head = group.y, seq = group.w;
    for (u32 first = p.first; first < p.end; first += CHUNK) {
        u32 count = min(CHUNK, p.end - first);
        Bytes gates = ROW(g, head, first, seq);
        for (u32 at = LANE; at < CHUNK * count; at += LANES) {
            u32 t = at / CHUNK, s = at % CHUNK;
            if (s > t) continue;
            float with_key = 0.0f, with_query = 0.0f, decay = decay_over(gates, p.g.strides[1], s + 1, t + 1);
            for (u32 i = 0; i < p.d; i++) {
                with_key += KEY(s, i) * KEY(t, i);
                with_query += KEY(s, i) * QUERY(t, i);
            }
            with_keys[t][s] = decay * with_key;
            with_queries[t][s] = decay * with_query;
        }
        if (LANE < count) {
            from_start[LANE] = decay_over(gates, p.g.strides[1], 0, LANE + 1);
            to_end[LANE] = decay_over(gates, p.g.strides[1], LANE + 1, count);
        }
        BARRIER;
        if (j < p.d) {
            GLOBAL float *row = (GLOBAL float *)ROW(state, j, head, seq);
            // Tokens past the last repeat it, and change nothing.
            float by_key[CHUNK] = {0.0f}, by_query[CHUNK] = {0.0f}, deltas[CHUNK] = {0.0f};
            for (u32 i = 0; i < p.d; i++) {
                for (u32 t = 0; t < CHUNK; t++) {
                    by_key[t] += row[i] * KEY(min(t, count - 1), i);
                    by_query[t] += row[i] * QUERY(min(t, count - 1), i);
                }
            }
            for (u32 t = 0; t < count; t++) {
                float recalled = by_key[t] * from_start[t], output = by_query[t] * from_start[t];
                for (u32 s = 0; s < t; s++) recalled += deltas[s] * with_keys[t][s];
                float value = GET(v, ROW(v, head, first + t, seq), j);
                deltas[t] = GET(beta, ROW(beta, head, first + t, seq), 0) * (value - recalled);
                for (u32 s = 0; s <= t; s++) output += deltas[s] * with_queries[t][s];
                SET(out, ROW(out, head, first + t, seq), j, output * rsqrt((float)p.d));
            }
            for (u32 t = 0; t < count; t++) deltas[t] *= to_end[t];
            for (u32 i = 0; i < p.d; i++) {
                float value = row[i] * from_start[count - 1];
                for (u32 t = 0; t < CHUNK; t++) value += deltas[t] * KEY(min(t, count - 1), i);
                row[i] = value;
            }
        }
        BARRIER;
    }
}
