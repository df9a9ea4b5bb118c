// Reads `w` where it holds blocks. In every type a weight is `scale * code + offset`: the code is a signed byte, and
// each 16 weights share a scale and an offset.
//
// `codes_TYPE(b, i)` packs codes `i` to `i + 3` of the block at byte `b` into a word; `i` is a multiple of 4.
// `scale_TYPE(b, i)` gives the scale and the offset around `i`. The host names one such pair `codes` and `scale`.

const ONES = 0x01010101u;

// The word of `w` from which bytes are counted.
var<private> origin: u32;

// The block that holds weight `i` of a row.
fn block_of(row: Row, i: u32) -> u32 {
    origin = row.x;
    return row.y + i / w_LEN * w_BYTES;
}

fn four_weights(row: Row, i: u32) -> vec4<f32> {
    let b = block_of(row, i);
    let factors = scale(b, i % w_LEN);
    return factors.x * vec4<f32>(unpack4xI8(codes(b, i % w_LEN))) + factors.y;
}

// Blocks have odd sizes, so nothing in them is aligned. The guard zone makes the second load safe.
fn word_at(at: u32) -> u32 {
    let shift = at % 4u * 8u;
    return (w_word(origin + at / 4u) >> shift) | ((w_word(origin + at / 4u + 1u) << (31u - shift)) << 1u);
}

// Types with 16-bit fields have blocks of even size.
fn short_at(at: u32) -> u32 {
    return (w_word(origin + at / 4u) >> (at % 4u * 8u)) & 0xFFFFu;
}

fn byte_at(at: u32) -> u32 {
    return short_at(at) & 0xFFu;
}

fn half_at(at: u32) -> f32 {
    return half_to_float(short_at(at));
}

// Field `n` of those of `width` bits that follow one another from byte `at`.
fn field_at(at: u32, n: u32, width: u32) -> u32 {
    return (byte_at(at + n * width / 8u) >> (n * width % 8u)) & ((1u << width) - 1u);
}

// The four lowest fields of `width` bits, each in a byte.
fn spread(bits: u32, width: u32) -> u32 {
    return pack4xU8(vec4(bits) >> (vec4(0u, 1u, 2u, 3u) * width)) & (((1u << width) - 1u) * ONES);
}

// Fields `i` to `i + 3` of those that follow one another from byte `at`.
fn in_order(at: u32, i: u32, width: u32) -> u32 {
    return spread(byte_at(at + i * width / 8u) >> (i * width % 8u), width);
}

// The same where each `run` bytes hold their fields plane by plane, `width` bits deep.
fn planar(at: u32, i: u32, run: u32, width: u32) -> u32 {
    let planes = 8u / width;
    let word = word_at(at + i / (run * planes) * run + i % run) >> (i / run % planes * width);
    return word & (((1u << width) - 1u) * ONES);
}

// Subtracts from each of four bytes under 128.
fn less(bytes: u32, amount: u32) -> u32 {
    return ((bytes | 0x80808080u) - amount * ONES) ^ 0x80808080u;
}

fn table_byte(index: u32) -> u32 {
    return (codebook_word(index / 4u) >> (index % 4u * 8u)) & 0xFFu;
}

fn look_up(indices: u32) -> u32 {
    let at = unpack4xU8(indices);
    return pack4xU8(vec4(table_byte(at.x), table_byte(at.y), table_byte(at.z), table_byte(at.w)));
}

// The half of a codebook entry of eight that holds weight `i`.
fn entry_of_eight(index: u32, i: u32) -> u32 {
    return codebook_word(2u * index + i / 4u % 2u);
}

// Negates positive codes. `signs` has a bit for each of the eight weights around `i`.
fn with_signs(positive: u32, signs: u32, i: u32) -> u32 {
    let ones = spread(signs >> (i % 8u), 1u);
    return (positive ^ (ones * 0xFFu)) + ones;
}

// Seven stored signs and their parity.
fn parity_signs(bits: u32) -> u32 {
    return (bits & 127u) | (countOneBits(bits & 127u) << 7u);
}

// Codes in eighths: an entry's -1, 0 or 1, moved an eighth up or down.
fn shifted_entry(index: u32, i: u32, is_down: bool) -> u32 {
    let digits = ((entry_of_eight(index, i) & (3u * ONES)) + ONES) & (3u * ONES);
    return less(8u * digits, select(7u, 9u, is_down));
}

fn only(factor: f32) -> vec2<f32> {
    return vec2(factor, 0.0);
}

fn odd(half: u32) -> f32 {
    return f32(2u * half + 1u);
}

fn codes_q4_0(b: u32, i: u32) -> u32 { return less(planar(b + 2u, i, 16u, 4u), 8u); }
fn scale_q4_0(b: u32, i: u32) -> vec2<f32> { return only(half_at(b)); }

fn codes_q4_1(b: u32, i: u32) -> u32 { return planar(b + 4u, i, 16u, 4u); }
fn scale_q4_1(b: u32, i: u32) -> vec2<f32> { return vec2(half_at(b), half_at(b + 2u)); }

