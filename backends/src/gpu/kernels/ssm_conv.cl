// The short convolution.

KERNEL {
    Index group = group_index(p.grid);
    u32 channel = group.x * LANES + LANE;
    if (channel >= p.d) return;
    float sum = 0.0f;
    for (u32 tap = 0; tap < p.width; tap++) {
        sum += GET(x, ROW(x, channel, group.z, 0), group.y + tap) * GET(taps, ROW(taps, channel, 0, 0), tap);
    }
    if (p.has_bias) sum += GET(bias, ROW(bias, 0, 0, 0), channel);
    SET(out, ROW(out, group.y, group.z, 0), channel, p.has_silu ? sum * sigmoid(sum) : sum);
}
