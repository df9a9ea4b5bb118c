// What the kernels that are shared with OpenCL need, in CUDA. NVRTC has no headers.

typedef signed char i8;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define ENTRY extern "C" __global__ __launch_bounds__(LANES)
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
// SHARED declares a workgroup's memory, and LOCAL points into it.
#define SHARED __shared__
#define LOCAL
#define BARRIER __syncthreads()
#define GROUP blockIdx.x
#define LANE threadIdx.x

#define float_bits __float_as_uint
#define bits_float __uint_as_float
#define count_ones __popc
#define leading_zeros __clz

#ifdef __CUDA_ARCH__
FUNCTION float half_to_float(u32 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((u16)bits));
    return value;
}

FUNCTION u32 float_to_half(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

FUNCTION float add_halves(float a, float b) {
    u16 sum;
    asm("add.f16 %0, %1, %2;" : "=h"(sum) : "h"((u16)float_to_half(a)), "h"((u16)float_to_half(b)));
    return half_to_float(sum);
}

// Adds the products of four pairs of signed bytes.
FUNCTION int dot_bytes(u32 a, u32 b, int sum) {
    int result;
    asm("dp4a.s32.s32 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(sum));
    return result;
}
#endif
