// The roundings and loops that the models share.
#pragma once

#include <ggml.h>
#include <immintrin.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "runtime/launch.h"

namespace stand_in {

using Floats = std::vector<float>;
using Half = uint16_t;
using Lanes = __m256;
constexpr int LANES = 8;

template <class T> T read_as(const void *bytes) {
    T value;
    std::memcpy(&value, bytes, sizeof value);
    return value;
}

inline Half to_half(float x) { return _cvtss_sh(x, _MM_FROUND_TO_NEAREST_INT); }
inline float from_half(Half x) { return _cvtsh_ss(x); }
inline float round_half(float x) { return from_half(to_half(x)); }
inline Lanes round_half(Lanes x) { return _mm256_cvtph_ps(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }

inline Lanes load(const float *values) { return _mm256_loadu_ps(values); }
inline void store(float *values, Lanes x) { _mm256_storeu_ps(values, x); }

inline float total(Lanes x) {
    const __m128 four = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    const __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

inline float dot(const float *a, const float *b, int64_t count) {
    Lanes even{}, odd{};
    int64_t i = 0;
    for (; i + 2 * LANES <= count; i += 2 * LANES) {
        even += load(a + i) * load(b + i);
        odd += load(a + i + LANES) * load(b + i + LANES);
    }
    float sum = total(even + odd);
    for (; i < count; ++i) sum += a[i] * b[i];
    return sum;
}

inline int64_t divide_up(int64_t count, int64_t step) { return (count + step - 1) / step; }

// ggml's type for the C++ type that a kernel is instantiated with, be it one value or a pair.
ggml_type float_type(const std::string &name);

// Between f32 and any type, or any float type.
void decode(ggml_type type, const void *from, float *to, int64_t count);
void encode(ggml_type type, const float *from, void *to, int64_t count);
void round_to(ggml_type type, float *values, int64_t count);

// Tensor cores keep 10 bits of an f32's fraction. They ignore the others, unless the value is rounded first.
void truncate_to_tf32(float *values, int64_t count);
void round_to_tf32(float *values, int64_t count);

// Kills the kernel unless a load of so many bytes may start there.
bool require_aligned(const void *address, size_t bytes);

// Calls the body with each index, on all cores if `work` multiply-adds are worth waking them for.
// ggml compiles its kernels for fast math, so results below f32's normal range become zero.
void parallel_for(int64_t count, int64_t work, const std::function<void(int64_t)> &body);

}  // namespace stand_in
