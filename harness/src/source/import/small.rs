//! The peer's tests of single ops of the table, each as the keys of our case.

use conform_ops::{DType, Keys, Op, View, keys};

use super::fields::{Converted, Fields, OF_Y, Reason, corner, permuted, repeated, require, sized, times};

const OF_RESULT: [&str; 4] = ["d_to", "n_to", "batch_to", "outer_to"];
const TRANSPOSED: [usize; 4] = [1, 0, 2, 3];

type Found = Result<Keys, Reason>;

/// `x` as `ggml_permute` makes it of a contiguous tensor.
fn permuted_x(stored: [usize; 4], order: [usize; 4]) -> Keys {
    let (shape, view_x) = permuted(stored, order);
    keys![..sized(shape), view_x]
}

/// A function of one tensor, which `v` makes a view.
fn function(fields: &Fields) -> Found {
    let shape = fields.shape("ne_a ne")?;
    let parent = if fields.is_set("v") { times(shape, [3, 2, 5, 4]) } else { shape };
    Ok(keys![..sized(shape), view_x = corner(DType::F32, shape, parent)])
}

fn binary(fields: &Fields, dtype: DType) -> Found {
    fields.without("src_overlap")?;
    require(fields.size_or("nf", 1)? == 1, "nf")?;
    let own = fields.shape("ne")?;
    let whole = times(own, fields.sizes("nr", [1; 4])?);
    let view_y = if fields.is_set("perm1") { View::default().in_order([1, 2, 0, 3]) } else { View::default() };
    Ok(keys![type_y = fields.dtype_or("type_b", dtype)?, ..sized(whole), ..repeated(OF_Y, own, whole), view_y])
}

fn add_id(fields: &Fields) -> Found {
    require(fields.dtype_or("type_b", DType::F32)? == DType::F32, "type_b")?;
    let (experts, used) = (fields.size("n_experts")?, fields.size("n_experts_used")?);
    let view_ids = View::with_gaps([experts.saturating_sub(used), 0, 0]);
    Ok(keys![d = fields.size("n_embd")?, used, n = fields.size("n_token")?, experts, view_ids])
}

fn swiglu_clamp(fields: &Fields) -> Found {
    let shape = fields.shape("ne_a")?;
    let view = View::with_gaps([if fields.is_set("v") { 2 * shape[0] } else { 0 }, 0, 0]);
    Ok(keys![..sized(shape), view_gate = view, view_up = view, limit = fields.real("limit", 7.0)?])
}

fn cpy(fields: &Fields, dtype: DType) -> Found {
    let mut order = fields.order("permute_src permute")?;
    if fields.is_set("_src_transpose") {
        order = order.map(|axis| TRANSPOSED[axis]);
    }
    let (shape, view_x) = permuted(fields.shape("ne_src ne")?, order);
    let (type_to, stored) = (fields.dtype_or("type_dst", dtype)?, fields.sizes("ne_dst", shape)?);
    let (result, view_to) = match (fields.sizes("dst_alloc", stored)?, fields.order("permute_dst")?) {
        (parent, _) if parent != stored => (stored, corner(type_to, stored, parent)),
        (_, order) => permuted(stored, order),
    };
    Ok(keys![type_to, ..sized(shape), ..repeated(OF_RESULT, result, shape), view_x, view_to])
}

fn cont(fields: &Fields) -> Found {
    let (stored @ [d, n, batch, outer], is_slice) = (fields.shape("ne")?, fields.is_set("use_view_slice"));
    Ok(match fields.order("permute")? {
        [0, 1, 2, 3] if is_slice => {
            let rest = n.saturating_sub(1);
            keys![..sized([d, 1, batch, outer]), view_x = View::with_gaps([0, rest, 0]).after(rest)]
        }
        [0, 1, 2, 3] => permuted_x(stored, TRANSPOSED),
        order => permuted_x(stored, order),
    })
}

fn repeat(fields: &Fields) -> Found {
    let own = fields.shape("ne")?;
    let whole = times(own, fields.sizes("nr", [1; 4])?);
    Ok(keys![..sized(whole), ..repeated(["d_x", "n_x", "batch_x", "outer_x"], own, whole)])
}

fn concat(fields: &Fields, dtype: DType) -> Found {
    let (x, len_y, dim, views) =
        (fields.shape("ne_a")?, fields.size("ne_b_d")?, fields.size("dim")?, fields.size_or("v", 0)?);
    let mut y = x;
    *y.get_mut(dim).ok_or(Reason::Unreadable("dim"))? = len_y;
    // Each operand has two bits, for gaps everywhere or only between matrices.
    let view = |shape: [usize; 4], choices: [(usize, [usize; 4]); 2]| {
        let factors = choices.into_iter().find(|(bit, _)| views & bit != 0).map_or([1; 4], |(_, factors)| factors);
        corner(dtype, shape, times(shape, factors))
    };
    let view_x = view(x, [(1, [2, 4, 3, 1]), (4, [1, 1, 2, 4])]);
    let view_y = view(y, [(2, [3, 2, 4, 1]), (8, [1, 1, 3, 2])]);
    Ok(keys![..sized(x), dim, len_y, view_x, view_y])
}

