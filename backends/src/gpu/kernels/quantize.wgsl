// Quantizes the rows of `x` to 8 bits. A block of 32 takes twelve words of `out`, six for each half: 16 codes, the
// scale, and the sum of the values that the codes stand for. The last two are f32, so no magnitude overflows.
//
// A lane takes one block of the row that the rest of the grid names.

fn four_values(row: Row, i: u32) -> vec4<f32> {
    return vec4(x_get(row, i), x_get(row, i + 1u), x_get(row, i + 2u), x_get(row, i + 3u));
}

fn run(group: vec4<u32>, lane: u32) {
    let block = group.x * LANES + lane;
    if block >= p.blocks {
        return;
    }
    let source = x_row(group.y, group.z, group.w);
    let row = out_row(group.y, group.z, group.w);
    var largest = 0.0;
    for (var i = 0u; i < 32u; i++) {
        largest = max(largest, abs(x_get(source, 32u * block + i)));
    }
    let scale = largest / 127.0;
    let inverse = select(0.0, 127.0 / largest, largest > 1e-30);
    for (var piece = 2u * block; piece < 2u * block + 2u; piece++) {
        var total = 0;
        for (var j = 0u; j < 4u; j++) {
            let codes = vec4<i32>(round(four_values(source, 16u * piece + 4u * j) * inverse));
            total += codes.x + codes.y + codes.z + codes.w;
            out_set_int(row, 6u * piece + j, pack4xI8(codes));
        }
        out_set(row, 6u * piece + 4u, scale);
        out_set(row, 6u * piece + 5u, scale * f32(total));
    }
}
