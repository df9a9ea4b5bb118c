// Sums each token's rows of `parts [k, used, n]`, times its `weights [used, n]`. A lane takes one value of `out`.

fn run(group: vec4<u32>, lane: u32) {
    let i = group.x * LANES + lane;
    if i >= p.k {
        return;
    }
    var sum = 0.0;
    for (var place = 0u; place < p.used; place++) {
        sum += weights_get(weights_row(group.y, 0u, 0u), place) * parts_get(parts_row(place, group.y, 0u), i);
    }
    out_set(out_row(group.y, 0u, 0u), i, sum);
}
