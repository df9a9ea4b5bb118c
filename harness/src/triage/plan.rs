//! The cases for a setup, likeliest first.
//!
//! Faults go with a type, a row length and a token count far more often than with a count of rows or heads. So the
//! first cases have the real values of those and few of the others, and whole layers come last.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use conform_ops::{Case, DType, Op, Value};

use super::{
    Flags, Setup,
    model::{Matrix, Model, Scan},
};

/// The rest of the budget is for looking into findings.
const SHARE: f64 = 0.7;
/// Weights of all experts together, in a case that does not have them all in full.
const EXPERT_WEIGHTS: u64 = 1 << 24;
/// Activations whose results, or whose blocks' sums, pass 65504, as a real model's can.
const RANGES: [&str; 3] = ["mag=6,mag_w=7", "mag=12,mag_w=-3,data=positive", "data=outliers"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// What is unusual about the setup points here.
    Suspect,
    /// Decoding and a full micro-batch.
    Core,
    /// The limits of f16, and long contexts.
    Range,
    /// The token counts in between, at which kernels change.
    Between,
    WholeDecode,
    WholePrompt,
}

/// About how long a case takes on two cores.
pub(crate) fn seconds(case: &Case) -> f64 {
    let cost = case.cost();
    let size = |key| if let Some(Value::Int(size)) = case.get(key) { *size as f64 } else { 1.0 };
    let (rate, decoded) = match case.op() {
        Op::MulMat | Op::MulMatId => (4e9, size("m") * size("k") * size("batch") * size("experts")),
        Op::MoeFfn => (1e9, 3.0 * size("ff") * size("k") * size("experts")),
        Op::FlashAttn => (1.5e9, 2.0 * size("kv") * size("d") * size("kv_heads")),
        Op::Gdn => (1e9, 0.0),
        _ => (2e8, 0.0),
    };
    0.02 + cost.work / rate + decoded / 6e7 + cost.values / 1e7 + cost.bytes / 3e8
}

pub(crate) struct Plan {
    pub cases: Vec<Case>,
    /// Those that the budget has no room for.
    pub left_out: Vec<Case>,
}

/// Ids that run one after another, under their rank.
#[derive(Default)]
struct Groups(Vec<(Rank, Vec<String>)>);

impl Groups {
    fn one(&mut self, rank: Rank, id: String) {
        self.0.push((rank, vec![id]));
    }

    fn each<T: std::fmt::Display>(&mut self, rank: Rank, stem: &str, endings: impl IntoIterator<Item = T>) {
        endings.into_iter().for_each(|ending| self.one(rank, format!("{stem},{ending}")));
    }
}

fn suspect_if(is_so: bool, otherwise: Rank) -> Rank {
    if is_so { Rank::Suspect } else { otherwise }
}

/// The token counts between decoding and a full micro-batch.
fn between(flags: &Flags) -> Vec<u64> {
    let tails = flags.micro_batches.iter().map(|size| size - 1);
    let counts = [2, 4, 8, 9, 33].into_iter().chain(flags.sequences.iter().copied()).chain(tails);
    counts.filter(|n| (2..flags.micro_batches[0]).contains(n)).collect()
}

