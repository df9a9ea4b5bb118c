// Mamba's scan over the tokens from `first` to `end`. A lane owns the row of `state` of one channel of one head.

fn run(group: vec4<u32>, lane: u32) {
    let channel = (group.x * LANES + lane) % p.channels;
    let head = (group.x * LANES + lane) / p.channels;
    let seq = group.w;
    if head >= p.heads {
        return;
    }
    let row = state_row(channel, head, seq);
    let rates = a_row(head, 0u, 0u);
    for (var token = p.first; token < p.end; token++) {
        let elapsed = softplus(dt_get(dt_row(token, seq, 0u), head));
        let input = x_get(x_row(head, token, seq), channel) * elapsed;
        let written = b_row(head / p.group_heads, token, seq);
        let read = c_row(head / p.group_heads, token, seq);
        var decay = 0.0;
        var sum = 0.0;
        for (var i = 0u; i < p.d; i++) {
            if i < p.rates {
                decay = exp(max(elapsed * a_get(rates, i), -200.0));
            }
            let value = state_get(row, i) * decay + input * b_get(written, i);
            state_set(row, i, value);
            sum += value * c_get(read, i);
        }
        out_set(out_row(head, token, seq), channel, sum);
    }
}
