//! A model's shapes and types, and the matrices that follow from them.

use std::collections::{BTreeMap, BTreeSet};

use conform_ops::DType;

use super::{note, presets};
use crate::source::gguf::{Header, Value};

/// No real size is larger, and products of a few of these do not overflow.
const MAX_SIZE: u64 = 1 << 20;

/// Each size's name here, in a GGUF file after the architecture's, and in llama.cpp's log.
pub(super) const SIZES: [(&str, &str, &str); 22] = [
    ("hidden", "embedding_length", "n_embd"),
    ("heads", "attention.head_count", "n_head"),
    ("kv_heads", "attention.head_count_kv", "n_head_kv"),
    ("head", "attention.key_length", "n_embd_head_k"),
    ("head_v", "attention.value_length", "n_embd_head_v"),
    // Of the layers that see the whole context, where those differ.
    ("head_global", "", ""),
    ("rotary", "rope.dimension_count", "n_rot"),
    ("window", "attention.sliding_window", "n_swa"),
    ("softcap", "attn_logit_softcapping", "f_attn_logit_softcapping"),
    ("latent", "attention.kv_lora_rank", "n_lora_kv"),
    // Of the dense layers, or else of the shared expert.
    ("ff", "feed_forward_length", "n_ff"),
    ("experts", "expert_count", "n_expert"),
    ("used", "expert_used_count", "n_expert_used"),
    ("expert_ff", "expert_feed_forward_length", "n_ff_exp"),
    // 2 is a sigmoid with a bias.
    ("gating", "expert_gating_func", ""),
    ("conv", "ssm.conv_kernel", "ssm_d_conv"),
    ("inner", "ssm.inner_size", "ssm_d_inner"),
    ("state", "ssm.state_size", "ssm_d_state"),
    // DeltaNet's value heads, or Mamba-2's heads; and its key heads, or groups.
    ("scan_heads", "ssm.time_step_rank", "ssm_dt_rank"),
    ("groups", "ssm.group_count", "ssm_n_group"),
    ("vocabulary", "vocab_size", "n_vocab"),
    ("context", "context_length", "n_ctx_train"),
];

pub(super) type Shape = BTreeMap<&'static str, u64>;

