// Flash attention: the vector, tile and MMA kernels. Keys are divided among blocks and warps as the launch says,
// since that decides how many of them one f16 sum has to hold.
#include "kernels/blocks.h"
#include "kernels/layout.h"
#include "kernels/softmax.h"

namespace stand_in {
namespace {

constexpr Summing IN_F32{0, false};
constexpr int LARGEST_HEAD = RunningSoftmax::LARGEST_HEAD;

struct ByteStrides {
    int row, head;
    int64_t sequence;
};

// One token of one head, and where its operands begin.
struct Query {
    int64_t token, head, sequence;
    const float *q;
    const char *keys, *values;
    const Half *mask;
    float slope;
};

// The arguments that all three kernels have.
struct Attention : Launch {
    const char *q = next(), *k = next(), *v = next(), *mask = next();
    const float *sinks = next();
    const int *visible_keys = next();
    float *out = next();
    float2 *out_statistics = next();
    float scale = next(), largest_bias = next(), slope_base = next(), later_slope_base = next();
    uint32_t first_heads = next();
    float softcap = next();
    int d = next();
    Divisor tokens = next();
    int heads = next(), sequences = next();
    ByteStrides q_bytes{next(), next(), static_cast<int>(next())};
    int d_k = next(), kv = next(), kv_heads = next(), kv_sequences = next();
    ByteStrides k_bytes{next(), next(), next()}, v_bytes{next(), next(), next()};
    int mask_rows = next(), mask_heads = next(), masks = next();
    ByteStrides mask_bytes{next(), next(), next()};

    float slope_of(int64_t head) const {
        if (largest_bias <= 0) return 1;
        if (head < first_heads) return std::pow(slope_base, head + 1);
        return std::pow(later_slope_base, 2 * (head - first_heads) + 1);
    }

    // Queries are numbered in the order of the output.
    Query query(int64_t index) const {
        const int64_t head = index % heads, token = index / heads % tokens.value;
        const int64_t sequence = index / heads / tokens.value, kv_head = head / (heads / kv_heads);
        const char *own_q = q + sequence * q_bytes.sequence + head * q_bytes.head + token * q_bytes.row;
        const char *own_mask = mask ? mask + sequence % masks * mask_bytes.sequence + token * mask_bytes.row : nullptr;
        return {token,
                head,
                sequence,
                reinterpret_cast<const float *>(own_q),
                k + sequence * k_bytes.sequence + kv_head * k_bytes.head,
                v + sequence * v_bytes.sequence + kv_head * v_bytes.head,
                reinterpret_cast<const Half *>(own_mask),
                slope_of(head)};
    }

    void for_each_query(const std::function<void(int64_t, const Query &)> &body) const {
        if (softcap != 0 && d != 128 && d != 256) {
            return fault(cudaErrorLaunchFailure, "a kernel has no device code: softcap needs a head of 128 or 256");
        }
        const int64_t count = int64_t{heads} * tokens.value * sequences;
        parallel_for(count, count * kv * d, [&](int64_t index) { body(index, query(index)); });
    }

    // Adds a run of keys, cut short at the last. `score(key)` is the scaled product of the query with a key's bytes.
    template <class Score>
    void add_keys(RunningSoftmax &softmax, const Query &query, int64_t first, int count, ggml_type value_type,
                  Score score) const {
        count = std::clamp<int64_t>(kv - first, 0, count);
        float logits[RunningSoftmax::MOST_KEYS];
        for (int i = 0; i < count; ++i) {
            logits[i] = score(query.keys + (first + i) * k_bytes.row);
            if (softcap != 0) logits[i] = softcap * std::tanh(logits[i]);
            if (query.mask) logits[i] += query.slope * from_half(query.mask[first + i]);
        }
        softmax.add_keys(logits, count, [&](int i, float *row) {
            decode(value_type, query.values + (first + i) * v_bytes.row, row, softmax.sums.size());
        });
    }

