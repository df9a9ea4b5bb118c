// The product for few tokens: eight lanes share each of eight rows of `w`, and meet one row of `x`.
//
// The grid runs over those groups of rows, and then over the rows of `out`. With `ids`, each row of `out` has its
// own matrix of `w`. `bias` and `addend` are added to the result.

fn run(group: vec4<u32>, lane: u32) {
    let i = 8u * group.x + lane / 8u;
    var matrix = group.z / p.broadcast;
    if p.has_ids != 0u {
        matrix = ids_get_int(ids_row(group.z, 0u, 0u), group.y);
    }
    // Rows past the last repeat it, and are not stored.
    let weights = w_row(min(i, p.m - 1u), matrix, group.w / p.broadcast_outer);
    let token = x_row(group.y, group.z, group.w);
    var sum = 0.0;
    for (var piece = lane % 8u; 16u * piece < p.k; piece += 8u) {
        sum = accumulate(vec4(sum), vec4(dot_pieces(weight_piece(weights, piece), token_piece(token, piece)))).x;
    }
    partials[lane] = sum;
    workgroupBarrier();
    if lane % 8u != 0u || i >= p.m {
        return;
    }
    for (var other = 1u; other < 8u; other++) {
        sum = accumulate(vec4(sum), vec4(partials[lane + other])).x;
    }
    if p.has_bias != 0u {
        sum += bias_get(bias_row(0u, 0u, 0u), i);
    }
    if p.has_addend != 0u {
        sum += addend_get(addend_row(group.y, group.z, group.w), i);
    }
    out_set(out_row(group.y, group.z, group.w), i, sum);
}
