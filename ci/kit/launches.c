// Preloaded, this logs which kernels and cuBLAS routines ggml's CUDA backend calls, and passes every call on.
//
// Each process appends its first launch of each kernel to the file that CONFORM_LAUNCHES names, as the stand-in in
// ci/cuda writes them: name, grid, block and shared bytes, between tabs. It needs no CUDA header and no profiler.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <search.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { unsigned x, y, z; } Dim3;

// A kernel, by the address of its host stub or by its handle.
typedef struct { const void *key; const char *symbol; } Kernel;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *kernels, *logged;

// The library that registered the kernels. It was opened locally, so RTLD_NEXT would not see the runtime under it.
static void *backend;
#define NEXT(function) ((__typeof__(&function))dlsym(backend, #function))

static int by_key(const void *a, const void *b) {
    const char *left = ((const Kernel *)a)->key, *right = ((const Kernel *)b)->key;
    return (left > right) - (left < right);
}

static int by_text(const void *a, const void *b) {
    return strcmp(a, b);
}

static const char *symbol_of(const void *key) {
    pthread_mutex_lock(&lock);
    Kernel **found = tfind(&(Kernel){key, NULL}, &kernels, by_key);
    const char *symbol = found ? (*found)->symbol : "unregistered";
    pthread_mutex_unlock(&lock);
    return symbol;
}

static void set_symbol(const void *key, const char *symbol) {
    Kernel *kernel = malloc(sizeof *kernel);
    *kernel = (Kernel){key, symbol};
    pthread_mutex_lock(&lock);
    tsearch(kernel, &kernels, by_key);
    pthread_mutex_unlock(&lock);
}

static bool is_first(const char *text) {
    pthread_mutex_lock(&lock);
    bool is_new = !tfind(text, &logged, by_text);
    if (is_new) tsearch(strdup(text), &logged, by_text);
    pthread_mutex_unlock(&lock);
    return is_new;
}

// The file is closed at once, so that the line outlives a launch that kills the process.
static void append(const char *name, Dim3 grid, Dim3 block, size_t shared) {
    const char *path = getenv("CONFORM_LAUNCHES");
    FILE *file = path ? fopen(path, "a") : NULL;
    if (!file) return;
    fprintf(file, "%s\t%u,%u,%u\t%u,%u,%u\t%zu\n", name, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared);
    fclose(file);
}

// Cuts `void family<(cast)parameter>(arguments)` down to `family<(cast)parameter>`.
static char *bare_name(char *declaration) {
    char *name = declaration + (strncmp(declaration, "void ", 5) == 0 ? 5 : 0);
    char *end = name;
    for (int depth = 0; *end && (*end != '(' || depth > 0); ++end) depth += (*end == '<') - (*end == '>');
    *end = 0;
    return name;
}

static void log_kernel(const void *kernel, Dim3 grid, Dim3 block, size_t shared) {
    const char *symbol = symbol_of(kernel);
    if (!is_first(symbol)) return;
    char *(*demangle)(const char *, char *, size_t *, int *) = dlsym(backend, "__cxa_demangle");
    char *declaration = demangle ? demangle(symbol, NULL, NULL, NULL) : NULL;
    append(declaration ? bare_name(declaration) : symbol, grid, block, shared);
    free(declaration);
}

void __cudaRegisterFunction(void **module, const void *stub, char *function, const char *symbol, int threads,
                            void *thread, void *block, void *block_size, void *grid_size, int *warp) {
    Dl_info owner;
    if (!backend && dladdr(stub, &owner)) backend = dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    set_symbol(stub, symbol);
    NEXT(__cudaRegisterFunction)(module, stub, function, symbol, threads, thread, block, block_size, grid_size, warp);
}

// From CUDA 13 on, <<< >>> launches by a handle, which it gets here.
int __cudaGetKernel(void **handle, const void *stub) {
    int status = NEXT(__cudaGetKernel)(handle, stub);
    if (status == 0) set_symbol(*handle, symbol_of(stub));
    return status;
}

#define LAUNCHER(function)                                                                                   \
    int function(const void *kernel, Dim3 grid, Dim3 block, void **arguments, size_t shared, void *stream) { \
        log_kernel(kernel, grid, block, shared);                                                             \
        return NEXT(function)(kernel, grid, block, arguments, shared, stream);                               \
    }
