// The softmax, with a workgroup for each row of `x [kv, n, heads, seqs]`. Logits wait in `out` between passes.

fn run(group: vec4<u32>, lane: u32) {
    let slope = slope_of(p.max_bias, p.grid.z, group.z);
    let row = out_row(group.y, group.z, group.w);
    var sink = LOWEST;
    if p.has_sinks != 0u {
        sink = sinks_get(sinks_row(0u, 0u, 0u), group.z);
    }
    var top = sink;
    for (var i = lane; i < p.kv; i += LANES) {
        var logit = p.scale * x_get(x_row(group.y, group.z, group.w), i);
        if p.has_mask != 0u {
            let added = mask_get(mask_row(group.y, 0u, group.w), i);
            logit = select(LOWEST, logit + slope * added, added > LOWEST);
        }
        out_set(row, i, logit);
        top = max(top, logit);
    }
    top = max_of_lanes(top, lane);
    var total = 0.0;
    for (var i = lane; i < p.kv; i += LANES) {
        total += weight_of(out_get(row, i), top);
    }
    total = sum_of_lanes(total, lane) + weight_of(sink, top);
    for (var i = lane; i < p.kv; i += LANES) {
        out_set(row, i, weight_of(out_get(row, i), top) / total);
    }
}
