// A piece is 16 consecutive values of a row, with zeros past its end. Here `w` and `x` hold floats.

typedef struct {
    float values[16];
} Piece;

FUNCTION Piece weight_piece(Bytes row, Bytes codebook, u32 piece, u32 k) {
    Piece result;
    for (u32 j = 0; j < 16; j += 4) four_weights(row, codebook, 16 * piece + j, k, result.values + j);
    return result;
}

FUNCTION Piece token_piece(Bytes row, u32 piece, u32 k) {
    Piece result;
    for (u32 j = 0; j < 16; j++) result.values[j] = 16 * piece + j < k ? GET(x, row, 16 * piece + j) : 0.0f;
    return result;
}

FUNCTION float dot_pieces(Piece a, Piece b) {
    float sum = 0.0f;
    for (u32 j = 0; j < 16; j++) sum += a.values[j] * b.values[j];
    return sum;
}
