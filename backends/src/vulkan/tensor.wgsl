// What kernels can do with the tensor NAME. The host repeats this for each tensor, and defines NAME_word, which reads
// a word of its buffer, and NAME_put, which replaces the bits of one under a mask.

fn NAME_row(i1: u32, i2: u32, i3: u32) -> Row {
    let index = vec4(i1, i2, i3, 1u);
    return Row(dot(p.NAME.words, index), select(dot(p.NAME.bytes, index), 0u, NAME_BYTES % 4u == 0u));
}

// An integer of 64 bits is read by its low half.
fn NAME_get_int(row: Row, i: u32) -> u32 {
    return NAME_word(row.x + i * (NAME_BYTES / 4u));
}

fn NAME_get(row: Row, i: u32) -> f32 {
    if NAME_BYTES == 4u {
        return bitcast<f32>(NAME_word(row.x + i));
    }
    let at = row.y / 2u + i;
    let bits = NAME_word(row.x + at / 2u) >> (at % 2u * 16u);
    return select(half_to_float(bits), bitcast<f32>(bits << 16u), NAME_BF16 != 0u);
}

fn NAME_set_int(row: Row, i: u32, value: u32) {
    NAME_put(row.x + i, 0xFFFFFFFFu, value);
}

fn NAME_set_short(row: Row, i: u32, bits: u32) {
    let at = row.y / 2u + i;
    NAME_put(row.x + at / 2u, 0xFFFFu << (at % 2u * 16u), bits << (at % 2u * 16u));
}

fn NAME_set(row: Row, i: u32, value: f32) {
    if NAME_BYTES == 4u {
        NAME_set_int(row, i, bitcast<u32>(value));
    } else {
        NAME_set_short(row, i, select(float_to_half(value), float_to_bf16(value), NAME_BF16 != 0u));
    }
}
