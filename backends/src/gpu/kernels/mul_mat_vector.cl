// The product for few tokens: eight lanes share each of eight rows of `w`, and meet one row of `x`.

KERNEL {
    SHARED float partials[LANES];
    Index group = group_index(p.grid);
    u32 i = 8 * group.x + LANE / 8;
    u32 matrix = p.has_ids ? GET_INT(ids, ROW(ids, group.z, 0, 0), group.y) : group.z / p.broadcast;
    // Rows past the last repeat it, and are not stored.
    Bytes weights = ROW(w, min(i, p.m - 1), matrix, group.w / p.broadcast_outer);
    Bytes token = ROW(x, group.y, group.z, group.w);
    float sum = 0.0f;
    for (u32 piece = LANE % 8; 16 * piece < p.k; piece += 8) {
        sum = accumulate(sum, dot_pieces(weight_piece(weights, codebook, piece, p.k), token_piece(token, piece, p.k)));
    }
    partials[LANE] = sum;
    BARRIER;
    if (LANE % 8 == 0 && i < p.m) {
        for (u32 other = 1; other < 8; other++) sum = accumulate(sum, partials[LANE + other]);
        if (p.has_bias) sum += GET(bias, ROW(bias, 0, 0, 0), i);
        if (p.has_addend) sum += GET(addend, ROW(addend, group.y, group.z, group.w), i);
        SET(out, ROW(out, group.y, group.z, group.w), i, sum);
    }
}
