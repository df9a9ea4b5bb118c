//! Each of the peer's tests as an id of ours, with the same shapes, types, layouts and options.

use conform_ops::{DType, Op};

use super::{Keys, Reason};

type Id = Result<String, Reason>;

const IDENTITY: [u64; 4] = [0, 1, 2, 3];

fn yes(is_so: bool) -> &'static str {
    if is_so { "yes" } else { "no" }
}

fn require(holds: bool, what: &str) -> Result<(), Reason> {
    if holds { Ok(()) } else { Err(format!("{what} has no key here")) }
}

/// A type that we do not know is refused with its id.
fn block_len(name: &str) -> u64 {
    name.parse().map_or(1, |dtype: DType| dtype.block_len() as u64)
}

/// The start of a view's name.
fn swap(order: [u64; 4]) -> Id {
    match order {
        IDENTITY => Ok(String::new()),
        [0, 2, 1, 3] => Ok("swap12_".to_owned()),
        [0, 3, 2, 1] => Ok("swap13_".to_owned()),
        [0, 1, 3, 2] => Ok("swap23_".to_owned()),
        _ => Err("such a permutation has no key here".to_owned()),
    }
}

fn mul_mat(keys: &Keys) -> Id {
    keys.without("src_overlap pad")?;
    require(keys.size("o", Some(1))? == 1, "`o`")?;
    let (weights, activations): (String, String) = (keys.get("type_a")?, keys.get("type_b")?);
    let (m, n, k) = (keys.size("m", None)?, keys.size("n", None)?, keys.size("k", None)?);
    let ([batch, outer], [broadcast, broadcast_outer]) = (keys.sizes("bs", [1; 2])?, keys.sizes("nr", [1; 2])?);
    // `v` was a switch for rows twice as long.
    let gap = if keys.is_set("v") { k } else { keys.size("k_v", Some(0))?.saturating_sub(k) };
    let (swap, rows) = (swap(keys.sizes("per", IDENTITY)?)?, keys.size("m_v", Some(0))?.saturating_sub(m));
    Ok(format!(
        "mul_mat/type={weights},type_x={activations},m={m},n={n},k={k},batch={batch},broadcast={broadcast},outer={outer},\
         broadcast_outer={broadcast_outer},view_w={swap}gap{}x{rows}x0,view_x={swap}gap{gap}x0x0",
        gap / block_len(&weights)
    ))
}

fn mul_mat_id(keys: &Keys) -> Id {
    keys.without("m_v")?;
    require(keys.optional("amax")?.unwrap_or(1.0) == 1.0f32, "`amax`")?;
    require(keys.size("o", Some(1))? == 1 && keys.word("type_b").is_none_or(|name| name == "f32"), "`o` or `type_b`")?;
    let (weights, experts, used): (String, _, _) =
        (keys.get("type_a")?, keys.size("n_mats", None)?, keys.size("n_used", None)?);
    let (m, n, k) = (keys.size("m", None)?, keys.size("n", None)?, keys.size("k", None)?);
    let (x, gap) = (if keys.is_set("b") { "shared" } else { "each" }, experts.saturating_sub(used));
    Ok(format!("mul_mat_id/type={weights},m={m},n={n},k={k},experts={experts},used={used},x={x},view_ids=gap{gap}x0x0"))
}

fn flash_attn(keys: &Keys) -> Id {
    keys.without("n_kv_max")?;
    let type_k: String = keys.get("type_K type_KV")?;
    let (type_v, size) = (keys.optional("type_V")?.unwrap_or(type_k.clone()), keys.size("hsk hs", None)?);
    // The peer pads a head to whole blocks, and scales by its size before that.
    let (d, d_v) = (
        size.next_multiple_of(block_len(&type_k)),
        keys.size("hsv", Some(size as u32))?.next_multiple_of(block_len(&type_v)),
    );
    let (kv_heads, [ratio, seqs], kv, n) =
        (keys.size("nh", None)?, keys.sizes("nr23 nr", [1; 2])?, keys.size("kv", None)?, keys.size("nb", None)?);
    let swap = swap(keys.sizes("permute", IDENTITY)?)?;
    // Its cache is twice as long in whichever dimension is stored second.
    let gap = match (keys.size("kv_view", Some(1))?, &swap[..]) {
        (0, _) => "0x0".to_owned(),
        (_, "swap12_") => format!("0x{kv_heads}"),
        _ => format!("{kv}x0"),
    };
    let [alibi, softcap] =
        [keys.optional("max_bias")?, keys.optional("logit_softcap")?].map(|number: Option<f32>| number.unwrap_or(0.0));
    let unless = |size: u64, usual: u64| if size == usual { 0 } else { size };
    Ok(format!(
        "flash_attn/type_k={type_k},type_v={type_v},d={d},d_v={},heads={},kv_heads={},n={n},kv={kv},seqs={seqs},mask={},alibi={alibi},\
         sinks={},softcap={softcap},scale_d={},v={},prec={},view_q={swap}gap0x0x0,view_kv={swap}gap0x{gap}",
        unless(d_v, d),
        kv_heads * ratio,
        unless(kv_heads, kv_heads * ratio),
        if keys.is_set("mask") { "random" } else { "none" },
        yes(keys.is_set("sinks")),
        unless(size, d),
        if keys.is_set("v_is_view_of_k") { "keys" } else { "own" },
        if keys.word("prec") == Some("f32") { "f32" } else { "default" },
    ))
}

