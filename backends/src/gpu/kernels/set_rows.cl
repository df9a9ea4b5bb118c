// Writes the rows of `x` into the rows of `out` that `ids` names. A lane takes one float or one block.

FUNCTION u32 nearest_entry(Bytes codebook, float value) {
    u32 code = 0;
    while (code < 15 && 2.0f * value > (i8)codebook[code] + (i8)codebook[code + 1]) code++;
    return code;
}

KERNEL {
    Index group = group_index(p.grid);
    u32 block = group.x * LANES + LANE;
    if (block >= p.blocks) return;
    GLOBAL const float *values = (GLOBAL const float *)ROW(x, group.y, group.z, 0) + block * out_LEN;
    WritableBytes row = ROW(out, GET_INT(ids, ROW(ids, group.z, 0, 0), group.y), group.z, 0);
    if (out_LEN == 1) {
        SET(out, row, block, values[0]);
        return;
    }
    float low = values[0], high = low;
    for (u32 i = 1; i < 32; i++) {
        low = fmin(low, values[i]);
        high = fmax(high, values[i]);
    }
    // A code stands for `minimum + scale * (code - zero)`, or with a codebook for `scale` times its entry. The lowest
    // code has the largest magnitude, so the extreme value gets that one.
    float last = (float)((1u << p.bits) - 1), zero = p.has_minimum ? 0.0f : (last + 1.0f) / 2.0f;
    float extreme = high > -low ? high : low, minimum = p.has_minimum ? low : 0.0f;
    float scale = p.has_minimum ? (high - low) / last : -extreme / (p.bits == 8 || p.has_codebook ? 127.0f : zero);

    GLOBAL u16 *fields = (GLOBAL u16 *)(row + block * out_BYTES);
    WritableBytes codes = row + (block + 1) * out_BYTES - (p.bits == 8 ? 32 : 16);
    u32 top_bits = 0;
    for (u32 i = 0; i < 32; i++) {
        float steps = fabs(scale) > 1e-30f ? (values[i] - minimum) / scale : 0.0f;
        u32 code = p.has_codebook ? nearest_entry(codebook, steps) : (u32)clamped(rint(steps) + zero, 0.0f, last);
        if (p.bits == 8) {
            codes[i] = (u8)(code ^ 0x80);
        } else {
            codes[i % 16] = (u8)(i < 16 ? code & 15 : codes[i % 16] | code << 4);
            top_bits |= code >> 4 << i;
        }
    }
    fields[0] = (u16)float_to_half(scale);
    if (p.has_minimum) fields[1] = (u16)float_to_half(minimum);
    if (p.bits == 5) {
        fields[1 + p.has_minimum] = (u16)top_bits;
        fields[2 + p.has_minimum] = (u16)(top_bits >> 16);
    }
}
