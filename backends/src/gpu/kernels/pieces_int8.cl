// A piece is 16 consecutive values of a row. Here `w` holds blocks, and `x` what quantize.cl wrote.

typedef struct {
    u32 codes[4];
    // The offset of weights, or the sum of activations: the product needs the product of the two.
    float scale, offset;
} Piece;

FUNCTION Piece weight_piece(Bytes row, Bytes codebook, u32 piece, u32 k) {
    Bytes b = block_of(row, 16 * piece);
    u32 i = 16 * piece % w_LEN;
    Factors factors = SCALE(b, i);
    Piece result = {{0}, factors.scale, factors.offset};
    for (u32 j = 0; j < 4; j++) result.codes[j] = CODES(b, codebook, i + 4 * j);
    return result;
}

FUNCTION Piece token_piece(Bytes row, u32 piece, u32 k) {
    return ((GLOBAL const Piece *)row)[piece];
}

FUNCTION float dot_pieces(Piece a, Piece b) {
    int sum = 0;
    for (u32 j = 0; j < 4; j++) sum = dot_bytes(a.codes[j], b.codes[j], sum);
    return a.scale * b.scale * sum + a.offset * b.offset;
}
