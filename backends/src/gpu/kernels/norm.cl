// Both norms, with a workgroup for each row of `x`.

KERNEL {
    SHARED float partials[LANES];
    Index group = group_index(p.grid);
    Bytes row = ROW(x, group.y, group.z, group.w);
    float squares = 0.0f;
    for (u32 i = LANE; i < p.d; i += LANES) squares += GET(x, row, i) * GET(x, row, i);
    float factor = rsqrt(fmax(p.share * sum_of_lanes(partials, squares) + p.added, p.least));
    for (u32 i = LANE; i < p.d; i += LANES) {
        float value = GET(x, row, i) * factor;
        if (p.has_weight) value *= GET(weight, ROW(weight, 0, 0, 0), i);
        if (p.has_addend) value += GET(addend, ROW(addend, group.y, group.z, group.w), i);
        SET(out, ROW(out, group.y, group.z, group.w), i, value);
    }
}
