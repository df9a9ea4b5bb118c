// Sums each token's rows of `parts`, times its `weights`.

KERNEL {
    Index group = group_index(p.grid);
    u32 i = group.x * LANES + LANE;
    if (i >= p.k) return;
    float sum = 0.0f;
    for (u32 place = 0; place < p.used; place++) {
        sum += GET(weights, ROW(weights, group.y, 0, 0), place) * GET(parts, ROW(parts, place, group.y, 0), i);
    }
    SET(out, ROW(out, group.y, 0, 0), i, sum);
}
