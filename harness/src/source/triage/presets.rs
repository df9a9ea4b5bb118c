//! Finds the preset for a name, an architecture or a shape.

use std::{collections::BTreeMap, ops::Range, sync::LazyLock};

use conform_ops::UnknownName;
use regex::Regex;
use serde::Deserialize;

use super::{
    BadSetup,
    model::{Model, SIZES, Shape},
    note, pattern, quants,
};

/// For a model whose name says that it has experts, in a family that has none.
const USUAL_EXPERTS: [(&str, u64); 3] = [("experts", 128), ("used", 8), ("expert_ff", 768)];

/// Words in a name that tell which kind of layers a model has, each with presets of that kind.
const KINDS: [(&str, &[&str]); 4] = [
    (
        r"jamba|bamba|zamba|hymba|falcon[-_ ]?(?:h1|mamba)|plamo[-_ ]?2|mamba|ssm",
        &["granite-4.0-h-micro", "granite-4.0-h-tiny"],
    ),
    (r"qwen|hybrid|delta|kimi[-_ ]?linear", &["qwen3.6-35b-a3b", "qwen3.6-27b", "qwen3.5-397b-a17b"]),
    (r"kimi|\bmla\b|minicpm3", &["deepseek-v3", "deepseek-v2-lite"]),
    ("", &["llama-3.1-8b", "llama-3.2-1b", "llama-3.2-3b", "llama-3.3-70b", "qwen3-30b-a3b"]),
];

#[derive(Deserialize)]
struct Family {
    names: String,
    #[serde(default)]
    types: Vec<String>,
    shape: BTreeMap<String, u64>,
    /// The first stands for the family.
    models: Vec<Preset>,
}

#[derive(Deserialize)]
struct Preset {
    name: String,
    arch: String,
    size: f64,
    word: Option<String>,
    shape: BTreeMap<String, u64>,
}

static FAMILIES: LazyLock<Vec<Family>> = LazyLock::new(|| {
    let mut file: BTreeMap<String, Vec<Family>> =
        toml::from_str(include_str!("presets.toml")).expect("the presets are valid");
    file.remove("family").unwrap_or_default()
});

/// Any family's name, in a group of its own. A digit or a letter after it would make it another word.
static NAMES: LazyLock<Regex> = LazyLock::new(|| {
    let groups: Vec<String> =
        FAMILIES.iter().enumerate().map(|(index, family)| format!("(?<f{index}>{})", family.names)).collect();
    Regex::new(&format!("(?i)(?:^|[^a-z])(?:{})(?:$|[^a-z0-9])", groups.join("|"))).expect("the presets are valid")
});

fn all() -> impl Iterator<Item = (&'static Family, &'static Preset)> {
    FAMILIES.iter().flat_map(|family| family.models.iter().map(move |preset| (family, preset)))
}

fn build((family, preset): (&'static Family, &'static Preset)) -> Model {
    let shape = family.shape.iter().chain(&preset.shape).map(|(name, size)| (&name[..], *size)).collect();
    Model { preset: &preset.name, arch: preset.arch.clone(), shape, ..Model::default() }
}

pub(super) fn model(name: &str) -> Model {
    all().find(|(_, preset)| preset.name == name).map(build).expect("a model has a preset")
}

pub(super) fn usual_types(name: &str) -> Vec<String> {
    let own = all().find(|(family, preset)| preset.name == name && !family.types.is_empty());
    own.map_or_else(|| ["q4_K", "q6_K", "q8_0"].map(str::to_owned).into(), |(family, _)| family.types.clone())
}

/// The count of parameters, in billions, that a text starts near: `-35B-A3B`, ` 8x7b`, `-135M`.
fn size_in(text: &str) -> Option<f64> {
    let found = pattern!(r"(?i)(?:^|[^a-z0-9.])(?:(\d+)x)?(\d+(?:[._]\d)?)([bm])(?:$|[^a-z0-9])").captures(text)?;
    let number =
        |index| found.get(index).and_then(|part| part.as_str().replace('_', ".").parse::<f64>().ok()).unwrap_or(1.0);
    Some(number(1) * number(2) / if found[3].eq_ignore_ascii_case("m") { 1000.0 } else { 1.0 })
}

/// Whether a name says that its model has experts, as in `-A3B` or `8x7B`.
fn has_experts(name: &str) -> bool {
    pattern!(r"(?i)[-_ ]a\d+(?:\.\d)?b|moe|\dx\d+(?:\.\d)?b|[-_ ]\d+e\b|mixtral").is_match(name)
}

