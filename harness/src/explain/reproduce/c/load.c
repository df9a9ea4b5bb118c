// What it gives holds until the next call.
static void *load(long offset, size_t len) {
    static void *data;
    FILE *file = fopen(__FILE__ ".bin", "rb");
    data = realloc(data, len);
    require(file && fseek(file, offset, SEEK_SET) == 0 && fread(data, 1, len, file) == len, "no " __FILE__ ".bin");
    fclose(file);
    return data;
}
