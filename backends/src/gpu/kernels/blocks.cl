// Reads `w` where it holds blocks. The host names one type's pair of decoders CODES and SCALE.

#define ONES 0x01010101u

typedef struct {
    float scale, offset;
} Factors;

#define CODES_OF(type) FUNCTION u32 codes_##type(Bytes b, Bytes book, u32 i)
#define SCALE_OF(type) FUNCTION Factors scale_##type(Bytes b, u32 i)

// Types with 16-bit fields have blocks of even size.
FUNCTION u32 short_at(Bytes at) {
    return *(GLOBAL const u16 *)at;
}

FUNCTION u32 four_bytes(u32 a, u32 b, u32 c, u32 d) {
    return (a & 0xFFu) | (b & 0xFFu) << 8 | (c & 0xFFu) << 16 | d << 24;
}

FUNCTION u32 word_at(Bytes at) {
    return w_BYTES % 2 == 0 ? short_at(at) | short_at(at + 2) << 16 : four_bytes(at[0], at[1], at[2], at[3]);
}

FUNCTION float half_at(Bytes at) {
    return half_to_float(short_at(at));
}

// Field `n` of those of `width` bits that follow one another from `at`.
FUNCTION u32 field_at(Bytes at, u32 n, u32 width) {
    return (at[n * width / 8] >> (n * width % 8)) & ((1u << width) - 1);
}

// The four lowest fields of `width` bits, each in a byte.
FUNCTION u32 spread(u32 bits, u32 width) {
    return four_bytes(bits, bits >> width, bits >> 2 * width, bits >> 3 * width) & ((1u << width) - 1) * ONES;
}

// Fields `i` to `i + 3` of those that follow one another from `at`.
FUNCTION u32 in_order(Bytes at, u32 i, u32 width) {
    return spread(at[i * width / 8] >> (i * width % 8), width);
}

// The same where each `run` bytes hold their fields plane by plane, `width` bits deep.
FUNCTION u32 planar(Bytes at, u32 i, u32 run, u32 width) {
    u32 planes = 8 / width, word = word_at(at + i / (run * planes) * run + i % run);
    return (word >> (i / run % planes * width)) & ((1u << width) - 1) * ONES;
}

// Subtracts from each of four bytes under 128.
FUNCTION u32 less(u32 bytes, u32 amount) {
    return ((bytes | 0x80808080u) - amount * ONES) ^ 0x80808080u;
}

FUNCTION u32 look_up(Bytes book, u32 at) {
    return four_bytes(book[at & 15], book[at >> 8 & 15], book[at >> 16 & 15], book[at >> 24]);
}

FUNCTION u32 entry_of_four(Bytes book, u32 index) {
    return ((GLOBAL const u32 *)book)[index];
}

// The half of a codebook entry of eight that holds weight `i`.
FUNCTION u32 entry_of_eight(Bytes book, u32 index, u32 i) {
    return entry_of_four(book, 2 * index + i / 4 % 2);
}

// Negates positive codes. `signs` has a bit for each of the eight weights around `i`.
FUNCTION u32 with_signs(u32 positive, u32 signs, u32 i) {
    u32 ones = spread(signs >> (i % 8), 1);
    return (positive ^ ones * 0xFFu) + ones;
}

// Seven stored signs and their parity.
FUNCTION u32 parity_signs(u32 bits) {
    return (bits & 127) | count_ones(bits & 127) << 7;
}

// Codes in eighths: an entry's -1, 0 or 1, moved an eighth up or down.
FUNCTION u32 shifted_entry(Bytes book, u32 index, u32 i, bool is_down) {
    u32 digits = ((entry_of_eight(book, index, i) & 3 * ONES) + ONES) & 3 * ONES;
    return less(8 * digits, is_down ? 9 : 7);
}

FUNCTION Factors both(float scale, float offset) {
    Factors factors = {scale, offset};
    return factors;
}

FUNCTION Factors only(float scale) {
    return both(scale, 0.0f);
}

FUNCTION float odd(u32 n) {
    return (float)(2 * n + 1);
}

