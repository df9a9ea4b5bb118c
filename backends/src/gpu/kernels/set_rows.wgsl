// Writes the rows of `x [d, n, seqs]` into the rows of `out` that `ids` names. A lane takes one float or one block.
//
// A block of 32 holds an f16 scale, perhaps an f16 minimum, with 5-bit codes their top bits, and then the codes.

// A code stands for `minimum + scale * (code - zero)`, or with a codebook for `scale` times its entry.
struct Grid {
    scale: f32,
    minimum: f32,
    zero: f32,
}

fn grid_of(row: Row, first: u32) -> Grid {
    var low = -LOWEST;
    var high = LOWEST;
    for (var i = first; i < first + 32u; i++) {
        low = min(low, x_get(row, i));
        high = max(high, x_get(row, i));
    }
    let extreme = select(low, high, high > -low);
    let zero = f32(1u << (p.bits - 1u));
    if p.has_minimum != 0u {
        return Grid((high - low) / (2.0 * zero - 1.0), low, 0.0);
    }
    // The lowest code has the largest magnitude, so the extreme value gets that one.
    return Grid(-extreme / select(zero, 127.0, p.bits == 8u || p.has_codebook != 0u), 0.0, zero);
}

fn entry(code: u32) -> f32 {
    return f32(unpack4xI8(codebook_word(code / 4u))[code % 4u]);
}

fn code_of(grid: Grid, value: f32) -> u32 {
    let steps = select(0.0, (value - grid.minimum) / grid.scale, abs(grid.scale) > 1e-30);
    if p.has_codebook == 0u {
        return u32(clamp(round(steps) + grid.zero, 0.0, f32((1u << p.bits) - 1u)));
    }
    var code = 0u;
    while code < 15u && 2.0 * steps > entry(code) + entry(code + 1u) {
        code++;
    }
    return code;
}

fn run(group: vec4<u32>, lane: u32) {
    let block = group.x * LANES + lane;
    if block >= p.blocks {
        return;
    }
    let source = x_row(group.y, group.z, 0u);
    let row = out_row(ids_get_int(ids_row(group.z, 0u, 0u), group.y), group.z, 0u);
    if out_LEN == 1u {
        out_set(row, block, x_get(source, block));
        return;
    }
    let grid = grid_of(source, 32u * block);
    // The bytes of the codes, two in each item; and the fifth bits.
    var shorts = array<u32, 16>();
    var top_bits = 0u;
    for (var i = 0u; i < 32u; i++) {
        let code = code_of(grid, x_get(source, 32u * block + i));
        if p.bits == 8u {
            shorts[i / 2u] |= (code ^ 0x80u) << (i % 2u * 8u);
        } else {
            shorts[i % 16u / 2u] |= (code & 15u) << (i % 2u * 8u + i / 16u * 4u);
            top_bits |= (code >> 4u) << i;
        }
    }
    let first = block * (out_BYTES / 2u);
    let count = select(8u, 16u, p.bits == 8u);
    let first_code = first + out_BYTES / 2u - count;
    out_set_short(row, first, float_to_half(grid.scale));
    if p.has_minimum != 0u {
        out_set_short(row, first + 1u, float_to_half(grid.minimum));
    }
    if p.bits == 5u {
        out_set_short(row, first_code - 2u, top_bits & 0xFFFFu);
        out_set_short(row, first_code - 1u, top_bits >> 16u);
    }
    for (var i = 0u; i < count; i++) {
        out_set_short(row, first_code + i, shorts[i]);
    }
}
