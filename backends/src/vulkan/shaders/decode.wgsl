// Decoders of every weight type. Each takes the first byte of a block in `weights` and an index within the block
// that is a multiple of 4, and gives the four weights from there on. A float is a block of one.

const LANES = vec4(0u, 1u, 2u, 3u);

// Blocks have odd sizes, so nothing in them is aligned. The guard zone makes the second load safe.
fn word_at(at: u32) -> u32 {
    let shift = at % 4u * 8u;
    return (weights[at / 4u] >> shift) | ((weights[at / 4u + 1u] << (31u - shift)) << 1u);
}

fn byte_at(at: u32) -> u32 {
    return (weights[at / 4u] >> (at % 4u * 8u)) & 0xFFu;
}

// Types with 16-bit fields have blocks of even size.
fn short_at(at: u32) -> u32 {
    return (weights[at / 4u] >> (at % 4u * 8u)) & 0xFFFFu;
}

fn half_at(at: u32) -> f32 {
    return half_to_float(short_at(at));
}

// Field `n` of those of `width` bits that follow one another from byte `at`.
fn field_at(at: u32, n: u32, width: u32) -> u32 {
    return (byte_at(at + n * width / 8u) >> (n * width % 8u)) & ((1u << width) - 1u);
}

// Fields `i` to `i + 3` of the same.
fn packed(at: u32, i: u32, width: u32) -> vec4<u32> {
    return (vec4(byte_at(at + i * width / 8u) >> (i * width % 8u)) >> (LANES * width)) & vec4((1u << width) - 1u);
}

// Codes `i` to `i + 3`, where each `run` bytes hold their codes plane by plane, `width` bits deep.
fn planar(at: u32, i: u32, run: u32, width: u32) -> vec4<u32> {
    let planes = 8u / width;
    let word = word_at(at + i / (run * planes) * run + i % run) >> (i / run % planes * width);
    return (vec4(word) >> (LANES * 8u)) & vec4((1u << width) - 1u);
}

fn signed_bytes(word: u32) -> vec4<f32> {
    return vec4<f32>(bitcast<vec4<i32>>(vec4(word) << (24u - LANES * 8u)) >> vec4(24u));
}

fn less(codes: vec4<u32>, zero: f32) -> vec4<f32> {
    return vec4<f32>(codes) - zero;
}

fn decode_f32(b: u32, i: u32) -> vec4<f32> {
    return bitcast<vec4<f32>>(vec4(weights[b / 4u], weights[b / 4u + 1u], weights[b / 4u + 2u], weights[b / 4u + 3u]));
}

fn decode_f16(b: u32, i: u32) -> vec4<f32> {
    return vec4(half_at(b), half_at(b + 2u), half_at(b + 4u), half_at(b + 6u));
}

fn decode_bf16(b: u32, i: u32) -> vec4<f32> {
    return bitcast<vec4<f32>>(vec4(short_at(b), short_at(b + 2u), short_at(b + 4u), short_at(b + 6u)) << vec4(16u));
}

fn decode_q4_0(b: u32, i: u32) -> vec4<f32> {
    return half_at(b) * less(planar(b + 2u, i, 16u, 4u), 8.0);
}

fn decode_q4_1(b: u32, i: u32) -> vec4<f32> {
    return half_at(b) * vec4<f32>(planar(b + 4u, i, 16u, 4u)) + half_at(b + 2u);
}

fn decode_q5_0(b: u32, i: u32) -> vec4<f32> {
    return half_at(b) * less(planar(b + 6u, i, 16u, 4u) + 16u * packed(b + 2u, i, 1u), 16.0);
}

fn decode_q5_1(b: u32, i: u32) -> vec4<f32> {
    return half_at(b) * vec4<f32>(planar(b + 8u, i, 16u, 4u) + 16u * packed(b + 4u, i, 1u)) + half_at(b + 2u);
}

fn decode_q8_0(b: u32, i: u32) -> vec4<f32> {
    return half_at(b) * signed_bytes(word_at(b + 2u + i));
}

fn decode_q1_0(b: u32, i: u32) -> vec4<f32> {
    return half_at(b) * less(2u * packed(b + 2u, i, 1u), 1.0);
}

fn decode_q2_0(b: u32, i: u32) -> vec4<f32> {
    return half_at(b) * less(packed(b + 2u, i, 2u), 1.0);
}

