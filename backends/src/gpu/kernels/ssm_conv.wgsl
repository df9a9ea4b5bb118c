// The short convolution. A lane takes one channel of the token and the sequence that the rest of the grid names.

fn run(group: vec4<u32>, lane: u32) {
    let channel = group.x * LANES + lane;
    if channel >= p.d {
        return;
    }
    var sum = 0.0;
    for (var tap = 0u; tap < p.width; tap++) {
        sum += x_get(x_row(channel, group.z, 0u), group.y + tap) * taps_get(taps_row(channel, 0u, 0u), tap);
    }
    if p.has_bias != 0u {
        sum += bias_get(bias_row(0u, 0u, 0u), channel);
    }
    out_set(out_row(group.y, group.z, 0u), channel, select(sum, sum * sigmoid(sum), p.has_silu != 0u));
}
