// The kernels that quantize activations, and what the products read back from their blocks.
#include "kernels/blocks.h"
#include "kernels/layout.h"
#include "runtime/settings.h"

namespace stand_in {
namespace {

constexpr float FP4_VALUES[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};

float largest_magnitude(const float *values, int count) {
    float largest = 0;
    for (int i = 0; i < count; ++i) largest = std::max(largest, std::abs(values[i]));
    return largest;
}

// Rows are padded with zeros.
Floats padded(const float *row, int64_t length, int64_t padded_length) {
    Floats values(padded_length);
    std::copy_n(row, length, values.begin());
    return values;
}

struct QuantizeForVector : Launch {
    const float *x = next();
    VectorBlock *out = next();
    int64_t length = next(), row_stride = next(), channel_stride = next(), sample_stride = next();
    int64_t padded_length = next();
    uint32_t rows = next();
    Divisor channels = next();

    void run() const {
        parallel_for(int64_t{rows} * grid.z, length * rows * grid.z, [&](int64_t row) {
            const int64_t channel = row / rows % channels.value, sample = row / rows / channels.value;
            const float *source = x + row % rows * row_stride + channel * channel_stride + sample * sample_stride;
            const Floats values = padded(source, length, padded_length);
            for (int64_t i = 0; i < padded_length; i += 32) {
                VectorBlock &target = out[(row * padded_length + i) / 32];
                target.scale = to_half(quantize_to_8_bits(&values[i], 32, target.codes));
                target.sum = to_half(pairwise_sum(&values[i], 32));
            }
        });
    }
};

// A tie goes to the even code, and what is too large to 6.
int nearest_fp4(float value) {
    int code = 0;
    for (; code < 7; ++code) {
        const float middle = (FP4_VALUES[code] + FP4_VALUES[code + 1]) / 2;
        if (std::abs(value) < middle || (std::abs(value) == middle && code % 2 == 0)) break;
    }
    return code | (value < 0) << 3;
}

// The scale is the power of two that brings the largest magnitude nearest to 4.
void fill_fp4(const float *values, MmqBlock &target) {
    for (int group = 0; group < 8; ++group) {
        const float *own = values + 32 * group, largest = largest_magnitude(own, 32);
        const int exponent = largest > 0 ? std::clamp(std::rint(std::log2(largest)) - 2, -127.0f, 127.0f) : -127;
        target.exponents[group] = exponent + 127;
        const auto code = [&](int i) { return nearest_fp4(std::ldexp(own[i], -exponent)); };
        for (int i = 0; i < 16; ++i) target.codes[16 * group + i] = code(2 * i) | code(2 * i + 1) << 4;
    }
}

void fill(MmqBlock::Layout layout, const float *values, MmqBlock &target) {
    if (layout == MmqBlock::fp4) return fill_fp4(values, target);
    if (layout == MmqBlock::for_q2_k) {
        for (int i = 0; i < 2; ++i) {
            target.q2_k.scales[i] = to_half(quantize_to_8_bits(values + 64 * i, 64, target.codes + 64 * i));
        }
        for (int i = 0; i < 6; ++i) target.q2_k.sums[i] = to_half(pairwise_sum(values + 16 * i, 16));
        return;
    }
    for (int i = 0; i < 4; ++i) {
        const float scale = quantize_to_8_bits(values + 32 * i, 32, target.codes + 32 * i);
        if (layout == MmqBlock::f32_scales) {
            target.scales[i] = scale;
        } else {
            target.scale_and_sum[i][0] = to_half(scale);
            target.scale_and_sum[i][1] = to_half(pairwise_sum(values + 32 * i, 32));
        }
    }
}

// The first blocks of all rows come first, then their second ones, and so on.
struct QuantizeForMmq : Launch {
    const float *x = next();
    const int *ids = next();
    MmqBlock *out = next();
    int64_t length = next(), row_stride = next(), channel_stride = next(), sample_stride = next();
    int64_t padded_length = next();
    int rows = next(), channels = next();

