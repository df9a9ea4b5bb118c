//! The peer's tests of whole graphs as our fused groups.

use conform_ops::{DType, Keys, Op, View, keys};

use super::{
    fields::{Converted, Fields, OF_Y, Reason, corner, repeated, require, sized, times},
    sixteen,
    small::typed,
};

const OF_Z: [&str; 4] = ["d_z", "n_z", "batch_z", "outer_z"];

type Found = Result<Keys, Reason>;

pub(super) fn chain(fields: &Fields, op: Op, dtype: DType) -> Converted {
    fields.without("perm1 src_overlap")?;
    let own = fields.shape("ne")?;
    let whole = times(own, fields.sizes("nr", [1; 4])?);
    let keys = keys![count = fields.size("nf")?, ..sized(whole), ..repeated(OF_Y, own, whole)];
    typed(if op == Op::Add { Op::AddChain } else { Op::MulChain }, dtype, keys)
}

/// What the norms share. With `broadcast`, x is so many times as large as the other operands.
fn norm(fields: &Fields, factors: [usize; 4]) -> Found {
    let own = fields.shape("ne")?;
    let whole = if fields.is_set("broadcast") { times(own, factors) } else { own };
    let y = if fields.is_set("weight_broadcast") { [own[0], 1, 1, 1] } else { own };
    Ok(keys![..sized(whole), ..repeated(OF_Y, y, whole), ..repeated(OF_Z, own, whole), eps = fields.real("eps", 1e-6)?])
}

fn rms_norm_mul_add(fields: &Fields) -> Found {
    let then = match (fields.is_set("alias_rms_input"), fields.is_set("post_mul")) {
        (false, false) => "mul_add",
        (false, true) => "mul_add_mul",
        (true, false) => "mul_residual",
        (true, true) => return Err(Reason::NoKey("alias_rms_input")),
    };
    Ok(keys![then, adds = if fields.is_set("multi_add") { 4 } else { 2 }, ..norm(fields, [2, 3, 3, 4])?])
}

/// Older versions of the test have no fields for its `mul` and `rope`, and always have both.
fn rms_norm_mul_rope(fields: &Fields) -> Found {
    let ([d, heads, n, seqs], mode) = (fields.shape("ne")?, sixteen::rope_mode(fields)?);
    let weight = match (fields.size_or("mul", 1)?, fields.is_set("broadcast")) {
        (0, _) => "none",
        (_, true) => "row",
        (_, false) => "whole",
    };
    let rope = if fields.size_or("rope", 1)? == 0 { "none" } else { mode };
    let options = keys![adds = fields.is_set("multi_add"), weight, rope, cache = fields.is_set("set_rows")];
    Ok(keys![d, heads, n, seqs, eps = fields.real("eps", 1e-6)?, ..options])
}

fn rope_set_rows(fields: &Fields) -> Found {
    let ([d, heads, n, _], type_ids) = (fields.shape("ne_a")?, fields.dtype_or("type_idx", DType::I64)?);
    Ok(keys![d, heads, n, norm = false, weight = "none", rope = sixteen::rope_mode(fields)?, type_ids])
}

fn add_add(fields: &Fields) -> Found {
    let shape = fields.shape("ne")?;
    let parent = if fields.is_set("view") { times(shape, [3, 2, 1, 1]) } else { shape };
    let z = if fields.is_set("broadcast") { [shape[0], 1, 1, 1] } else { shape };
    let view_x = corner(DType::F32, shape, parent);
    Ok(keys![type_y = fields.dtype("type_addend")?, ..sized(shape), ..repeated(OF_Z, z, shape), view_x])
}

fn unary_mul(fields: &Fields, function: &str) -> Found {
    let shape @ [d, n, batch, outer] = fields.shape("ne")?;
    let wider = |factor: usize| View::with_gaps([(factor - 1) * d, 0, 0]);
    let layout = match fields.word("layout").unwrap_or("packed") {
        "packed" => keys![],
        "pad_unary" => keys![view_x = wider(3)],
        "pad_other" => keys![view_y = wider(3)],
        "halves" => keys![view_x = wider(2).skipping([d, 0]), view_y = wider(2)],
        "view_mid" => keys![view_y = wider(2)],
        "strided_dim1" => keys![view_x = View::with_gaps([0, 2 * n, 0])],
        "bcast" => repeated(OF_Y, [d, 1, 1, 1], shape),
        "rep_ne0" => repeated(OF_Y, [d / 4, n, batch, outer], shape),
        "gate" => keys![of = "y", d_y = 1],
        _ => return Err(Reason::NoKey("layout")),
    };
    let then = match fields.word("tail").unwrap_or("") {
        "" => "none",
        "reuse" => "add_function",
        "consumer" => "add_other",
        _ => return Err(Reason::NoKey("tail")),
    };
    // The function's result is the second factor if its argument is y.
    let is_swapped = fields.is_set("swap") && layout == keys![];
    Ok(keys![function, of = if is_swapped { "y" } else { "x" }, then, ..sized(shape), ..layout])
}

fn topk_moe(fields: &Fields) -> Found {
    let ([experts, n, ..], gatings) = (fields.shape("ne")?, ["softmax", "sigmoid", "late_softmax", "sqrt_softplus"]);
    let older = if fields.is_set("delayed_softmax") { 2 } else { 0 };
    let gating = gatings.get(fields.size_or("gating_func", older)?).ok_or(Reason::NoKey("gating_func"))?;
    // The factor's value makes no other graph.
    let scale = if fields.is_set("scale_w") { "2.5" } else { "1" };
    let (norm, bias) = (fields.is_set("with_norm"), fields.is_set("bias_probs"));
    Ok(keys![experts, used = fields.size("n_expert_used")?, n, gating, norm, bias, scale])
}

