// The product for many tokens, in tiles of 32 by 32 with a block of 4 by 4 in each lane.

#define TILE 32u

// The row of `x` and of `out` that a column of the product stands for. `list` is that of the workgroup's expert.
FUNCTION Index locate(Index group, bool is_routed, Bytes list, u32 rows, u32 column) {
    u32 member = is_routed ? GET_INT(members, list, 1 + column) : 0;
    Index plain = {0, column, group.z, group.w}, routed = {0, member % rows, member / rows, 0};
    return is_routed ? routed : plain;
}

KERNEL {
    // Two pieces of each row and token.
    SHARED Piece tile_w[LANES], tile_x[LANES];
    Index group = group_index(p.grid);
    Bytes list = ROW(members, group.z, 0, 0);
    u32 columns = p.has_members ? GET_INT(members, list, 0) : p.rows;
    u32 first_row = TILE * group.x, first_column = TILE * group.y;
    if (first_column >= columns) return;
    // Rows and tokens past the last repeat it, and are not stored.
    Bytes weights = ROW(w, min(first_row + LANE % TILE, p.m - 1), group.z / p.broadcast, group.w / p.broadcast_outer);
    Index loaded = locate(group, p.has_members, list, p.rows, min(first_column + LANE % TILE, columns - 1));
    Bytes token = ROW(x, loaded.y, loaded.z, loaded.w);
    u32 own_row = LANE % 8 * 4, own_column = LANE / 8 * 4;
    bool is_needed = first_row + own_row < p.m && first_column + own_column < columns;

    float sums[16] = {0.0f};
    for (u32 piece = 0; 16 * piece < p.k; piece += 2) {
        tile_w[LANE] = weight_piece(weights, codebook, piece + LANE / TILE, p.k);
        tile_x[LANE] = token_piece(token, piece + LANE / TILE, p.k);
        BARRIER;
        for (u32 part = 0; is_needed && part < LANES; part += TILE) {
            for (u32 j = 0; j < 16; j++) {
                float term = dot_pieces(tile_w[part + own_row + j % 4], tile_x[part + own_column + j / 4]);
                sums[j] = accumulate(sums[j], term);
            }
        }
        BARRIER;
    }

    for (u32 j = 0; j < 16; j++) {
        u32 i = first_row + own_row + j % 4, column = first_column + own_column + j / 4;
        if (i >= p.m || column >= columns) continue;
        Index at = locate(group, p.has_members, list, p.rows, column);
        float sum = sums[j];
        if (p.has_bias) sum += GET(bias, ROW(bias, 0, 0, 0), i);
        if (p.has_addend) sum += GET(addend, ROW(addend, at.y, at.z, at.w), i);
        SET(out, ROW(out, at.y, at.z, at.w), i, sum);
    }
}
