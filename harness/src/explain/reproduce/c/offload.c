// The scheduler sends the weights to the device. Left to itself, it would compute a small batch on the CPU.
static ggml_backend_sched_t schedule(ggml_backend_t backend, struct ggml_cgraph *graph) {
    ggml_backend_t backends[] = {backend, ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL)};
    ggml_backend_sched_t scheduler = ggml_backend_sched_new(backends, NULL, 2, 1024, false, true);
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        struct ggml_tensor *node = ggml_graph_node(graph, i);
        if (!node->buffer && !node->view_src) ggml_backend_sched_set_tensor_backend(scheduler, node, backend);
    }
    require(ggml_backend_sched_alloc_graph(scheduler, graph), "the device has no memory");
    return scheduler;
}

static void compute_offloaded(ggml_backend_t backend, struct ggml_cgraph *graph, int times) {
    static ggml_backend_sched_t scheduler;
    if (!scheduler) scheduler = schedule(backend, graph);
    while (times--) {
        if (ggml_backend_sched_graph_compute(scheduler, graph) != GGML_STATUS_SUCCESS) exit(1);
    }
}