CODES_OF(q4_0) { return less(planar(b + 2, i, 16, 4), 8); }
SCALE_OF(q4_0) { return only(half_at(b)); }

CODES_OF(q4_1) { return planar(b + 4, i, 16, 4); }
SCALE_OF(q4_1) { return both(half_at(b), half_at(b + 2)); }

CODES_OF(q5_0) { return less(planar(b + 6, i, 16, 4) + 16 * in_order(b + 2, i, 1), 16); }
SCALE_OF(q5_0) { return only(half_at(b)); }

CODES_OF(q5_1) { return planar(b + 8, i, 16, 4) + 16 * in_order(b + 4, i, 1); }
SCALE_OF(q5_1) { return scale_q4_1(b, i); }

CODES_OF(q8_0) { return word_at(b + 2 + i); }
SCALE_OF(q8_0) { return only(half_at(b)); }

CODES_OF(q1_0) { return less(2 * in_order(b + 2, i, 1), 1); }
SCALE_OF(q1_0) { return only(half_at(b)); }

CODES_OF(q2_0) { return less(in_order(b + 2, i, 2), 1); }
SCALE_OF(q2_0) { return only(half_at(b)); }

CODES_OF(tq1_0) {
    // The byte and the digit within it, in runs of 32, 16 and 4 bytes. A byte is a fraction in base 3.
    Bytes at = b + (i < 160 ? i % 32 : i < 240 ? 32 + i % 16 : 48);
    u32 digit = i < 160 ? i / 32 : i < 240 ? i / 16 - 10 : i / 4 - 60;
    u32 power = digit == 4 ? 81 : (0x1B090301u >> digit * 8) & 0xFFu, digits = 0;
    for (u32 j = 0; j < 4; j++) digits |= ((at[j] * power & 0xFFu) * 3 >> 8) << 8 * j;
    return less(digits, 1);
}
SCALE_OF(tq1_0) { return only(half_at(b + 52)); }

CODES_OF(tq2_0) { return less(planar(b, i, 32, 2), 1); }
SCALE_OF(tq2_0) { return only(half_at(b + 64)); }

// The codes of both FP4 types are twice their values.
CODES_OF(mxfp4) { return look_up(book, planar(b + 1, i, 16, 4)); }
SCALE_OF(mxfp4) { return only(0.5f * bits_float((u32)b[0] << 23)); }

CODES_OF(nvfp4) { return look_up(book, planar(b + 4, i, 8, 4)); }
SCALE_OF(nvfp4) {
    // An E4M3 moved into the bits of an f16 is 256 times too small.
    u32 bits = b[i / 16];
    return only(bits == 0x7F ? 0.0f : 128.0f * half_to_float((bits & 0x7F) << 7));
}

CODES_OF(q2_K) { return planar(b + 16, i, 32, 2); }
SCALE_OF(q2_K) { return both(half_at(b + 80) * (b[i / 16] & 15), -half_at(b + 82) * (b[i / 16] >> 4)); }

CODES_OF(q3_K) { return less(planar(b + 32, i, 32, 2) + 4 * planar(b, i, 32, 1), 4); }
SCALE_OF(q3_K) {
    u32 n = i / 16, bits = field_at(b + 96 + n % 8, n / 8, 4) + 16 * field_at(b + 104 + n % 4, n / 4, 2);
    return only(half_at(b + 108) * (bits - 32.0f));
}

CODES_OF(q4_K) { return planar(b + 16, i, 32, 4); }
SCALE_OF(q4_K) {
    u32 n = i / 32, first = b[4 + n % 4], second = b[8 + n % 4], nibbles = b[12 + n % 4];
    u32 scale = n < 4 ? first % 64 : nibbles % 16 + first / 64 * 16;
    u32 minimum = n < 4 ? second % 64 : nibbles / 16 + second / 64 * 16;
    return both(half_at(b) * scale, -half_at(b + 2) * minimum);
}

CODES_OF(q5_K) { return planar(b + 48, i, 32, 4) + 16 * planar(b + 16, i, 32, 1); }
SCALE_OF(q5_K) { return scale_q4_K(b, i); }

