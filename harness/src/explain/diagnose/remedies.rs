//! The workarounds that may help against a fault, the cheapest first.

use conform_reports::{Answer, Diagnosis};

use super::workaround::{ATTENTION, Controls, DEVICE, Dialect, Flag, GPU_LAYERS, Workaround, flag};
use crate::watch::step::{Holds, Traits};

const MICRO_BATCH: Flag = flag(&["-ub"], "UBATCH");
const CACHE_TYPES: [Flag; 2] = [flag(&["-ctk"], "CACHE_TYPE_K"), flag(&["-ctv"], "CACHE_TYPE_V")];
const SPLIT_MODE: Flag = flag(&["-sm"], "SPLIT_MODE");
const OVERRIDE_TENSOR: Flag = flag(&["-ot"], "OVERRIDE_TENSOR");
const NO_OP_OFFLOAD: Flag = flag(&["--no-op-offload"], "");
const NO_REPACK: Flag = Flag { names: &["--no-repack"], variable: ("REPACK", "0") };
const NO_MMAP: Flag = Flag { names: &["--no-mmap"], variable: ("MMAP", "0") };
const NO_KV_OFFLOAD: Flag = Flag { names: &["-nkvo"], variable: ("KV_OFFLOAD", "0") };

/// Those that are tried when no boundary is known. Backends change kernels after each.
pub(super) const MICRO_BATCHES: [usize; 2] = [8, 1];

/// What a backend's library has in its name, and how the names of its devices start.
const FAMILIES: [(&str, &str); 9] = [
    ("cuda", "CUDA"),
    ("hip", "ROCm"),
    ("musa", "MUSA"),
    ("vulkan", "Vulkan"),
    ("sycl", "SYCL"),
    ("metal", "MTL"),
    ("opencl", "GPUOpenCL"),
    ("cann", "CANN"),
    ("cpu", "CPU"),
];
/// What switches are about that may change a kernel, fusion, the order of work, or a copy.
const KERNELS: &[&str] =
    &["F16", "BFLOAT16", "COOPMAT", "COOPMAT2", "DOT", "MMVQ", "MMQ", "OPT", "DNN", "FA", "TENSOR"];
const FUSION: &[&str] = &["FUSION", "FUSE", "ADD", "OPTIMIZE"];
const TIMING: &[&str] = &["GRAPH", "GRAPHS", "ASYNC", "CONCURRENCY", "STREAMS", "OPTIMIZE"];
const COPIES: &[&str] = &["ASYNC", "PINNED", "PEER", "VIDMEM", "VMM"];

/// What is known of a fault besides its diagnosis.
#[derive(Default)]
pub(super) struct Circumstances {
    /// Those of the graph in which it first showed.
    pub tokens: usize,
    /// The weights that it concerns.
    pub weights: Vec<String>,
    pub holds: Option<Holds>,
    pub forces_cublas: bool,
}

struct List<'a> {
    all: Vec<Workaround>,
    controls: &'a Controls,
    traits: &'a Traits,
    /// The device that is accused, if one is.
    device: Option<&'a str>,
}

impl List<'_> {
    fn flag(&mut self, is_apt: bool, flag: Flag, value: &str) {
        self.all.extend(is_apt.then(|| Workaround::Flags(vec![(flag, value.to_owned())])));
    }

    /// The switches that the backends in use have for these things.
    fn switches(&mut self, topics: &[&str]) {
        let devices = self.device.map_or_else(|| self.traits.devices(), |device| vec![device]);
        let is_idle = |library: &str| {
            let family = FAMILIES.iter().find(|(name, _)| library.contains(&format!("-{name}")));
            family.is_some_and(|(_, start)| !devices.iter().any(|device| device.starts_with(start)))
        };
        for (name, _) in
            self.controls.switches.iter().filter(|(name, library)| !name.starts_with("LLAMA_ARG") && !is_idle(library))
        {
            let has = |words: &[&str]| name.split('_').any(|word| words.contains(&word));
            let value = if has(&["DISABLE", "NO"]) { Some("1") } else { has(&["ENABLE"]).then_some("0") };
            let switch = value.filter(|_| has(topics)).map(|value| Workaround::Variable(name.clone(), value));
            self.all.extend(switch.filter(|switch| !self.all.contains(switch)));
        }
    }

    fn attention(&mut self) {
        let is_quantized = self.traits.cache_types.iter().any(|dtype| !["f32", "f16", "bf16"].contains(&&dtype[..]));
        let cache = |dtype: &str| CACHE_TYPES.map(|flag| (flag, dtype.to_owned())).to_vec();
        let is_flash = self.traits.ops.contains("FLASH_ATTN_EXT");
        let mut other = vec![(ATTENTION, if is_flash { "off" } else { "on" }.to_owned())];
        // Only flash attention reads a quantized cache of values.
        other.extend(cache("f16").into_iter().skip(1).filter(|_| is_quantized));
        match self.controls.dialect {
            Dialect::Whisper => self.all.push(Workaround::Words(if is_flash { "-nfa" } else { "-fa" })),
            _ if self.traits.cache_types.is_empty() => {}
            _ => self.all.extend([other, cache(if is_quantized { "f16" } else { "f32" })].map(Workaround::Flags)),
        }
    }
}