fn gdn(keys: &Keys) -> Id {
    let (kv_heads, d) = (keys.size("head_count", None)?, keys.size("head_size", None)?);
    let (n, seqs, snapshots) = (keys.size("n_seq_tokens", None)?, keys.size("n_seqs", None)?, keys.size("K", Some(1))?);
    let (heads, gate) =
        (kv_heads * keys.size("v_repeat", Some(1))?, if keys.is_set("kda") { "channel" } else { "scalar" });
    // Its q and k go through a norm, which leaves them contiguous.
    let view = if keys.is_set("permuted") { "swap12" } else { "none" };
    Ok(format!(
        "gdn/d={d},heads={heads},kv_heads={kv_heads},n={n},seqs={seqs},snapshots={snapshots},gate={gate},view_v={view}"
    ))
}

fn ssm_scan(keys: &Keys) -> Id {
    keys.without("xbc_overlap")?;
    let (d, channels, heads) =
        (keys.size("d_state", None)?, keys.size("head_dim", Some(1))?, keys.size("n_head d_inner", None)?);
    let (groups, n, seqs) =
        (keys.size("n_group", Some(1))?, keys.size("n_seq_tokens", None)?, keys.size("n_seqs", None)?);
    let (mamba, snapshots, decay) =
        (channels.min(2), keys.size("K", Some(1))?, if keys.is_set("weak_decay") { "slow" } else { "mixed" });
    Ok(format!(
        "ssm_scan/mamba={mamba},d={d},channels={channels},heads={heads},groups={groups},n={n},seqs={seqs},snapshots={snapshots},decay={decay}"
    ))
}

fn ssm_conv(keys: &Keys) -> Id {
    let ([len, d, seqs], [width]) = (keys.sizes("ne_a", [0; 3])?, keys.sizes("ne_b", [0])?);
    Ok(format!("ssm_conv/d={d},width={width},n={},seqs={seqs}", (len + 1).saturating_sub(width)))
}

fn norm(keys: &Keys, op: &str) -> Id {
    keys.without("noncontig_rows")?;
    let (whole, share) = (keys.sizes("ne", [0, 1, 1, 1])?, if keys.is_set("v") { 2 } else { 1 });
    let ([d, heads, n, seqs], eps) = (whole.map(|size| size / share), keys.word("eps").unwrap_or("1e-6"));
    let in_place = if keys.is_set("inplace") { ",inplace=yes" } else { "" };
    let view = format!("gap{}x{}x{}", whole[0] - d, whole[1] - heads, whole[2] - n);
    Ok(format!("{op}/d={d},heads={heads},n={n},seqs={seqs},eps={eps},view={view}{in_place}"))
}

fn soft_max(keys: &Keys) -> Id {
    let ([kv, n, mask_heads, mask_seqs], [more_heads, more_seqs]) =
        (keys.sizes("ne", [0, 1, 1, 1])?, keys.sizes("nr23", [1; 2])?);
    let (has_mask, dtype) = (keys.is_set("mask"), keys.word("m_prec").unwrap_or("f32"));
    let per = match (mask_heads, mask_seqs, more_heads, more_seqs) {
        _ if !has_mask => "sequence",
        (1, _, _, 1) => "sequence",
        (_, _, 1, 1) => "head",
        (1, 1, ..) => "case",
        _ => return Err("such a shape of mask has no key here".to_owned()),
    };
    let alibi: f32 = keys.optional("max_bias")?.filter(|_| has_mask).unwrap_or(0.0);
    Ok(format!(
        "soft_max/heads={},n={n},kv={kv},seqs={},mask={},type_mask={dtype},mask_per={per},alibi={alibi},sinks={},scale={},inplace={}",
        mask_heads * more_heads,
        mask_seqs * more_seqs,
        if has_mask { "random" } else { "none" },
        yes(keys.is_set("sinks")),
        keys.word("scale").unwrap_or("1"),
        yes(keys.is_set("inplace")),
    ))
}

