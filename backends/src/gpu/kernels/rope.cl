// Rotary embeddings. A lane takes one pair of a head, and copies it if it is not turned.

enum { NORMAL, NEOX, SECTIONS, INTERLEAVED };

// Which of a token's four positions turns a pair.
FUNCTION u32 section_of(u32 mode, const u32 *sizes, u32 pair) {
    u32 place = pair % (sizes[0] + sizes[1] + sizes[2] + sizes[3]);
    switch (mode) {
    case SECTIONS:
        return (place >= sizes[0]) + (place >= sizes[0] + sizes[1]) + (place >= sizes[0] + sizes[1] + sizes[2]);
    case INTERLEAVED: return place / 3 < sizes[place % 3] ? place % 3 : 3;
    default: return 0;
    }
}

KERNEL {
    Index group = group_index(p.grid);
    u32 pair = group.x * LANES + LANE;
    if (2 * pair >= p.d) return;
    bool is_adjacent = p.mode == NORMAL || pair >= p.pairs;
    u32 first = is_adjacent ? 2 * pair : pair, second = first + (is_adjacent ? 1 : p.pairs);
    Bytes source = ROW(x, group.y, group.z, group.w);
    float a = GET(x, source, first), b = GET(x, source, second), cosine = 1.0f, sine = 0.0f;
    if (pair < p.pairs) {
        u32 sizes[4] = {p.section0, p.section1, p.section2, p.section3};
        u32 section = section_of(p.mode, sizes, pair);
        u32 position = GET_INT(positions, ROW(positions, 0, 0, 0), section * p.grid.z + group.z);
        float kept = (1.0f - clamped((pair - p.ramp_start) / p.ramp_length, 0.0f, 1.0f)) * p.ext_factor;
        float frequency = exp2(-p.octaves * pair) * (p.freq_scale * (1.0f - kept) + kept);
        if (p.has_factors) frequency /= GET(factors, ROW(factors, 0, 0, 0), pair);
        cosine = p.amplitude * cos(position * frequency);
        sine = p.amplitude * sin(position * frequency);
    }
    WritableBytes row = ROW(out, group.y, group.z, group.w);
    SET(out, row, first, a * cosine - b * sine);
    SET(out, row, second, a * sine + b * cosine);
}