/// It writes `y` with its own strides into a tensor that is twice as long in the first `dim` dimensions.
fn set(fields: &Fields) -> Found {
    let (own, dim, _) = (fields.shape("ne")?, fields.size("dim")?, fields.word("type_dst"));
    let whole = times(own, std::array::from_fn(|axis| if axis < dim { 2 } else { 1 }));
    let below =
        |shape: [usize; 4], axis: usize| shape[..axis].iter().fold(1usize, |count, size| count.saturating_mul(*size));
    let start =
        (0..dim.min(4)).map(|axis| (own[axis] / 2).saturating_mul(below(whole, axis))).fold(0, usize::saturating_add);
    let steps = keys![step1 = below(own, 1), step2 = below(own, 2), step3 = below(own, 3)];
    Ok(keys![..sized(whole), ..repeated(OF_Y, own, whole), start, ..steps, inplace = fields.is_set("inplace")])
}

fn acc(fields: &Fields) -> Found {
    let (whole, own) = (fields.shape("ne_a")?, fields.shape("ne_b")?);
    let view_y = match fields.word("stride_dim") {
        Some("1") => View::with_gaps([0, 1, 0]).after(own[0]),
        Some("2") => View::with_gaps([0, 0, 1]).after(own[0]),
        Some("3") => View::default().after(own[0]),
        _ => View::default(),
    };
    Ok(keys![..sized(whole), ..repeated(OF_Y, own, whole), view_y])
}

fn norm(fields: &Fields) -> Found {
    let (whole, share) = (fields.shape("ne")?, if fields.is_set("v") { 2 } else { 1 });
    let shape = whole.map(|size| size / share);
    let view_x = match fields.is_set("noncontig_rows") {
        true => require(share == 1, "noncontig_rows").map(|()| View::default().in_order(TRANSPOSED))?,
        false => corner(DType::F32, shape, whole),
    };
    Ok(keys![..sized(shape), view_x, eps = fields.real("eps", 1e-6)?])
}

/// `sum_rows` and `mean`, whose slice has every second matrix and lacks the first of the outermost.
fn row_sums(fields: &Fields) -> Found {
    let whole @ [d, n, batch, outer] = fields.shape("ne")?;
    let (stored, gaps, start) = match fields.is_set("slice") {
        true => ([d, n, batch / 2, outer.saturating_sub(1)], [0, n, 0], (d * n).saturating_mul(batch)),
        false => (whole, [0; 3], 0),
    };
    let (order, gaps) = if fields.is_set("permute") { ([0, 2, 3, 1], [0, 0, gaps[1]]) } else { ([0, 1, 2, 3], gaps) };
    Ok(keys![..sized(permuted(stored, order).0), view_x = View::with_gaps(gaps).in_order(order).after(start)])
}

fn pad(fields: &Fields) -> Found {
    let whole = fields.shape("ne_a")?;
    let x = match fields.size_or("tfrm v", 0)? {
        0 => sized(whole),
        1 => {
            let shape = whole.map(|size| size.div_ceil(2));
            keys![..sized(shape), view_x = corner(DType::F32, shape, whole)]
        }
        _ => permuted_x(whole, [2, 1, 0, 3]),
    };
    let ends = [("before0", "lp0"), ("before1", "lp1"), ("before2", "lp2"), ("before3", "lp3")];
    let ends = ends.into_iter().chain([
        ("after0", "rp0 pad_0"),
        ("after1", "rp1 pad_1"),
        ("after2", "rp2"),
        ("after3", "rp3"),
    ]);
    let mut keys = keys![..x, with = if fields.is_set("circular") { "wrap" } else { "zeros" }];
    for (ours, theirs) in ends {
        keys = keys.with(ours, fields.size_or(theirs, 0)?);
    }
    Ok(keys)
}

fn roll(fields: &Fields) -> Found {
    let x = permuted_x([10, 5, 4, 3], if fields.is_set("permute") { [0, 2, 1, 3] } else { [0, 1, 2, 3] });
    let shifts = [("shift0", "shift0"), ("shift1", "shift1"), ("shift2", "shift3"), ("shift3", "shift4")];
    shifts.into_iter().try_fold(x, |keys, (ours, theirs)| Ok(keys.with(ours, fields.get::<i32>(theirs)?)))
}

