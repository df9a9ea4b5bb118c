// Bytes that no kernel may change, and what they were.
struct watch {
    struct ggml_tensor *bytes;
    char *before;
};

static struct watch start_watch(struct ggml_context *ctx, struct ggml_tensor *t, long start, size_t len) {
    struct watch watch = {ggml_new_tensor_1d(ctx, GGML_TYPE_I8, len), malloc(len)};
    watch.bytes->buffer = t->buffer;
    watch.bytes->data = (char *)t->data + start;
    if (start != 0) fill(watch.bytes, "\xef\x7f", 2);
    ggml_backend_tensor_get(watch.bytes, watch.before, 0, len);
    return watch;
}

static int has_changed(struct watch watch) {
    const size_t len = ggml_nbytes(watch.bytes);
    char *after = malloc(len);
    size_t changed = 0;
    ggml_backend_tensor_get(watch.bytes, after, 0, len);
    for (size_t i = 0; i < len; i++) changed += after[i] != watch.before[i];
    printf("got %zu changed bytes outside the result, want 0\n", changed);
    free(after);
    return changed > 0;
}
