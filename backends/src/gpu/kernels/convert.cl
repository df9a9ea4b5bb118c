// Decodes rows of `w` into the floats of `out`.

KERNEL {
    Index group = group_index(p.grid);
    u32 i = 4 * (group.x * LANES + LANE);
    if (i >= p.k) return;
    u32 wanted = p.has_ids ? GET_INT(ids, ROW(ids, group.z, 0, 0), group.y) : group.y;
    float values[4];
    four_weights(ROW(w, wanted, group.z, group.w), codebook, i, p.k, values);
    for (u32 j = 0; j < 4; j++) {
        if (i + j < p.k) SET(out, ROW(out, group.y, group.z, group.w), i + j, values[j]);
    }
}
