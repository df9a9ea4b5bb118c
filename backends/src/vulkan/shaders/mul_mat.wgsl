// out[row, token] = dot(w[row], x[token]) in f32, for the part of k that one dispatch covers.
//
// The host defines BLOCK_LEN, BLOCK_BYTES and `decode` for the weights' type, X_IS_F16, and TOKENS (1 or 8).
// A workgroup shares its tokens, so loads of activations are uniform.

struct Parameters {
    m: u32,
    n: u32,
    first: u32,
    end: u32,
    inner: u32,
    broadcast: u32,
    broadcast_outer: u32,
    matrices: u32,
    w: vec4<u32>,
    x: vec4<u32>,
    out: u32,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding(1) var<storage, read> weights: array<u32>;
@group(0) @binding(2) var<storage, read> activations: array<u32>;
@group(0) @binding(3) var<storage, read_write> out: array<f32>;
@group(0) @binding(4) var<storage, read> codebook: array<u32>;

fn activation(row: u32, i: u32) -> f32 {
    if X_IS_F16 {
        let at = row + 2u * i;
        return half_to_float(activations[at / 4u] >> (at % 4u * 8u));
    }
    return bitcast<f32>(activations[row / 4u + i]);
}

// Zero in the lanes past the end of the row, where memory may hold NaN.
fn within_row(values: vec4<f32>, i: u32) -> vec4<f32> {
    if BLOCK_LEN > 1u {
        return values;
    }
    return select(vec4(0.0), values, vec4(i) + vec4(0u, 1u, 2u, 3u) < vec4(p.end));
}

fn four_activations(row: u32, i: u32) -> vec4<f32> {
    let values = vec4(activation(row, i), activation(row, i + 1u), activation(row, i + 2u), activation(row, i + 3u));
    return within_row(values, i);
}

fn four_tokens(rows: vec4<u32>, i: u32) -> mat4x4<f32> {
    return mat4x4(
        four_activations(rows.x, i),
        four_activations(rows.y, i),
        four_activations(rows.z, i),
        four_activations(rows.w, i),
    );
}

@compute @workgroup_size(WORKGROUP)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let number = workgroup_number(id, grid);
    let row_groups = (p.m + WORKGROUP - 1u) / WORKGROUP;
    let token_groups = (p.n + TOKENS - 1u) / TOKENS;
    let row = number % row_groups * WORKGROUP + lane;
    let token = number / row_groups % token_groups * TOKENS;
    let matrix = number / row_groups / token_groups;
    if row >= p.m || matrix >= p.matrices {
        return;
    }
    let i2 = matrix % p.inner;
    let i3 = matrix / p.inner;
    let w = row_start(p.w, row, i2 / p.broadcast, i3 / p.broadcast_outer);
    // Tokens past the last repeat it, and are not stored.
    let x = row_start(p.x, 0u, i2, i3);
    let low_rows = x + p.x.x * min(token + vec4(0u, 1u, 2u, 3u), vec4(p.n - 1u));
    let high_rows = x + p.x.x * min(token + vec4(4u, 5u, 6u, 7u), vec4(p.n - 1u));

    var low = vec4(0.0);
    var high = vec4(0.0);
    for (var i = p.first; i < p.end; i += 4u) {
        let values = within_row(decode(w + i / BLOCK_LEN * BLOCK_BYTES, i % BLOCK_LEN), i);
        if TOKENS == 1u {
            low.x += dot(values, four_activations(low_rows.x, i));
        } else {
            low += values * four_tokens(low_rows, i);
            high += values * four_tokens(high_rows, i);
        }
    }

    for (var j = 0u; j < min(TOKENS, p.n - token); j++) {
        let at = p.out + (matrix * p.n + token + j) * p.m + row;
        let sum = select(low[j % 4u], high[j % 4u], j >= 4u);
        out[at] = select(out[at] + sum, sum, p.first == 0u);
    }
}