fn decode_tq1_0(b: u32, i: u32) -> vec4<f32> {
    // The byte offset and the digit, in runs of 32, 16 and 4 bytes.
    var place = vec2(i % 32u, i / 32u);
    place = select(place, vec2(32u + i % 16u, i / 16u - 10u), i >= 160u);
    place = select(place, vec2(48u, i / 4u - 60u), i >= 240u);
    let power = select((0x1B090301u >> (place.y % 4u * 8u)) & 0xFFu, 81u, place.y == 4u);
    let fractions = (planar(b + place.x, 0u, 4u, 8u) * power) & vec4(0xFFu);
    return half_at(b + 52u) * less((fractions * 3u) >> vec4(8u), 1.0);
}

fn decode_tq2_0(b: u32, i: u32) -> vec4<f32> {
    return half_at(b + 64u) * less(planar(b, i, 32u, 2u), 1.0);
}

// Twice the E2M1 values: the eight magnitudes are the nibbles of one word.
fn fp4(codes: vec4<u32>) -> vec4<f32> {
    let magnitudes = vec4<f32>((vec4(0xC8643210u) >> (codes % 8u * 4u)) & vec4(15u));
    return select(magnitudes, -magnitudes, codes >= vec4(8u));
}

fn decode_mxfp4(b: u32, i: u32) -> vec4<f32> {
    return bitcast<f32>(byte_at(b) << 23u) * (0.5 * fp4(planar(b + 1u, i, 16u, 4u)));
}

fn decode_nvfp4(b: u32, i: u32) -> vec4<f32> {
    // An E4M3 moved into the bits of an f16 is 256 times too small.
    let scale = byte_at(b + i / 16u);
    return select(128.0 * half_to_float((scale & 0x7Fu) << 7u), 0.0, scale == 0x7Fu) * fp4(planar(b + 4u, i, 8u, 4u));
}

fn decode_q2_K(b: u32, i: u32) -> vec4<f32> {
    let pair = byte_at(b + i / 16u);
    let codes = vec4<f32>(planar(b + 16u, i, 32u, 2u));
    return half_at(b + 80u) * f32(pair & 15u) * codes - half_at(b + 82u) * f32(pair >> 4u);
}

fn decode_q3_K(b: u32, i: u32) -> vec4<f32> {
    let n = i / 16u;
    let scale = field_at(b + 96u + n % 8u, n / 8u, 4u) + 16u * field_at(b + 104u + n % 4u, n / 4u, 2u);
    let codes = planar(b + 32u, i, 32u, 2u) + 4u * planar(b, i, 32u, 1u);
    return half_at(b + 108u) * (f32(scale) - 32.0) * less(codes, 4.0);
}

fn with_six_bit_scales(b: u32, i: u32, codes: vec4<u32>) -> vec4<f32> {
    let n = i / 32u;
    let early = vec2(byte_at(b + 4u + n % 4u), byte_at(b + 8u + n % 4u));
    let nibbles = byte_at(b + 12u + n % 4u);
    let late = vec2(nibbles & 15u, nibbles >> 4u) + early / 64u * 16u;
    let pair = vec2<f32>(select(early % 64u, late, n >= 4u));
    return half_at(b) * pair.x * vec4<f32>(codes) - half_at(b + 2u) * pair.y;
}

fn decode_q4_K(b: u32, i: u32) -> vec4<f32> {
    return with_six_bit_scales(b, i, planar(b + 16u, i, 32u, 4u));
}

fn decode_q5_K(b: u32, i: u32) -> vec4<f32> {
    return with_six_bit_scales(b, i, planar(b + 48u, i, 32u, 4u) + 16u * planar(b + 16u, i, 32u, 1u));
}

fn decode_q6_K(b: u32, i: u32) -> vec4<f32> {
    let codes = planar(b, i, 64u, 4u) + 16u * planar(b + 128u, i, 32u, 2u);
    return half_at(b + 208u) * signed_bytes(byte_at(b + 192u + i / 16u)).x * less(codes, 32.0);
}

fn odd(half: u32) -> f32 {
    return f32(2u * half + 1u);
}

// The half of an entry of eight that holds weight `i`.
fn entry_of_eight(index: u32, i: u32) -> vec4<f32> {
    return signed_bytes(codebook[2u * index + i / 4u % 2u]);
}

// `signs` has a bit for each of the eight weights around `i`.
fn with_signs(values: vec4<f32>, signs: u32, i: u32) -> vec4<f32> {
    return select(values, -values, ((vec4(signs >> (i % 8u)) >> LANES) & vec4(1u)) == vec4(1u));
}

