// mul_mat/type=q4_0,m=8,n=1,k=32,broadcast_outer=2,data=normal
// It crashes on CPU_REPACK of ggml 0.25.3.
//
//   cc repack_fourth_dimension.c -o repro -I ggml/include -L build/bin -Wl,-rpath,build/bin -lggml -lggml-base -lm && ./repro
//
// It exits with 1 on a wrong value or a crash, with 0 if the result is right or the device declines the op, and
// with 2 if it cannot run. The right values were computed in f64, by no backend. Their limits allow for every
// shortcut that backends take: operands of 16 or 8 bits, and sums in f16.

#define _GNU_SOURCE
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifndef _WIN32
#include <dlfcn.h>
#endif

static void require(bool holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "cannot run: %s\n", what);
    exit(2);
}

static void on_crash(int number) {
    (void)number;
    _Exit(1);
}

// Loads plug-ins as llama.cpp does, from beside libggml.
static ggml_backend_dev_t find_device(const char *name, const char *plugin) {
    char folder[4096] = ".", path[8192];
#ifndef _WIN32
    Dl_info library;
    if (dladdr((void *)ggml_backend_load, &library) && strrchr(library.dli_fname, '/')) {
        snprintf(folder, sizeof folder, "%.*s", (int)(strrchr(library.dli_fname, '/') - library.dli_fname), library.dli_fname);
    }
#endif
    if (plugin) {
        snprintf(path, sizeof path, "%s/%s", folder, plugin);
        ggml_backend_load(path);
    } else {
        ggml_backend_load_all_from_path(folder);
    }
    require(ggml_backend_dev_by_name(name), "the build has no such device");
    return ggml_backend_dev_by_name(name);
}

static ggml_backend_t start(ggml_backend_dev_t device, int threads) {
    ggml_backend_t backend = ggml_backend_dev_init(device, NULL);
    require(backend, "the device does not start");
    void *set_threads = ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), "ggml_backend_set_n_threads");
    if (set_threads) ((ggml_backend_set_n_threads_t)set_threads)(backend, threads);
    const int crashes[] = {SIGABRT, SIGSEGV, SIGFPE, SIGILL};
    for (int i = 0; i < 4; i++) signal(crashes[i], on_crash);
    return backend;
}

// The room on each side of a tensor.
#define MARGIN 16384

static void place(struct ggml_tensor *t, ggml_backend_buffer_type_t type, bool is_weight) {
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(type, ggml_backend_buft_get_alloc_size(type, t) + 2 * MARGIN);
    require(buffer, "the device has no memory");
    if (is_weight) ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    ggml_backend_tensor_alloc(buffer, t, (char *)ggml_backend_buffer_get_base(buffer) + MARGIN);
}

static bool is_declined(ggml_backend_dev_t device, struct ggml_cgraph *graph) {
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        if (ggml_backend_dev_supports_op(device, ggml_graph_node(graph, i))) continue;
        printf("the device declines this %s\n", ggml_op_desc(ggml_graph_node(graph, i)));
        return true;
    }
    return false;
}

// Repeats the data until the tensor is full.
static void fill(struct ggml_tensor *t, const void *data, size_t len) {
    const size_t size = ggml_nbytes(t);
    char *bytes = malloc(size);
    for (size_t i = 0; i < size; i++) bytes[i] = ((const char *)data)[i % len];
    ggml_backend_tensor_set(t, bytes, 0, size);
    free(bytes);
}

static ggml_backend_buffer_type_t find_buffer_type(ggml_backend_dev_t device, const char *name) {
    void *list = ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), "ggml_backend_dev_get_extra_bufts");
    ggml_backend_buffer_type_t *types = list ? ((ggml_backend_dev_get_extra_bufts_t)list)(device) : NULL;
    while (types && *types && strcmp(ggml_backend_buft_name(*types), name) != 0) types++;
    require(types && *types, "the device has no such buffer type");
    return *types;
}

static void compute(ggml_backend_t backend, struct ggml_cgraph *graph, int times) {
    static ggml_gallocr_t allocator;
    if (!allocator) {
        allocator = ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend));
        require(ggml_gallocr_alloc_graph(allocator, graph), "the device has no memory");
    }
    while (times--) {
        if (ggml_backend_graph_compute(backend, graph) != GGML_STATUS_SUCCESS) exit(1);
    }
}

// A right value, or NaN for any; how far off it may be; and the RMS error that its row may have.
struct right {
    double value, limit, row_limit;
};

// Whether a tensor is wrong: in a value, in a row, or by a gain. The right values are repeated to its size.
static int check(struct ggml_tensor *t, const struct right *rights, size_t len, int64_t row_len, double gain_limit) {
    const int64_t count = ggml_nelements(t);
    void *bytes = malloc(ggml_nbytes(t));
    float *floats = t->type == GGML_TYPE_F32 ? bytes : malloc(count * sizeof(float));
    ggml_backend_tensor_get(t, bytes, 0, ggml_nbytes(t));
    if (t->type != GGML_TYPE_F32 && t->type != GGML_TYPE_I32) ggml_get_type_traits(t->type)->to_float(bytes, floats, count);

    long long wrong = 0, wrong_rows = 0;
    double along = 0, signal = 0;
    for (int64_t first = 0; first < count; first += row_len) {
        double squares = 0, room = 0;
        for (int64_t i = first; i < first + row_len && i < count; i++) {
            const struct right right = rights[i % (len / sizeof *rights)];
            if (isnan(right.value)) continue;
            const double got = t->type == GGML_TYPE_I32 ? (double)((int32_t *)bytes)[i] : floats[i];
            const double error = got == right.value ? 0 : got - right.value;
            const bool is_wrong = !(fabs(error) <= right.limit);
            if (is_wrong ? ++wrong <= 8 : i == 0) printf("[%lld] got %.9g, want %.9g +- %.3g\n", (long long)i, got, right.value, right.limit);
            squares += error * error;
            room = row_len * right.row_limit * right.row_limit;
            along += error * right.value / (right.limit * right.limit);
            signal += pow(right.value / right.limit, 2);
        }
        wrong_rows += squares > room;
    }
    const bool has_gain = fabs(along / signal) > gain_limit;
    printf("%lld of %lld values are wrong, and %lld rows as a whole\n", wrong, (long long)count, wrong_rows);
    if (has_gain) printf("got a gain of %.6f, want 1 +- %.3g\n", 1 + along / signal, gain_limit);
    if (floats != bytes) free(floats);
    free(bytes);
    return wrong || wrong_rows || has_gain;
}

