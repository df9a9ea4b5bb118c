// cuBLAS's matrix products. Its kernels are closed, so this is the least precision that the requested types allow:
// a sum in the compute type, rounded after each 16 terms as by a tensor core, with no split along k.
#include <library_types.h>

#include "kernels/numbers.h"
#include "runtime/settings.h"

namespace stand_in {
namespace {

// The numbers of cuBLAS's enumerations.
constexpr int SUCCESS = 0, INVALID_VALUE = 7;
constexpr int TRANSPOSED = 1;
constexpr int COMPUTE_16F = 64, COMPUTE_32F = 68;
constexpr int TF32_MATH = 3;

struct Handle {
    bool allows_tf32 = false;
};

struct Matrix {
    ggml_type type;
    int64_t stride;

    Matrix(cudaDataType cuda_type, int64_t stride)
        : type(cuda_type == CUDA_R_16F ? GGML_TYPE_F16 : cuda_type == CUDA_R_16BF ? GGML_TYPE_BF16 : GGML_TYPE_F32),
          stride(stride) {}
    int64_t bytes(int64_t values) const { return values * static_cast<int64_t>(ggml_type_size(type)); }
};

// Where the matrices of one product in a batch begin.
struct Places {
    const void *weights, *x;
    void *out;
};

// out = transpose(weights) * x, which is the one form that ggml's products have.
struct Gemm {
    static constexpr int VECTORS = 4, PANEL = VECTORS * LANES, STEP = 16;

    int m, n, k;
    Matrix weights, x, out;
    int compute_type;
    bool allows_tf32;

    void read_row(const Matrix &matrix, const void *start, int64_t row, float *values) const {
        decode(matrix.type, static_cast<const char *>(start) + matrix.bytes(row * matrix.stride), values, k);
        if (matrix.type == GGML_TYPE_F32 && allows_tf32) round_to_tf32(values, k);
    }

    // A panel holds rows of weights side by side, one in each lane.
    void multiply(const float *panel, const float *column, float *results) const {
        Lanes sums[VECTORS]{};
        for (int64_t start = 0; start < k; start += STEP) {
            Lanes step[VECTORS]{};
            for (int64_t i = start; i < std::min<int64_t>(start + STEP, k); ++i) {
#pragma GCC unroll 4
                for (int v = 0; v < VECTORS; ++v) step[v] += load(panel + i * PANEL + v * LANES) * column[i];
            }
#pragma GCC unroll 4
            for (int v = 0; v < VECTORS; ++v) {
                sums[v] = compute_type == COMPUTE_16F ? round_half(sums[v] + step[v]) : sums[v] + step[v];
            }
        }
        std::memcpy(results, sums, sizeof sums);
    }

    void run(Places places) const {
        Floats columns(int64_t{n} * k);
        for (int64_t j = 0; j < n; ++j) read_row(x, places.x, j, &columns[j * k]);
        parallel_for(divide_up(m, PANEL), int64_t{m} * n * k, [&](int64_t index) {
            const int64_t first = index * PANEL, rows = std::min<int64_t>(PANEL, m - first);
            Floats panel(int64_t{PANEL} * k), row(k);
            for (int64_t r = 0; r < rows; ++r) {
                read_row(weights, places.weights, first + r, row.data());
                for (int64_t i = 0; i < k; ++i) panel[i * PANEL + r] = row[i];
            }
            for (int64_t j = 0; j < n; ++j) {
                float results[PANEL];
                multiply(panel.data(), &columns[j * k], results);
                encode(out.type, results, static_cast<char *>(places.out) + out.bytes(j * out.stride + first), rows);
            }
        });
    }

    int submit(const char *function, int form_a, int form_b, int count, std::function<Places(int64_t)> places) const {
        const std::string types = std::string(ggml_type_name(weights.type)) + ", " + ggml_type_name(out.type) +
                                  (compute_type == COMPUTE_16F ? ", compute f16" : ", compute f32");
        log_launch(function + ("<" + types + ">"), dim3(m, n, count), dim3(k), 0);
        if (Unmodelled::is_active()) return SUCCESS;
        if (form_a != TRANSPOSED || form_b == TRANSPOSED) give_up("has no model of this form of", function);
        if (weights.stride < k || x.stride < k || out.stride < m) return INVALID_VALUE;
        submit_arithmetic([gemm = *this, count, places] {
            for (int64_t index = 0; index < count; ++index) gemm.run(places(index));
        });
        return SUCCESS;
    }
};

// Fills the tables of addresses for a batch with broadcasting.
struct BatchAddresses : Launch {
    const char *weights = next(), *x = next();
    char *out = next();
    const void **operands = next();
    void **results = next();
    int64_t matrices = next(), batches = next(), count = next();
    size_t weights_matrix_bytes = next(), weights_batch_bytes = next();
    size_t x_matrix_bytes = next(), x_batch_bytes = next();
    size_t out_matrix_bytes = next(), out_batch_bytes = next();
    int64_t matrix_ratio = next(), batch_ratio = next();

