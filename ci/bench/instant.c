// A ggml plug-in whose device answers at once, so that only the host's work is timed.
//
// The first time it meets a graph it has the CPU compute it, and keeps the results in the folder $ANSWERS. From then on it
// only copies them back.
#include <ggml-backend-impl.h>
#include <ggml-cpu.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct ggml_backend_device device;
static enum ggml_status (*compute_on_cpu)(ggml_backend_t, struct ggml_cgraph *);

static uint64_t mixed(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15u;
    return hash ^ hash >> 32;
}

// Four lanes keep up with memory.
static uint64_t with_bytes(uint64_t hash, const void *start, size_t len) {
    uint64_t lanes[4] = {hash, 1, 2, len}, words[4];
    for (size_t at = 0; at < len; at += sizeof words) {
        if (len - at >= sizeof words) memcpy(words, (const char *)start + at, sizeof words);
        else memcpy(memset(words, 0, sizeof words), (const char *)start + at, len - at);
        for (int lane = 0; lane < 4; lane++) lanes[lane] = mixed(lanes[lane], words[lane]);
    }
    return mixed(mixed(mixed(lanes[0], lanes[1]), lanes[2]), lanes[3]);
}

static uint64_t with_form(uint64_t hash, const struct ggml_tensor *tensor) {
    hash = mixed(mixed(mixed(hash, tensor->op), tensor->type), tensor->view_offs);
    hash = with_bytes(with_bytes(hash, tensor->ne, sizeof tensor->ne), tensor->nb, sizeof tensor->nb);
    return with_bytes(hash, tensor->op_params, sizeof tensor->op_params);
}

static uint64_t identity(struct ggml_cgraph *graph) {
    uint64_t hash = 0;
    for (int index = 0; index < ggml_graph_n_nodes(graph); index++) {
        const struct ggml_tensor *node = ggml_graph_node(graph, index);
        hash = with_form(hash, node);
        for (int slot = 0; slot < GGML_MAX_SRC; slot++) {
            const struct ggml_tensor *source = node->src[slot];
            if (source) hash = with_form(mixed(hash, slot), source);
            if (source && source->op == GGML_OP_NONE) hash = with_bytes(hash, source->data, ggml_nbytes(source));
        }
    }
    return hash;
}

static bool computes(const struct ggml_tensor *node) {
    return node->op != GGML_OP_VIEW && node->op != GGML_OP_RESHAPE && node->op != GGML_OP_PERMUTE && node->op != GGML_OP_TRANSPOSE;
}

static enum ggml_status compute(ggml_backend_t backend, struct ggml_cgraph *graph) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%016llx", getenv("ANSWERS"), (unsigned long long)identity(graph));
    FILE *known = fopen(path, "rb");
    enum ggml_status status = known ? GGML_STATUS_SUCCESS : compute_on_cpu(backend, graph);
    FILE *file = known ? known : fopen(path, "wb");
    if (!file) return GGML_STATUS_FAILED;
    for (int index = 0; index < ggml_graph_n_nodes(graph); index++) {
        struct ggml_tensor *node = ggml_graph_node(graph, index);
        size_t len = computes(node) ? ggml_nbytes(node) : 0;
        if ((known ? fread(node->data, 1, len, file) : fwrite(node->data, 1, len, file)) != len) status = GGML_STATUS_FAILED;
    }
    return fclose(file) ? GGML_STATUS_FAILED : status;
}

static ggml_backend_t start(ggml_backend_dev_t own, const char *parameters) {
    ggml_backend_t backend = ggml_backend_cpu_init();
    compute_on_cpu = backend->iface.graph_compute;
    backend->iface.graph_compute = compute;
    backend->device = own;
    return backend;
}

static const char *device_name(ggml_backend_dev_t own) { return "INSTANT0"; }
static const char *registry_name(ggml_backend_reg_t own) { return "INSTANT"; }
static size_t count(ggml_backend_reg_t own) { return 1; }
static ggml_backend_dev_t only_device(ggml_backend_reg_t own, size_t index) { return &device; }

ggml_backend_reg_t ggml_backend_init(void) {
    static struct ggml_backend_reg registry = {GGML_BACKEND_API_VERSION, {registry_name, count, only_device, NULL}, NULL};
    device = *ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
    device.iface.get_name = device_name;
    device.iface.init_backend = start;
    device.reg = &registry;
    return &registry;
}
