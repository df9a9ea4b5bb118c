// Activations. They are modelled because ggml's CPU backend looks GELU up in a table of f16, and CUDA does not.
#include "kernels/gating.h"

#include "kernels/numbers.h"

namespace stand_in {
namespace {

float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }
float relu(float x) { return std::fmax(x, 0.0f); }
float silu(float x) { return x / (1 + std::exp(-x)); }
float gelu(float x) { return x / 2 * (1 + std::tanh(0.7978845608f * x * (1 + 0.044715f * x * x))); }
float gelu_erf(float x) { return x / 2 * (1 + std::erf(x * 0.7071067812f)); }
float gelu_quick(float x) { return x * sigmoid(1.702f * x); }

// A fused product is not told the op's parameters, and has those of gpt-oss.
float swiglu_oai(float gate, float value) {
    constexpr float LIMIT = 7;
    return gelu_quick(std::fmin(gate, LIMIT)) * (1 + std::fmax(std::fmin(value, LIMIT), -LIMIT));
}

auto activation(const std::string &kernel) {
    const auto is = [&](const char *name) { return kernel.find(name) != std::string::npos; };
    return is("silu") ? silu : is("relu") ? relu : is("gelu_erf") ? gelu_erf : is("gelu_quick") ? gelu_quick : gelu;
}

// Only the two GELUs that have a table come here. The other functions get their results from the CPU.
struct Unary : Launch {
    const char *in = next();
    char *out = next();
    int count = next();

    void run() const {
        const ggml_type type = float_type(kernel.parameters[1]);
        const auto activate = activation(kernel.name);
        Floats values(count);
        decode(type, in, values.data(), count);
        for (float &value : values) value = activate(value);
        encode(type, values.data(), out, count);
    }
};

struct Glu : Launch {
    const char *gates = next(), *values = next();
    char *out = next();
    int64_t count = next(), length = next(), gate_stride = next(), value_stride = next();

    void run() const {
        const ggml_type type = float_type(kernel.parameters[1]);
        const auto activate = activation(kernel.name);
        parallel_for(count / length, 16 * count, [&](int64_t row) {
            Floats gate(length), value(length);
            decode(type, gates + ggml_row_size(type, row * gate_stride), gate.data(), length);
            decode(type, values + ggml_row_size(type, row * value_stride), value.data(), length);
            for (int64_t i = 0; i < length; ++i) value[i] *= activate(gate[i]);
            encode(type, value.data(), out + ggml_row_size(type, row * length), length);
        });
    }
};

const Models MODELS = {{"unary_gated_op_kernel", model<Glu>}, {"unary_op_kernel", model<Unary>}};

}  // namespace

float Fusion::finish(float product, float gate, int64_t bias_index) const {
    if (bias) product += bias[bias_index];
    if (!gate_weights) return product;
    if (gate_bias) gate += gate_bias[bias_index];
    if (kind == GGML_GLU_OP_SWIGLU_OAI) return swiglu_oai(gate, product);
    return product * (kind == GGML_GLU_OP_GEGLU ? gelu(gate) : silu(gate));
}

}  // namespace stand_in
