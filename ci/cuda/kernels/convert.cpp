// The kernels that convert, dequantize and gather the operands of cuBLAS and of attention.
#include "kernels/numbers.h"
#include "runtime/settings.h"

namespace stand_in {
namespace {

void convert(ggml_type from_type, const char *from, ggml_type to_type, char *to, int64_t count) {
    constexpr int64_t PIECE = 1024;
    for (int64_t done = 0; done < count; done += PIECE) {
        float values[PIECE];
        const int64_t length = std::min(PIECE, count - done);
        decode(from_type, from + ggml_row_size(from_type, done), values, length);
        encode(to_type, values, to + ggml_row_size(to_type, done), length);
    }
}

// These kernels have the quantized type only in a name: their own, or that of a function among their parameters.
ggml_type type_in_name(const Kernel &kernel) {
    for (int id = 0; id < GGML_TYPE_COUNT; ++id) {
        const auto type = static_cast<ggml_type>(id);
        for (const char *ending : {"<", ",", "_f16<"}) {
            const std::string word = std::string("_") + ggml_type_name(type) + ending;
            if (ggml_is_quantized(type) && kernel.name.find(word) != std::string::npos) return type;
        }
    }
    give_up("finds no type in", kernel.name.c_str());
}

// From a tensor with any strides, which count blocks, to a dense one.
struct Strided : Launch {
    const char *from = next();
    char *to = next();
    int64_t length = next(), rows = next(), matrices = next();
    int64_t row_stride = next(), matrix_stride = next(), batch_stride = next();

    void run() const {
        const ggml_type from_type =
            kernel.family == "convert_unary" ? float_type(kernel.parameters[0]) : type_in_name(kernel);
        const ggml_type to_type = float_type(kernel.parameters.back());
        parallel_for(rows * grid.z, length * rows * grid.z, [&](int64_t row) {
            const int64_t matrix = row / rows;
            const int64_t start =
                row % rows * row_stride + matrix % matrices * matrix_stride + matrix / matrices * batch_stride;
            char *target = to + row * ggml_row_size(to_type, length);
            convert(from_type, from + start * ggml_type_size(from_type), to_type, target, length);
        });
    }
};

struct Dense : Launch {
    const char *from = next();
    char *to = next();
    ggml_type type = type_in_name(kernel);
    int64_t length = read_length();

    // Most of these kernels are not told where to stop, and do 256 values in each block of the grid.
    int64_t read_length() {
        if (type == GGML_TYPE_Q8_0) return next();
        if (type == GGML_TYPE_Q4_0 || type == GGML_TYPE_Q4_1) return int64_t{32} * static_cast<int>(next());
        return int64_t{256} * grid.x;
    }

    void run() const {
        convert(type, from, type == GGML_TYPE_Q8_0 ? GGML_TYPE_F16 : float_type(kernel.parameters[0]), to, length);
    }
};

// Sorts the tokens by expert and back, for products that have no kernel with ids. That needs one matrix only.
struct Gather : Launch {
    const char *from = next();
    const int *ids = next();
    char *to = next();
    int64_t length = next(), matrices = next(), batches = next();
    size_t to_row_stride = next(), to_matrix_stride = next(), to_batch_stride = next();
    size_t row_bytes = next();

    void run() const {
        const ggml_type from_type = float_type(kernel.parameters[0]), to_type = float_type(kernel.parameters[1]);
        for (size_t row = 0; row < grid.x; ++row) {
            char *target = to + row * ggml_row_size(to_type, to_row_stride);
            convert(from_type, from + ids[row] * row_bytes, to_type, target, length);
        }
    }
};

const Models MODELS = {
    {"convert_unary", model<Strided>},          {"dequantize_block", model<Strided>},
    {"k_get_rows_float", model<Gather>},        {"dequantize_block_q8_0_f16", model<Dense>},
    {"dequantize_block_q4_0", model<Dense>},    {"dequantize_block_q4_1", model<Dense>},
    {"dequantize_block_q2_K", model<Dense>},    {"dequantize_block_q3_K", model<Dense>},
    {"dequantize_block_q4_K", model<Dense>},    {"dequantize_block_q5_K", model<Dense>},
    {"dequantize_block_q6_K", model<Dense>},    {"dequantize_block_mxfp4", model<Dense>},
    {"dequantize_block_iq1_s", model<Dense>},   {"dequantize_block_iq1_m", model<Dense>},
    {"dequantize_block_iq2_xxs", model<Dense>}, {"dequantize_block_iq2_xs", model<Dense>},
    {"dequantize_block_iq2_s", model<Dense>},   {"dequantize_block_iq3_xxs", model<Dense>},
    {"dequantize_block_iq3_s", model<Dense>},   {"dequantize_block_iq4_nl", model<Dense>},
    {"dequantize_block_iq4_xs", model<Dense>},
};

}  // namespace
}  // namespace stand_in