CODES_OF(q6_K) { return less(planar(b, i, 64, 4) + 16 * planar(b + 128, i, 32, 2), 32); }
SCALE_OF(q6_K) { return only(half_at(b + 208) * (i8)b[192 + i / 16]); }

CODES_OF(iq2_xxs) {
    Bytes part = b + 2 + i / 32 * 8;
    u32 signs = parity_signs(word_at(part + 4) >> (i / 8 % 4 * 7));
    return with_signs(entry_of_eight(book, part[i / 8 % 4], i), signs, i);
}
SCALE_OF(iq2_xxs) { return only(half_at(b) * 0.125f * odd(b[9 + i / 32 * 8] >> 4)); }

CODES_OF(iq2_xs) {
    u32 word = short_at(b + 2 + i / 8 * 2);
    return with_signs(entry_of_eight(book, word & 511, i), parity_signs(word >> 9), i);
}
SCALE_OF(iq2_xs) { return only(half_at(b) * 0.125f * odd(field_at(b + 66, i / 16, 4))); }

CODES_OF(iq2_s) {
    return with_signs(entry_of_eight(book, b[2 + i / 8] + 256 * field_at(b + 66, i / 8, 2), i), b[34 + i / 8], i);
}
SCALE_OF(iq2_s) { return only(half_at(b) * 0.125f * odd(field_at(b + 74, i / 16, 4))); }

CODES_OF(iq3_xxs) {
    u32 signs = parity_signs(word_at(b + 66 + i / 32 * 4) >> (i / 8 % 4 * 7));
    return with_signs(entry_of_four(book, b[2 + i / 4]), signs, i);
}
SCALE_OF(iq3_xxs) { return only(half_at(b) * 0.25f * odd(b[69 + i / 32 * 4] >> 4)); }

CODES_OF(iq3_s) {
    return with_signs(entry_of_four(book, b[2 + i / 4] + 256 * field_at(b + 66, i / 4, 1)), b[74 + i / 8], i);
}
SCALE_OF(iq3_s) { return only(half_at(b) * odd(field_at(b + 106, i / 32, 4))); }

CODES_OF(iq1_s) {
    u32 word = short_at(b + 34 + i / 32 * 2);
    return shifted_entry(book, b[2 + i / 8] + 256 * (word >> (i / 8 % 4 * 3) & 7), i, word >= 0x8000u);
}
SCALE_OF(iq1_s) { return only(half_at(b) * 0.125f * odd(short_at(b + 34 + i / 32 * 2) >> 12 & 7)); }

CODES_OF(iq1_m) {
    u32 nibble = field_at(b + 32, i / 8, 4);
    return shifted_entry(book, b[i / 8] + 256 * (nibble & 7), i, nibble >= 8);
}
SCALE_OF(iq1_m) {
    // The f16 is spread over the top nibbles of the four words that hold the other scales.
    float whole = half_to_float(b[49] >> 4 | (b[51] & 0xF0) | (b[53] >> 4) << 8 | (b[55] & 0xF0) << 8);
    return only(whole * 0.125f * odd(short_at(b + 48 + i / 64 * 2) >> (i / 16 % 4 * 3) & 7));
}

CODES_OF(iq4_nl) { return look_up(book, planar(b + 2, i, 16, 4)); }
SCALE_OF(iq4_nl) { return only(half_at(b)); }

CODES_OF(iq4_xs) { return look_up(book, planar(b + 8, i, 16, 4)); }
SCALE_OF(iq4_xs) {
    return only(half_at(b) * (field_at(b + 4, i / 32, 4) + 16 * field_at(b + 2, i / 32, 2) - 32.0f));
}

// The block that holds weight `i` of a row.
FUNCTION Bytes block_of(Bytes row, u32 i) {
    return row + i / w_LEN * w_BYTES;
}

FUNCTION void four_weights(Bytes row, Bytes codebook, u32 i, u32 k, float *values) {
    Bytes b = block_of(row, i);
    Factors factors = SCALE(b, i % w_LEN);
    u32 codes = CODES(b, codebook, i % w_LEN);
    for (u32 j = 0; j < 4; j++) values[j] = factors.scale * (i8)(codes >> 8 * j) + factors.offset;
}