fn codes_q5_0(b: u32, i: u32) -> u32 { return less(planar(b + 6u, i, 16u, 4u) + 16u * in_order(b + 2u, i, 1u), 16u); }
fn scale_q5_0(b: u32, i: u32) -> vec2<f32> { return only(half_at(b)); }

fn codes_q5_1(b: u32, i: u32) -> u32 { return planar(b + 8u, i, 16u, 4u) + 16u * in_order(b + 4u, i, 1u); }
fn scale_q5_1(b: u32, i: u32) -> vec2<f32> { return scale_q4_1(b, i); }

fn codes_q8_0(b: u32, i: u32) -> u32 { return word_at(b + 2u + i); }
fn scale_q8_0(b: u32, i: u32) -> vec2<f32> { return only(half_at(b)); }

fn codes_q1_0(b: u32, i: u32) -> u32 { return less(2u * in_order(b + 2u, i, 1u), 1u); }
fn scale_q1_0(b: u32, i: u32) -> vec2<f32> { return only(half_at(b)); }

fn codes_q2_0(b: u32, i: u32) -> u32 { return less(in_order(b + 2u, i, 2u), 1u); }
fn scale_q2_0(b: u32, i: u32) -> vec2<f32> { return only(half_at(b)); }

fn codes_tq1_0(b: u32, i: u32) -> u32 {
    // The byte and the digit within it, in runs of 32, 16 and 4 bytes. A byte is a fraction in base 3.
    let at = select(select(i % 32u, 32u + i % 16u, i >= 160u), 48u, i >= 240u);
    let digit = select(select(i / 32u, i / 16u - 10u, i >= 160u), i / 4u - 60u, i >= 240u);
    let power = select((0x1B090301u >> (digit % 4u * 8u)) & 0xFFu, 81u, digit == 4u);
    let fractions = (unpack4xU8(word_at(b + at)) * power) & vec4(0xFFu);
    return less(pack4xU8((fractions * 3u) >> vec4(8u)), 1u);
}
fn scale_tq1_0(b: u32, i: u32) -> vec2<f32> { return only(half_at(b + 52u)); }

fn codes_tq2_0(b: u32, i: u32) -> u32 { return less(planar(b, i, 32u, 2u), 1u); }
fn scale_tq2_0(b: u32, i: u32) -> vec2<f32> { return only(half_at(b + 64u)); }

// The codes of both FP4 types are twice their values.
fn codes_mxfp4(b: u32, i: u32) -> u32 { return look_up(planar(b + 1u, i, 16u, 4u)); }
fn scale_mxfp4(b: u32, i: u32) -> vec2<f32> { return only(0.5 * bitcast<f32>(byte_at(b) << 23u)); }

fn codes_nvfp4(b: u32, i: u32) -> u32 { return look_up(planar(b + 4u, i, 8u, 4u)); }
fn scale_nvfp4(b: u32, i: u32) -> vec2<f32> {
    // An E4M3 moved into the bits of an f16 is 256 times too small.
    let bits = byte_at(b + i / 16u);
    return only(select(128.0 * half_to_float((bits & 0x7Fu) << 7u), 0.0, bits == 0x7Fu));
}

fn codes_q2_K(b: u32, i: u32) -> u32 { return planar(b + 16u, i, 32u, 2u); }
fn scale_q2_K(b: u32, i: u32) -> vec2<f32> {
    let pair = byte_at(b + i / 16u);
    return vec2(half_at(b + 80u) * f32(pair & 15u), -half_at(b + 82u) * f32(pair >> 4u));
}

fn codes_q3_K(b: u32, i: u32) -> u32 { return less(planar(b + 32u, i, 32u, 2u) + 4u * planar(b, i, 32u, 1u), 4u); }
fn scale_q3_K(b: u32, i: u32) -> vec2<f32> {
    let n = i / 16u;
    let bits = field_at(b + 96u + n % 8u, n / 8u, 4u) + 16u * field_at(b + 104u + n % 4u, n / 4u, 2u);
    return only(half_at(b + 108u) * (f32(bits) - 32.0));
}

fn codes_q4_K(b: u32, i: u32) -> u32 { return planar(b + 16u, i, 32u, 4u); }
fn scale_q4_K(b: u32, i: u32) -> vec2<f32> {
    let n = i / 32u;
    let early = vec2(byte_at(b + 4u + n % 4u), byte_at(b + 8u + n % 4u));
    let nibbles = byte_at(b + 12u + n % 4u);
    let late = vec2(nibbles & 15u, nibbles >> 4u) + early / 64u * 16u;
    return vec2(half_at(b), -half_at(b + 2u)) * vec2<f32>(select(early % 64u, late, n >= 4u));
}

fn codes_q5_K(b: u32, i: u32) -> u32 { return planar(b + 48u, i, 32u, 4u) + 16u * planar(b + 16u, i, 32u, 1u); }
fn scale_q5_K(b: u32, i: u32) -> vec2<f32> { return scale_q4_K(b, i); }

