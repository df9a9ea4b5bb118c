// Reads `w` where it holds floats.

// Weights `i` to `i + 3` of a row, and zeros past its end, where memory may hold NaN.
fn four_weights(row: Row, i: u32) -> vec4<f32> {
    let wanted = i + vec4(0u, 1u, 2u, 3u);
    let at = min(wanted, vec4(p.k - 1u));
    let values = vec4(w_get(row, at.x), w_get(row, at.y), w_get(row, at.z), w_get(row, at.w));
    return select(vec4(0.0), values, wanted == at);
}
