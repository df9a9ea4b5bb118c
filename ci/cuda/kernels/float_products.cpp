// Products with f32, f16 or bf16 weights and few tokens: MMVF on the ordinary cores, and MMF on the tensor cores.
#include "kernels/gating.h"
#include "kernels/layout.h"
#include "kernels/numbers.h"

namespace stand_in {
namespace {

// Each of a block's threads keeps a pair of sums in f16, and only those are added in f32.
float dot_in_halves(const float *weights, const float *x, int64_t count, int threads) {
    const int64_t width = 2 * threads;
    float sums[2 * 1024];
    std::fill_n(sums, width, 0.0f);
    for (int64_t start = 0; start < count; start += width) {
        const int64_t length = std::min(width, count - start);
        int64_t i = 0;
        for (; i + LANES <= length; i += LANES) {
            store(sums + i, round_half(load(sums + i) + load(weights + start + i) * round_half(load(x + start + i))));
        }
        for (; i < length; ++i) sums[i] = round_half(sums[i] + weights[start + i] * round_half(x[start + i]));
    }
    Lanes sum{};
    for (int64_t i = 0; i < width; i += LANES) sum += load(sums + i);
    return total(sum);
}

// mul_mat_vec_f<weights, sums, tokens, threads, is fused>
struct Mmvf : Launch {
    const char *weights = next();
    const float *x = next();
    const int *ids = next();
    Fusion fusion = next();
    float *out = next();
    int pairs = next(), x_channels = next(), row_stride = next(), x_pair_stride = next(), out_stride = next();
    Divisor channel_ratio = next();
    Strides channels{next(), next(), next()};
    Divisor sample_ratio = next();
    Strides samples{next(), next(), next()};

    const float *x_of(int64_t channel, int64_t sample) const {
        return x + sample * samples.x + (ids ? channel % x_channels : channel) * channels.x;
    }

    void run_matrix(int64_t channel, int64_t sample, const float *columns) const {
        const ggml_type type = float_type(kernel.parameters[0]);
        const bool sums_in_halves = float_type(kernel.parameters[1]) == GGML_TYPE_F16;
        const int64_t k = 2 * pairs, tokens = number(2), size = ggml_type_size(type);
        const int64_t matrix = ids ? ids[channel] : channel / channel_ratio.value;
        const int64_t start = sample / sample_ratio.value * samples.weights + matrix * channels.weights;
        if (!require_aligned(x_of(channel, sample), 2 * sizeof(float))) return;
        if (!require_aligned(weights + start * size, 2 * size)) return;

        parallel_for(grid.x, grid.x * k * tokens, [&](int64_t row) {
            Floats values(k);
            const auto product = [&](const char *tensor, int64_t token) {
                const float *column = columns + 2 * token * x_pair_stride;
                decode(type, tensor + (start + row * row_stride) * size, values.data(), k);
                if (sums_in_halves) return dot_in_halves(values.data(), column, k, block.x);
                return dot(values.data(), column, k);
            };
            for (int64_t token = 0; token < tokens; ++token) {
                const int64_t place = sample * samples.out + token * out_stride + row;
                const float gate = fusion.gate_weights ? product(fusion.gate_weights, token) : 0;
                const int64_t bias_index = place + (ids ? matrix : channel) * channels.out;
                out[place + channel * channels.out] = fusion.finish(product(weights, token), gate, bias_index);
            }
        });
    }

    void run() const {
        const int64_t count = int64_t{grid.y} * grid.z;
        // A fused result may lie over the activations. On a card that is a race, which is taken to go well.
        std::vector<Floats> copies;
        for (int64_t index = 0; flag(4) && index < count; ++index) {
            const float *column = x_of(index % grid.y, index / grid.y);
            copies.emplace_back(column, column + 2 * pairs);
        }
        for (int64_t index = 0; index < count; ++index) {
            const int64_t channel = index % grid.y, sample = index / grid.y;
            run_matrix(channel, sample, copies.empty() ? x_of(channel, sample) : copies[index].data());
        }
    }
};

// One matrix of MMF, with the tokens that go through it. The activations take the weights' type, and sums are f32.
// The kernel counts k and the strides along it in words of four bytes.
class TensorCoreProduct {
public:
    TensorCoreProduct(const Launch &launch, int words)
        : type(float_type(launch.kernel.parameters[0])), rows(int64_t{launch.grid.x} * launch.number(1)),
          k(values_in(words)) {}

