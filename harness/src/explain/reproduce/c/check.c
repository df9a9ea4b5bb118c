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
