// Reads `w` where it holds floats.

FUNCTION void four_weights(Bytes row, Bytes codebook, u32 i, u32 k, float *values) {
    for (u32 j = 0; j < 4; j++) values[j] = i + j < k ? GET(w, row, i + j) : 0.0f;
}
