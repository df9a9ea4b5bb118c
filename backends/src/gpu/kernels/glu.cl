// `out = activation(gate) * up`.

enum { SWIGLU, REGLU, SWIGLU_OAI, GEGLU, GEGLU_ERF };

FUNCTION float gated(u32 kind, float alpha, float limit, float x, float factor) {
    float cut = fmin(x, limit);
    switch (kind) {
    case SWIGLU: return x * sigmoid(x) * factor;
    case REGLU: return fmax(x, 0.0f) * factor;
    case SWIGLU_OAI: return cut * sigmoid(alpha * cut) * (clamped(factor, -limit, limit) + 1.0f);
    case GEGLU: return 0.5f * x * (1.0f + tanh(0.79788456f * x * (1.0f + 0.044715f * x * x))) * factor;
    case GEGLU_ERF: return 0.5f * x * (1.0f + erf(0.70710678f * x)) * factor;
    default: return x * sigmoid(alpha * x) * factor;
    }
}

KERNEL {
    Index group = group_index(p.grid);
    u32 i = group.x * LANES + LANE;
    if (i >= p.d) return;
    float x = GET(gate, ROW(gate, group.y, group.z, 0), i), factor = GET(up, ROW(up, group.y, group.z, 0), i);
    SET(out, ROW(out, group.y, group.z, 0), i, gated(p.kind, p.alpha, p.limit, x, factor));
}
