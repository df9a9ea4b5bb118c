// Both norms, with a workgroup for each row of `x`. The result may be multiplied by `weight`, and `addend` added.

fn run(group: vec4<u32>, lane: u32) {
    let row = x_row(group.y, group.z, group.w);
    var squares = 0.0;
    for (var i = lane; i < p.d; i += LANES) {
        squares += x_get(row, i) * x_get(row, i);
    }
    let factor = inverseSqrt(max(p.share * sum_of_lanes(squares, lane) + p.added, p.least));
    for (var i = lane; i < p.d; i += LANES) {
        var value = x_get(row, i) * factor;
        if p.has_weight != 0u {
            value *= weight_get(weight_row(0u, 0u, 0u), i);
        }
        if p.has_addend != 0u {
            value += addend_get(addend_row(group.y, group.z, group.w), i);
        }
        out_set(out_row(group.y, group.z, group.w), i, value);
    }
}
