// Mamba's scan over the tokens from `first` to `end`. A lane owns the row of `state` of one channel of one head.

KERNEL {
    Index group = group_index(p.grid);
    u32 channel = (group.x * LANES + LANE) % p.channels, head = (group.x * LANES + LANE) / p.channels, seq = group.w;
    if (head >= p.heads) return;
    GLOBAL float *row = (GLOBAL float *)ROW(state, channel, head, seq);
    for (u32 token = p.first; token < p.end; token++) {
        float elapsed = softplus(GET(dt, ROW(dt, token, seq, 0), head));
        float input = GET(x, ROW(x, head, token, seq), channel) * elapsed, decay = 0.0f, sum = 0.0f;
        Bytes written = ROW(b, head / p.group_heads, token, seq), read = ROW(c, head / p.group_heads, token, seq);
        for (u32 i = 0; i < p.d; i++) {
            if (i < p.rates) decay = exp(elapsed * GET(a, ROW(a, head, 0, 0), i));
            float value = row[i] * decay + input * GET(b, written, i);
            row[i] = value;
            sum += value * GET(c, read, i);
        }
        SET(out, ROW(out, head, token, seq), channel, sum);
    }
}