    // The vector and tile kernels deal runs of keys to the blocks along y, and to the warps within those.
    // If there are several blocks, another kernel combines their parts.
    template <class Score>
    void deal_keys(int64_t index, const Query &query, int run, int warps, Summing summing, ggml_type value_type,
                   Score score) const {
        for (int64_t part = 0; part < grid.y; ++part) {
            RunningSoftmax all(d, IN_F32);
            for (int64_t warp = 0; warp < warps; ++warp) {
                RunningSoftmax own(d, summing);
                for (int64_t first = (part * warps + warp) * run; first < kv; first += grid.y * warps * run) {
                    add_keys(own, query, first, run, value_type, score);
                }
                if (sinks && part == 0 && warp == 0) own.add_sink(sinks[query.head]);
                all.merge(own);
            }
            if (grid.y == 1) return all.write(out + index * d);
            std::copy_n(all.sums.begin(), d, out + (index * grid.y + part) * d);
            out_statistics[index * grid.y + part] = {all.maximum, all.denominator};
        }
    }

    // For kernels that load 16 bytes of a key or a value at once.
    bool require_aligned_rows(const Query &query) const {
        return require_aligned(query.keys, 16) && require_aligned(query.values, 16) &&
               (kv == 1 || (require_aligned(query.keys + k_bytes.row, 16) &&
                            require_aligned(query.values + v_bytes.row, 16)));
    }
};

float dot_with_key(const Floats &q, ggml_type type, const char *key) {
    float values[LARGEST_HEAD];
    decode(type, key, values, q.size());
    return dot(q.data(), values, q.size());
}

// flash_attn_ext_vec<head size, tokens, keys' type, values' type, has softcap>. On NVIDIA's cards it is all f32,
// except that a query is quantized to meet quantized keys.
struct Vector : Attention {
    // q4_0's codes are not centred, and their offset meets the sum of the unquantized query. That sum is off from
    // the quantized query's by an excess, so the offset times that excess is the whole difference.
    static float offset_error(const Floats &excesses, const char *key) {
        constexpr size_t BLOCK_BYTES = 18;
        float error = 0;
        for (size_t block = 0; block < excesses.size(); ++block) {
            error -= 8 * from_half(read_as<Half>(key + block * BLOCK_BYTES)) * excesses[block];
        }
        return error;
    }

    // Leaves the values that the codes stand for, and returns each block's excess.
    static Floats quantize(Floats &values) {
        Floats excesses;
        for (size_t start = 0; start < values.size(); start += 32) {
            int8_t codes[32];
            const float sum = pairwise_sum(&values[start], 32), step = quantize_to_8_bits(&values[start], 32, codes);
            for (int i = 0; i < 32; ++i) values[start + i] = step * codes[i];
            excesses.push_back(sum - pairwise_sum(&values[start], 32));
        }
        return excesses;
    }

    void run() const {
        const auto key_type = static_cast<ggml_type>(number(2)), value_type = static_cast<ggml_type>(number(3));
        for_each_query([&](int64_t index, const Query &query) {
            const bool is_quantized = key_type != GGML_TYPE_F16;
            if (!is_quantized && !(require_aligned(query.q, 16) && require_aligned_rows(query))) return;
            Floats scaled(query.q, query.q + d);
            for (float &value : scaled) value *= scale;
            const Floats excesses = is_quantized ? quantize(scaled) : Floats();
            deal_keys(index, query, 32, block.y, IN_F32, value_type, [&](const char *key) {
                const float error = key_type == GGML_TYPE_Q4_0 ? offset_error(excesses, key) : 0;
                return dot_with_key(scaled, key_type, key) + error;
            });
        });
    }
};

// flash_attn_tile<head size, values' size, tokens, heads, has softcap>. These cards use it at head sizes 40 and 72.
// Each product of a query's value with a key's is f16, so the query is a quarter of its size until they are added.
struct Tile : Attention {
    void run() const {
        constexpr int KEYS_AT_ONCE = 64;
        const int warps = std::max<int>(1, block.y / (number(2) * number(3)));
        for_each_query([&](int64_t index, const Query &query) {
            if (!require_aligned_rows(query)) return;
            Floats quarters(query.q, query.q + d);
            for (float &value : quarters) value = round_half(round_half(value * scale) / 4);
            deal_keys(index, query, KEYS_AT_ONCE / warps, warps, {1, false}, GGML_TYPE_F16, [&](const char *key) {
                float values[LARGEST_HEAD];
                decode(GGML_TYPE_F16, key, values, d);
                Lanes sum{};
                for (int i = 0; i < d; i += LANES) sum += round_half(load(&quarters[i]) * load(values + i));
                return 4 * total(sum);
            });
        });
    }
};

// flash_attn_ext_f16<head size, values' size, tokens, heads, has softcap, values are the keys>. The query and the
// weights are f16, logits are summed in f32 and values in f16, whatever precision the op asks for.
struct Mma : Attention {
    int d_v = number(1), tile_tokens = number(2), tile_heads = number(3);
    int tile_size = tile_tokens * tile_heads;
    int keys_at_once = d == 576 ? 32 : (d == 256 ? 32 : 64) * (tile_size == 8 ? 2 : 1);
    int warps = std::max<int>(1, block.y * std::min(tile_size, 16) / tile_size);  // Those that share a query.

