// Decodes rows of `w` into the floats of `out`. `ids [rows, matrices]` may name the row to read in each matrix.
//
// A lane takes four values of the row of `out` that the rest of the grid names.

fn run(group: vec4<u32>, lane: u32) {
    let i = 4u * (group.x * LANES + lane);
    if i >= p.k {
        return;
    }
    var wanted = group.y;
    if p.has_ids != 0u {
        wanted = ids_get_int(ids_row(group.z, 0u, 0u), group.y);
    }
    let values = four_weights(w_row(wanted, group.z, group.w), i);
    let row = out_row(group.y, group.z, group.w);
    for (var j = 0u; j < min(4u, p.k - i); j++) {
        out_set(row, i + j, values[j]);
    }
}