fn upscale(fields: &Fields) -> Found {
    let order = if fields.is_set("transpose") { TRANSPOSED } else { [0, 1, 2, 3] };
    let (shape, view_x) = permuted(fields.shape("ne")?, order);
    let factor = fields.size_or("scale_factor", 1)?;
    let result = fields.sizes("ne_tgt", times(shape, [factor, factor, 1, 1]))?;
    let mode = fields.word("mode").unwrap_or("nearest").replace("|align_corners", "_aligned").replace('|', "_");
    Ok(keys![mode, ..sized(shape), ..repeated(OF_RESULT, result, shape), view_x])
}

/// The window of a convolution or a pooling. Fields that are absent leave their keys as they are.
fn window(fields: &Fields) -> Found {
    let names = [
        ("kernel0", "k0 K"),
        ("kernel1", "k1"),
        ("stride0", "s0 stride0"),
        ("stride1", "s1 stride1"),
        ("pad0", "p0 padding0"),
        ("pad1", "p1 padding1"),
        ("dilation0", "d0 dilation0"),
        ("dilation1", "d1 dilation1"),
    ];
    names.into_iter().try_fold(Keys::default(), |keys, (ours, theirs)| {
        Ok(fields.optional::<u32>(theirs)?.into_iter().fold(keys, |keys, value| keys.with(ours, value)))
    })
}

/// The image, the kernel's type and its width and height, with the kernel's other two sizes.
fn image_and_kernel(fields: &Fields) -> Result<(Keys, [usize; 2]), Reason> {
    let [kernel0, kernel1, third, fourth] = fields.shape("ne_kernel")?;
    let type_kernel = fields.dtype_or("type_kernel", DType::F32)?;
    Ok((keys![..sized(fields.shape("ne_input")?), type_kernel, kernel0, kernel1], [third, fourth]))
}

fn im2col(fields: &Fields) -> Found {
    let (keys, [third, fourth]) = image_and_kernel(fields)?;
    let form =
        if fields.is_set("is_2D") { keys![filters = fourth] } else { keys![dims = 1, filters = third, kernel1 = 1] };
    Ok(keys![..keys, ..form, ..window(fields)?, type_to = fields.dtype("dst_type")?])
}

fn conv_2d(fields: &Fields) -> Found {
    let (keys, [_, filters]) = image_and_kernel(fields)?;
    let offset = View::default().after(fields.size_or("kernel_offset", 0)?);
    let views = match fields.is_set("cwhn") {
        true => {
            keys![view_x = View::default().in_order([2, 0, 1, 3]), view_kernel = View::default().in_order([3, 2, 0, 1])]
        }
        false => keys![view_kernel = offset],
    };
    Ok(keys![..keys, filters, ..window(fields)?, ..views])
}

fn conv_2d_dw(fields: &Fields) -> Found {
    fields.without("cwhn")?;
    let (stride, pad, dilation) = (fields.size("stride")?, fields.size("padding")?, fields.size("dilation")?);
    let window =
        keys![stride0 = stride, stride1 = stride, pad0 = pad, pad1 = pad, dilation0 = dilation, dilation1 = dilation];
    Ok(keys![..image_and_kernel(fields)?.0, ..window])
}

fn conv_transpose_1d(fields: &Fields) -> Found {
    fields.without("p0")?;
    require(fields.size_or("d0", 1)? == 1, "d0")?;
    let ([d, n, ..], [kernel0, filters, ..]) = (fields.shape("ne_input")?, fields.shape("ne_kernel")?);
    Ok(keys![d, n, filters, kernel0, stride0 = fields.size("s0")?])
}

fn rwkv(fields: &Fields) -> Found {
    let (tokens, seqs) = (fields.size("n_seq_tokens")?, fields.size("n_seqs")?);
    Ok(keys![d = fields.size("head_size")?, heads = fields.size("head_count")?, n = tokens * seqs, seqs])
}

fn lightning_indexer(fields: &Fields) -> Found {
    let sizes =
        keys![d = fields.size("hsk")?, heads = fields.size("nh")?, n = fields.size("nb")?, kv = fields.size("kv")?];
    let (seqs, masks) = (fields.size("ns")?, fields.size("nm")?);
    Ok(keys![..sizes, seqs, seqs_mask = if masks == seqs { 0 } else { masks }])
}

