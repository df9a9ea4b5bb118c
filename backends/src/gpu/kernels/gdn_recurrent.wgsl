// The Gated DeltaNet recurrence over the tokens from `first` to `end`. A lane owns one row of one head's `state`.

fn run(group: vec4<u32>, lane: u32) {
    let j = group.x * LANES + lane;
    let head = group.y;
    let seq = group.w;
    if j >= p.d {
        return;
    }
    let row = state_row(j, head, seq);
    for (var token = p.first; token < p.end; token++) {
        let query = q_row(head % p.kv_heads, token, seq);
        let key = k_row(head % p.kv_heads, token, seq);
        var decay = 0.0;
        var recalled = 0.0;
        for (var i = 0u; i < p.d; i++) {
            if i < p.gates {
                decay = exp(g_get(g_row(head, token, seq), i));
            }
            let decayed = state_get(row, i) * decay;
            state_set(row, i, decayed);
            recalled += decayed * k_get(key, i);
        }
        let delta = beta_get(beta_row(head, token, seq), 0u) * (v_get(v_row(head, token, seq), j) - recalled);
        var sum = 0.0;
        for (var i = 0u; i < p.d; i++) {
            let updated = state_get(row, i) + delta * k_get(key, i);
            state_set(row, i, updated);
            sum += updated * q_get(query, i);
        }
        out_set(out_row(head, token, seq), j, sum * inverseSqrt(f32(p.d)));
    }
}
