static ggml_backend_buffer_type_t find_buffer_type(ggml_backend_dev_t device, const char *name) {
    void *list = ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), "ggml_backend_dev_get_extra_bufts");
    ggml_backend_buffer_type_t *types = list ? ((ggml_backend_dev_get_extra_bufts_t)list)(device) : NULL;
    while (types && *types && strcmp(ggml_backend_buft_name(*types), name) != 0) types++;
    require(types && *types, "the device has no such buffer type");
    return *types;
}
