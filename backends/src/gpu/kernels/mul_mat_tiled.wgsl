// The product for many tokens. A workgroup decodes 32 values of 32 rows and of 32 tokens into shared memory at a
// time, and each lane sums a block of 4 by 4 outputs in registers.
//
// The grid runs over tiles of rows, tiles of tokens, and the matrices of `out`. With `members`, which
// group_by_expert.wgsl wrote, it runs over experts instead of matrices, and a tile's tokens are those listed.

const TILE = 32u;

// Two pieces of each row and token.
var<workgroup> tile_w: array<Piece, LANES>;
var<workgroup> tile_x: array<Piece, LANES>;

// The row of `x` and of `out` that a column of the product stands for.
fn locate(group: vec4<u32>, column: u32) -> vec3<u32> {
    if p.has_members == 0u {
        return vec3(column, group.zw);
    }
    let member = members_get_int(members_row(group.z, 0u, 0u), 1u + column);
    return vec3(member % p.rows, member / p.rows, 0u);
}

fn run(group: vec4<u32>, lane: u32) {
    var columns = p.rows;
    if p.has_members != 0u {
        columns = members_get_int(members_row(group.z, 0u, 0u), 0u);
    }
    let first = TILE * group.xy;
    if first.y >= columns {
        return;
    }
    // Rows and tokens past the last repeat it, and are not stored.
    let weights = w_row(min(first.x + lane % TILE, p.m - 1u), group.z / p.broadcast, group.w / p.broadcast_outer);
    let loaded = locate(group, min(first.y + lane % TILE, columns - 1u));
    let token = x_row(loaded.x, loaded.y, loaded.z);
    let own = 4u * vec2(lane % 8u, lane / 8u);
    let is_needed = first.x + own.x < p.m && first.y + own.y < columns;

    var sums = array<vec4<f32>, 4>();
    for (var piece = 0u; 16u * piece < p.k; piece += 2u) {
        tile_w[lane] = weight_piece(weights, piece + lane / TILE);
        tile_x[lane] = token_piece(token, piece + lane / TILE);
        workgroupBarrier();
        for (var half = 0u; is_needed && half < LANES; half += TILE) {
            let at = half + own.x;
            let a = array(tile_w[at], tile_w[at + 1u], tile_w[at + 2u], tile_w[at + 3u]);
            for (var j = 0u; j < 4u; j++) {
                let b = tile_x[half + own.y + j];
                let terms = vec4(dot_pieces(a[0], b), dot_pieces(a[1], b), dot_pieces(a[2], b), dot_pieces(a[3], b));
                sums[j] = accumulate(sums[j], terms);
            }
        }
        workgroupBarrier();
    }

    for (var j = 0u; j < 4u && first.y + own.y + j < columns; j++) {
        let at = locate(group, first.y + own.y + j);
        for (var i = first.x + own.x; i < min(first.x + own.x + 4u, p.m); i++) {
            var sum = sums[j][i % 4u];
            if p.has_bias != 0u {
                sum += bias_get(bias_row(0u, 0u, 0u), i);
            }
            if p.has_addend != 0u {
                sum += addend_get(addend_row(at.x, at.y, at.z), i);
            }
            out_set(out_row(at.x, at.y, at.z), i, sum);
        }
    }
}