    int64_t values_in(int64_t words) const { return type == GGML_TYPE_F32 ? words : 2 * words; }

    void add_token(const float *x, float *out) {
        if (!require_aligned(x, values_in(1) * sizeof(float))) return;
        Floats column(x, x + k);
        if (type == GGML_TYPE_F32) truncate_to_tf32(column.data(), k);
        round_to(type, column.data(), k);
        tokens.push_back({std::move(column), out});
    }

    void run(const uint32_t *weights, int64_t row_stride) const {
        if (tokens.empty()) return;
        parallel_for(rows, rows * k * tokens.size(), [&](int64_t row) {
            Floats values(k);
            decode(type, weights + row * row_stride, values.data(), k);
            if (type == GGML_TYPE_F32) truncate_to_tf32(values.data(), k);
            for (const auto &[column, out] : tokens) out[row] = dot(values.data(), column.data(), k);
        });
    }

private:
    ggml_type type;
    int64_t rows, k;
    std::vector<std::pair<Floats, float *>> tokens;
};

// mul_mat_f<weights, rows in a block, tokens in a block, warps, has ids>
struct Mmf : Launch {
    const uint32_t *weights = next();
    const float *x = next();
    const int *ids = next();
    float *out = next();
    int words = next(), tokens = next(), slots = next(), row_stride = next(), x_stride = next(), out_stride = next();
    int id_slot_stride = next(), id_token_stride = next();
    int channel_ratio = next();
    Strides channels{next(), next(), next()};
    int sample_ratio = next();
    Strides samples{next(), next(), next()};

    // With ids, a channel of the weights is an expert, and a channel of the others is a slot among a token's experts.
    void run_matrix(int64_t channel, int64_t sample) const {
        TensorCoreProduct product(*this, words);
        const auto add = [&](int64_t token, int64_t own_channel) {
            product.add_token(x + sample * samples.x + own_channel * channels.x + product.values_in(token * x_stride),
                              out + sample * samples.out + own_channel * channels.out + token * out_stride);
        };
        for (int64_t token = 0; token < (ids ? tokens : number(2)); ++token) {
            if (!ids) add(token, channel);
            for (int64_t slot = 0; ids && slot < slots; ++slot) {
                if (ids[token * id_token_stride + slot * id_slot_stride] == channel) add(token, slot);
            }
        }
        const int64_t matrix = ids ? channel : channel / channel_ratio;
        product.run(weights + sample / sample_ratio * samples.weights + matrix * channels.weights, row_stride);
    }

    void run() const {
        const int64_t count = ids ? grid.y / divide_up(tokens, number(2)) : grid.y;
        for (int64_t index = 0; index < count * grid.z; ++index) run_matrix(index % count, index / count);
    }
};

// mul_mat_f_ids<weights, rows in a block, tokens in a block, warps>: the tokens have been sorted by expert.
struct SortedMmf : Launch {
    const uint32_t *weights = next();
    const float *x = next();
    const int *sources = next(), *targets = next(), *expert_starts = next();
    float *out = next();
    int words = next(), tokens = next(), slots = next(), row_stride = next(), x_stride = next(), out_stride = next();
    int channel_ratio = next();
    Strides channels{next(), next(), next()};
    int sample_ratio = next();
    Strides samples{next(), next(), next()};
    Divisor x_slots = next(), out_slots = next();

    void run() const {
        for (int64_t expert = 0; expert < grid.y; ++expert) {
            TensorCoreProduct product(*this, words);
            for (int i = expert_starts[expert]; i < expert_starts[expert + 1]; ++i) {
                const int64_t source = sources[i], target = targets[i];
                product.add_token(
                    x + source % x_slots.value * channels.x + product.values_in(source / x_slots.value * x_stride),
                    out + target % out_slots.value * channels.out + target / out_slots.value * out_stride);
            }
            product.run(weights + expert * channels.weights, row_stride);
        }
    }
};

const Models MODELS = {{"mul_mat_vec_f", model<Mmvf>}, {"mul_mat_f", model<Mmf>}, {"mul_mat_f_ids", model<SortedMmf>}};

}  // namespace
}  // namespace stand_in
