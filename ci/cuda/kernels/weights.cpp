// Unpacks quantized weights, with the roundings that the kernels add as they do so.
#include "kernels/blocks.h"

namespace stand_in {
namespace {

// Where one block goes.
struct Target {
    float *__restrict codes, *scales, *offsets;
};

float half_at(const uint8_t *bytes) { return from_half(read_as<Half>(bytes)); }

// MMQ keeps the scales of some types in f16 after it has multiplied them out.
float as_kept(Family family, float scale) { return family == Family::mmq ? round_half(scale) : scale; }

// q4_0, q4_1, q5_0 and q5_1: a scale, perhaps an offset, perhaps the fifth bits, and then 32 codes in 16 bytes.
template <int BITS, bool HAS_OFFSET> void unpack_small(Family family, const uint8_t *block, Target to) {
    const float scale = half_at(block);
    const uint8_t *rest = block + (HAS_OFFSET ? 4 : 2);
    const uint32_t fifth_bits = BITS == 5 ? read_as<uint32_t>(rest) : 0;
    const uint8_t *nibbles = rest + (BITS == 5 ? 4 : 0);
    // MMQ centres the codes of a symmetric type. The vector kernel leaves them, and makes an offset of the centre.
    const int centre = HAS_OFFSET ? 0 : 1 << (BITS - 1);
    const int taken = family == Family::mmq ? centre : 0;
    for (int i = 0; i < 16; ++i) {
        to.codes[i] = static_cast<int>((nibbles[i] & 15) | (fifth_bits >> i & 1) << 4) - taken;
        to.codes[i + 16] = static_cast<int>(nibbles[i] >> 4 | (fifth_bits >> (i + 16) & 1) << 4) - taken;
    }
    to.scales[0] = scale;
    to.offsets[0] = HAS_OFFSET ? half_at(block + 2) : (taken - centre) * scale;
}

// 16 bytes of small scales and offsets, 64 of codes, and then the two that they are multiplied by.
void unpack_q2_k(Family family, const uint8_t *block, Target to) {
    for (int group = 0; group < 16; ++group) {
        to.scales[group] = as_kept(family, half_at(block + 80) * (block[group] & 15));
        to.offsets[group] = -as_kept(family, half_at(block + 82) * (block[group] >> 4));
        const uint8_t *bytes = block + 16 + group / 8 * 32 + group % 2 * 16;
        for (int i = 0; i < 16; ++i) to.codes[16 * group + i] = bytes[i] >> (group % 8 / 2 * 2) & 3;
    }
}

// q4_K and q5_K: two large scales, 12 bytes of small ones with six bits each, perhaps the fifth bits, and the codes.
template <int BITS> void unpack_k(Family family, const uint8_t *block, Target to) {
    const uint8_t *packed = block + 4, *fifth_bits = block + 16, *nibbles = block + (BITS == 5 ? 48 : 16);
    for (int group = 0; group < 8; ++group) {
        const auto small = [&](int is_offset) {
            const int first = packed[group % 4 + 4 * is_offset];
            return group < 4 ? first & 63 : (packed[group + 4] >> (4 * is_offset) & 15) | first >> 6 << 4;
        };
        to.scales[group] = as_kept(family, half_at(block) * small(0));
        to.offsets[group] = -as_kept(family, half_at(block + 2) * small(1));
        for (int i = 0; i < 32; ++i) {
            const int fifth = BITS == 5 ? fifth_bits[i] >> group & 1 : 0;
            to.codes[32 * group + i] = (nibbles[group / 2 * 32 + i] >> (group % 2 * 4) & 15) | fifth << 4;
        }
    }
}

// Has ggml decode a block whose leading scale has been replaced, so that its codebooks need no copy here.
template <class Scale> void decode_with_scale(ggml_type type, const uint8_t *block, Scale scale, float *values) {
    alignas(4) uint8_t copy[256];
    std::memcpy(copy, block, ggml_type_size(type));
    std::memcpy(copy, &scale, sizeof scale);
    decode(type, copy, values, ggml_blck_size(type));
}

// Values are -1, 0 or 1, shifted by an eighth. The kernels count them from 0, and the rest becomes an offset.
void unpack_iq1_s(Family family, const uint8_t *block, Target to) {
    decode_with_scale(GGML_TYPE_IQ1_S, block, to_half(1), to.codes);
    for (int group = 0; group < 8; ++group) {
        const auto bits = read_as<uint16_t>(block + 34 + 2 * group);
        const float small = 2 * (bits >> 12 & 7) + 1, shift = (bits >> 15 ? -0.125f : 0.125f) - 1;
        for (int i = 32 * group; i < 32 * (group + 1); ++i) to.codes[i] = to.codes[i] / small - shift;
        to.scales[group] = as_kept(family, half_at(block) * small);
        to.offsets[group] = as_kept(family, half_at(block) * small * shift);
    }
}

// The exponent 255 is NaN to CUDA, and a number to ggml's CPU code. Codes are twice the values that they stand for.
void unpack_mxfp4(Family, const uint8_t *block, Target to) {
    decode_with_scale(GGML_TYPE_MXFP4, block, uint8_t{128}, to.codes);
    to.scales[0] = block[0] == 255 ? NAN : std::ldexp(1.0f, block[0] - 128);
}

template <ggml_type TYPE> void unpack_codebook(Family, const uint8_t *block, Target to) {
    decode_with_scale(TYPE, block, to_half(1), to.codes);
    std::fill_n(to.scales, 8, half_at(block));
}

using Unpack = void (*)(Family, const uint8_t *, Target);

Unpack unpacker(ggml_type type) {
    switch (type) {
    case GGML_TYPE_Q4_0: return unpack_small<4, false>;
    case GGML_TYPE_Q4_1: return unpack_small<4, true>;
    case GGML_TYPE_Q5_0: return unpack_small<5, false>;
    case GGML_TYPE_Q5_1: return unpack_small<5, true>;
    case GGML_TYPE_Q2_K: return unpack_q2_k;
    case GGML_TYPE_Q4_K: return unpack_k<4>;
    case GGML_TYPE_Q5_K: return unpack_k<5>;
    case GGML_TYPE_IQ1_S: return unpack_iq1_s;
    case GGML_TYPE_MXFP4: return unpack_mxfp4;
    case GGML_TYPE_IQ2_XXS: return unpack_codebook<GGML_TYPE_IQ2_XXS>;
    case GGML_TYPE_IQ2_XS: return unpack_codebook<GGML_TYPE_IQ2_XS>;
    case GGML_TYPE_IQ2_S: return unpack_codebook<GGML_TYPE_IQ2_S>;
    case GGML_TYPE_IQ3_XXS: return unpack_codebook<GGML_TYPE_IQ3_XXS>;
    default: return nullptr;
    }
}

}  // namespace

void unpack_weights(ggml_type type, Family family, const char *blocks, Groups &row) {
    const Unpack unpack = unpacker(type);
    if (!unpack) {
        // The kernels lose nothing on the other types, so their values can stand for their codes.
        decode(type, blocks, row.codes.data(), row.codes.size());
        std::fill(row.scales.begin(), row.scales.end(), 1.0f);
        return;
    }
    const size_t length = ggml_blck_size(type), bytes = ggml_type_size(type), groups = length / group_size(type);
    for (size_t index = 0; index < row.codes.size() / length; ++index) {
        const Target to{&row.codes[index * length], &row.scales[index * groups], &row.extras[index * groups]};
        unpack(family, reinterpret_cast<const uint8_t *>(blocks) + index * bytes, to);
    }
}

}  // namespace stand_in