static const unsigned char t_w_data[] = {
    96, 172, 209, 72, 9, 99, 96, 210, 160, 99, 62, 107, 76, 155, 204, 243, 141, 182, 132, 174, 142, 252, 149, 144, 186,
    215, 147, 128, 12, 69, 211, 173, 246, 2, 177, 57, 251, 46, 31, 84, 180, 76, 216, 149, 62, 80, 94, 81, 232, 78, 36,
    25, 118, 144, 83, 45, 205, 193, 140, 77, 203, 131, 17, 61, 189, 187, 97, 22, 198, 201, 29, 120, 255, 175, 133, 105,
    139, 217, 203, 85, 68, 196, 81, 46, 97, 140, 45, 224, 249, 65, 220, 47, 24, 252, 248, 128, 189, 236, 241, 21, 66,
    204, 53, 66, 175, 109, 73, 243, 222, 42, 90, 70, 154, 184, 216, 169, 60, 239, 105, 17, 36, 192, 206, 33, 246, 134,
    224, 175, 180, 94, 57, 113, 218, 12, 117, 55, 48, 54, 181, 49, 200, 170, 234, 243,
};
static const float t_x_data[] = {
    1.3055396f, -1.3288236f, -0.33289966f, 0.72161734f, 0.49173793f, 0.5257256f, -1.098072f, 0.05560661f, 0.32330593f,
    1.9868792f, 0.0792077f, 0.21478847f, 0.2935469f, 0.9420352f, -0.54745024f, 1.6751227f, -1.0800475f, -0.5170041f,
    2.2515128f, 0.10703744f, -0.27324942f, 0.1617719f, 1.4552599f, 0.8177661f, -0.09054574f, 0.00018500298f, 1.7548326f,
    0.13040067f, 1.7303065f, 0.5689106f, -1.6996489f, -2.0475073f, 0.8310863f, 0.31582654f, -0.7311054f, -1.274882f,
    -0.90564245f, 0.1713392f, 1.7386316f, 0.99729824f, -1.2587339f, -1.4117314f, -0.5228713f, -0.23239018f,
    -0.65015334f, -2.106444f, 1.2399164f, -0.0910479f, -0.17273992f, -0.3229095f, 0.37626964f, -0.13814437f,
    -0.80999595f, -0.12157339f, 0.2256772f, -0.54948527f, 0.2013361f, 0.68873966f, 1.7742051f, -0.30612707f,
    -0.21476203f, 0.23936744f, 0.71902734f, -0.61243916f,
};
static const int32_t t_out_data[] = {
    2145288109,
};
static const struct right t_out_right[] = {
    {2.25769399625392, 0.176, 0.26}, {-2.154977249924343, 0.266, 0.26}, {-1.4272965152094024, 0.28, 0.26},
    {2.112322481154589, 0.219, 0.26}, {3.286865277408616, 0.333, 0.26}, {1.6563065455130186, 0.323, 0.26},
    {-1.8955414701345568, 0.148, 0.26}, {7.482168899399426, 0.38, 0.26}, {1.6178674141701777, 0.172, 0.241},
    {-0.6789391110141878, 0.254, 0.241}, {1.2745385737325705, 0.276, 0.241}, {-2.1365274619884076, 0.219, 0.241},
    {0.6707872119814056, 0.305, 0.241}, {-3.190593036102655, 0.337, 0.241}, {0.7239155458919413, 0.136, 0.241},
    {-1.7763950907974504, 0.307, 0.241},
};

int main(void) {
    ggml_backend_dev_t device = find_device("CPU", NULL);
    ggml_backend_t backend = start(device, 2);
    ggml_backend_buffer_type_t memory = ggml_backend_dev_buffer_type(device);
    ggml_backend_buffer_type_t for_weights = find_buffer_type(device, "CPU_REPACK");

    struct ggml_context *ctx = ggml_init((struct ggml_init_params){4 << 20, NULL, true});
    struct ggml_tensor *t_w = ggml_new_tensor_4d(ctx, GGML_TYPE_Q4_0, 32, 8, 1, 1);
    struct ggml_tensor *t_x = ggml_new_tensor_4d(ctx, GGML_TYPE_F32, 32, 1, 1, 2);
    struct ggml_tensor *t_out = ggml_mul_mat(ctx, t_w, t_x);
    struct ggml_cgraph *graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, t_out);

    place(t_w, for_weights, true);
    place(t_x, memory, false);
    place(t_out, memory, false);
    if (is_declined(device, graph)) return 0;
    fill(t_w, t_w_data, sizeof t_w_data);
    fill(t_x, t_x_data, sizeof t_x_data);
    fill(t_out, t_out_data, sizeof t_out_data);

    int wrong = 0;
    compute(backend, graph, 1);
    wrong |= check(t_out, t_out_right, sizeof t_out_right, 8, 0.036164589101865686);
    return wrong;
}
