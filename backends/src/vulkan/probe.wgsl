// Counts to `wanted`, with a branch on a value that keeps the compiler from finding the count itself.

fn run(group: vec4<u32>, lane: u32) {
    var count = 0u;
    for (var odd = 1u; count < p.wanted && odd != 0u; odd = odd * odd + 2u * count) {
        count++;
    }
    out_set_int(out_row(0u, 0u, 0u), 0u, count);
}
