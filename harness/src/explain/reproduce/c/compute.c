static void compute(ggml_backend_t backend, struct ggml_cgraph *graph, int times) {
    require(ggml_gallocr_alloc_graph(ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend)), graph), "the device has no memory");
    while (times--) {
        if (ggml_backend_graph_compute(backend, graph) != GGML_STATUS_SUCCESS) exit(1);
    }
}