    int64_t tile_of(const Query &query) const {
        const int64_t ratio = heads / kv_heads, head_tiles = divide_up(ratio, tile_heads);
        const int64_t kv_head = query.sequence * kv_heads + query.head / ratio;
        const int64_t head_tile = kv_head * head_tiles + query.head % ratio / tile_heads;
        return head_tile * divide_up(tokens.value, tile_tokens) + query.token / tile_tokens;
    }

    // The steps of all tiles are laid end to end, and cut evenly among the blocks. This is where a step's block ends.
    int64_t end_of_block(int64_t step, int64_t all_steps) const {
        const int64_t next_block = divide_up((step + 1) * grid.x, all_steps);
        return next_block * all_steps / grid.x;
    }

    void run_query(const Query &query, float *result) const {
        Floats scaled(query.q, query.q + d);
        for (float &value : scaled) value = round_half(round_half(value) * round_half(scale));
        const auto score = [&](const char *key) { return dot_with_key(scaled, GGML_TYPE_F16, key); };

        const int64_t steps = divide_up(kv, keys_at_once), base = tile_of(query) * steps, run = keys_at_once / warps;
        const Query last = this->query(int64_t{heads} * tokens.value * sequences - 1);
        RunningSoftmax all(d_v, {0, true});
        for (int64_t start = 0, end; start < steps; start = end) {
            end = std::min(steps, end_of_block(base + start, (tile_of(last) + 1) * steps) - base);
            for (int64_t warp = 0; warp < warps; ++warp) {
                RunningSoftmax own(d_v, {16, true});
                for (int64_t step = start; step < end; ++step) {
                    add_keys(own, query, step * keys_at_once + warp * run, run, GGML_TYPE_F16, score);
                }
                if (sinks && end == steps && warp == 0) own.add_sink(sinks[query.head]);
                all.merge(own);
            }
        }
        all.write(result);
    }

    void run() const {
        Mma seen = *this;
        // At head size 576 the kernel never looks at V.
        if (flag(5)) {
            seen.v = k;
            seen.v_bytes = k_bytes;
        }
        seen.for_each_query([&](int64_t index, const Query &query) {
            if (tile_heads > 1 && !seen.require_aligned_rows(query)) return;
            seen.run_query(query, out + index * d_v);
        });
    }
};

// flash_attn_combine_results<values' size>
struct Combine : Launch {
    const float *parts = next();
    const float2 *statistics = next();
    float *out = next();
    int count = next();

    void run() const {
        const int64_t d = number(0);
        for (int64_t index = 0; index < int64_t{grid.x} * grid.y * grid.z; ++index) {
            RunningSoftmax all(d, IN_F32);
            for (int64_t part = index * count; part < (index + 1) * count; ++part) {
                all.merge(statistics[part].x, statistics[part].y, parts + part * d);
            }
            all.write(out + index * d);
        }
    }
};

// As model(), for a struct whose base reads the arguments.
template <class M> Work attention(const Launch &launch) {
    return [bound = M{Attention{launch}}] { bound.run(); };
}

// The MMA model joins its own parts, and no model skips the masked keys at the end.
const Models MODELS = {
    {"flash_attn_ext_vec", attention<Vector>},
    {"flash_attn_tile", attention<Tile>},
    {"flash_attn_ext_f16", attention<Mma>},
    {"flash_attn_combine_results", model<Combine>},
    {"flash_attn_stream_k_fixup", nothing},
    {"flash_attn_mask_to_KV_max", nothing},
};

}  // namespace
}  // namespace stand_in