/// The keys but for `type`.
fn keys(fields: &Fields, op: Op, dtype: DType) -> Found {
    let shape = || Ok::<Keys, Reason>(sized(fields.shape("ne ne_a ne_input")?));
    let real = |name: &'static str| fields.get::<f32>(name);
    Ok(match op {
        Op::Add | Op::Sub | Op::Mul | Op::Div => binary(fields, dtype)?,
        Op::AddId => add_id(fields)?,
        Op::Scale => keys![
            ..shape()?,
            scale = real("scale")?,
            bias = fields.real("bias", 0.0)?,
            inplace = fields.is_set("inplace")
        ],
        Op::Clamp => keys![..shape()?, min = real("min")?, max = real("max")?],
        Op::LeakyRelu => keys![..shape()?, slope = real("negative_slope")?],
        // The constructor takes 4 and 20, and stores their softplus, the first with beta added.
        Op::Xielu => keys![..shape()?, alpha_n = 4.518_15, alpha_p = 20, eps = 1e-7],
        Op::SwigluClamp => swiglu_clamp(fields)?,
        Op::Cpy => cpy(fields, dtype)?,
        Op::Cont => cont(fields)?,
        Op::Dup | Op::Sum => permuted_x(fields.shape("ne")?, fields.order("permute")?),
        Op::Concat => concat(fields, dtype)?,
        Op::Repeat => repeat(fields)?,
        Op::Set => set(fields)?,
        Op::Acc => acc(fields)?,
        Op::SumRows | Op::Mean => row_sums(fields)?,
        Op::Norm => norm(fields)?,
        Op::GroupNorm => keys![..shape()?, groups = fields.size("num_groups")?, eps = fields.real("eps", 1e-6)?],
        Op::Argsort => keys![..shape()?, order = if fields.is_set("order") { "descending" } else { "ascending" }],
        Op::TopK => {
            keys![..shape()?, k = fields.size("k")?, data = if fields.is_set("ties") { "edges" } else { "normal" }]
        }
        Op::Argmax => fields.shape("ne").map(|[d, n, ..]| keys![d, n])?,
        Op::Pad => pad(fields)?,
        Op::PadReflect1d => keys![..shape()?, before0 = fields.size("pad_0")?, after0 = fields.size("pad_1")?],
        Op::Roll => roll(fields)?,
        Op::Fill => keys![..shape()?, value = real("c")?],
        Op::Arange => keys![start = real("start")?, stop = real("stop")?, step = real("step")?],
        Op::Tri => {
            let ([d, _, batch, outer], kinds) = (fields.shape("ne")?, ["upper_diag", "upper", "lower_diag", "lower"]);
            keys![d, batch, outer, keep = kinds.get(fields.size("tri_type")?).ok_or(Reason::NoKey("tri_type"))?]
        }
        Op::Diag => fields.shape("ne").map(|[d, _, batch, outer]| keys![d, batch, outer])?,
        Op::DiagMaskInf => keys![..shape()?, past = fields.size("n_past")?],
        Op::Im2col => im2col(fields)?,
        Op::Conv2d => conv_2d(fields)?,
        Op::Conv2dDw => conv_2d_dw(fields)?,
        Op::ConvTranspose1d => conv_transpose_1d(fields)?,
        Op::Col2im1d => keys![n = fields.size("T_in")?, filters = fields.size("OC")?, ..window(fields)?],
        Op::Pool1d | Op::Pool2d => keys![pool = fields.get::<String>("pool_type")?, ..shape()?, ..window(fields)?],
        Op::Upscale => upscale(fields)?,
        Op::RwkvWkv6 | Op::RwkvWkv7 | Op::GatedLinearAttn => rwkv(fields)?,
        Op::SolveTri => {
            let ([_, d, batch, outer], [n, ..]) = (fields.shape("ne_lhs")?, fields.shape("ne_rhs")?);
            keys![d, n, batch, outer]
        }
        Op::LightningIndexer => lightning_indexer(fields)?,
        Op::Dsv4HcComb => keys![n = fields.size("n_tokens")?, steps = fields.size("n_iter")?, eps = real("eps")?],
        Op::Dsv4HcPre => {
            keys![..streams(fields)?, streams = fields.size_or("n_hc", 4)?, gated = fields.is_set("gated")]
        }
        Op::Dsv4HcPost => keys![..streams(fields)?, comb = !fields.is_set("identity")],
        _ => function(fields)?,
    })
}

pub(super) fn streams(fields: &Fields) -> Found {
    Ok(keys![d = fields.size("n_embd")?, n = fields.size("n_tokens")?])
}

/// The case with a type, which must be f32 for an op that has no key for it.
pub(super) fn typed(op: Op, dtype: DType, keys: Keys) -> Converted {
    match op.key("type") {
        Ok(_) => Ok(op.case(&keys.with("type", dtype))?),
        Err(_) => require(dtype == DType::F32, "type").and_then(|()| Ok(op.case(&keys)?)),
    }
}

pub(super) fn case(fields: &Fields, op: Op) -> Converted {
    let dtype = fields.dtype_or("type type_a type_src type_input type_K", DType::F32)?;
    match op {
        Op::Add | Op::Mul if fields.is_chain() => super::fused::chain(fields, op, dtype),
        Op::Dsv4HcPost if fields.is_set("gated") => typed(Op::Dsv4HcPostGated, dtype, keys(fields, op, dtype)?),
        _ => typed(op, dtype, keys(fields, op, dtype)?),
    }
}
