// The operands of the integer kernels. Both are unpacked into groups, so that one loop can multiply any type:
//
//     sum over groups of  weights.scale * x.scale * dot(weights.codes, x.codes)  +  weights.extra * x.extra
//
// The weights' extra is their offset. That of the activations is their sum, often taken before they were quantized.
#pragma once

#include "kernels/numbers.h"

namespace stand_in {

struct Groups {
    Floats codes, scales, extras;

    Groups(int64_t length, int group) : codes(length), scales(length / group), extras(length / group) {}
};

// The two families unpack some types differently.
enum class Family { vector, mmq };

inline int group_size(ggml_type type) { return type == GGML_TYPE_Q2_K ? 16 : 32; }

// Fills the groups from as many blocks as they have room for.
void unpack_weights(ggml_type type, Family family, const char *blocks, Groups &row);

// 32 activations for the vector kernel.
struct VectorBlock {
    Half scale, sum;
    int8_t codes[32];
};

// 128 activations for MMQ, or 256 of four bits. The weights' type decides what the header holds.
struct MmqBlock {
    enum Layout { f32_scales, f16_scales_and_sums, for_q2_k, fp4 };

    union {
        float scales[4];
        Half scale_and_sum[4][2];
        struct {
            Half scales[2], sums[6];  // A scale for each 64 values, and a sum for each 16 but the last two.
        } q2_k;
        uint8_t exponents[8];
    };
    int8_t codes[128];
};

// A token's activations as a kernel sees them beside weights of this type. MMQ's blocks are `stride` apart.
Groups unpack_activations(ggml_type type, const VectorBlock *blocks, int64_t length);
Groups unpack_activations(ggml_type type, const MmqBlock *blocks, int64_t stride, int64_t length);

// Blackwell multiplies MXFP4 as it is, and so quantizes the activations to four bits too.
bool is_native_fp4(ggml_type type);

// Rounds values to codes of which 127 is the largest magnitude, and returns the scale.
float quantize_to_8_bits(const float *values, int count, int8_t *codes);

// In the order of a warp's reduction. The count is a power of two.
float pairwise_sum(const float *values, int count);

}  // namespace stand_in
