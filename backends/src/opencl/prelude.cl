// What the kernels that are shared with CUDA need, in OpenCL C 1.2.

typedef char i8;
typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;

#define ENTRY __kernel __attribute__((reqd_work_group_size(LANES, 1, 1)))
#define FUNCTION static inline
#define GLOBAL __global
// SHARED declares a workgroup's memory, and LOCAL points into it.
#define SHARED __local
#define LOCAL __local
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define GROUP ((u32)get_group_id(0))
#define LANE ((u32)get_local_id(0))

#define float_bits as_uint
#define bits_float as_float
#define count_ones popcount
#define leading_zeros clz

// These two need no extension.
FUNCTION float half_to_float(u32 bits) {
    u16 stored = (u16)bits;
    return vload_half(0, (const half *)&stored);
}

FUNCTION u32 float_to_half(float value) {
    u16 stored;
    vstore_half_rte(value, 0, (half *)&stored);
    return stored;
}

#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
FUNCTION float add_halves(float a, float b) {
    half sum = (half)a + (half)b;
    return sum;
}
#else
// The device rounds both operands and their sum to f16, which is all that an f16 addition does.
FUNCTION float add_halves(float a, float b) {
    return half_to_float(float_to_half(half_to_float(float_to_half(a)) + half_to_float(float_to_half(b))));
}
#endif

// Adds the products of four pairs of signed bytes.
FUNCTION int dot_bytes(u32 a, u32 b, int sum) {
    int4 products = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
    return sum + products.x + products.y + products.z + products.w;
}
