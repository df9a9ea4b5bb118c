// Attention of four queries that share a KV head, over one span of the context, in tiles of one key for each lane.
//
// The grid runs over spans, fours of queries, KV heads and sequences. Each query and span has a row of `sums`: its
// weighted values, its largest logit and the sum of its weights. flash_attn_merge.wgsl makes the output of those.

// For each key of the tile, and each of the four queries.
var<workgroup> logits: array<vec4<f32>, LANES>;
var<workgroup> weights: array<vec4<f32>, LANES>;

struct Query {
    values: Row,
    mask: Row,
    sums: Row,
    slope: f32,
}

// Queries past the last repeat it, and write what it writes.
fn query_of(group: vec4<u32>, place: u32) -> Query {
    let member = min(4u * group.y + place, p.n * p.ratio - 1u);
    let token = member / p.ratio;
    let head = group.z * p.ratio + member % p.ratio;
    let heads = p.ratio * p.grid.z;
    let sums = sums_row(group.x, token * heads + head, group.w);
    return Query(q_row(token, head, group.w), mask_row(token, 0u, group.w), sums, slope_of(p.max_bias, heads, head));
}

fn logits_of(group: vec4<u32>, four: array<Query, 4>, key: u32) -> vec4<f32> {
    var added = vec4(0.0);
    if p.has_mask != 0u {
        added = vec4(
            mask_get(four[0].mask, key), mask_get(four[1].mask, key),
            mask_get(four[2].mask, key), mask_get(four[3].mask, key),
        );
    }
    let is_shown = added > vec4(LOWEST);
    let row = k_row(key, group.z, group.w);
    var dots = vec4(0.0);
    for (var i = 0u; any(is_shown) && i < p.d; i++) {
        dots += k_get(row, i) * vec4(
            q_get(four[0].values, i), q_get(four[1].values, i), q_get(four[2].values, i), q_get(four[3].values, i),
        );
    }
    dots *= p.scale;
    if p.softcap != 0.0 {
        // tanh, whose own precision Vulkan leaves loose.
        dots = p.softcap * (1.0 - 2.0 / (1.0 + exp(clamp(2.0 * dots / p.softcap, vec4(-80.0), vec4(80.0)))));
    }
    let slopes = vec4(four[0].slope, four[1].slope, four[2].slope, four[3].slope);
    return select(vec4(LOWEST), dots + slopes * added, is_shown);
}

fn weights_of(logit: vec4<f32>, top: vec4<f32>) -> vec4<f32> {
    return select(vec4(0.0), exp(max(logit - top, vec4(-200.0))), logit > vec4(LOWEST));
}

fn get_sums(four: array<Query, 4>, i: u32) -> vec4<f32> {
    return vec4(
        sums_get(four[0].sums, i), sums_get(four[1].sums, i), sums_get(four[2].sums, i), sums_get(four[3].sums, i),
    );
}

fn set_sums(four: array<Query, 4>, i: u32, values: vec4<f32>) {
    sums_set(four[0].sums, i, values.x);
    sums_set(four[1].sums, i, values.y);
    sums_set(four[2].sums, i, values.z);
    sums_set(four[3].sums, i, values.w);
}

fn run(group: vec4<u32>, lane: u32) {
    let four = array(query_of(group, 0u), query_of(group, 1u), query_of(group, 2u), query_of(group, 3u));
    for (var channel = lane; channel < p.d_v; channel += LANES) {
        set_sums(four, channel, vec4(0.0));
    }
    var top = vec4(LOWEST);
    var total = vec4(0.0);
    let end = min((group.x + 1u) * p.span, p.kv);
    for (var first = group.x * p.span; first < end; first += LANES) {
        let count = min(LANES, end - first);
        logits[lane] = logits_of(group, four, first + min(lane, count - 1u));
        workgroupBarrier();
        let earlier = top;
        for (var key = 0u; key < count; key++) {
            top = max(top, logits[key]);
        }
        weights[lane] = weights_of(logits[lane], top);
        workgroupBarrier();

        // From here on a lane owns channels of the values.
        let rescale = weights_of(earlier, top);
        var tile_total = vec4(0.0);
        for (var channel = lane; channel < p.d_v; channel += LANES) {
            var sums = get_sums(four, channel) * rescale;
            tile_total = vec4(0.0);
            for (var key = 0u; key < count; key++) {
                let weight = weights[key];
                if any(weight > vec4(0.0)) {
                    sums = accumulate(sums, weight * v_get(v_row(first + key, group.z, group.w), channel));
                    tile_total += weight;
                }
            }
            set_sums(four, channel, sums);
        }
        total = total * rescale + tile_total;
    }
    if lane == 0u {
        set_sums(four, p.d_v, top);
        set_sums(four, p.d_v + 1u, total);
    }
}