fn products(groups: &mut Groups, model: &Model, flags: &Flags) {
    let [experts, used, hidden] = ["experts", "used", "hidden"].map(|name| model.size(name));
    let mut matrices = Vec::from_iter(model.matrices());
    matrices.sort_by_key(|matrix| {
        (model.types.iter().position(|name| *name == matrix.dtype).unwrap_or(usize::MAX), std::cmp::Reverse(matrix.k))
    });
    let (mut lengths, mut kinds) = (HashSet::new(), HashSet::new());
    let threads = flags.threads.first().map(|threads| format!(",threads={threads}")).unwrap_or_default();
    for Matrix { is_routed, dtype, k, m } in &matrices {
        let stem = |m: u64, k: u64| match is_routed {
            true => format!(
                "mul_mat_id/type={dtype},m={m},k={k},experts={experts},used={used}{}",
                if k == hidden { "" } else { ",x=each" }
            ),
            false => format!("mul_mat/type={dtype},m={m},k={k}"),
        };
        let few = if *is_routed { (EXPERT_WEIGHTS / (k * experts).max(1)).clamp(16, 64) / 16 * 16 } else { 64 }.min(*m);
        let (small, whole) = (stem(few, *k), stem(*m, *k));
        if kinds.insert((is_routed, dtype)) {
            let short = stem(few.min(16), if k.is_multiple_of(256) { 256 } else { *k });
            for n in flags.micro_batches.iter().filter(|n| **n > 512) {
                // Damage from a long prompt may show only in what comes next.
                groups.0.push((Rank::Suspect, vec![format!("{short},n={n}"), format!("{short},n=6")]));
            }
            let many = flags.micro_batches[0].min(if *is_routed { 512 } else { 64 });
            let ranges = RANGES.iter().flat_map(|range| [many, 1].map(|n| format!("n={n},{range}")));
            groups.each(suspect_if(flags.is_cublas_forced, Rank::Range), &stem(few.min(16), *k), ranges);
            groups.each(Rank::Between, &small, between(flags).iter().map(|n| format!("n={n},data=exact")));
            if *is_routed {
                groups.each(Rank::Between, &small, [format!("n={},routing=same", flags.micro_batches[0])]);
            }
            if *is_routed && flags.keeps_experts_on_host {
                groups.each(
                    Rank::Suspect,
                    &small,
                    [format!("n={},routing=skewed,place=host", flags.micro_batches[0].min(512))],
                );
            }
        }
        if lengths.insert((is_routed, dtype, k)) {
            // Decoding, a prompt and decoding again, on weights that stay where they are.
            let prompts = flags.micro_batches.iter().map(|n| format!("n={n}"));
            let turns = ["n=1".to_owned()].into_iter().chain(prompts).chain(["n=1,mag=1".to_owned()]);
            groups.0.push((Rank::Core, turns.map(|turn| format!("{small},{turn}{threads}")).collect()));
            let prompt = flags.micro_batches[0].min(512);
            groups.each(Rank::Core, &small, ["n=1,data=exact".to_owned(), format!("n={prompt},data=exact")]);
        }
        groups.each(Rank::WholeDecode, &whole, [format!("n=1{threads}")]);
        groups.each(Rank::WholePrompt, &whole, flags.micro_batches.iter().map(|n| format!("n={n}{threads}")));
    }
    let (dtype, vocabulary) = (model.output_type(), model.size("vocabulary"));
    groups.one(Rank::Between, format!("mul_mat/type={dtype},m={vocabulary},k=256"));
    groups.one(Rank::WholePrompt, format!("mul_mat/type={dtype},m={vocabulary},k={hidden}"));
}

