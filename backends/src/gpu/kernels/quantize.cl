// Quantizes the rows of `x` to 8 bits.

KERNEL {
    Index group = group_index(p.grid);
    u32 block = group.x * LANES + LANE;
    if (block >= p.blocks) return;
    Bytes source = ROW(x, group.y, group.z, group.w);
    WritableBytes row = ROW(out, group.y, group.z, group.w);
    float largest = 0.0f;
    for (u32 i = 0; i < 32; i++) largest = fmax(largest, fabs(GET(x, source, 32 * block + i)));
    float scale = largest / 127.0f, inverse = largest > 1e-30f ? 127.0f / largest : 0.0f;
    for (u32 piece = 2 * block; piece < 2 * block + 2; piece++) {
        int total = 0;
        for (u32 i = 0; i < 16; i++) {
            int code = (int)rint(GET(x, source, 16 * piece + i) * inverse);
            total += code;
            row[24 * (u64)piece + i] = (u8)code;
        }
        SET(out, row, 6 * piece + 4, scale);
        SET(out, row, 6 * piece + 5, scale * total);
    }
}