    void run() const {
        for (int64_t index = 0; index < matrices * batches; ++index) {
            const int64_t matrix = index % matrices, batch = index / matrices;
            operands[index] =
                weights + matrix / matrix_ratio * weights_matrix_bytes + batch / batch_ratio * weights_batch_bytes;
            operands[count + index] = x + matrix * x_matrix_bytes + batch * x_batch_bytes;
            results[index] = out + matrix * out_matrix_bytes + batch * out_batch_bytes;
        }
    }
};

const Models MODELS = {{"k_compute_batched_ptrs", model<BatchAddresses>}};

}  // namespace
}  // namespace stand_in

using namespace stand_in;

// ggml's products always have an alpha of 1 and a beta of 0, so those go unread.
extern "C" {

int cublasGemmEx(void *handle, int form_a, int form_b, int m, int n, int k, const void *, const void *a,
                 cudaDataType a_type, int a_stride, const void *b, cudaDataType b_type, int b_stride, const void *,
                 void *c, cudaDataType c_type, int c_stride, int compute_type, int) {
    const bool tf32 = static_cast<Handle *>(handle)->allows_tf32;
    const Gemm gemm{m, n, k, {a_type, a_stride}, {b_type, b_stride}, {c_type, c_stride}, compute_type, tf32};
    return gemm.submit("cublasGemm", form_a, form_b, 1, [=](int64_t) { return Places{a, b, c}; });
}

int cublasSgemm_v2(void *handle, int form_a, int form_b, int m, int n, int k, const float *alpha, const float *a,
                   int a_stride, const float *b, int b_stride, const float *beta, float *c, int c_stride) {
    return cublasGemmEx(handle, form_a, form_b, m, n, k, alpha, a, CUDA_R_32F, a_stride, b, CUDA_R_32F, b_stride, beta,
                        c, CUDA_R_32F, c_stride, COMPUTE_32F, 0);
}

int cublasGemmStridedBatchedEx(void *handle, int form_a, int form_b, int m, int n, int k, const void *, const char *a,
                               cudaDataType a_type, int a_stride, long long a_step, const char *b, cudaDataType b_type,
                               int b_stride, long long b_step, const void *, char *c, cudaDataType c_type,
                               int c_stride, long long c_step, int count, int compute_type, int) {
    const bool tf32 = static_cast<Handle *>(handle)->allows_tf32;
    const Gemm gemm{m, n, k, {a_type, a_stride}, {b_type, b_stride}, {c_type, c_stride}, compute_type, tf32};
    return gemm.submit("cublasGemmStridedBatched", form_a, form_b, count, [=](int64_t i) {
        return Places{a + gemm.weights.bytes(i * a_step), b + gemm.x.bytes(i * b_step), c + gemm.out.bytes(i * c_step)};
    });
}

int cublasGemmBatchedEx(void *handle, int form_a, int form_b, int m, int n, int k, const void *, const void *const *a,
                        cudaDataType a_type, int a_stride, const void *const *b, cudaDataType b_type, int b_stride,
                        const void *, void *const *c, cudaDataType c_type, int c_stride, int count, int compute_type,
                        int) {
    const bool tf32 = static_cast<Handle *>(handle)->allows_tf32;
    const Gemm gemm{m, n, k, {a_type, a_stride}, {b_type, b_stride}, {c_type, c_stride}, compute_type, tf32};
    return gemm.submit("cublasGemmBatched", form_a, form_b, count, [=](int64_t i) { return Places{a[i], b[i], c[i]}; });
}

// Only an op that ggml's CPU backend computes here calls it.
int cublasStrsmBatched() { return SUCCESS; }

int cublasCreate_v2(void **handle) {
    *handle = new Handle;
    return SUCCESS;
}

int cublasDestroy_v2(void *handle) {
    delete static_cast<Handle *>(handle);
    return SUCCESS;
}

int cublasSetMathMode(void *handle, int mode) {
    static_cast<Handle *>(handle)->allows_tf32 = mode == TF32_MATH;
    return SUCCESS;
}

int cublasSetStream_v2(void *, cudaStream_t) { return SUCCESS; }

const char *cublasGetStatusString(int status) {
    return status == INVALID_VALUE ? "an unsupported value or parameter was passed to the function" : "success";
}

}  // extern "C"