fn rope(keys: &Keys, dtype: &str) -> Id {
    keys.without("n_offs")?;
    let ([d, heads, n, seqs], dims) = (keys.sizes("ne_a", [0, 1, 1, 1])?, keys.size("n_dims", None)?);
    let (mode, section) = match keys.size("mode", None)? {
        0 => ("normal", 0),
        2 => ("neox", 0),
        8 => ("mrope", dims / 3),
        40 => ("imrope", dims / 3),
        24 => ("vision", dims / 4),
        _ => return Err("such a `mode` has no key here".to_owned()),
    };
    let view = match keys.size("v", Some(0))? {
        0 => "none".to_owned(),
        2 => format!("gap{d}x0x0_skip{d}x0"),
        _ => format!("gap{d}x{}x{}", 3 * heads, 2 * n),
    };
    let [scale, mix, gain] = ["fs", "ef", "af"].map(|name| keys.word(name).unwrap_or("0"));
    Ok(format!(
        "rope/type={dtype},d={d},dims={dims},heads={heads},n={n},seqs={seqs},mode={mode},pos={},freq_scale={scale},ext_factor={mix},\
         attn_factor={gain},context=0,section={section},inplace={},factors={},view={view}",
        keys.size("n_ctx", Some(512))?.saturating_sub(n).max(1),
        yes(keys.is_set("inplace")),
        yes(keys.is_set("ff")),
    ))
}

/// Its rows are evenly spaced, so its last two dimensions are one to a kernel.
fn glu(keys: &Keys, dtype: &str, kind: &str) -> Id {
    let is_usual = keys.optional("alpha")?.is_none_or(|alpha: f32| alpha == 1.702)
        && keys.optional("limit")?.is_none_or(|limit: f32| limit == 7.0);
    require(is_usual, "`alpha` or `limit`")?;
    let [len, n, seqs, outer] = keys.sizes("ne_a", [0, 1, 1, 1])?;
    let (split, d) =
        keys.word("swapped").map_or(("yes", len), |word| (if word == "0" { "no" } else { "swapped" }, len / 2));
    // An odd row has a value that belongs to neither half.
    let gap = if keys.word("v").is_some_and(|word| word.starts_with('1')) { 2 * len } else { 0 }
        + if split == "yes" { 0 } else { len % 2 };
    Ok(format!("glu/type={dtype},kind={kind},d={d},n={n},seqs={},split={split},view=gap{gap}x0x0", seqs * outer))
}

fn get_rows(keys: &Keys, dtype: &str) -> Id {
    keys.without("offset_cols")?;
    let (k, m, rows) = (keys.size("n", None)?, keys.size("m", None)?, keys.size("r", None)?);
    let batch = keys.size("be1 b", Some(1))? * keys.size("be2", Some(1))?;
    let view = if keys.is_set("vs0") { "gap0x3x0_skip0x3" } else { "none" };
    let (n, ids) = if keys.is_set("v") {
        (rows / 2, format!("gap{}x0x0_skip1x0", rows + 1 - rows / 2))
    } else {
        (rows, "none".to_owned())
    };
    Ok(format!("get_rows/type={dtype},m={m},n={n},k={k},batch={batch},view={view},view_ids={ids}"))
}

fn set_rows(keys: &Keys, dtype: &str) -> Id {
    let ([d, kv, seqs, outer], [broadcast, broadcast_outer]) =
        (keys.sizes("ne", [0, 1, 1, 1])?, keys.sizes("nr23", [1; 2])?);
    let (rows, source, ids) =
        (keys.size("r", None)?, keys.word("type_src").unwrap_or("f32"), keys.word("type_idx").unwrap_or("i64"));
    let n = if keys.is_set("v") { rows / 2 } else { rows };
    if n == 0 {
        return Err("it writes no row".to_owned());
    }
    Ok(format!(
        "set_rows/type={dtype},d={d},n={n},kv={kv},seqs={seqs},outer={outer},broadcast={broadcast},broadcast_outer={broadcast_outer},\
         type_x={source},ids={ids},view=gap0x{0}x0,view_ids=gap{0}x0x0",
        rows - n
    ))
}

/// Our op for one of the peer's, which has a name for each kind of GLU.
pub(super) fn named(op: &str) -> Option<Op> {
    if op.contains("GLU") { Some(Op::Glu) } else { op.parse().ok() }
}

/// `None` if the op is not one of ours.
pub(super) fn id(op: &str, keys: &Keys) -> Option<Id> {
    let (name, dtype) = (op.to_lowercase(), keys.word("type type_dst").unwrap_or("f32"));
    let in_f32 = |id: Id| require(dtype == "f32", "its `type`").and(id);
    Some(match &name[..] {
        "mul_mat" => mul_mat(keys),
        "mul_mat_id" => mul_mat_id(keys),
        "flash_attn_ext" => flash_attn(keys),
        "gated_delta_net" => in_f32(gdn(keys)),
        "ssm_scan" => in_f32(ssm_scan(keys)),
        "ssm_conv" => in_f32(ssm_conv(keys)),
        "rms_norm" | "l2_norm" => in_f32(norm(keys, &name)),
        "soft_max" => in_f32(soft_max(keys)),
        "rope" => rope(keys, dtype),
        "swiglu" | "reglu" | "swiglu_oai" | "geglu" | "geglu_erf" | "geglu_quick" => glu(keys, dtype, &name),
        "get_rows" => get_rows(keys, dtype),
        "set_rows" => set_rows(keys, dtype),
        _ => return None,
    })
}
