// A piece is 16 consecutive values of a row. Here `w` holds blocks, and `x` what quantize.wgsl wrote.

struct Piece {
    codes: vec4<u32>,
    scale: f32,
    // The offset of weights, or the sum of activations: the product needs the product of the two.
    offset: f32,
}

fn weight_piece(row: Row, piece: u32) -> Piece {
    let b = block_of(row, 16u * piece);
    let i = 16u * piece % w_LEN;
    let factors = scale(b, i);
    return Piece(vec4(codes(b, i), codes(b, i + 4u), codes(b, i + 8u), codes(b, i + 12u)), factors.x, factors.y);
}

fn token_piece(row: Row, piece: u32) -> Piece {
    let at = 6u * piece;
    let words = vec4(x_get_int(row, at), x_get_int(row, at + 1u), x_get_int(row, at + 2u), x_get_int(row, at + 3u));
    return Piece(words, x_get(row, at + 4u), x_get(row, at + 5u));
}

fn dot_pieces(a: Piece, b: Piece) -> f32 {
    let low = dot4I8Packed(a.codes.x, b.codes.x) + dot4I8Packed(a.codes.y, b.codes.y);
    let high = dot4I8Packed(a.codes.z, b.codes.z) + dot4I8Packed(a.codes.w, b.codes.w);
    return a.scale * b.scale * f32(low + high) + a.offset * b.offset;
}
