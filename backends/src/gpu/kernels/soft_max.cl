// The softmax, with a workgroup for each row of `x`. Logits wait in `out` between passes.

KERNEL {
    SHARED float partials[LANES];
    Index group = group_index(p.grid);
    float slope = slope_of(p.max_bias, p.grid.z, group.z);
    GLOBAL float *row = (GLOBAL float *)ROW(out, group.y, group.z, group.w);
    float sink = p.has_sinks ? GET(sinks, ROW(sinks, 0, 0, 0), group.z) : LOWEST, top = sink, total = 0.0f;
    for (u32 i = LANE; i < p.kv; i += LANES) {
        float added = p.has_mask ? GET(mask, ROW(mask, group.y, 0, group.w), i) : 0.0f;
        row[i] = added > LOWEST ? p.scale * GET(x, ROW(x, group.y, group.z, group.w), i) + slope * added : LOWEST;
        top = fmax(top, row[i]);
    }
    top = max_of_lanes(partials, top);
    for (u32 i = LANE; i < p.kv; i += LANES) total += weight_of(row[i], top);
    total = sum_of_lanes(partials, total) + weight_of(sink, top);
    for (u32 i = LANE; i < p.kv; i += LANES) row[i] = weight_of(row[i], top) / total;
}
