// Merges what flash_attn.cl left for each span, and the head's sink.

KERNEL {
    Index group = group_index(p.grid);
    u32 channel = group.x * LANES + LANE, query = group.z * p.grid.y + group.y;
    if (channel >= p.d_v) return;
    float sink = p.has_sinks ? GET(sinks, ROW(sinks, 0, 0, 0), group.y) : LOWEST, top = sink;
    for (u32 split = 0; split < p.splits; split++) top = fmax(top, GET(sums, ROW(sums, split, query, group.w), p.d_v));
    float total = weight_of(sink, top), sum = 0.0f;
    for (u32 split = 0; split < p.splits; split++) {
        Bytes row = ROW(sums, split, query, group.w);
        float weight = weight_of(GET(sums, row, p.d_v), top);
        sum += weight * GET(sums, row, channel);
        total += weight * GET(sums, row, p.d_v + 1);
    }
    SET(out, ROW(out, group.y, group.z, group.w), channel, total > 0.0f ? sum / total : 0.0f);
}