fn nearest(candidates: impl Iterator<Item = (&'static Family, &'static Preset)>, text: &str) -> (Model, bool) {
    let (size, is_routed, lower) = (size_in(text), has_experts(text), text.to_lowercase());
    let is_named = |word: &String| lower.split(|c: char| !c.is_ascii_alphanumeric()).any(|own| own == word);
    let distance = |candidate: &(&'static Family, &'static Preset)| {
        let apart = size.map_or(0.0, |size| (candidate.1.size / size).ln().abs());
        let has_experts = build(*candidate).size("experts") > 0;
        // An exact size settles it. Otherwise the kind of model matters more than its size.
        if candidate.1.word.as_ref().is_some_and(is_named) {
            -2.0
        } else if apart < 0.01 && size.is_some() && (has_experts || !is_routed) {
            -1.0
        } else {
            apart + if has_experts != is_routed && (is_routed || size.is_some()) { 9.0 } else { 0.0 }
        }
    };
    let candidates: Vec<_> = candidates.collect();
    let best = *candidates.iter().min_by(|a, b| distance(a).total_cmp(&distance(b))).expect("there are presets");
    (build(best), distance(&best) < 0.0 || (size.is_none() && candidates.len() == 1))
}

/// A model that a text names.
pub(super) struct Mention {
    /// Where its family's name stands.
    pub place: Range<usize>,
    pub model: Model,
    /// Whether the text says which of the family it is.
    pub has_size: bool,
    /// What must be said if it is used.
    pub guess: Option<String>,
}

pub(super) fn mentions(line: &str) -> Vec<Mention> {
    let found: Vec<_> = NAMES.captures_iter(line).take(16).collect();
    let family = |found: &regex::Captures| {
        (0..FAMILIES.len()).find_map(|index| Some((index, found.name(&format!("f{index}"))?.range())))
    };
    let found: Vec<(usize, Range<usize>)> = found.iter().filter_map(family).collect();
    let mention = |(at, (index, place)): (usize, &(usize, Range<usize>))| {
        let rest = &line[place.end..found.get(at + 1).map_or(line.len(), |next| next.1.start)];
        // A distilled model has the shapes of the one that is named after it.
        if rest.to_lowercase().contains("distill") && at + 1 < found.len() {
            return None;
        }
        let after: String = rest.chars().take(24).collect();
        // The word for its size may be part of what told the family.
        let told = format!("{} {after}", line[place.clone()].rsplit(['-', '_', ' ', ':']).next().unwrap_or_default());
        let told = if told.starts_with(|c: char| c.is_ascii_alphabetic()) { &told } else { &after };
        let (mut model, is_exact) =
            nearest(FAMILIES[*index].models.iter().map(|preset| (&FAMILIES[*index], preset)), told);
        // A name that is a preset's own is that model, if nothing after it says more.
        let is_exact =
            is_exact || (size_in(&after).is_none() && line[place.start..].to_lowercase().starts_with(model.preset));
        let lacks_experts = has_experts(&after) && model.size("experts") == 0;
        if lacks_experts {
            model.shape.extend(USUAL_EXPERTS);
        }
        let size = size_in(&after).map(|size| format!(" {size}B")).unwrap_or_default();
        let guess = (!is_exact || lacks_experts).then(|| {
            let (name, more) =
                (&line[place.clone()], if lacks_experts { ", with experts of a usual size" } else { "" });
            format!("{name}{size} has no preset of its own, so it is planned as {}{more}", model.preset)
        });
        Some(Mention { place: place.clone(), model, has_size: is_exact || !size.is_empty(), guess })
    };
    found.iter().enumerate().filter_map(mention).collect()
}

/// The model for a name that has no family: that of an architecture in it, or else the nearest in kind and size.
pub(super) fn unknown(name: &str, assumed: &mut Vec<String>) -> Model {
    let lower = name.to_lowercase();
    let of_arch = all()
        .filter(|(_, preset)| preset.arch != "llama" && lower.contains(&preset.arch))
        .min_by_key(|(_, preset)| std::cmp::Reverse(preset.arch.len()));
    let is_of_kind = |(words, _): &&(&str, _)| Regex::new(words).expect("a valid pattern").is_match(&lower);
    let (_, akin) = KINDS.iter().find(is_of_kind).expect("the last takes any");
    let akin = akin.iter().filter_map(|name| all().find(|(_, preset)| preset.name == *name));
    let model = of_arch.map(build).unwrap_or_else(|| nearest(akin, name).0);
    let name: String = name.chars().take(100).collect();
    let (preset, lacking) = (model.preset, model.lacking());
    note(
        assumed,
        format!("conform does not know the model `{name}`, and plans the nearest family's {preset}{lacking}"),
    );
    model
}