pub(super) fn micro_batch(size: usize) -> Workaround {
    Workaround::Flags(vec![(MICRO_BATCH, size.to_string())])
}

pub(super) fn by_layers() -> Workaround {
    Workaround::Flags(vec![(SPLIT_MODE, "layer".to_owned())])
}

/// The scheduler sends weights in the host's memory back to a device for a large batch, unless it is told not to.
pub(super) fn without_offloading(workaround: &Workaround) -> Option<Workaround> {
    let Workaround::Flags(flags) = workaround else { return None };
    let [(OVERRIDE_TENSOR, _)] = flags[..] else { return None };
    Some(Workaround::Flags([&flags[..], &[(NO_OP_OFFLOAD, String::new())]].concat()))
}

/// A pattern for these weights, or for their like in every layer.
fn pattern(weights: &[String]) -> String {
    let stem = |weight: &String| weight.rsplit('.').nth(1).unwrap_or(weight).to_owned();
    let mut stems: Vec<String> = weights.iter().map(stem).map(|stem| regex::escape(&stem)).collect();
    stems.sort();
    stems.dedup();
    match weights {
        [only] => format!("^{}=CPU", regex::escape(only)),
        _ => format!("({})\\.=CPU", stems.join("|")),
    }
}

pub(super) fn list(
    diagnosis: &Diagnosis,
    known: &Circumstances,
    traits: &Traits,
    controls: &Controls,
) -> Vec<Workaround> {
    let device = diagnosis.target.as_deref().map(|target| target.trim_start_matches("ggml:"));
    let (mut list, answer) = (List { all: Vec::new(), controls, traits, device }, diagnosis.answer);
    let (devices, is_llama) = (traits.devices(), controls.dialect != Dialect::Whisper);
    let is_on_device = device.map_or(!devices.is_empty(), |device| devices.contains(&device));

    let edge = diagnosis.boundaries.iter().find(|edge| edge.key == "n" && edge.first <= known.tokens as i64);
    let guesses = MICRO_BATCHES.into_iter().filter(|size| *size < known.tokens);
    let sizes: Vec<usize> = edge.map_or_else(|| guesses.collect(), |edge| vec![edge.last as usize]);
    let goes_by_batch = is_llama && (answer != Answer::Transfer || known.holds != Some(Holds::Weight));
    list.all.extend(sizes.into_iter().filter(|_| goes_by_batch).map(micro_batch));

    let has_weights = answer == Answer::Kernel && !known.weights.is_empty();
    let is_of_attention = diagnosis.ops.iter().any(|op| ["flash_attn", "soft_max", "set_rows"].contains(&&op[..]));
    let may_be_attention = answer == Answer::Kernel && !has_weights && diagnosis.ops == ["mul_mat"];
    if is_of_attention || may_be_attention || known.holds == Some(Holds::State) {
        list.attention();
    }
    match answer {
        Answer::Kernel => list.switches(KERNELS),
        Answer::Fusion => list.switches(FUSION),
        Answer::Transfer => list.switches(COPIES),
        _ => [TIMING, FUSION].into_iter().for_each(|topics| list.switches(topics)),
    }
    if is_llama {
        let is_split = traits.splits_weights;
        list.all.extend(is_split.then(by_layers));
        list.flag(devices.len() > 1 || is_split, SPLIT_MODE, "none");
        list.flag(traits.offloads_weights && is_on_device, NO_OP_OFFLOAD, "");
        list.flag(device.is_some_and(|device| device.contains("REPACK") || device.contains("AMX")), NO_REPACK, "");
        list.flag(answer == Answer::Transfer && known.holds == Some(Holds::Weight), NO_MMAP, "");
        list.flag(is_on_device && known.holds == Some(Holds::State), NO_KV_OFFLOAD, "");
        list.flag(is_on_device && !known.weights.is_empty(), OVERRIDE_TENSOR, &pattern(&known.weights));
    }
    match controls.dialect {
        Dialect::Whisper => list.all.extend(is_on_device.then_some(Workaround::Words("-ng"))),
        Dialect::Common => list.flag(is_on_device, DEVICE, "none"),
        _ => list.flag(is_on_device, GPU_LAYERS, "0"),
    }
    let is_of_range = diagnosis.cause.as_deref().is_some_and(|cause| cause.starts_with("f16-"));
    if known.forces_cublas && is_of_range {
        list.all.push(Workaround::Advice("a build without GGML_CUDA_FORCE_CUBLAS".to_owned()));
    }
    list.all
}
