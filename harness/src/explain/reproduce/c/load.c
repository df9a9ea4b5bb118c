static void *load(long offset, size_t len) {
    FILE *file = fopen(__FILE__ ".bin", "rb");
    void *data = malloc(len);
    require(file && fseek(file, offset, SEEK_SET) == 0 && fread(data, 1, len, file) == len, "no " __FILE__ ".bin");
    fclose(file);
    return data;
}
