// The arguments that tell a product's kernel where its matrices are.
#pragma once

#include <cstdint>

namespace stand_in {

// A divisor as ggml passes it: after two numbers that make dividing by it fast.
struct Divisor {
    uint32_t multiplier, shift, value;
};

// The steps from one matrix to the next, along the third dimension (channels) or the fourth (samples).
struct Strides {
    int weights, x, out;
};

}  // namespace stand_in
