// A piece is 16 consecutive values of a row, with zeros past its end. Here `w` and `x` hold floats.

alias Piece = mat4x4<f32>;

fn weight_piece(row: Row, piece: u32) -> Piece {
    let i = 16u * piece;
    return Piece(
        four_weights(row, i), four_weights(row, i + 4u), four_weights(row, i + 8u), four_weights(row, i + 12u),
    );
}

fn four_values(row: Row, i: u32) -> vec4<f32> {
    let wanted = i + vec4(0u, 1u, 2u, 3u);
    let at = min(wanted, vec4(p.k - 1u));
    let values = vec4(x_get(row, at.x), x_get(row, at.y), x_get(row, at.z), x_get(row, at.w));
    return select(vec4(0.0), values, wanted == at);
}

fn token_piece(row: Row, piece: u32) -> Piece {
    let i = 16u * piece;
    return Piece(four_values(row, i), four_values(row, i + 4u), four_values(row, i + 8u), four_values(row, i + 12u));
}

fn dot_pieces(a: Piece, b: Piece) -> f32 {
    return dot(a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3], vec4(1.0));
}
