//! The cases of each kind of layer, each with its rank.

use std::collections::HashSet;

use conform_ops::{Case, DType, Keys, Op, Setting, Value, keys};

use super::{
    Flags,
    model::{Matrix, Model, Scan},
};

/// Weights of all experts together, in a case that does not have them all in full.
const EXPERT_WEIGHTS: u64 = 1 << 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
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

/// Some of a case's keys.
#[derive(Clone)]
struct Stem(Op, Keys);

/// Cases that run one after another, under their rank.
struct Groups<'a> {
    /// The types that only the library knows.
    foreign: &'a [DType],
    all: Vec<(Rank, Vec<Case>)>,
}

impl Groups<'_> {
    /// A case that the model's sizes make impossible is dropped: that is how a model without experts gets no routing.
    fn sequence(&mut self, rank: Rank, Stem(op, stem): &Stem, endings: impl IntoIterator<Item = Keys>) {
        let cases = endings.into_iter().filter_map(|ending| op.case(&stem.clone().and(&ending)).ok());
        self.all.push((rank, cases.collect()));
    }

    fn each(&mut self, rank: Rank, stem: &Stem, endings: impl IntoIterator<Item = Keys>) {
        endings.into_iter().for_each(|ending| self.sequence(rank, stem, [ending]));
    }

    fn one(&mut self, rank: Rank, op: Op, keys: Keys) {
        self.sequence(rank, &Stem(op, keys), [keys![]]);
    }

    /// No case takes a type that nobody knows.
    fn dtype(&self, name: &str) -> Value {
        DType::parse(name, self.foreign).map_or_else(|_| name.value(), Value::Type)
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

/// Activations of which the results, the blocks' sums or a few single values pass 65504, as a real model's can.
fn ranges() -> [Keys; 4] {
    let huge = keys![mag = 10, mag_w = -6, data = "outliers"];
    [keys![mag = 6, mag_w = 7], keys![mag = 12, mag_w = -3, data = "positive"], huge, keys![data = "outliers"]]
}

fn products(groups: &mut Groups, model: &Model, flags: &Flags) {
    let [experts, used, hidden] = ["experts", "used", "hidden"].map(|name| model.size(name));
    let mut matrices = Vec::from_iter(model.matrices());
    matrices.sort_by_key(|matrix| {
        (model.types.iter().position(|name| *name == matrix.dtype).unwrap_or(usize::MAX), std::cmp::Reverse(matrix.k))
    });
    let (mut lengths, mut kinds) = (HashSet::new(), HashSet::new());
    let (threads, largest) =
        (flags.threads.first().map(|threads| keys![threads]).unwrap_or_default(), flags.micro_batches[0]);
    for Matrix { is_routed, dtype, k, m } in &matrices {
        let typed = keys![r#type = groups.dtype(dtype)];
        let stem = |m: u64, k: u64| match is_routed {
            true => {
                Stem(Op::MulMatId, keys![..typed, m, k, experts, used, x = if k == hidden { "shared" } else { "each" }])
            }
            false => Stem(Op::MulMat, keys![..typed, m, k]),
        };
        let few = if *is_routed { (EXPERT_WEIGHTS / (k * experts).max(1)).clamp(16, 64) / 16 * 16 } else { 64 }.min(*m);
        let (small, whole) = (stem(few, *k), stem(*m, *k));
        if kinds.insert((is_routed, dtype)) {
            let short = stem(few.min(16), if k.is_multiple_of(256) { 256 } else { *k });
            for n in flags.micro_batches.iter().filter(|n| **n > 512) {
                // Damage from a long prompt may show only in what comes next.
                groups.sequence(Rank::Suspect, &short, [keys![n], keys![n = 6]]);
            }
            let many = largest.min(if *is_routed { 512 } else { 64 });
            let ranges = ranges().into_iter().flat_map(|range| [many, 1].map(|n| keys![n, ..range]));
            groups.each(suspect_if(flags.is_cublas_forced, Rank::Range), &stem(few.min(16), *k), ranges);
            groups.each(Rank::Between, &small, between(flags).iter().map(|n| keys![n, data = "exact"]));
            if *is_routed {
                groups.each(Rank::Between, &small, [keys![n = largest, routing = "same"]]);
            }
            if *is_routed && flags.keeps_experts_on_host {
                groups.each(Rank::Suspect, &small, [keys![n = largest.min(512), routing = "skewed", place = "host"]]);
            }
        }
        let prompts = || flags.micro_batches.iter().map(|n| keys![n, ..threads]);
        if lengths.insert((is_routed, dtype, k)) {
            // Decoding, a prompt and decoding again, on weights that stay where they are.
            let turns =
                [keys![n = 1, ..threads]].into_iter().chain(prompts()).chain([keys![n = 1, mag = 1, ..threads]]);
            groups.sequence(Rank::Core, &small, turns);
            groups.each(Rank::Core, &small, [1, largest.min(512)].map(|n| keys![n, data = "exact"]));
        }
        groups.each(Rank::WholeDecode, &whole, [keys![n = 1, ..threads]]);
        groups.each(Rank::WholePrompt, &whole, prompts());
    }
    let output = keys![r#type = groups.dtype(model.output_type()), m = model.size("vocabulary")];
    groups.one(Rank::Between, Op::MulMat, keys![..output, k = 256]);
    groups.one(Rank::WholePrompt, Op::MulMat, keys![..output, k = hidden]);
}

fn padded(kv: u64) -> u64 {
    kv.next_multiple_of(256)
}

/// A model's attention as its kernels see it.
#[derive(Clone, Copy)]
struct Heads {
    d: u64,
    d_v: u64,
    heads: u64,
    kv_heads: u64,
    has_sinks: bool,
}

fn flash_attention(groups: &mut Groups, model: &Model, flags: &Flags, shape: &Heads) {
    let &Heads { d, d_v, heads, kv_heads, has_sinks } = shape;
    let (window, largest, f16) = (model.size("window"), flags.micro_batches[0], ("f16".to_owned(), "f16".to_owned()));
    let options =
        keys![softcap = model.size("softcap"), sinks = has_sinks, prec = "f32", view_q = "swap12", view_kv = "cache"];
    for pair @ (keys, values) in flags.cache.iter().chain([&f16]) {
        let shared =
            keys![type_k = groups.dtype(keys), type_v = groups.dtype(values), d, d_v = if d_v == d { 0 } else { d_v }];
        let stem = |heads: u64, kv_heads: u64| Stem(Op::FlashAttn, keys![..shared, heads, kv_heads, ..options]);
        let (whole, small, single) = (stem(heads, kv_heads), stem((heads / kv_heads).min(8), 1), stem(1, 1));
        let rank = suspect_if(keys != values || keys.parse::<DType>().is_err(), Rank::Core);
        let usual = [keys![n = 1, kv = 1024], keys![n = 33, kv = 256]];
        groups.each(rank, &whole, [keys![n = 1, kv = 512, data = "exact"]].into_iter().chain(usual.clone()));
        if model.size("latent") > 0 {
            // As in the model, where a kernel may read the values from the keys that it has loaded.
            let sizes = usual.into_iter().chain([keys![n = 9, kv = 512, data = "peaked"]]);
            groups.each(rank, &whole, sizes.map(|sizes| keys![..sizes, v = "keys"]));
        }
        // f16 is there as a control, to tell whether another type of cache would help.
        if !flags.cache.contains(pair) {
            continue;
        }
        for &n in &flags.micro_batches {
            groups.each(rank, if n > 1024 { &single } else { &small }, [keys![n, kv = padded(n)]]);
            groups.each(Rank::WholePrompt, &whole, [keys![n, kv = padded(n)]]);
        }
        let few = between(flags).into_iter().filter(|n| *n < 64);
        groups.each(Rank::Between, &whole, few.map(|n| keys![n, kv = 768, data = "exact"]));
        let several = flags.sequences.iter().filter(|seqs| **seqs > 1);
        groups.each(Rank::Between, &whole, several.map(|seqs| keys![n = 1, kv = 512, seqs]));
        groups.each(Rank::Between, &small, (window > 0).then(|| keys![n = 33, kv = padded(2 * window), window]));
        groups.each(Rank::Range, &small, [1, 64].map(|n| keys![n, kv = 512, mag = 10, data = "flat"]));
        groups.each(Rank::Range, &small, [keys![n = 33, kv = 512, data = "peaked"]]);
        for kv in flags.contexts.iter().copied().map(padded) {
            groups.each(Rank::Range, &small, ["exact", "flat"].map(|data| keys![n = 1, kv, data]));
            groups.each(Rank::WholeDecode, &whole, [keys![n = 1, kv]]);
            groups.each(Rank::WholeDecode, &single, [keys![n = largest.min(64), kv, data = "exact"]]);
            groups.each(Rank::WholePrompt, &single, [keys![n = largest, kv, data = "exact"]]);
        }
    }
}

fn plain_attention(groups: &mut Groups, flags: &Flags, shape: &Heads) {
    let rank = if flags.attention.len() == 1 { Rank::Core } else { Rank::Between };
    let decoding = flags.contexts.iter().map(|kv| (1, padded(*kv), shape.heads, shape.kv_heads));
    for (n, kv, heads, kv_heads) in decoding.chain(flags.micro_batches.iter().map(|n| (*n, padded(*n), 2, 1))) {
        let batch = keys![n, batch = kv_heads, broadcast = heads / kv_heads];
        groups.one(rank, Op::SoftMax, keys![heads, n, kv, mask = "causal", sinks = shape.has_sinks]);
        for (keys, _) in &flags.cache {
            let scores = keys![r#type = groups.dtype(keys), m = kv, k = shape.d, ..batch];
            groups.one(rank, Op::MulMat, keys![..scores, view_w = "swap12", view_x = "swap12", prec = "f32"]);
        }
        groups.one(rank, Op::MulMat, keys![r#type = DType::F16, m = shape.d_v, k = kv, ..batch, view_w = "pad0"]);
    }
}

fn attention(groups: &mut Groups, model: &Model, flags: &Flags) {
    let [heads, latent, rotary] = ["heads", "latent", "rotary"].map(|name| model.size(name));
    let (d, d_v, kv_heads) = match latent {
        0 => (model.size("head"), model.size("head_v"), model.size("kv_heads")),
        _ => (latent + rotary, latent, 1),
    };
    if kv_heads == 0 {
        return;
    }
    let shape = Heads { d, d_v, heads, kv_heads, has_sinks: model.arch == "gpt-oss" };
    let global = model.size("head_global");
    let global = (global > 0).then(|| Heads { d: global, d_v: global, kv_heads: (heads / 8).max(1), ..shape });
    for shape in [shape].iter().chain(&global) {
        if flags.attention.contains(&true) {
            flash_attention(groups, model, flags, shape);
        }
        if flags.attention.contains(&false) {
            plain_attention(groups, flags, shape);
        }
    }
    let mode = match &model.arch[..] {
        arch if arch.starts_with("qwen35") => "imrope",
        "llama" | "llama4" | "mistral4" | "deepseek2" | "glm4" | "glm-dsa" | "granite" => "normal",
        _ => "neox",
    };
    for n in [1, flags.micro_batches[0]] {
        let (pos, heads) = (flags.contexts[0].saturating_sub(n), if n > 512 { kv_heads } else { heads });
        groups.one(
            Rank::Core,
            Op::Rope,
            keys![d = model.size("head"), dims = rotary, heads, n, mode, pos, base = 1_000_000],
        );
        for dtype in flags.cache.iter().flat_map(|(keys, values)| [keys, values]) {
            let trip = Stem(Op::KvCache, keys![r#type = groups.dtype(dtype), d, n = n.min(33)]);
            // Nothing else tests how a type that only the library knows is written.
            let forms =
                ["rows", "attention"].into_iter().flat_map(|read| [false, true].map(|rotated| keys![read, rotated]));
            groups.each(Rank::Suspect, &trip, forms.filter(|_| dtype.parse::<DType>().is_err()));
            groups.one(
                Rank::Core,
                Op::SetRows,
                keys![r#type = groups.dtype(dtype), d = d * kv_heads, n, kv = padded(n + 1)],
            );
        }
    }
}

fn scans(groups: &mut Groups, model: &Model, flags: &Flags) {
    let Some(scan) = model.scan() else { return };
    let [d, heads, kv_heads, inner] = ["state", "scan_heads", "groups", "inner"].map(|name| model.size(name));
    let channels = inner / heads.max(1);
    let stem = |share: u64| match scan {
        Scan::Delta => Stem(Op::Gdn, keys![d, heads = heads / share, kv_heads = kv_heads / share, view_v = "pad1"]),
        Scan::Mamba(1) => Stem(Op::SsmScan, keys![mamba = 1, d, heads = if share > 1 { 128 } else { inner }]),
        Scan::Mamba(_) if share > 1 => Stem(Op::SsmScan, keys![d, channels, heads = 4, groups = kv_heads.min(2)]),
        Scan::Mamba(_) => Stem(Op::SsmScan, keys![d, channels, heads, groups = kv_heads]),
    };
    // Two key heads are the fewest that show a wrong mapping.
    let (whole, small) = (stem(1), stem(if scan == Scan::Delta { (kv_heads / 2).max(1) } else { 2 }));
    groups.each(Rank::Core, &whole, [keys![n = 1], keys![n = 9]]);
    groups.each(Rank::Core, &small, flags.micro_batches.iter().map(|n| keys![n, decay = "slow"]));
    let strains =
        [keys![n = 2049, parts = 3, decay = "slow"], keys![n = 65, data = "outliers"], keys![n = 65, decay = "fast"]];
    groups.each(Rank::Range, &small, strains);
    groups.each(Rank::Between, &small, between(flags).iter().filter(|n| **n < 600).map(|n| keys![n]));
    groups.each(Rank::Between, &small, flags.sequences.iter().map(|seqs| keys![n = 3, seqs]));
    groups.each(Rank::WholePrompt, &whole, flags.micro_batches.iter().map(|n| keys![n]));
    for n in [1, flags.micro_batches[0]] {
        let channels = if n > 512 { 512 } else { model.channels() };
        groups.one(Rank::Core, Op::SsmConv, keys![d = channels, width = model.size("conv"), n, fuse = "silu"]);
        if scan == Scan::Delta {
            groups.one(Rank::Core, Op::L2Norm, keys![d, heads = kv_heads.min(8192 / n + 1), n]);
        }
    }
}

fn others(groups: &mut Groups, model: &Model, flags: &Flags) {
    let [hidden, experts, used, vocabulary] = ["hidden", "experts", "used", "vocabulary"].map(|name| model.size(name));
    let (gating, kind) = match &model.arch[..] {
        "gpt-oss" => (keys![gating = "late_softmax", norm = false], "swiglu_oai"),
        _ if model.size("gating") == 2 => (keys![gating = "sigmoid", scale = 2.5], "swiglu"),
        arch => (keys![gating = "softmax"], if arch.starts_with("gemma") { "geglu" } else { "swiglu" }),
    };
    let (typed, routing) = (keys![r#type = groups.dtype(&model.types[0])], keys![experts, used, ..gating]);
    for &n in [1].iter().chain(&flags.micro_batches) {
        let narrow = |d: u64| if n > 512 { d.min(512) } else { d };
        groups.one(Rank::Core, Op::RmsNorm, keys![d = narrow(hidden), n, fuse = "mul", data = "outliers"]);
        groups.one(
            Rank::Core,
            Op::Glu,
            keys![kind, d = narrow(model.size("ff").max(used * model.size("expert_ff"))), n],
        );
        groups.one(Rank::Core, Op::GetRows, keys![..typed, m = vocabulary.min(4096), k = narrow(hidden), n]);
        groups.one(Rank::Core, Op::MoeRoute, keys![..routing, n, bias = model.size("gating") == 2]);
        groups.one(Rank::Between, Op::MoeFfn, keys![..typed, n = n.min(64), k = 256, ff = 256, ..routing]);
        groups.one(Rank::Core, Op::Copy, keys![n, k = narrow(hidden), path = "host", mode = "async"]);
        // The CPU is a device too, and comes last.
        for peer in 0..=flags.cards.max(1) {
            let stem = Stem(Op::Copy, keys![n, k = if n > 4096 { narrow(hidden) } else { hidden }, peer]);
            let ways = ["async", "sync"].into_iter().flat_map(|mode| ["to", "from"].map(|path| keys![path, mode]));
            groups.each(suspect_if(flags.cards > 1, Rank::Between), &stem, ways);
        }
    }
}

/// Whisper's encoder takes all its frames at once, and its decoder attends to those. It has no rope and no gated unit.
fn speech(groups: &mut Groups, model: &Model, flags: &Flags) {
    let [d, head, ff, frames] = ["hidden", "head", "ff", "context"].map(|name| model.size(name));
    let mut flags = flags.clone();
    flags.micro_batches = vec![frames];
    products(groups, model, &flags);
    for n in [1, frames] {
        groups.one(Rank::Core, Op::Norm, keys![d, n]);
        groups.one(Rank::Core, Op::Gelu, keys![d = ff, n = n.min(256)]);
        groups.one(Rank::Core, Op::Add, keys![d, n, n_y = 1]);
        groups.one(Rank::Core, Op::SoftMax, keys![heads = 2, n, kv = frames]);
        let attention = Stem(Op::FlashAttn, keys![d = head, heads = 2, n, mask = "none", view_q = "swap12"]);
        groups.each(Rank::Core, &attention, [frames, padded(frames)].map(|kv| keys![kv]));
    }
    let window = keys![dims = 1, kernel0 = 3, pad0 = 1, type_kernel = DType::F16, type_to = DType::F16];
    groups.each(
        Rank::Core,
        &Stem(Op::Im2col, keys![..window, d = 2 * frames, n = 80]),
        [1, 2].map(|stride0| keys![stride0]),
    );
}

/// The cases for one model. Those of a group run one after another.
pub(super) fn groups(model: &Model, flags: &Flags, foreign: &[DType]) -> Vec<(Rank, Vec<Case>)> {
    let mut groups = Groups { foreign, all: Vec::new() };
    match &model.arch[..] {
        "whisper" => speech(&mut groups, model, flags),
        _ => [products, attention, scans, others].iter().for_each(|add| add(&mut groups, model, flags)),
    }
    groups.all
}