fn attention(groups: &mut Groups, model: &Model, flags: &Flags) {
    let [heads, latent, rotary, window, softcap] =
        ["heads", "latent", "rotary", "window", "softcap"].map(|name| model.size(name));
    let (d, d_v, kv_heads) = if latent > 0 {
        (latent + rotary, latent, 1)
    } else {
        (model.size("head"), model.size("head_v"), model.size("kv_heads"))
    };
    let Some(ratio) = heads.checked_div(kv_heads) else { return };
    let sinks = if model.arch == "gpt-oss" { ",sinks=yes" } else { "" };
    let padded = |kv: u64| kv.next_multiple_of(256);
    let (largest, contexts) = (flags.micro_batches[0], flags.contexts.iter().map(|kv| padded(*kv)));
    let f16 = ("f16".to_owned(), "f16".to_owned());

    for pair @ (keys, values) in flags.cache.iter().chain([&f16]).filter(|_| flags.attention.contains(&true)) {
        let stem = |heads: u64, kv_heads: u64| {
            let d_v = if d_v == d { 0 } else { d_v };
            format!(
                "flash_attn/type_k={keys},type_v={values},d={d},d_v={d_v},heads={heads},kv_heads={kv_heads},softcap={softcap}{sinks},\
                 prec=f32,view_q=swap12,view_kv=cache"
            )
        };
        let (whole, small) = (stem(heads, kv_heads), stem(ratio.min(8), 1));
        let rank = suspect_if(keys != values || keys.parse::<DType>().is_err(), Rank::Core);
        groups.each(rank, &whole, ["n=1,kv=512,data=exact", "n=1,kv=1024", "n=33,kv=256"]);
        if latent > 0 {
            // As in the model, where a kernel may read the values from the keys that it has loaded.
            groups.each(rank, &whole, ["n=1,kv=1024,v=keys", "n=33,kv=256,v=keys", "n=9,kv=512,v=keys,data=peaked"]);
        }
        // f16 is there as a control, to tell whether another type of cache would help.
        if !flags.cache.contains(pair) {
            continue;
        }
        for &n in &flags.micro_batches {
            groups.one(rank, format!("{},n={n},kv={}", if n > 1024 { stem(1, 1) } else { small.clone() }, padded(n)));
            groups.one(Rank::WholePrompt, format!("{whole},n={n},kv={}", padded(n)));
        }
        groups.each(
            Rank::Between,
            &whole,
            between(flags).iter().filter(|n| **n < 64).map(|n| format!("n={n},kv=768,data=exact")),
        );
        groups.each(
            Rank::Between,
            &whole,
            flags.sequences.iter().filter(|seqs| **seqs > 1).map(|seqs| format!("n=1,kv=512,seqs={seqs}")),
        );
        groups.each(
            Rank::Between,
            &small,
            (window > 0).then(|| format!("n=33,kv={},window={window}", padded(2 * window))),
        );
        groups.each(
            Rank::Range,
            &small,
            ["n=1,kv=512,mag=10,data=flat", "n=64,kv=512,mag=10,data=flat", "n=33,kv=512,data=peaked"],
        );
        for kv in contexts.clone() {
            groups.each(Rank::Range, &small, [format!("n=1,kv={kv},data=exact"), format!("n=1,kv={kv},data=flat")]);
            groups.one(Rank::WholeDecode, format!("{whole},n=1,kv={kv}"));
            groups.one(Rank::WholeDecode, format!("{},n={},kv={kv},data=exact", stem(1, 1), largest.min(64)));
            groups.one(Rank::WholePrompt, format!("{},n={largest},kv={kv},data=exact", stem(1, 1)));
        }
    }
    if flags.attention.contains(&false) {
        let rank = if flags.attention.len() == 1 { Rank::Core } else { Rank::Between };
        let decoding = contexts.map(|kv| (1, kv, heads, kv_heads));
        for (n, kv, heads, kv_heads) in decoding.chain(flags.micro_batches.iter().map(|n| (*n, padded(*n), 2, 1))) {
            let batch = format!("n={n},batch={kv_heads},broadcast={}", heads / kv_heads);
            groups.one(rank, format!("soft_max/heads={heads},n={n},kv={kv},mask=causal{sinks}"));
            for (keys, _) in &flags.cache {
                groups.one(
                    rank,
                    format!("mul_mat/type={keys},m={kv},k={d},{batch},view_w=swap12,view_x=swap12,prec=f32"),
                );
            }
            groups.one(rank, format!("mul_mat/type=f16,m={d_v},k={kv},{batch},view_w=pad0"));
        }
    }
    let mode = match &model.arch[..] {
        arch if arch.starts_with("qwen35") => "imrope",
        "llama" | "deepseek2" => "normal",
        _ => "neox",
    };
    for n in [1, largest] {
        let (pos, heads) = (flags.contexts[0].saturating_sub(n), if n > 512 { kv_heads } else { heads });
        groups.one(
            Rank::Core,
            format!(
                "rope/d={},dims={rotary},heads={heads},n={n},mode={mode},pos={pos},base=1000000",
                model.size("head")
            ),
        );
        for dtype in flags.cache.iter().flat_map(|(keys, values)| [keys, values]) {
            groups.one(Rank::Core, format!("set_rows/type={dtype},d={},n={n},kv={}", d * kv_heads, padded(n + 1)));
        }
    }
}

fn scans(groups: &mut Groups, model: &Model, flags: &Flags) {
    let Some(scan) = model.scan() else { return };
    let [state, heads, kv_heads, inner] = ["state", "scan_heads", "groups", "inner"].map(|name| model.size(name));
    let stem = |share: u64| match scan {
        Scan::Delta => format!("gdn/d={state},heads={},kv_heads={},view_v=pad1", heads / share, kv_heads / share),
        Scan::Mamba(1) => format!("ssm_scan/mamba=1,d={state},heads={}", if share > 1 { 128 } else { inner }),
        Scan::Mamba(_) if share > 1 => {
            format!("ssm_scan/d={state},channels={},heads=4,groups={}", inner / heads.max(1), kv_heads.min(2))
        }
        Scan::Mamba(_) => {
            format!("ssm_scan/d={state},channels={},heads={heads},groups={kv_heads}", inner / heads.max(1))
        }
    };
    // Two key heads are the fewest that show a wrong mapping.
    let (whole, small) = (stem(1), stem(if scan == Scan::Delta { (kv_heads / 2).max(1) } else { 2 }));
    groups.each(Rank::Core, &whole, ["n=1", "n=9"]);
    groups.each(Rank::Core, &small, flags.micro_batches.iter().map(|n| format!("n={n},decay=slow")));
    groups.each(Rank::Range, &small, ["n=2049,parts=3,decay=slow", "n=65,data=outliers", "n=65,decay=fast"]);
    groups.each(Rank::Between, &small, between(flags).iter().filter(|n| **n < 600).map(|n| format!("n={n}")));
    groups.each(Rank::Between, &small, flags.sequences.iter().map(|seqs| format!("n=3,seqs={seqs}")));
    groups.each(Rank::WholePrompt, &whole, flags.micro_batches.iter().map(|n| format!("n={n}")));
    for n in [1, flags.micro_batches[0]] {
        let channels = if n > 512 { 512 } else { model.channels() };
        groups.one(Rank::Core, format!("ssm_conv/d={channels},width={},n={n},fuse=silu", model.size("conv")));
        groups.each(
            Rank::Core,
            &format!("l2_norm/d={state},heads={}", kv_heads.min(8192 / n + 1)),
            (scan == Scan::Delta).then(|| format!("n={n}")),
        );
    }
}

