// The Gated DeltaNet recurrence over the tokens that one dispatch covers. Between tokens, and between dispatches,
// the state lives in its place in the output.

struct Parameters {
    d: u32,
    heads: u32,
    kv_heads: u32,
    seqs: u32,
    n: u32,
    first: u32,
    end: u32,
    gates: u32,
    out: u32,
    final_state: u32,
    q: vec4<u32>,
    k: vec4<u32>,
    v: vec4<u32>,
    g: vec4<u32>,
    beta: vec4<u32>,
    state: vec4<u32>,
}

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding(1) var<storage, read> q: array<f32>;
@group(0) @binding(2) var<storage, read> k: array<f32>;
@group(0) @binding(3) var<storage, read> v: array<f32>;
@group(0) @binding(4) var<storage, read> g: array<f32>;
@group(0) @binding(5) var<storage, read> beta: array<f32>;
@group(0) @binding(6) var<storage, read> state: array<f32>;
@group(0) @binding(7) var<storage, read_write> out: array<f32>;

@compute @workgroup_size(WORKGROUP)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let number = workgroup_number(id, grid);
    let row_groups = (p.d + WORKGROUP - 1u) / WORKGROUP;
    let j = number % row_groups * WORKGROUP + lane;
    let head = number / row_groups % p.heads;
    let seq = number / row_groups / p.heads;
    if j >= p.d || seq >= p.seqs {
        return;
    }
    let row = p.final_state + ((seq * p.heads + head) * p.d + j) * p.d;
    if p.first == 0u {
        let initial = row_start(p.state, j, head, seq) / 4u;
        for (var i = 0u; i < p.d; i++) {
            out[row + i] = state[initial + i];
        }
    }
    let scale = inverseSqrt(f32(p.d));
    let gate_step = u32(p.gates > 1u);
    for (var token = p.first; token < p.end; token++) {
        let query = row_start(p.q, head % p.kv_heads, token, seq) / 4u;
        let key = row_start(p.k, head % p.kv_heads, token, seq) / 4u;
        let gate = row_start(p.g, head, token, seq) / 4u;
        var recalled = 0.0;
        for (var i = 0u; i < p.d; i++) {
            recalled += out[row + i] * exp(g[gate + i * gate_step]) * k[key + i];
        }
        let value = v[row_start(p.v, head, token, seq) / 4u + j];
        let delta = beta[row_start(p.beta, head, token, seq) / 4u] * (value - recalled);
        var sum = 0.0;
        for (var i = 0u; i < p.d; i++) {
            let updated = out[row + i] * exp(g[gate + i * gate_step]) + delta * k[key + i];
            out[row + i] = updated;
            sum += updated * q[query + i];
        }
        out[p.out + ((seq * p.n + token) * p.heads + head) * p.d + j] = sum * scale;
    }
}