// Seven stored signs and their parity.
fn parity_signs(bits: u32) -> u32 {
    return (bits & 127u) | (countOneBits(bits & 127u) << 7u);
}

// A word with a scale in its top nibble, and seven signs for each eight of 32 weights.
fn with_scale_and_signs(values: vec4<f32>, word: u32, i: u32) -> vec4<f32> {
    return odd(word >> 28u) * with_signs(values, parity_signs(word >> (i / 8u % 4u * 7u)), i);
}

fn decode_iq2_xxs(b: u32, i: u32) -> vec4<f32> {
    let part = b + 2u + i / 32u * 8u;
    let entry = entry_of_eight(byte_at(part + i / 8u % 4u), i);
    return half_at(b) * 0.125 * with_scale_and_signs(entry, word_at(part + 4u), i);
}

fn decode_iq2_xs(b: u32, i: u32) -> vec4<f32> {
    let word = short_at(b + 2u + i / 8u * 2u);
    let scale = half_at(b) * 0.125 * odd(field_at(b + 66u, i / 16u, 4u));
    return scale * with_signs(entry_of_eight(word & 511u, i), parity_signs(word >> 9u), i);
}

fn decode_iq2_s(b: u32, i: u32) -> vec4<f32> {
    let entry = entry_of_eight(byte_at(b + 2u + i / 8u) + 256u * field_at(b + 66u, i / 8u, 2u), i);
    return half_at(b) * 0.125 * odd(field_at(b + 74u, i / 16u, 4u)) * with_signs(entry, byte_at(b + 34u + i / 8u), i);
}

fn decode_iq3_xxs(b: u32, i: u32) -> vec4<f32> {
    let entry = signed_bytes(codebook[byte_at(b + 2u + i / 4u)]);
    return half_at(b) * 0.25 * with_scale_and_signs(entry, word_at(b + 66u + i / 32u * 4u), i);
}

fn decode_iq3_s(b: u32, i: u32) -> vec4<f32> {
    let entry = signed_bytes(codebook[byte_at(b + 2u + i / 4u) + 256u * field_at(b + 66u, i / 4u, 1u)]);
    return half_at(b) * odd(field_at(b + 106u, i / 32u, 4u)) * with_signs(entry, byte_at(b + 74u + i / 8u), i);
}

fn decode_iq1_s(b: u32, i: u32) -> vec4<f32> {
    let word = short_at(b + 34u + i / 32u * 2u);
    let entry = entry_of_eight(byte_at(b + 2u + i / 8u) + 256u * ((word >> (i / 8u % 4u * 3u)) & 7u), i);
    return half_at(b) * odd((word >> 12u) & 7u) * (entry + select(0.125, -0.125, word >= 0x8000u));
}

fn decode_iq1_m(b: u32, i: u32) -> vec4<f32> {
    let words = vec4(short_at(b + 48u), short_at(b + 50u), short_at(b + 52u), short_at(b + 54u));
    let scale = half_to_float(dot(words >> vec4(12u), vec4(1u, 16u, 256u, 4096u)));
    let nibble = field_at(b + 32u, i / 8u, 4u);
    let entry = entry_of_eight(byte_at(b + i / 8u) + 256u * (nibble & 7u), i);
    let sub_scale = odd((short_at(b + 48u + i / 64u * 2u) >> (i / 16u % 4u * 3u)) & 7u);
    return scale * sub_scale * (entry + select(0.125, -0.125, nibble >= 8u));
}

fn nonlinear(codes: vec4<u32>) -> vec4<f32> {
    let at = codes / 4u;
    let words = vec4(codebook[at.x], codebook[at.y], codebook[at.z], codebook[at.w]);
    return vec4<f32>(bitcast<vec4<i32>>(words << (24u - codes % 4u * 8u)) >> vec4(24u));
}

fn decode_iq4_nl(b: u32, i: u32) -> vec4<f32> {
    return half_at(b) * nonlinear(planar(b + 2u, i, 16u, 4u));
}

fn decode_iq4_xs(b: u32, i: u32) -> vec4<f32> {
    let scale = field_at(b + 4u, i / 32u, 4u) + 16u * field_at(b + 2u, i / 32u, 2u);
    return half_at(b) * (f32(scale) - 32.0) * nonlinear(planar(b + 8u, i, 16u, 4u));
}
