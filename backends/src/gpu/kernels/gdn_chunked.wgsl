// The Gated DeltaNet scan in chunks, under scalar gates. The grid is that of gdn_recurrent.wgsl.
//
// A chunk reads the state once and updates it once. What its tokens do to one another follows from the products of
// their keys and queries, which the workgroup shares: each lane solves that triangular system for its row.

const CHUNK = 16u;

// For tokens s <= t at `CHUNK * t + s`: the decay from s to t, times key s dotted with key t and with query t.
var<workgroup> with_keys: array<f32, CHUNK * CHUNK>;
var<workgroup> with_queries: array<f32, CHUNK * CHUNK>;
// The decay from the start of the chunk through each token, and from after it to the end.
var<workgroup> from_start: array<f32, CHUNK>;
var<workgroup> to_end: array<f32, CHUNK>;

fn decay_over(group: vec4<u32>, first: u32, end: u32) -> f32 {
    var sum = 0.0;
    for (var token = first; token < end; token++) {
        sum += g_get(g_row(group.y, token, group.w), 0u);
    }
    return exp(max(sum, -200.0));
}

fn share_products(group: vec4<u32>, lane: u32, first: u32, end: u32) {
    let head = group.y % p.kv_heads;
    for (var at = lane; at < CHUNK * CHUNK; at += LANES) {
        let t = first + at / CHUNK;
        let s = first + at % CHUNK;
        if s <= t && t < end {
            var sums = vec2(0.0);
            for (var i = 0u; i < p.d; i++) {
                let later = vec2(k_get(k_row(head, t, group.w), i), q_get(q_row(head, t, group.w), i));
                sums += k_get(k_row(head, s, group.w), i) * later;
            }
            sums *= decay_over(group, s + 1u, t + 1u);
            with_keys[at] = sums.x;
            with_queries[at] = sums.y;
        }
    }
    if first + lane < end {
        from_start[lane] = decay_over(group, first, first + lane + 1u);
        to_end[lane] = decay_over(group, first + lane + 1u, end);
    }
}

fn advance_row(group: vec4<u32>, j: u32, first: u32, end: u32) {
    let head = group.y % p.kv_heads;
    let row = state_row(j, group.y, group.w);
    // The state times each token's key and query. Tokens past the last repeat it, and change nothing.
    var recalled = array<vec2<f32>, CHUNK>();
    for (var i = 0u; i < p.d; i++) {
        let value = state_get(row, i);
        for (var t = 0u; t < CHUNK; t++) {
            let token = min(first + t, end - 1u);
            recalled[t] += value * vec2(k_get(k_row(head, token, group.w), i), q_get(q_row(head, token, group.w), i));
        }
    }
    var deltas = array<f32, CHUNK>();
    for (var t = 0u; first + t < end; t++) {
        var sums = recalled[t] * from_start[t];
        for (var s = 0u; s < t; s++) {
            sums += deltas[s] * vec2(with_keys[CHUNK * t + s], with_queries[CHUNK * t + s]);
        }
        let value = v_get(v_row(group.y, first + t, group.w), j);
        deltas[t] = beta_get(beta_row(group.y, first + t, group.w), 0u) * (value - sums.x);
        let output = sums.y + deltas[t] * with_queries[CHUNK * t + t];
        out_set(out_row(group.y, first + t, group.w), j, output * inverseSqrt(f32(p.d)));
    }
    for (var t = 0u; first + t < end; t++) {
        deltas[t] *= to_end[t];
    }
    let decay = from_start[end - first - 1u];
    for (var i = 0u; i < p.d; i++) {
        var value = state_get(row, i) * decay;
        for (var t = 0u; t < CHUNK; t++) {
            value += deltas[t] * k_get(k_row(head, min(first + t, end - 1u), group.w), i);
        }
        state_set(row, i, value);
    }
}

fn run(group: vec4<u32>, lane: u32) {
    let j = group.x * LANES + lane;
    for (var first = p.first; first < p.end; first += CHUNK) {
        let end = min(first + CHUNK, p.end);
        share_products(group, lane, first, end);
        workgroupBarrier();
        if j < p.d {
            advance_row(group, j, first, end);
        }
        workgroupBarrier();
    }
}