fn others(groups: &mut Groups, model: &Model, flags: &Flags) {
    let [hidden, experts, used, vocabulary] = ["hidden", "experts", "used", "vocabulary"].map(|name| model.size(name));
    let (gating, kind) = match &model.arch[..] {
        "gpt-oss" => ("gating=late_softmax,norm=no", "swiglu_oai"),
        _ if model.size("gating") == 2 => ("gating=sigmoid,scale=2.5", "swiglu"),
        arch => ("gating=softmax", if arch.starts_with("gemma") { "geglu" } else { "swiglu" }),
    };
    let (dtype, bias) = (&model.types[0], if model.size("gating") == 2 { "yes" } else { "no" });
    for n in [1].iter().chain(&flags.micro_batches) {
        let narrow = |d: u64| if *n > 512 { d.min(512) } else { d };
        groups.one(Rank::Core, format!("rms_norm/d={},n={n},fuse=mul,data=outliers", narrow(hidden)));
        groups.one(
            Rank::Core,
            format!("glu/kind={kind},d={},n={n}", narrow(model.size("ff").max(used * model.size("expert_ff")))),
        );
        groups.one(Rank::Core, format!("get_rows/type={dtype},m={},k={},n={n}", vocabulary.min(4096), narrow(hidden)));
        groups.one(Rank::Core, format!("moe_route/experts={experts},used={used},n={n},{gating},bias={bias}"));
        groups.one(
            Rank::Between,
            format!("moe_ffn/type={dtype},n={},k=256,ff=256,experts={experts},used={used},{gating}", n.min(&64)),
        );
        let rank = suspect_if(flags.cards > 1, Rank::Between);
        groups.each(Rank::Core, &format!("copy/n={n},k={},path=host", narrow(hidden)), ["mode=async"]);
        // The CPU is a device too, and comes last.
        for peer in 0..=flags.cards.max(1) {
            let ways = ["path=to,mode=async", "path=from,mode=async", "path=to,mode=sync", "path=from,mode=sync"];
            groups.each(
                rank,
                &format!("copy/n={n},k={},peer={peer}", if *n > 4096 { narrow(hidden) } else { hidden }),
                ways,
            );
        }
    }
}

impl Plan {
    /// `foreign` has the types that only the library knows. An id that the model's sizes make impossible is dropped:
    /// that is how a model without experts gets no routing.
    pub fn new(setup: &Setup, foreign: &[DType], budget: Duration) -> Plan {
        let mut turns = BTreeMap::<_, usize>::new();
        let mut ranked = Vec::new();
        for (index, model) in setup.models.iter().enumerate() {
            let mut groups = Groups::default();
            [products, attention, scans, others].iter().for_each(|add| add(&mut groups, model, &setup.flags));
            for (rank, ids) in groups.0 {
                let cases: Vec<Case> = ids.iter().filter_map(|id| Case::parse(id, foreign).ok()).collect();
                let Some(first) = cases.first() else { continue };
                // Ops and models take turns within a rank, so that a short budget reaches them all.
                let turn = turns.entry((rank, index, first.op())).or_default();
                *turn += 1;
                ranked.push((rank, *turn, cases));
            }
        }
        ranked.sort_by_key(|(rank, turn, _)| (*rank, *turn));
        let (mut plan, mut seen) = (Plan { cases: Vec::new(), left_out: Vec::new() }, HashSet::new());
        let mut left = SHARE * budget.as_secs_f64();
        for (rank, _, cases) in ranked {
            for case in cases.into_iter().filter(|case| seen.insert(case.clone())) {
                // No one case may crowd out those that are as likely.
                let most = if rank < Rank::WholePrompt { left / 4.0 } else { left };
                if seconds(&case) <= most || plan.cases.is_empty() {
                    left -= seconds(&case);
                    plan.cases.push(case);
                } else {
                    plan.left_out.push(case);
                }
            }
        }
        plan
    }
}