fn codes_q6_K(b: u32, i: u32) -> u32 { return less(planar(b, i, 64u, 4u) + 16u * planar(b + 128u, i, 32u, 2u), 32u); }
fn scale_q6_K(b: u32, i: u32) -> vec2<f32> {
    return only(half_at(b + 208u) * f32(unpack4xI8(byte_at(b + 192u + i / 16u)).x));
}

fn codes_iq2_xxs(b: u32, i: u32) -> u32 {
    let part = b + 2u + i / 32u * 8u;
    let signs = parity_signs(word_at(part + 4u) >> (i / 8u % 4u * 7u));
    return with_signs(entry_of_eight(byte_at(part + i / 8u % 4u), i), signs, i);
}
fn scale_iq2_xxs(b: u32, i: u32) -> vec2<f32> {
    return only(half_at(b) * 0.125 * odd(byte_at(b + 9u + i / 32u * 8u) >> 4u));
}

fn codes_iq2_xs(b: u32, i: u32) -> u32 {
    let word = short_at(b + 2u + i / 8u * 2u);
    return with_signs(entry_of_eight(word & 511u, i), parity_signs(word >> 9u), i);
}
fn scale_iq2_xs(b: u32, i: u32) -> vec2<f32> { return only(half_at(b) * 0.125 * odd(field_at(b + 66u, i / 16u, 4u))); }

fn codes_iq2_s(b: u32, i: u32) -> u32 {
    let entry = entry_of_eight(byte_at(b + 2u + i / 8u) + 256u * field_at(b + 66u, i / 8u, 2u), i);
    return with_signs(entry, byte_at(b + 34u + i / 8u), i);
}
fn scale_iq2_s(b: u32, i: u32) -> vec2<f32> { return only(half_at(b) * 0.125 * odd(field_at(b + 74u, i / 16u, 4u))); }

fn codes_iq3_xxs(b: u32, i: u32) -> u32 {
    let signs = parity_signs(word_at(b + 66u + i / 32u * 4u) >> (i / 8u % 4u * 7u));
    return with_signs(codebook_word(byte_at(b + 2u + i / 4u)), signs, i);
}
fn scale_iq3_xxs(b: u32, i: u32) -> vec2<f32> {
    return only(half_at(b) * 0.25 * odd(byte_at(b + 69u + i / 32u * 4u) >> 4u));
}

fn codes_iq3_s(b: u32, i: u32) -> u32 {
    let entry = codebook_word(byte_at(b + 2u + i / 4u) + 256u * field_at(b + 66u, i / 4u, 1u));
    return with_signs(entry, byte_at(b + 74u + i / 8u), i);
}
fn scale_iq3_s(b: u32, i: u32) -> vec2<f32> { return only(half_at(b) * odd(field_at(b + 106u, i / 32u, 4u))); }

fn codes_iq1_s(b: u32, i: u32) -> u32 {
    let word = short_at(b + 34u + i / 32u * 2u);
    return shifted_entry(byte_at(b + 2u + i / 8u) + 256u * ((word >> (i / 8u % 4u * 3u)) & 7u), i, word >= 0x8000u);
}
fn scale_iq1_s(b: u32, i: u32) -> vec2<f32> {
    return only(half_at(b) * 0.125 * odd((short_at(b + 34u + i / 32u * 2u) >> 12u) & 7u));
}

fn codes_iq1_m(b: u32, i: u32) -> u32 {
    let nibble = field_at(b + 32u, i / 8u, 4u);
    return shifted_entry(byte_at(b + i / 8u) + 256u * (nibble & 7u), i, nibble >= 8u);
}
fn scale_iq1_m(b: u32, i: u32) -> vec2<f32> {
    // The f16 is spread over the top nibbles of the four words that hold the other scales.
    let nibbles = vec4(byte_at(b + 49u), byte_at(b + 51u), byte_at(b + 53u), byte_at(b + 55u)) >> vec4(4u);
    let whole = half_to_float(dot(nibbles, vec4(1u, 16u, 256u, 4096u)));
    return only(whole * 0.125 * odd((short_at(b + 48u + i / 64u * 2u) >> (i / 16u % 4u * 3u)) & 7u));
}

fn codes_iq4_nl(b: u32, i: u32) -> u32 { return look_up(planar(b + 2u, i, 16u, 4u)); }
fn scale_iq4_nl(b: u32, i: u32) -> vec2<f32> { return only(half_at(b)); }

fn codes_iq4_xs(b: u32, i: u32) -> u32 { return look_up(planar(b + 8u, i, 16u, 4u)); }
fn scale_iq4_xs(b: u32, i: u32) -> vec2<f32> {
    return only(half_at(b) * (f32(field_at(b + 4u, i / 32u, 4u) + 16u * field_at(b + 2u, i / 32u, 2u)) - 32.0));
}
