// Routing: the fused choice of each token's experts, and the sorting of tokens by expert.
#include <numeric>

#include "kernels/numbers.h"

namespace stand_in {
namespace {

void normalize(Floats &values, float least_sum) {
    const float factor = 1 / std::fmax(std::accumulate(values.begin(), values.end(), 0.0), least_sum);
    for (float &value : values) value *= factor;
}

void softmax(Floats &values) {
    const float largest = *std::max_element(values.begin(), values.end());
    for (float &value : values) value = std::exp(value - largest);
    normalize(values, 0);
}

// topk_moe_cuda<experts, has a bias>
struct Route : Launch {
    struct Options {
        bool is_sigmoid, normalizes, is_softmax_late;
    };

    const float *logits = next();
    float *weights = next();
    int *ids = next();
    const float *bias = next();
    int tokens = next(), used = next();
    float least_sum = next(), scale = next();
    Options options = next();

    void run_token(int64_t token, Floats scores) const {
        if (options.is_sigmoid && !options.is_softmax_late) {
            for (float &score : scores) score = 1 / (1 + std::exp(-score));
        } else if (!options.is_softmax_late) {
            softmax(scores);
        }
        Floats ranking = scores, chosen;
        for (size_t expert = 0; flag(1) && expert < scores.size(); ++expert) ranking[expert] += bias[expert];
        for (int slot = 0; slot < used; ++slot) {
            // A tie goes to the first. The ids lie in rows that are as long as the logits'.
            const auto best = std::max_element(ranking.begin(), ranking.end());
            ids[token * scores.size() + slot] = best - ranking.begin();
            chosen.push_back(scores[best - ranking.begin()]);
            *best = -INFINITY;
        }
        if (options.normalizes) normalize(chosen, least_sum);
        if (options.is_softmax_late) softmax(chosen);
        for (int slot = 0; slot < used; ++slot) weights[token * used + slot] = chosen[slot] * scale;
    }

    void run() const {
        const int64_t experts = number(0);
        // The results may lie over the logits. On a card that is a race, which is taken to go well.
        const Floats all(logits, logits + tokens * experts);
        parallel_for(tokens, tokens * experts * used, [&](int64_t token) {
            run_token(token, Floats(all.begin() + token * experts, all.begin() + (token + 1) * experts));
        });
    }
};

// For each use of an expert, in the order of the experts: the row of activations to read, and the row to write.
struct SortByExpert : Launch {
    const int *ids = next();
    int *sources = next(), *targets = next(), *expert_starts = next();
    int tokens = next(), used = next(), x_slots = next(), id_stride = next(), x_rows_per_token = next();

    void run() const {
        int place = 0;
        for (int expert = 0; expert < static_cast<int>(grid.x); ++expert) {
            expert_starts[expert] = place;
            for (int64_t token = 0; token < tokens; ++token) {
                const int *own = ids + token * id_stride;
                const int slot = std::find(own, own + used, expert) - own;
                if (slot == used) continue;
                sources[place] = token * x_rows_per_token + slot % x_slots;
                targets[place] = token * used + slot;
                ++place;
            }
        }
        expert_starts[grid.x] = place;
    }
};

const Models MODELS = {{"topk_moe_cuda", model<Route>}, {"mm_ids_helper", model<SortByExpert>}};

}  // namespace
}  // namespace stand_in
