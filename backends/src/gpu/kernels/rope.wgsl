// Rotary embeddings. A lane takes one pair of a head of `x [d, heads, n, seqs]`, and copies it if it is not turned.

const NORMAL = 0u;
const SECTIONS = 2u;
const INTERLEAVED = 3u;
const TAU = 6.28318531;

// Which of a token's four positions turns a pair.
fn section_of(pair: u32) -> u32 {
    let sizes = vec4(p.section0, p.section1, p.section2, p.section3);
    let place = pair % (sizes.x + sizes.y + sizes.z + sizes.w);
    switch p.mode {
        case SECTIONS: {
            return u32(place >= sizes.x) + u32(place >= sizes.x + sizes.y) + u32(place >= sizes.x + sizes.y + sizes.z);
        }
        case INTERLEAVED: { return select(3u, place % 3u, place / 3u < sizes[place % 3u]); }
        default: { return 0u; }
    }
}

fn angle_of(pair: u32, token: u32) -> f32 {
    let position = positions_get_int(positions_row(0u, 0u, 0u), section_of(pair) * p.grid.z + token);
    let kept = (1.0 - clamp((f32(pair) - p.ramp_start) / p.ramp_length, 0.0, 1.0)) * p.ext_factor;
    var frequency = exp2(-p.octaves * f32(pair)) * (p.freq_scale * (1.0 - kept) + kept);
    if p.has_factors != 0u {
        frequency /= factors_get(factors_row(0u, 0u, 0u), pair);
    }
    // Vulkan promises nothing for the sine of more than half a turn.
    let turns = f32(position) * frequency * (1.0 / TAU);
    return TAU * (turns - round(turns));
}

fn run(group: vec4<u32>, lane: u32) {
    let pair = group.x * LANES + lane;
    if 2u * pair >= p.d {
        return;
    }
    let at = select(vec2(pair, pair + p.pairs), vec2(2u * pair, 2u * pair + 1u), p.mode == NORMAL || pair >= p.pairs);
    let source = x_row(group.y, group.z, group.w);
    var values = vec2(x_get(source, at.x), x_get(source, at.y));
    if pair < p.pairs {
        let angle = angle_of(pair, group.z);
        values = p.amplitude * (cos(angle) * values + sin(angle) * vec2(-values.y, values.x));
    }
    let row = out_row(group.y, group.z, group.w);
    out_set(row, at.x, values.x);
    out_set(row, at.y, values.y);
}