/// A model of which some sizes are known. If they are not `all` that it has, the rest come from the nearest preset.
pub(super) fn around(arch: &str, shape: Shape, is_all: bool, assumed: &mut Vec<String>) -> Model {
    let arch: String = arch
        .chars()
        .filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c))
        .take(40)
        .collect::<String>()
        .to_lowercase();
    let has = |model: &Model, name| model.size(name) > 0;
    let given = Model { shape, ..Model::default() };
    let distance = |model: &Model| {
        let shared = model.arch.bytes().zip(arch.bytes()).take_while(|(a, b)| a == b).count();
        let kin = if model.arch == arch {
            usize::MAX
        } else if shared >= 4 {
            shared
        } else {
            0
        };
        let unlike = ["experts", "state", "latent", "window"]
            .iter()
            .filter(|name| has(model, name) != has(&given, name))
            .count();
        let apart = if has(&given, "hidden") { model.size("hidden").abs_diff(given.size("hidden")) } else { 0 };
        (std::cmp::Reverse(kin), if given.shape.is_empty() && kin > 0 { 0 } else { unlike }, apart)
    };
    let base = all().map(build).min_by_key(distance).expect("there are presets");
    let is_all = is_all && has(&given, "hidden");
    let mut shape = if is_all { Shape::new() } else { base.shape.clone() };
    // These follow from the hidden size and the heads, unless the architecture fixes them.
    shape.retain(|name, _| {
        base.arch == arch || !has(&given, "heads") || !["head", "head_v", "rotary", "kv_heads"].contains(name)
    });
    shape.extend(&given.shape);
    let is_preset = base.arch == arch
        && has(&given, "hidden")
        && given.shape.keys().all(|name| given.size(name) == base.size(name));
    if base.arch != arch && !is_all {
        note(
            assumed,
            format!(
                "conform does not know the architecture `{arch}`; sizes that are not given are those of {}",
                base.preset
            ),
        );
    } else if !is_preset && !is_all {
        note(assumed, format!("the sizes of the {arch} model that are not given are those of {}", base.preset));
    }
    Model { arch: if arch.is_empty() { base.arch.clone() } else { arch }, shape, ..base }
}

/// `NAME:key=value,...`, as a plan prints it.
fn specified(mut model: Model, pairs: &str) -> Result<Model, BadSetup> {
    for pair in pairs.split(',') {
        let (name, value) = pair.split_once('=').ok_or_else(|| BadSetup::NoPair(pair.to_owned()))?;
        let size = SIZES.iter().map(|(name, ..)| *name).find(|size| *size == name);
        match (name, size) {
            ("type", _) => model.types = value.split('+').filter_map(quants::type_name).collect(),
            ("arch", _) => model.arch = value.to_lowercase(),
            (_, Some(size)) => {
                _ = model.shape.insert(size, value.parse().map_err(|_| BadSetup::NoNumber(name.to_owned()))?)
            }
            _ => {
                return Err(UnknownName::new(
                    "--model key",
                    name,
                    SIZES.iter().map(|(name, ..)| *name).chain(["type", "arch"]),
                )
                .into());
            }
        }
    }
    Ok(model)
}

/// The model for a word that is no file here. Unless `may_be_absent`, a path must at least name a model that we know.
pub(super) fn named(word: &str, may_be_absent: bool, assumed: &mut Vec<String>) -> Result<Model, BadSetup> {
    let (name, pairs) = word.split_once(':').filter(|(_, pairs)| pairs.contains('=')).unwrap_or((word, ""));
    let base = name.rsplit(['/', '\\']).next().unwrap_or(name);
    let is_path = name.to_lowercase().ends_with(".gguf");
    let mention =
        mentions(base).pop().filter(|mention| mention.has_size || all().all(|(_, preset)| preset.arch != base));
    let mut model = match mention {
        Some(mention) => mention.guess.into_iter().fold(mention.model, |model, guess| (note(assumed, guess), model).1),
        None if all().any(|(_, preset)| preset.arch == base) => around(base, Shape::new(), false, assumed),
        None if is_path && !may_be_absent => return Err(BadSetup::NoFile(name.to_owned())),
        None => unknown(base, assumed),
    };
    if is_path {
        note(assumed, format!("there is no file {base} here, so only its name is used"));
    }
    model.types = quants::in_text(base, true)
        .into_iter()
        .flat_map(|(_, types)| types)
        .fold(Vec::new(), |mut all, one| (note(&mut all, one), all).1);
    if pairs.is_empty() { Ok(model) } else { specified(model, pairs) }
}

#[cfg(test)]
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    all().map(|(_, preset)| &preset.name[..])
}
