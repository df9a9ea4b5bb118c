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
