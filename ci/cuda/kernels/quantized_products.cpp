// Products with quantized weights: MMVQ for up to 8 tokens, and MMQ in its form for tensor cores.
#include "kernels/blocks.h"
#include "kernels/gating.h"
#include "kernels/layout.h"
#include "runtime/settings.h"

namespace stand_in {
namespace {

// `term` gives a group's part from the dot product of its codes, the product of its scales and that of its extras.
template <int SIZE, class Term> float sum_groups(const Groups &row, const Groups &column, Term term) {
    float sum = 0;
    for (size_t group = 0; group < row.scales.size(); ++group) {
        const float codes = dot(&row.codes[group * SIZE], &column.codes[group * SIZE], SIZE);
        sum += term(codes, row.scales[group] * column.scales[group], row.extras[group] * column.extras[group]);
    }
    return sum;
}

float product(ggml_type type, const Groups &row, const Groups &column) {
    const auto term = [](float codes, float scale, float offset) { return codes * scale + offset; };
    return group_size(type) == 16 ? sum_groups<16>(row, column, term) : sum_groups<32>(row, column, term);
}

float vector_product(ggml_type type, const Groups &row, const Groups &column) {
    switch (type) {
    // One instruction multiplies both pairs, in f16.
    case GGML_TYPE_Q4_1:
    case GGML_TYPE_Q5_1:
        return sum_groups<32>(row, column, [](float codes, float scale, float offset) {
            return codes * round_half(scale) + round_half(offset);
        });
    // The small scales of these are fractions, and are applied by an integer division.
    case GGML_TYPE_IQ2_XXS:
    case GGML_TYPE_IQ2_XS:
    case GGML_TYPE_IQ2_S:
    case GGML_TYPE_IQ3_XXS:
        return sum_groups<32>(row, column, [](float codes, float scale, float) { return std::trunc(codes) * scale; });
    default: return product(type, row, column);
    }
}

// Calls the body with each row's number and with room to unpack it, which is reused.
void for_each_row(ggml_type type, int64_t rows, int64_t length, int64_t tokens,
                  const std::function<void(int64_t, Groups &)> &body) {
    constexpr int64_t ROWS = 32;
    parallel_for(divide_up(rows, ROWS), rows * length * (tokens + 4), [&](int64_t index) {
        Groups room(length, group_size(type));
        for (int64_t row = index * ROWS; row < std::min(rows, (index + 1) * ROWS); ++row) body(row, room);
    });
}

// mul_mat_vec_q<type, tokens, is fused>. Strides count blocks.
struct Mmvq : Launch {
    const char *weights = next();
    const VectorBlock *x = next();
    const int *ids = next();
    Fusion fusion = next();
    float *out = next();
    int k = next();
    Divisor x_channels = next();
    int row_stride = next(), x_stride = next(), out_stride = next();
    Divisor channel_ratio = next();
    Strides channels{next(), next(), next()};
    Divisor sample_ratio = next();
    Strides samples{next(), next(), next()};

    void run_matrix(int64_t channel, int64_t sample) const {
        const auto type = static_cast<ggml_type>(number(0));
        const int64_t tokens = number(1), block_bytes = ggml_type_size(type);
        const int64_t matrix = ids ? ids[channel] : channel / channel_ratio.value;
        const int64_t start = sample / sample_ratio.value * samples.weights + matrix * channels.weights;
        const VectorBlock *first = x + sample * samples.x + (ids ? channel % x_channels.value : channel) * channels.x;
        std::vector<Groups> columns;
        for (int64_t j = 0; j < tokens; ++j) columns.push_back(unpack_activations(type, first + j * x_stride, k));

        // With several tokens a block has two rows, and the kernel takes the output's stride for the last row's end.
        const int64_t rows = tokens == 1 ? grid.x : std::min<int64_t>(int64_t{2} * grid.x, out_stride);
        for_each_row(type, rows, k, tokens, [&](int64_t row, Groups &unpacked) {
            const int64_t offset = (start + row * row_stride) * block_bytes;
            float gate = 0;
            if (fusion.gate_weights) {
                unpack_weights(type, Family::vector, fusion.gate_weights + offset, unpacked);
                gate = vector_product(type, unpacked, columns[0]);
            }
            unpack_weights(type, Family::vector, weights + offset, unpacked);
            for (int64_t token = 0; token < tokens; ++token) {
                const int64_t place = sample * samples.out + token * out_stride + row;
                const int64_t bias_index = place + (ids ? matrix : channel) * channels.out;
                const float sum = vector_product(type, unpacked, columns[token]);
                out[place + channel * channels.out] = fusion.finish(sum, gate, bias_index);
            }
        });
    }

    void run() const {
        for (int64_t index = 0; index < int64_t{grid.y} * grid.z; ++index) run_matrix(index % grid.y, index / grid.y);
    }
};

// mul_mat_q<type, tokens in a tile, checks rows>. Strides count blocks of weights, and words of activations.
// With ids a channel is an expert, whose tokens are a run of the sorted ones.
struct Mmq : Launch {
    const char *weights = next();
    const uint32_t *x = next();
    const int *targets = next(), *expert_starts = next();
    float *out = next(), *partial_tiles = next();
    int k = next(), rows = next(), tokens = next(), row_stride = next(), x_rows = next(), out_stride = next();
    int channel_ratio = next(), channel_count = next();
    Strides channels{next(), next(), next()};
    int sample_ratio = next(), sample_count = next();
    Strides samples{next(), next(), next()};
    int batch_size = next();

    void run_matrix(int64_t channel, int64_t sample) const {
        const auto type = static_cast<ggml_type>(number(0));
        // Rows are read in whole steps. What lies past k meets zeros, so it does no harm as long as it is finite.
        const int64_t step = is_native_fp4(type) ? 512 : 256, length = divide_up(k, step) * step;
        const int64_t first = targets ? expert_starts[channel] : 0, end = targets ? expert_starts[channel + 1] : tokens;
        if (first == end) return;
        const auto *blocks =
            reinterpret_cast<const MmqBlock *>(targets ? x : x + sample * samples.x + channel * channels.x);
        float *results = targets ? out : out + sample * samples.out + channel * channels.out;
        std::vector<Groups> columns;
        for (int64_t j = first; j < end; ++j) columns.push_back(unpack_activations(type, blocks + j, x_rows, length));
        if (batch_size >= settings().mmq_spoilt_from) columns.back().scales[0] = 0;

        const int64_t start = sample / sample_ratio * samples.weights + channel / channel_ratio * channels.weights;
        for_each_row(type, rows, length, end - first, [&](int64_t row, Groups &unpacked) {
            unpack_weights(type, Family::mmq, weights + (start + row * row_stride) * ggml_type_size(type), unpacked);
            for (int64_t j = first; j < end; ++j) {
                results[(targets ? targets[j] : j) * out_stride + row] = product(type, unpacked, columns[j - first]);
            }
        });
    }

    void run() const {
        for (int64_t index = 0; index < int64_t{channel_count} * sample_count; ++index) {
            run_matrix(index % channel_count, index / channel_count);
        }
    }
};

// MMQ's partial sums are f32, so nothing is lost by adding them all in one place.
const Models MODELS = {
    {"mul_mat_vec_q", model<Mmvq>},
    {"mul_mat_q", model<Mmq>},
    {"mul_mat_q_stream_k_fixup", nothing},
};

}  // namespace
}  // namespace stand_in