    void run() const {
        const bool is_fp4 = kernel.parameters.empty();
        const auto layout = is_fp4 ? MmqBlock::fp4 : static_cast<MmqBlock::Layout>(number(0));
        const int64_t block_length = is_fp4 ? 256 : 128, blocks = padded_length / block_length;
        // The 8-bit kernel loads four values at once, by an index that it divides by four without a check.
        const int64_t step = is_fp4 ? 1 : 4;
        if (!require_aligned(x, step * sizeof(float))) return;
        parallel_for(int64_t{rows} * grid.z, 8 * length * rows * grid.z, [&](int64_t index) {
            const int64_t row = index % rows, matrix = index / rows;
            const int64_t start = (ids ? ids[row] : row) * row_stride + matrix % channels * channel_stride +
                                  matrix / channels * sample_stride;
            const Floats values = padded(x + start / step * step, length, padded_length);
            for (int64_t i = 0; i < blocks; ++i) {
                fill(layout, &values[i * block_length], out[(matrix * blocks + i) * rows + row]);
            }
        });
    }
};

const Models MODELS = {
    {"quantize_q8_1", model<QuantizeForVector>},
    {"quantize_mmq_q8_1", model<QuantizeForMmq>},
    {"quantize_mmq_mxfp4", model<QuantizeForMmq>},
};

bool is_among(ggml_type type, std::initializer_list<ggml_type> types) {
    return std::find(types.begin(), types.end(), type) != types.end();
}

float sum_of_codes(const Groups &column, int64_t group, int size) {
    return column.scales[group] * pairwise_sum(&column.codes[group * size], size);
}

Groups unpack_fp4(const MmqBlock *blocks, int64_t stride, int64_t length) {
    Groups column(length, 32);
    for (int64_t i = 0; i < length; ++i) {
        const MmqBlock &block = blocks[i / 256 * stride];
        const int code = block.codes[i % 256 / 2] >> (i % 2 * 4) & 15;
        column.codes[i] = code & 8 ? -FP4_VALUES[code & 7] : FP4_VALUES[code];
        if (i % 32 == 0) column.scales[i / 32] = std::ldexp(1.0f, block.exponents[i % 256 / 32] - 127);
    }
    return column;
}

}  // namespace

bool is_native_fp4(ggml_type type) { return type == GGML_TYPE_MXFP4 && settings().card.major == 12; }

float quantize_to_8_bits(const float *values, int count, int8_t *codes) {
    const float scale = largest_magnitude(values, count) / 127;
    for (int i = 0; i < count; ++i) {
        // A card converts NaN to 0, and a tie goes away from zero.
        const float ratio = scale > 0 ? values[i] / scale : 0;
        codes[i] = std::isnan(ratio) ? 0 : static_cast<int>(ratio + std::copysign(0.49999997f, ratio));
    }
    return scale;
}

float pairwise_sum(const float *values, int count) {
    return count == 1 ? values[0] : pairwise_sum(values, count / 2) + pairwise_sum(values + count / 2, count / 2);
}

Groups unpack_activations(ggml_type type, const VectorBlock *blocks, int64_t length) {
    const int size = group_size(type);
    const bool takes_stored_sums =
        is_among(type, {GGML_TYPE_Q4_0, GGML_TYPE_Q4_1, GGML_TYPE_Q5_0, GGML_TYPE_Q5_1, GGML_TYPE_IQ1_S});
    const bool sums_codes = is_among(type, {GGML_TYPE_Q2_K, GGML_TYPE_Q4_K, GGML_TYPE_Q5_K});
    Groups column(length, size);
    for (int64_t group = 0; group < length / size; ++group) {
        const VectorBlock &block = blocks[group * size / 32];
        std::copy_n(block.codes + group * size % 32, size, &column.codes[group * size]);
        column.scales[group] = from_half(block.scale);
        if (takes_stored_sums) column.extras[group] = from_half(block.sum);
        if (sums_codes) column.extras[group] = sum_of_codes(column, group, size);
    }
    return column;
}

Groups unpack_activations(ggml_type type, const MmqBlock *blocks, int64_t stride, int64_t length) {
    if (is_native_fp4(type)) return unpack_fp4(blocks, stride, length);
    const int size = group_size(type);
    const bool has_offsets =
        is_among(type, {GGML_TYPE_Q4_1, GGML_TYPE_Q5_1, GGML_TYPE_Q4_K, GGML_TYPE_Q5_K, GGML_TYPE_IQ1_S});
    Groups column(length, size);
    for (int64_t group = 0; group < length / size; ++group) {
        const MmqBlock &block = blocks[group * size / 128 * stride];
        const int within = group % (128 / size);
        std::copy_n(block.codes + within * size, size, &column.codes[group * size]);
        if (type == GGML_TYPE_Q2_K) {
            column.scales[group] = from_half(block.q2_k.scales[within / 4]);
            column.extras[group] = within < 6 ? from_half(block.q2_k.sums[within]) : sum_of_codes(column, group, size);
        } else if (has_offsets || type == GGML_TYPE_Q4_0) {
            column.scales[group] = from_half(block.scale_and_sum[within][0]);
            column.extras[group] = has_offsets ? from_half(block.scale_and_sum[within][1]) : 0;
        } else {
            column.scales[group] = block.scales[within];
        }
    }
    return column;
}

}  // namespace stand_in
