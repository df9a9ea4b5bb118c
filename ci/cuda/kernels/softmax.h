// The running softmax of one query, as a warp of an attention kernel keeps it.
#pragma once

#include <cfloat>

#include "kernels/numbers.h"

namespace stand_in {

// How a kernel adds up the weighted values.
struct Summing {
    int keys_per_rounding;  // The sums are f16, and are rounded after so many keys. 0 is for f32.
    bool flushes;           // What came before counts for nothing once the maximum has risen by more than 20.
};

class RunningSoftmax {
public:
    static constexpr int MOST_KEYS = 128, LARGEST_HEAD = 576;

    // A query that sees no key keeps these, and so ends as 0/0.
    float maximum = -FLT_MAX / 2, denominator = 0;
    Floats sums;

    RunningSoftmax(int head_size, Summing summing) : sums(head_size), summing(summing) {}

    // `read_value(i, row)` decodes the value of the i-th of these keys. A masked key's is read too, and weighs 0.
    template <class ReadValue> void add_keys(const float *logits, int count, ReadValue read_value) {
        // The weights stay under an eighth, which gives f16 sums that much more room.
        constexpr float HEADROOM = 3 * 0.6931f;
        float highest = maximum;
        for (int i = 0; i < count; ++i) highest = std::fmax(highest, logits[i] + HEADROOM);
        raise_to(highest);
        const int step = is_half() ? summing.keys_per_rounding : count;
        for (int first = 0; first < count; first += step) {
            float value[LARGEST_HEAD];
            for (int i = first; i < std::min(first + step, count); ++i) {
                const float weight = std::exp(logits[i] - maximum);
                denominator += weight;
                read_value(i, value);
                add_scaled(value, is_half() ? round_half(weight) : weight);
            }
            round_sums();
        }
    }

    void add_sink(float logit) {
        raise_to(std::fmax(maximum, logit));
        denominator += std::exp(logit - maximum);
    }

    // Takes in what another warp or block has found.
    void merge(float other_maximum, float other_denominator, const float *other_sums) {
        raise_to(std::fmax(maximum, other_maximum));
        const float factor = fading(other_maximum - maximum);
        denominator += factor * other_denominator;
        add_scaled(other_sums, factor);
    }

    void merge(const RunningSoftmax &other) { merge(other.maximum, other.denominator, other.sums.data()); }

    void write(float *out) const {
        for (size_t i = 0; i < sums.size(); ++i) out[i] = sums[i] / denominator;
    }

private:
    Summing summing;

    bool is_half() const { return summing.keys_per_rounding > 0; }
    float fading(float difference) const { return summing.flushes && difference < -20 ? 0 : std::exp(difference); }

    // Every head size is a multiple of the lanes.
    void add_scaled(const float *values, float factor) {
        float *own = sums.data();
        for (size_t i = 0, size = sums.size(); i < size; i += LANES) {
            store(own + i, load(own + i) + load(values + i) * factor);
        }
    }

    void round_sums() {
        for (size_t i = 0; is_half() && i < sums.size(); i += LANES) store(&sums[i], round_half(load(&sums[i])));
    }

    void raise_to(float highest) {
        if (highest == maximum) return;
        const float factor = fading(maximum - highest), kept = is_half() ? round_half(factor) : factor;
        maximum = highest;
        denominator *= factor;
        for (float &sum : sums) sum *= kept;
        round_sums();
    }
};

}  // namespace stand_in
