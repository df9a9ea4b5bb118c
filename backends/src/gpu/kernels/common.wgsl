// The start of every kernel, which defines `run(group, lane)`.
//
// The host declares `p`, with the kernel's parameters, and for each tensor the functions of vulkan/tensor.wgsl.

// Stands for minus infinity, which WGSL need not have.
const LOWEST = -3.0e38f;

// Bytes of a view as whole words and a remainder, which together reach 16 GiB: the strides of dimensions 1 to 3,
// and the start.
struct View {
    words: vec4<u32>,
    bytes: vec4<u32>,
}

// The start of a row: a word, and some bytes more.
alias Row = vec2<u32>;

// Workgroups are numbered through two dimensions, since one holds only 65535. The last row may have spare ones.
@compute @workgroup_size(LANES)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) launched: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let number = id.x + id.y * launched.x;
    let row = number / p.grid.x;
    let matrix = row / p.grid.y;
    if matrix / p.grid.z < p.grid.w {
        run(vec4(number % p.grid.x, row % p.grid.y, matrix % p.grid.z, matrix / p.grid.z), lane);
    }
}

// The f16 in the low half of `bits`. unpack2x16float may flush subnormals, and real scales are often subnormal.
fn half_to_float(bits: u32) -> f32 {
    let subnormal = f32(bits & 0x3FFu) * select(0x1p-24f, -0x1p-24f, (bits & 0x8000u) != 0u);
    return select(unpack2x16float(bits).x, subnormal, (bits & 0x7C00u) == 0u);
}

fn float_to_half(value: f32) -> u32 {
    return pack2x16float(vec2(value, 0.0));
}

fn float_to_bf16(value: f32) -> u32 {
    let bits = bitcast<u32>(value);
    return (bits + 0x7FFFu + ((bits >> 16u) & 1u)) >> 16u;
}

// Adds in the type of the target's accumulator.
fn accumulate(sums: vec4<f32>, terms: vec4<f32>) -> vec4<f32> {
    return vec4<f32>(vec4<Sum>(sums) + vec4<Sum>(terms));
}

fn sigmoid(x: f32) -> f32 {
    return 1.0 / (1.0 + exp(min(-x, 88.0)));
}

fn softplus(x: f32) -> f32 {
    return select(log(1.0 + exp(min(x, 20.0))), x, x > 20.0);
}

// The weight of a logit in a softmax whose largest logit is `top`.
fn weight_of(logit: f32, top: f32) -> f32 {
    return select(0.0, exp(max(logit - top, -200.0)), logit > LOWEST);
}

// ALiBi's factor on the mask.
fn slope_of(max_bias: f32, heads: u32, head: u32) -> f32 {
    let first = 1u << firstLeadingBit(heads);
    let half_steps = select(2u * (head - first) + 1u, 2u * head + 2u, head < first);
    return select(exp2(-max_bias * f32(half_steps) / f32(2u * first)), 1.0, max_bias == 0.0);
}

var<workgroup> partials: array<f32, LANES>;

fn combined(first: u32, stride: u32, is_max: bool) -> f32 {
    var result = partials[first];
    for (var i = 1u; i < 8u; i++) {
        let other = partials[first + i * stride];
        result = select(result + other, max(result, other), is_max);
    }
    return result;
}

// Every lane of the workgroup calls this, and gets the result.
fn reduce(value: f32, lane: u32, is_max: bool) -> f32 {
    partials[lane] = value;
    workgroupBarrier();
    if lane < 8u {
        partials[lane] = combined(lane, 8u, is_max);
    }
    workgroupBarrier();
    let result = combined(0u, 1u, is_max);
    workgroupBarrier();
    return result;
}

fn sum_of_lanes(value: f32, lane: u32) -> f32 {
    return reduce(value, lane, false);
}

fn max_of_lanes(value: f32, lane: u32) -> f32 {
    return reduce(value, lane, true);
}
