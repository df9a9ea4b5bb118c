//! The peer's tests of the sixteen ops as cases of ours, with the same shapes, types, layouts and options.

use conform_ops::{DType, Keys, Op, View, keys};

use super::fields::{Converted, Fields, Reason, corner, require};

pub(super) fn mul_mat(fields: &Fields) -> Converted {
    fields.without("src_overlap pad")?;
    require(fields.size_or("o", 1)? == 1, "o")?;
    let (weights, type_x) = (fields.dtype("type_a")?, fields.dtype("type_b")?);
    let (m, n, k) = (fields.size("m")?, fields.size("n")?, fields.size("k")?);
    let ([batch, outer], [broadcast, broadcast_outer]) = (fields.sizes("bs", [1; 2])?, fields.sizes("nr", [1; 2])?);
    // `v` was a switch for rows twice as long.
    let gap = if fields.is_set("v") { k } else { fields.size_or("k_v", 0)?.saturating_sub(k) };
    let (order, rows) = (fields.order("per")?, fields.size_or("m_v", 0)?.saturating_sub(m));
    let view_w = View::with_gaps([gap / weights.block_len(), rows, 0]).in_order(order);
    let view_x = View::with_gaps([gap, 0, 0]).in_order(order);
    let sizes = keys![m, n, k, batch, broadcast, outer, broadcast_outer];
    Ok(Op::MulMat.case(&keys![r#type = weights, type_x, ..sizes, view_w, view_x])?)
}

pub(super) fn mul_mat_id(fields: &Fields) -> Converted {
    fields.without("m_v")?;
    require(fields.real("amax", 1.0)? == 1.0, "amax")?;
    require(fields.size_or("o", 1)? == 1, "o")?;
    require(fields.dtype_or("type_b", DType::F32)? == DType::F32, "type_b")?;
    let (experts, used) = (fields.size("n_mats")?, fields.size("n_used")?);
    let sizes = keys![m = fields.size("m")?, n = fields.size("n")?, k = fields.size("k")?, experts, used];
    let x = if fields.is_set("b") { "shared" } else { "each" };
    let view_ids = View::with_gaps([experts.saturating_sub(used), 0, 0]);
    Ok(Op::MulMatId.case(&keys![r#type = fields.dtype("type_a")?, ..sizes, x, view_ids])?)
}

pub(super) fn flash_attn(fields: &Fields) -> Converted {
    fields.without("n_kv_max")?;
    let type_k = fields.dtype("type_K type_KV")?;
    let (type_v, size) = (fields.dtype_or("type_V", type_k)?, fields.size("hsk hs")?);
    // The peer pads a head to whole blocks, and scales by its size before that.
    let d = size.next_multiple_of(type_k.block_len());
    let d_v = fields.size_or("hsv", size)?.next_multiple_of(type_v.block_len());
    let (kv_heads, [ratio, seqs], kv) = (fields.size("nh")?, fields.sizes("nr23 nr", [1; 2])?, fields.size("kv")?);
    let (heads, order) = (kv_heads * ratio, fields.order("permute")?);
    // Its cache is twice as long in whichever dimension is stored second.
    let gaps = match (fields.size_or("kv_view", 1)?, order) {
        (0, _) => [0; 3],
        (_, [0, 2, 1, 3]) => [0, 0, kv_heads],
        _ => [0, kv, 0],
    };
    let unless = |size: usize, usual: usize| if size == usual { 0 } else { size };
    let sizes =
        keys![d, d_v = unless(d_v, d), heads, kv_heads = unless(kv_heads, heads), n = fields.size("nb")?, kv, seqs];
    let options = keys![
        mask = if fields.is_set("mask") { "random" } else { "none" },
        alibi = fields.real("max_bias", 0.0)?,
        sinks = fields.is_set("sinks"),
        softcap = fields.real("logit_softcap", 0.0)?,
        scale_d = unless(size, d),
        v = if fields.is_set("v_is_view_of_k") { "keys" } else { "own" },
        prec = if fields.word("prec") == Some("f32") { "f32" } else { "default" },
    ];
    let views = keys![view_q = View::default().in_order(order), view_kv = View::with_gaps(gaps).in_order(order)];
    Ok(Op::FlashAttn.case(&keys![type_k, type_v, ..sizes, ..options, ..views])?)
}

pub(super) fn gdn(fields: &Fields) -> Converted {
    let kv_heads = fields.size("head_count")?;
    Ok(Op::Gdn.case(&keys![
        d = fields.size("head_size")?,
        heads = kv_heads * fields.size_or("v_repeat", 1)?,
        kv_heads,
        ..sequences(fields)?,
        gate = if fields.is_set("kda") { "channel" } else { "scalar" },
        // Its q and k go through a norm, which leaves them contiguous.
        view_v = if fields.is_set("permuted") { "swap12" } else { "none" },
    ])?)
}

/// The keys that the scans share.
pub(super) fn sequences(fields: &Fields) -> Result<Keys, Reason> {
    Ok(keys![n = fields.size("n_seq_tokens")?, seqs = fields.size("n_seqs")?, snapshots = fields.size_or("K", 1)?])
}

pub(super) fn ssm_scan(fields: &Fields) -> Converted {
    fields.without("xbc_overlap")?;
    let channels = fields.size_or("head_dim", 1)?;
    Ok(Op::SsmScan.case(&keys![
        mamba = channels.min(2),
        d = fields.size("d_state")?,
        channels,
        heads = fields.size("n_head d_inner")?,
        groups = fields.size_or("n_group", 1)?,
        ..sequences(fields)?,
        decay = if fields.is_set("weak_decay") { "slow" } else { "mixed" },
    ])?)
}

pub(super) fn ssm_conv(fields: &Fields, fuse: &str) -> Converted {
    let ([len, d, seqs], [width]) = (fields.sizes("ne_a", [0; 3])?, fields.sizes("ne_b", [0])?);
    Ok(Op::SsmConv.case(&keys![d, width, n = (len + 1).saturating_sub(width), seqs, fuse])?)
}

pub(super) fn norm(fields: &Fields, op: Op) -> Converted {
    fields.without("noncontig_rows")?;
    let (whole, share) = (fields.shape("ne")?, if fields.is_set("v") { 2 } else { 1 });
    let shape @ [d, heads, n, seqs] = whole.map(|size| size / share);
    let options = keys![eps = fields.real("eps", 1e-6)?, inplace = fields.is_set("inplace")];
    Ok(op.case(&keys![d, heads, n, seqs, view = corner(DType::F32, shape, whole), ..options])?)
}

pub(super) fn soft_max(fields: &Fields) -> Converted {
    let ([kv, n, mask_heads, mask_seqs], [more_heads, more_seqs]) =
        (fields.shape("ne")?, fields.sizes("nr23", [1; 2])?);
    let has_mask = fields.is_set("mask");
    let mask_per = match (mask_heads, mask_seqs, more_heads, more_seqs) {
        _ if !has_mask => "sequence",
        (1, _, _, 1) => "sequence",
        (_, _, 1, 1) => "head",
        (1, 1, ..) => "case",
        _ => return Err(Reason::NoKey("nr23")),
    };
    Ok(Op::SoftMax.case(&keys![
        heads = mask_heads * more_heads,
        n,
        kv,
        seqs = mask_seqs * more_seqs,
        mask = if has_mask { "random" } else { "none" },
        type_mask = fields.dtype_or("m_prec", DType::F32)?,
        mask_per,
        alibi = fields.optional("max_bias")?.filter(|_| has_mask).unwrap_or(0f32),
        sinks = fields.is_set("sinks"),
        scale = fields.real("scale", 1.0)?,
        inplace = fields.is_set("inplace"),
    ])?)
}

pub(super) fn rope_mode(fields: &Fields) -> Result<&'static str, Reason> {
    match fields.size_or("mode", 0)? {
        0 => Ok("normal"),
        2 => Ok("neox"),
        8 => Ok("mrope"),
        40 => Ok("imrope"),
        24 => Ok("vision"),
        _ => Err(Reason::NoKey("mode")),
    }
}

pub(super) fn rope(fields: &Fields, op: Op, dtype: DType) -> Converted {
    let ([d, heads, n, seqs], dims, mode) = (fields.shape("ne_a")?, fields.size("n_dims")?, rope_mode(fields)?);
    let section = match mode {
        "mrope" | "imrope" => dims / 3,
        "vision" => dims / 4,
        _ => 0,
    };
    let view = match fields.size_or("v", 0)? {
        0 => View::default(),
        2 => View::with_gaps([d, 0, 0]).skipping([d, 0]),
        _ => View::with_gaps([d, 3 * heads, 2 * n]),
    };
    Ok(op.case(&keys![
        r#type = dtype,
        ..keys![d, dims, heads, n, seqs, mode, section, view],
        pos = fields.size_or("n_ctx", 512)?.saturating_sub(n).max(1),
        freq_scale = fields.real("fs", 0.0)?,
        ext_factor = fields.real("ef", 0.0)?,
        attn_factor = fields.real("af", 0.0)?,
        context = 0,
        offset = fields.size_or("n_offs", 0)?,
        inplace = fields.is_set("inplace"),
        factors = fields.is_set("ff"),
    ])?)
}

/// Its rows are evenly spaced, so its last two dimensions are one to a kernel.
pub(super) fn glu(fields: &Fields, dtype: DType, kind: &str) -> Converted {
    let [len, n, seqs, outer] = fields.shape("ne_a")?;
    let (split, d) = match fields.word("swapped") {
        None => ("yes", len),
        Some("0") => ("no", len / 2),
        Some(_) => ("swapped", len / 2),
    };
    // An odd row has a value that belongs to neither half.
    let stray = if split == "yes" { 0 } else { len % 2 };
    let gap = if fields.word("v").is_some_and(|word| word.starts_with('1')) { 2 * len } else { 0 };
    let (alpha, limit) = (fields.real("alpha", 1.702)?, fields.real("limit", 7.0)?);
    let view = View::with_gaps([gap + stray, 0, 0]);
    Ok(Op::Glu.case(&keys![r#type = dtype, kind, d, n, seqs = seqs * outer, split, view, alpha, limit])?)
}

pub(super) fn get_rows(fields: &Fields, dtype: DType) -> Converted {
    fields.without("offset_cols")?;
    let (k, m, rows) = (fields.size("n")?, fields.size("m")?, fields.size("r")?);
    let batch = fields.size_or("be1 b", 1)? * fields.size_or("be2", 1)?;
    let view = if fields.is_set("vs0") { View::with_gaps([0, 3, 0]).skipping([0, 3]) } else { View::default() };
    let (n, view_ids) = match fields.is_set("v") {
        true => (rows / 2, View::with_gaps([rows + 1 - rows / 2, 0, 0]).skipping([1, 0])),
        false => (rows, View::default()),
    };
    Ok(Op::GetRows.case(&keys![r#type = dtype, m, n, k, batch, view, view_ids])?)
}

pub(super) fn set_rows(fields: &Fields, dtype: DType) -> Converted {
    let ([d, kv, seqs, outer], [broadcast, broadcast_outer]) = (fields.shape("ne")?, fields.sizes("nr23", [1; 2])?);
    let rows = fields.size("r")?;
    let n = if fields.is_set("v") { rows / 2 } else { rows };
    Ok(Op::SetRows.case(&keys![
        r#type = dtype,
        ..keys![d, n, kv, seqs, outer, broadcast, broadcast_outer],
        type_x = fields.dtype_or("type_src", DType::F32)?,
        ids = fields.word("type_idx").unwrap_or("i64"),
        view = View::with_gaps([0, rows - n, 0]),
        view_ids = View::with_gaps([rows - n, 0, 0]),
    ])?)
}