fn moe_reduce(fields: &Fields) -> Found {
    Ok(keys![
        d = fields.size("n_embd")?,
        used = fields.size("n_expert_used")?,
        n = fields.size("n_tokens")?,
        scale = fields.is_set("with_expert_scale"),
        views = if fields.is_set("interleaved_views_adds") { "between" } else { "first" },
        view_x = View::default().after(fields.size_or("unaligned_experts", 0)?),
    ])
}

fn experts(fields: &Fields) -> Found {
    let x = if fields.is_set("b") { "shared" } else { "each" };
    Ok(keys![experts = fields.size("n_mats")?, used = fields.size("n_used")?, x])
}

fn mul_mat_id_fusion(fields: &Fields) -> Found {
    require(fields.dtype_or("type_b", DType::F32)? == DType::F32, "type_b")?;
    let join = ["none", "add"].get(fields.size_or("o", 1)?.wrapping_sub(1)).ok_or(Reason::NoKey("o"))?;
    let sizes = keys![m = fields.size("m")?, n = fields.size("n")?, k = fields.size("k")?];
    Ok(keys![join, ..sizes, ..experts(fields)?, last = fields.is_set("mul")])
}

/// This test has the names `m` and `n` the other way round.
fn mul_mat_vec_fusion(fields: &Fields) -> Found {
    let glus = ["reglu", "geglu", "swiglu", "swiglu_oai", "geglu_erf", "geglu_quick", "swiglu_clamp"];
    let glu = glus.get(fields.size("glu_op")?).ok_or(Reason::NoKey("glu_op"))?;
    let join = if fields.size_or("with_gate", 1)? == 0 { "none" } else { glu };
    let (routing, [batch, outer]) = (experts(fields)?, fields.sizes("batch_dims", [1; 2])?);
    let layer = if fields.is_set("use_id") { routing } else { keys![batch, outer] };
    let sizes = keys![m = fields.size("n")?, n = fields.size("m")?, k = fields.size("k")?];
    Ok(keys![
        join,
        ..sizes,
        ..layer,
        bias = fields.is_set("with_bias"),
        scale = fields.is_set("with_lane_scale"),
        last = true
    ])
}

/// The op that stands for one of the peer's graphs.
pub(super) fn op(name: &str) -> Option<Op> {
    Some(match name {
        "rms_norm_mul_add" | "norm_mul_add" | "group_norm_mul_add" | "add_rms_norm" | "rms_norm_scale"
        | "norm_scale" => Op::NormFused,
        "rms_norm_mul_rope" | "rope_set_rows" => Op::RopeFused,
        "mul_mat_id_fusion" | "mul_mat_vec_fusion" => Op::MulMatFused,
        "snake_fuse" => Op::Snake,
        "topk_moe" => Op::MoeRoute,
        "ssm_conv_bias_silu" => Op::SsmConv,
        "ssm_scan_rollback" => Op::SsmScan,
        "gated_delta_net_cache_fusion" => Op::GdnCpy,
        "add_add" | "softcap" | "relu_sqr" | "moe_reduce" | "l2_norm_batch" => name.parse().ok()?,
        _ => name.strip_suffix("_mul").and_then(Op::of_ggml).map(|_| Op::UnaryMul)?,
    })
}

pub(super) fn case(fields: &Fields, name: &str, op: Op) -> Converted {
    let dtype =
        fields.dtype_or("type type_a set_rows_type", if op == Op::RopeFused { DType::F16 } else { DType::F32 })?;
    let shape = || fields.shape("ne").map(sized);
    let keys = match name {
        "ssm_conv_bias_silu" => {
            return sixteen::ssm_conv(fields, if fields.is_set("fuse_bias") { "bias_silu" } else { "silu" });
        }
        // It holds each snapshot against a shorter scan, and we hold each against the reference.
        "ssm_scan_rollback" => return sixteen::ssm_scan(fields),
        "rms_norm_mul_add" => rms_norm_mul_add(fields)?,
        "norm_mul_add" => keys![norm = "layer", adds = 2, ..norm(fields, [1, 2, 2, 2])?],
        "group_norm_mul_add" => keys![norm = "group", groups = fields.size("num_groups")?, ..norm(fields, [1; 4])?],
        "add_rms_norm" => keys![then = "none", adds = 1, ..norm(fields, [2, 3, 3, 4])?],
        "rms_norm_scale" | "norm_scale" => {
            let kind = if fields.is_set("rms") { "rms" } else { "layer" };
            keys![norm = kind, then = "scale", scale = fields.get::<f32>("scale")?, ..norm(fields, [1; 4])?]
        }
        "rms_norm_mul_rope" => rms_norm_mul_rope(fields)?,
        "rope_set_rows" => rope_set_rows(fields)?,
        "mul_mat_id_fusion" => mul_mat_id_fusion(fields)?,
        "mul_mat_vec_fusion" => mul_mat_vec_fusion(fields)?,
        "topk_moe" => topk_moe(fields)?,
        "gated_delta_net_cache_fusion" => {
            keys![d = fields.size("head_size")?, heads = fields.size("head_count")?, ..sixteen::sequences(fields)?]
        }
        "add_add" => add_add(fields)?,
        "softcap" => keys![..shape()?, cap = fields.get::<f32>("softcap")?],
        "moe_reduce" => moe_reduce(fields)?,
        "l2_norm_batch" => {
            let parts = if fields.is_set("strided") { "views" } else { "copies" };
            keys![..shape()?, count = fields.size("n_norms")?, eps = fields.real("eps", 1e-6)?, parts]
        }
        "relu_sqr" | "snake_fuse" => shape()?,
        _ => unary_mul(fields, name.trim_end_matches("_mul"))?,
    };
    typed(op, dtype, keys)
}
