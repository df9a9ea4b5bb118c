// `out = activation(gate) * up`. A lane takes one value of the row that the rest of the grid names.

const SWIGLU = 0u;
const REGLU = 1u;
const SWIGLU_OAI = 2u;
const GEGLU = 3u;
const GEGLU_ERF = 4u;

// The normal distribution, by formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7 of erf.
fn normal_below(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.3275911 * 0.70710678 * abs(x));
    let series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    let tail = 0.5 * series * exp(max(-0.5 * x * x, -200.0));
    return select(tail, 1.0 - tail, x > 0.0);
}

fn gated(x: f32, factor: f32) -> f32 {
    switch p.kind {
        case SWIGLU: { return x * sigmoid(x) * factor; }
        case REGLU: { return max(x, 0.0) * factor; }
        case SWIGLU_OAI: {
            let cut = min(x, p.limit);
            return cut * sigmoid(p.alpha * cut) * (clamp(factor, -p.limit, p.limit) + 1.0);
        }
        // Half of one more than tanh is the sigmoid of twice its argument.
        case GEGLU: { return x * sigmoid(1.59576912 * x * (1.0 + 0.044715 * x * x)) * factor; }
        case GEGLU_ERF: { return x * normal_below(x) * factor; }
        default: { return x * sigmoid(p.alpha * x) * factor; }
    }
}

fn run(group: vec4<u32>, lane: u32) {
    let i = group.x * LANES + lane;
    if i < p.d {
        let value = gated(gate_get(gate_row(group.y, group.z, 0u), i), up_get(up_row(group.y, group.z, 0u), i));
        out_set(out_row(group.y, group.z, 0u), i, value);
    }
}
