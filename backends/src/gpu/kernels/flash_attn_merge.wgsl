// Merges what flash_attn.wgsl left for each span, and the head's sink. A lane takes one value of `out`.

fn run(group: vec4<u32>, lane: u32) {
    let channel = group.x * LANES + lane;
    if channel >= p.d_v {
        return;
    }
    let query = group.z * p.grid.y + group.y;
    var sink = LOWEST;
    if p.has_sinks != 0u {
        sink = sinks_get(sinks_row(0u, 0u, 0u), group.y);
    }
    var top = sink;
    for (var split = 0u; split < p.splits; split++) {
        top = max(top, sums_get(sums_row(split, query, group.w), p.d_v));
    }
    var total = weight_of(sink, top);
    var sum = 0.0;
    for (var split = 0u; split < p.splits; split++) {
        let row = sums_row(split, query, group.w);
        let weight = weight_of(sums_get(row, p.d_v), top);
        sum += weight * sums_get(row, channel);
        total += weight * sums_get(row, p.d_v + 1u);
    }
    out_set(out_row(group.y, group.z, group.w), channel, select(0.0, sum / total, total > 0.0));
}