LAUNCHER(__cudaLaunchKernel)
LAUNCHER(cudaLaunchKernel)
LAUNCHER(cudaLaunchCooperativeKernel)

// The start of cudaLaunchConfig_t.
typedef struct { Dim3 grid, block; size_t shared; } Geometry;

int cudaLaunchKernelExC(const Geometry *geometry, const void *kernel, void **arguments) {
    log_kernel(kernel, geometry->grid, geometry->block, geometry->shared);
    return NEXT(cudaLaunchKernelExC)(geometry, kernel, arguments);
}

// Of cudaDataType and cublasComputeType_t.
enum { F32 = 0, F16 = 2, BF16 = 14, COMPUTE_F16 = 64, COMPUTE_F32 = 68 };

static const char *type_name(int type) {
    return type == F32 ? "f32" : type == F16 ? "f16" : type == BF16 ? "bf16" : "other";
}

static void log_product(const char *routine, int weights, int out, int compute, Dim3 size, unsigned k) {
    char name[128];
    snprintf(name, sizeof name, "%s<%s, %s, compute %s>", routine, type_name(weights), type_name(out),
             compute == COMPUTE_F16 ? "f16" : "f32");
    if (is_first(name)) append(name, size, (Dim3){k, 1, 1}, 0);
}

// What every routine's list starts with.
#define SHAPE_PARAMETERS void *handle, int op_a, int op_b, int m, int n, int k, void *alpha
#define SHAPE handle, op_a, op_b, m, n, k, alpha

int cublasGemmEx(SHAPE_PARAMETERS, void *a, int type_a, int lda, void *b, int type_b, int ldb, void *beta,
                 void *c, int type_c, int ldc, int compute, int algorithm) {
    log_product("cublasGemm", type_a, type_c, compute, (Dim3){m, n, 1}, k);
    return NEXT(cublasGemmEx)(SHAPE, a, type_a, lda, b, type_b, ldb, beta, c, type_c, ldc, compute, algorithm);
}

int cublasGemmBatchedEx(SHAPE_PARAMETERS, void *a, int type_a, int lda, void *b, int type_b, int ldb, void *beta,
                        void *c, int type_c, int ldc, int count, int compute, int algorithm) {
    log_product("cublasGemmBatched", type_a, type_c, compute, (Dim3){m, n, count}, k);
    return NEXT(cublasGemmBatchedEx)(SHAPE, a, type_a, lda, b, type_b, ldb, beta, c, type_c, ldc, count, compute,
                                     algorithm);
}

int cublasGemmStridedBatchedEx(SHAPE_PARAMETERS, void *a, int type_a, int lda, long long step_a,
                               void *b, int type_b, int ldb, long long step_b, void *beta,
                               void *c, int type_c, int ldc, long long step_c, int count, int compute, int algorithm) {
    log_product("cublasGemmStridedBatched", type_a, type_c, compute, (Dim3){m, n, count}, k);
    return NEXT(cublasGemmStridedBatchedEx)(SHAPE, a, type_a, lda, step_a, b, type_b, ldb, step_b, beta,
                                            c, type_c, ldc, step_c, count, compute, algorithm);
}

int cublasSgemm_v2(SHAPE_PARAMETERS, void *a, int lda, void *b, int ldb, void *beta, void *c, int ldc) {
    log_product("cublasGemm", F32, F32, COMPUTE_F32, (Dim3){m, n, 1}, k);
    return NEXT(cublasSgemm_v2)(SHAPE, a, lda, b, ldb, beta, c, ldc);
}

int cublasSgemmBatched(SHAPE_PARAMETERS, void *a, int lda, void *b, int ldb, void *beta, void *c, int ldc, int count) {
    log_product("cublasGemmBatched", F32, F32, COMPUTE_F32, (Dim3){m, n, count}, k);
    return NEXT(cublasSgemmBatched)(SHAPE, a, lda, b, ldb, beta, c, ldc, count);
}

int cublasSgemmStridedBatched(SHAPE_PARAMETERS, void *a, int lda, long long step_a, void *b, int ldb, long long step_b,
                              void *beta, void *c, int ldc, long long step_c, int count) {
    log_product("cublasGemmStridedBatched", F32, F32, COMPUTE_F32, (Dim3){m, n, count}, k);
    return NEXT(cublasSgemmStridedBatched)(SHAPE, a, lda, step_a, b, ldb, step_b, beta, c, ldc, step_c, count);
}
