// The start of every shader.

const WORKGROUP = 64u;

// Workgroups are numbered through two dimensions, since one holds only 65535. The last row may have spare ones.
fn workgroup_number(id: vec3<u32>, grid: vec3<u32>) -> u32 {
    return id.x + id.y * grid.x;
}

// The first byte of a row. `tensor` holds the strides of dimensions 1 to 3, and the tensor's own first byte.
fn row_start(tensor: vec4<u32>, i1: u32, i2: u32, i3: u32) -> u32 {
    return tensor.w + i1 * tensor.x + i2 * tensor.y + i3 * tensor.z;
}

// The f16 in the low half of `bits`. unpack2x16float may flush subnormals, and real scales are often subnormal.
fn half_to_float(bits: u32) -> f32 {
    let subnormal = f32(bits & 0x3FFu) * select(0x1p-24f, -0x1p-24f, (bits & 0x8000u) != 0u);
    return select(unpack2x16float(bits).x, subnormal, (bits & 0x7C00u) == 0u);
}