/// Weights that tokens are multiplied with.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Matrix {
    pub is_routed: bool,
    pub dtype: String,
    pub k: u64,
    pub m: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scan {
    Delta,
    Mamba(u8),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Model {
    /// The preset that it is, or that its missing sizes come from.
    pub(super) preset: &'static str,
    /// The file that it was read from.
    pub file: Option<String>,
    pub(super) arch: String,
    pub(super) shape: Shape,
    /// Of the weights, the commonest first.
    pub(super) types: Vec<String>,
    /// Those of a file. Otherwise every type is tried in every shape.
    pub(super) tensors: BTreeSet<Matrix>,
}

/// What llama.cpp's quantizer takes instead of a type whose blocks do not divide a row.
fn fitting(name: &str, k: u64) -> &str {
    match name.parse::<DType>() {
        Ok(_) if !k.is_multiple_of(32) => "f16",
        Ok(dtype) if !k.is_multiple_of(dtype.block_len() as u64) => match dtype {
            DType::Q4_K => "q5_0",
            DType::Q5_K => "q5_1",
            DType::Q6_K => "q8_0",
            _ => "iq4_nl",
        },
        _ => name,
    }
}

impl Model {
    /// 0 if the model has no such thing.
    pub(super) fn size(&self, name: &str) -> u64 {
        let given = self.shape.get(name).copied().unwrap_or(0).min(MAX_SIZE);
        match name {
            _ if given > 0 => given,
            "kv_heads" => self.size("heads"),
            "head" => self.size("hidden").checked_div(self.size("heads")).unwrap_or(0),
            "head_v" | "rotary" => self.size("head"),
            "expert_ff" if self.size("experts") > 0 => self.size("ff"),
            "inner" => self.size("state") * self.size("scan_heads"),
            _ => 0,
        }
    }

    pub(super) fn scan(&self) -> Option<Scan> {
        (self.size("state") > 0).then(|| match self.size("groups") {
            _ if ["qwen", "kimi", "delta"].iter().any(|name| self.arch.contains(name)) => Scan::Delta,
            0 => Scan::Mamba(1),
            _ => Scan::Mamba(2),
        })
    }

    /// The end of a sentence about a stand-in: the kinds of layer that it has none of.
    pub(super) fn lacking(&self) -> String {
        let kinds = [("experts", "experts"), ("state", "scans"), ("latent", "latent attention")];
        let lacking: Vec<&str> = kinds.iter().filter(|(size, _)| self.size(size) == 0).map(|(_, kind)| *kind).collect();
        format!(", which has no {}", lacking.join(" and no "))
    }

    /// The channels of the convolution before the scan.
    pub(super) fn channels(&self) -> u64 {
        self.size("inner") + 2 * self.size("groups") * self.size("state")
    }

    pub(super) fn matrices(&self) -> BTreeSet<Matrix> {
        if !self.tensors.is_empty() {
            return self.tensors.clone();
        }
        let [hidden, heads, kv_heads, head, head_v] =
            ["hidden", "heads", "kv_heads", "head", "head_v"].map(|name| self.size(name));
        let [ff, expert_ff, inner, latent] = ["ff", "expert_ff", "inner", "latent"].map(|name| self.size(name));
        // Beside DeltaNet, the queries come with their gates.
        let queries = heads * head * if self.scan() == Some(Scan::Delta) { 2 } else { 1 };
        let keys = if latent > 0 { latent + self.size("rotary") } else { kv_heads * head };
        let dense = [(hidden, queries), (hidden, keys), (heads * head_v, hidden), (hidden, ff), (ff, hidden)];
        let scanned = [(hidden, self.channels()), (inner, hidden)];
        let shapes = dense.into_iter().chain(scanned).map(|shape| (false, shape));
        let shapes = shapes
            .chain([(true, (hidden, expert_ff)), (true, (expert_ff, hidden))])
            .filter(|(_, (k, m))| *k > 0 && *m > 0);
        let typed = |(is_routed, (k, m))| {
            self.types.iter().map(move |name| Matrix { is_routed, dtype: fitting(name, k).to_owned(), k, m })
        };
        let router = Matrix { is_routed: false, dtype: "f32".to_owned(), k: hidden, m: self.size("experts") };
        shapes.flat_map(typed).chain([router].into_iter().filter(|router| router.m > 0)).collect()
    }

    /// The type of the matrix that makes the logits: the finest that the model has.
    pub(super) fn output_type(&self) -> &str {
        let bits = |name: &&String| name.parse().map_or(0, |dtype: DType| 64 * dtype.block_bytes() / dtype.block_len());
        self.types.iter().max_by_key(bits).map_or("f16", |name| fitting(name, self.size("hidden")))
    }

    pub fn of_file(path: &str, header: &Header, assumed: &mut Vec<String>) -> Model {
        let arch = if let Some(Value::Text(arch)) = header.keys.get("general.architecture") { arch } else { "" };
        let number = |key: &str| match header.keys.get(key)? {
            Value::Number(number) => Some(*number as u64),
            Value::Count(count) => Some(*count),
            Value::Text(_) => None,
        };
        let mut shape: Shape =
            SIZES.iter().filter_map(|(name, key, _)| Some((*name, number(&format!("{arch}.{key}"))?))).collect();
        shape.extend(number("tokenizer.ggml.tokens").map(|count| ("vocabulary", count)));
        let mut model = Model { file: Some(path.to_owned()), ..presets::around(arch, shape, true, assumed) };

        let mut weights = BTreeMap::<String, u64>::new();
        let is_matrix = |name: &str| name.ends_with(".weight") && !name.contains("conv1d") && !name.contains("norm");
        for tensor in header.tensors.iter().filter(|tensor| is_matrix(&tensor.name) && tensor.shape[1] > 1) {
            let ([k, m, count, _], dtype) = (tensor.shape, tensor.dtype());
            let Some(dtype) = dtype.map(|dtype| dtype.to_string()) else {
                note(
                    assumed,
                    format!(
                        "conform does not know the type with the number {}, and leaves its tensors out",
                        tensor.type_id
                    ),
                );
                continue;
            };
            let total = weights.entry(dtype.clone()).or_default();
            *total = total.saturating_add(k * m * count);
            if tensor.name.starts_with("blk.") && k.max(m) <= MAX_SIZE && model.tensors.len() < 256 {
                model.tensors.insert(Matrix { is_routed: tensor.name.contains("_exps"), dtype, k, m });
            }
        }
        model.types = weights.keys().cloned().collect();
        model.types.sort_by_key(|name| std::cmp::Reverse(weights[name]));
        model.types.retain(|name| name != "f32" || weights.len() == 1);
        model
    }

    /// `loose` are the types that a text names apart from any model.
    pub fn complete_types(&mut self, loose: &[String], assumed: &mut Vec<String>) {
        if self.file.is_none() {
            loose.iter().for_each(|name| note(&mut self.types, name.clone()));
        }
        // whisper.cpp gives every matrix one type.
        if self.arch == "whisper" && self.file.is_none() {
            self.types.truncate(1);
        }
        if self.types.is_empty() {
            self.types = presets::usual_types(self.preset);
            note(
                assumed,
                format!("no quantization is named for {}, so its weights are {}", self.preset, self.types.join(" ")),
            );
        }
    }

    pub fn title(&self) -> String {
        let name = self.file.as_deref().and_then(|path| std::path::Path::new(path).file_name());
        match name.map(|name| name.to_string_lossy().into_owned()) {
            Some(name) => name,
            None if self.changes().is_empty() => self.preset.to_owned(),
            None => format!("a {} model", self.arch),
        }
    }

    pub(super) fn describe(&self) -> [(&'static str, String); 3] {
        let sizes = SIZES.iter().filter(|(name, ..)| self.shape.get(name).is_some_and(|size| *size > 0));
        let sizes: Vec<String> = sizes.map(|(name, ..)| format!("{name} {}", self.size(name))).collect();
        [
            ("model", format!("{} ({})", self.title(), self.arch)),
            ("shapes", sizes.join(", ")),
            ("weights", self.types.join(" ")),
        ]
    }

    /// What sets it apart from its preset.
    fn changes(&self) -> Vec<String> {
        let base = presets::model(self.preset);
        let differs = |name: &&str| self.size(name) != base.size(name);
        // A size that follows from others must be spelt out once those change.
        let is_any = SIZES.iter().map(|(name, ..)| *name).any(|name| differs(&name));
        let names =
            SIZES.iter().map(|(name, ..)| *name).filter(|name| is_any && self.shape.get(name) != base.shape.get(name));
        let arch = (self.arch != base.arch).then(|| format!("arch={}", self.arch));
        arch.into_iter().chain(names.map(|name| format!("{name}={}", self.shape.get(name).unwrap_or(&0)))).collect()
    }

    /// What `--model` takes to give this model again.
    pub(super) fn specification(&self) -> String {
        let pairs = self.changes().into_iter().chain([format!("type={}", self.types.join("+"))]);
        self.file.clone().unwrap_or_else(|| format!("{}:{}", self.preset, pairs.collect::<Vec<_>>().join(",")))
    }
}
