#include "kernels/numbers.h"

#include "runtime/settings.h"

namespace stand_in {
namespace {

void keep_tf32_bits(float *values, int64_t count, uint32_t added) {
    for (int64_t i = 0; i < count; ++i) {
        const uint32_t bits = (read_as<uint32_t>(values + i) + added) & ~0x1fffu;
        if (!std::isnan(values[i])) values[i] = read_as<float>(&bits);
    }
}

}  // namespace

ggml_type float_type(const std::string &name) {
    if (name == "float") return GGML_TYPE_F32;
    if (name == "__half" || name == "__half2") return GGML_TYPE_F16;
    if (name == "__nv_bfloat16" || name == "__nv_bfloat162") return GGML_TYPE_BF16;
    give_up("knows no float type called", name.c_str());
}

void decode(ggml_type type, const void *from, float *to, int64_t count) {
    if (type == GGML_TYPE_F32) {
        std::memcpy(to, from, count * sizeof(float));
    } else if (type == GGML_TYPE_F16) {
        const Half *halves = static_cast<const Half *>(from);
        int64_t i = 0;
        for (; i + LANES <= count; i += LANES) store(to + i, _mm256_cvtph_ps(read_as<__m128i>(halves + i)));
        for (; i < count; ++i) to[i] = from_half(halves[i]);
    } else {
        ggml_get_type_traits(type)->to_float(from, to, count);
    }
}

void encode(ggml_type type, const float *from, void *to, int64_t count) {
    if (type == GGML_TYPE_F32) {
        std::memcpy(to, from, count * sizeof(float));
    } else if (type == GGML_TYPE_F16) {
        std::transform(from, from + count, static_cast<Half *>(to), to_half);
    } else {
        ggml_fp32_to_bf16_row_ref(from, static_cast<ggml_bf16_t *>(to), count);
    }
}

void round_to(ggml_type type, float *values, int64_t count) {
    Floats encoded(count);
    encode(type, values, encoded.data(), count);
    decode(type, encoded.data(), values, count);
}

void truncate_to_tf32(float *values, int64_t count) { keep_tf32_bits(values, count, 0); }
void round_to_tf32(float *values, int64_t count) { keep_tf32_bits(values, count, 0x1000); }

bool require_aligned(const void *address, size_t bytes) {
    const bool is_aligned = reinterpret_cast<uintptr_t>(address) % bytes == 0;
    if (!is_aligned) fault(cudaErrorMisalignedAddress, "a kernel loads several values at once from an odd address");
    return is_aligned;
}

void parallel_for(int64_t count, int64_t work, const std::function<void(int64_t)> &body) {
#pragma omp parallel if (count > 1 && work > 1 << 22)
    {
        const unsigned mode = _MM_GET_FLUSH_ZERO_MODE();
        _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
#pragma omp for schedule(guided)
        for (int64_t index = 0; index < count; ++index) body(index);
        _MM_SET_FLUSH_ZERO_MODE(mode);
    }
}

}  // namespace stand_in
