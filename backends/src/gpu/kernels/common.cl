// The start of every kernel, after the host's definitions and the prelude of OpenCL or CUDA.
//
// Each .cl file here mirrors the .wgsl file of its name, whose header says what its tensors and its grid are.

// Stands for minus infinity, which a fast-math compiler need not keep.
#define LOWEST -3.0e38f

typedef GLOBAL const u8 *Bytes;
typedef GLOBAL u8 *WritableBytes;

typedef struct {
    u32 x, y, z, w;
} Index;

// In bytes.
typedef struct {
    u64 strides[3], start;
} View;

typedef struct {
    Index grid;
    FIELDS
} Parameters;

#define KERNEL ENTRY void run(const Parameters p TENSORS)

FUNCTION Index group_index(Index grid) {
    u32 row = GROUP / grid.x, matrix = row / grid.y;
    Index index = {GROUP % grid.x, row % grid.y, matrix % grid.z, matrix / grid.z};
    return index;
}

FUNCTION u32 float_to_bf16(float value) {
    u32 bits = float_bits(value);
    return (bits + 0x7FFFu + ((bits >> 16) & 1u)) >> 16;
}

FUNCTION float load(Bytes row, u32 i, u32 bytes, u32 is_bf16) {
    if (bytes == 4) return ((GLOBAL const float *)row)[i];
    u32 bits = ((GLOBAL const u16 *)row)[i];
    return is_bf16 ? bits_float(bits << 16) : half_to_float(bits);
}

FUNCTION void store(WritableBytes row, u32 i, float value, u32 bytes, u32 is_bf16) {
    if (bytes == 4) {
        ((GLOBAL float *)row)[i] = value;
    } else {
        ((GLOBAL u16 *)row)[i] = (u16)(is_bf16 ? float_to_bf16(value) : float_to_half(value));
    }
}

// These take the name of a tensor. An integer of 64 bits is read by its low half.
#define ROW(t, i1, i2, i3) (t + p.t.start + (i1) * p.t.strides[0] + (i2) * p.t.strides[1] + (i3) * p.t.strides[2])
#define GET(t, row, i) load(row, i, t##_BYTES, t##_BF16)
#define SET(t, row, i, value) store(row, i, value, t##_BYTES, t##_BF16)
#define GET_INT(t, row, i) (((GLOBAL const u32 *)(row))[(u64)(i) * (t##_BYTES / 4)])
#define SET_INT(row, i, value) (((GLOBAL u32 *)(row))[i] = (value))

// Adds in the type of the target's accumulator.
FUNCTION float accumulate(float sum, float term) {
    return F16_SUMS ? add_halves(sum, term) : sum + term;
}

FUNCTION float clamped(float value, float low, float high) {
    return fmin(fmax(value, low), high);
}

FUNCTION float sigmoid(float x) {
    return 1.0f / (1.0f + exp(fmin(-x, 88.0f)));
}

FUNCTION float softplus(float x) {
    return x > 20.0f ? x : log(1.0f + exp(x));
}

// The weight of a logit in a softmax whose largest logit is `top`.
FUNCTION float weight_of(float logit, float top) {
    return logit > LOWEST ? exp(logit - top) : 0.0f;
}

// ALiBi's factor on the mask.
FUNCTION float slope_of(float max_bias, u32 heads, u32 head) {
    u32 first = 1u << (31 - leading_zeros(heads));
    u32 half_steps = head < first ? 2 * head + 2 : 2 * (head - first) + 1;
    return max_bias == 0.0f ? 1.0f : exp2(-max_bias * (float)half_steps / (float)(2 * first));
}

FUNCTION float combined(LOCAL const float *values, u32 stride, bool is_max) {
    float result = values[0];
    for (u32 i = 1; i < 8; i++) result = is_max ? fmax(result, values[i * stride]) : result + values[i * stride];
    return result;
}

// Every lane of the workgroup calls this, and gets the result. `partials` has a place for each.
FUNCTION float reduce(LOCAL float *partials, float value, bool is_max) {
    partials[LANE] = value;
    BARRIER;
    if (LANE < 8) partials[LANE] = combined(partials + LANE, 8, is_max);
    BARRIER;
    float result = combined(partials, 1, is_max);
    BARRIER;
    return result;
}

FUNCTION float sum_of_lanes(LOCAL float *partials, float value) {
    return reduce(partials, value, false);
}

FUNCTION float max_of_lanes(LOCAL float *partials, float value) {
    return reduce(partials, value, true);
}
