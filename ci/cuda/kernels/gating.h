// What the kernels for one token can do to a product before they write it.
#pragma once

#include <ggml.h>

namespace stand_in {

// Laid out as those kernels' argument.
struct Fusion {
    const float *bias;
    const char *gate_weights;
    const float *gate_bias;
    ggml_glu_op kind;

    // `gate` is the product with the gate's weights, if there are any.
    float finish(float product, float gate, int64_t bias_index) const;
};

}  // namespace stand_in
