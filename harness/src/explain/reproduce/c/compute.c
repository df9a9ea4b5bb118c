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
