//! The flags of llama.cpp that choose kernels. Several commands make one set, with every value that any has.

use super::BadSetup;
use super::{note, pattern, quants::type_name};

/// Values of one flag that are planned for.
const MAX_VALUES: usize = 6;
const MAX_TOKENS: u64 = 1 << 24;
const DEFAULT_MICRO_BATCH: u64 = 512;
const DEFAULT_BATCH: u64 = 2048;
const USUAL_CONTEXT: u64 = 8192;
const FORCED_CUBLAS: &str = "-DGGML_CUDA_FORCE_CUBLAS=ON";

/// Each flag's short name, and its long ones.
const NAMES: [(&str, &str); 18] = [
    ("ub", "ubatch-size ubatch n-ubatch"),
    ("b", "batch-size batch n-batch"),
    ("c", "ctx-size n-ctx"),
    ("fa", "flash-attn"),
    ("ctk", "cache-type-k"),
    ("ctv", "cache-type-v"),
    ("ngl", "gpu-layers n-gpu-layers"),
    ("cmoe", "cpu-moe"),
    ("ncmoe", "n-cpu-moe"),
    ("ot", "override-tensor"),
    ("sm", "split-mode"),
    ("ts", "tensor-split"),
    ("np", "parallel n-parallel n-seq-max"),
    ("t", "threads n-threads"),
    ("dev", "device"),
    ("m", "model"),
    ("hf", "hf-repo hfr hf-file hff"),
    // Ours: the flags of which another value works.
    ("differs", "differs"),
];

/// Flags that bear on what is computed, and that no generated case tests. The first of each is the name that is shown.
const UNTESTED: [&str; 19] = [
    "--rpc",
    "--no-kv-offload -nkvo",
    "--mmproj -mm",
    "--lora --lora-scaled",
    "--model-draft -md -hfd --spec-type",
    "--context-shift",
    "--cache-reuse",
    "--swa-full",
    "--kv-unified -kvu",
    "--no-mmap",
    "--direct-io -dio",
    "--rope-scaling --rope-scale --rope-freq-base --rope-freq-scale --yarn-orig-ctx",
    "--override-kv",
    "--no-op-offload",
    "--backend-sampling -bs",
    "--run-time-repack -rtr",
    "--mla-use -mla",
    "GGML_CUDA_ENABLE_UNIFIED_MEMORY",
    "GGML_CUDA_GRAPH_OPT",
];

/// The flags for which there can be a difference between what works and what fails.
const DIFFERENCES: [&str; 5] = ["fa", "ctk", "ub", "c", "sm"];

/// The name of a flag that cannot be tested, if this word is one.
pub(super) fn is_untested(word: &str) -> Option<String> {
    let name = word.split('=').next()?;
    UNTESTED.iter().find(|names| names.split(' ').any(|own| own == name))?.split(' ').next().map(str::to_owned)
}

/// The short name of a flag without its dashes, in any spelling.
pub(super) fn short_name(name: &str) -> Option<&'static str> {
    let name = name.replace('_', "-");
    NAMES
        .iter()
        .find(|(short, long)| *short == name || long.split(' ').any(|long| long == name))
        .map(|(short, _)| *short)
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Flags {
    /// Whether these are a whole command, so that what they leave out has its default.
    is_command: bool,
    pub micro_batches: Vec<u64>,
    batches: Vec<u64>,
    pub contexts: Vec<u64>,
    /// `-c 0`, which is the context that the model was trained for.
    has_trained_context: bool,
    /// Whether flash attention is on; both if llama.cpp chooses.
    pub attention: Vec<bool>,
    /// The types of the keys and of the values.
    pub cache: Vec<(String, String)>,
    /// Whether the last pair has been given its keys, and its values.
    is_cache_set: [bool; 2],
    pub sequences: Vec<u64>,
    pub threads: Vec<u64>,
    gpu_layers: Vec<u64>,
    pub keeps_experts_on_host: bool,
    pub devices: Vec<String>,
    /// How many GPUs there are, if more than one.
    pub cards: u64,
    is_unsplit: bool,
    pub is_cublas_forced: bool,
    pub(super) backends: Vec<&'static str>,
    /// The flags that were given and that no generated case tests.
    pub untested: Vec<String>,
    /// The short names of the flags of which one value is said to work.
    pub(super) differences: Vec<&'static str>,
}

/// A count such as `4096` or `32k`; llama-bench takes several.
fn numbers(value: &str) -> Option<Vec<u64>> {
    let number = |text: &str| match text.strip_suffix(['k', 'K']) {
        Some(thousands) => thousands.parse::<u64>().ok()?.checked_mul(1024),
        None => text.parse::<i64>().ok().map(|number| number.max(0) as u64),
    };
    value.split(',').map(|text| number(text).filter(|number| *number <= MAX_TOKENS)).collect()
}

fn switch(value: &str) -> Option<Vec<bool>> {
    let one = |word: &str| match &word.to_lowercase()[..] {
        "on" | "1" | "true" | "enabled" | "yes" => Some(vec![true]),
        "off" | "0" | "false" | "disabled" | "no" => Some(vec![false]),
        "auto" | "-1" => Some(vec![true, false]),
        _ => None,
    };
    value.split(',').map(one).collect::<Option<Vec<_>>>().map(|all| all.concat())
}

fn join<T: ToString>(values: &[T], separator: &str) -> String {
    values.iter().map(T::to_string).collect::<Vec<_>>().join(separator)
}

impl Flags {
    pub(super) fn command() -> Flags {
        Flags { is_command: true, ..Flags::default() }
    }

    /// For settings that are said to work. They are a whole command, or a change to the one that fails.
    pub(super) fn control(is_command: bool) -> Flags {
        Flags { is_command, ..Flags::default() }
    }

    fn set_cache(&mut self, side: usize, value: &str) -> Option<()> {
        // Every type's name has a digit, and the next word of a sentence does not.
        let names =
            value.split(',').map(|name| type_name(name).filter(|name| name.contains(|c: char| c.is_ascii_digit())));
        for name in names.take(MAX_VALUES).collect::<Option<Vec<_>>>()? {
            if self.cache.is_empty() || self.is_cache_set[side] {
                self.cache.push(("f16".to_owned(), "f16".to_owned()));
                self.is_cache_set = [false; 2];
            }
            let pair = self.cache.last_mut()?;
            *[&mut pair.0, &mut pair.1][side] = name;
            self.is_cache_set[side] = true;
        }
        Some(())
    }

    /// Takes a flag by its short name, with the word after it. `None` if that is no value of it.
    pub(super) fn set(&mut self, name: &str, value: &str) -> Option<()> {
        let add = |list: &mut Vec<u64>| {
            numbers(value).map(|all| all.into_iter().filter(|one| *one > 0).for_each(|one| note(list, one)))
        };
        match name {
            "ub" => add(&mut self.micro_batches)?,
            "b" => add(&mut self.batches)?,
            "c" => {
                add(&mut self.contexts)?;
                self.has_trained_context |= value == "0";
            }
            "np" => add(&mut self.sequences)?,
            "t" => add(&mut self.threads)?,
            // It once took no value.
            "fa" => switch(value).unwrap_or(vec![true]).into_iter().for_each(|one| note(&mut self.attention, one)),
            "ctk" | "ctv" => self.set_cache(usize::from(name == "ctv"), value)?,
            "ngl" if ["all", "auto", "-1"].contains(&value) => note(&mut self.gpu_layers, 999),
            "ngl" => numbers(value)?.into_iter().for_each(|one| note(&mut self.gpu_layers, one)),
            "cmoe" => self.keeps_experts_on_host |= switch(value) != Some(vec![false]),
            "ncmoe" => self.keeps_experts_on_host |= numbers(value)?.iter().any(|layers| *layers > 0),
            "ot" => {
                self.keeps_experts_on_host |= value.to_lowercase().contains("=cpu");
                self.notice_devices(value);
            }
            "sm" if value == "none" => self.is_unsplit = true,
            "sm" if value == "layer" => self.cards = self.cards.max(2),
            "sm" if ["row", "tensor", "graph"].contains(&value) => {
                self.cards = self.cards.max(2);
                note(&mut self.untested, format!("-sm {value}"));
            }
            "differs" => {
                let names = value.split(',').map(|name| DIFFERENCES.into_iter().find(|own| *own == name));
                self.differences.extend(names.collect::<Option<Vec<_>>>()?);
            }
            "ts" => {
                let shares: Option<Vec<f64>> = value.split([',', '/', ';']).map(|share| share.parse().ok()).collect();
                self.cards = self.cards.max(shares?.len() as u64);
            }
            "dev" if pattern!(r"^(?:[A-Za-z]+\d*,?)+$").is_match(value) => {
                value
                    .split(',')
                    .filter(|name| !name.is_empty())
                    .for_each(|name| note(&mut self.devices, name.to_owned()));
                self.cards = self.cards.max(value.split(',').count() as u64);
                self.notice_devices(value);
            }
            "m" | "hf" => {}
            _ => return None,
        }
        Some(())
    }

    /// Takes note of names such as `CUDA1`.
    pub(super) fn notice_devices(&mut self, text: &str) {
        for found in pattern!(r"\b(CUDA|Vulkan|SYCL|ROCm|MUSA)(\d)\b").captures_iter(text) {
            self.backends
                .extend(["CUDA", "Vulkan", "SYCL", "ROCm", "MUSA"].into_iter().filter(|name| *name == &found[1]));
            self.backends.sort_unstable();
            self.backends.dedup();
            self.cards = self.cards.max(1 + found[2].parse::<u64>().unwrap_or(0));
        }
    }

    /// Reads a command line, and gives the models that it names too.
    pub(super) fn from_words(words: &[String]) -> Result<(Flags, Vec<String>), BadSetup> {
        let (mut flags, mut models) = (Flags::default(), Vec::new());
        words.iter().filter_map(|word| is_untested(word)).for_each(|name| note(&mut flags.untested, name));
        for (index, word) in words.iter().enumerate().filter(|(_, word)| word.starts_with('-')) {
            flags.is_cublas_forced |= word.eq_ignore_ascii_case(FORCED_CUBLAS);
            let (name, value) = word.split_once('=').unwrap_or((word, words.get(index + 1).map_or("", String::as_str)));
            let Some(short) = short_name(name.trim_start_matches('-')) else { continue };
            flags.set(short, value).ok_or_else(|| BadSetup::Flag { flag: name.to_owned(), value: value.to_owned() })?;
            models.extend(["m", "hf"].contains(&short).then(|| value.to_owned()));
        }
        Ok((flags, models))
    }

    /// Adds the values that are said to work to those that fail, and notes where the two differ.
    fn add_control(&mut self, control: &Flags) {
        fn merge<T: PartialEq + Clone>(failing: &mut Vec<T>, working: &[T]) -> bool {
            let is_new = working.iter().any(|value| !failing.contains(value));
            working.iter().for_each(|value| note(failing, value.clone()));
            is_new
        }
        // What is said to work with flash attention, or without, fails the other way unless something says that it does not.
        let is_open = self.attention.len() > 1 && control.attention.len() == 1;
        let differs = [
            merge(&mut self.attention, &control.attention) || is_open,
            merge(&mut self.cache, &control.cache),
            merge(&mut self.micro_batches, &control.micro_batches),
            merge(&mut self.contexts, &control.contexts),
            control.is_unsplit || (self.cards > 1 && control.devices.len() == 1),
        ];
        self.differences
            .extend(DIFFERENCES.into_iter().zip(differs).filter(|(_, differs)| *differs).map(|(name, _)| name));
        if control.is_unsplit {
            self.cards = self.cards.max(2);
        }
    }

    /// Every value that any of the failing ones has, defaults for the rest, and the values of the controls. `trained` are the
    /// contexts of the models.
    pub(super) fn union(all: &[Flags], controls: &[Flags], trained: &[u64], assumed: &mut Vec<String>) -> Flags {
        let (mut union, commands) = (Flags::default(), all.iter().filter(|flags| flags.is_command).count());
        fn gather<T: PartialEq + Clone>(all: &[Flags], field: impl Fn(&Flags) -> &Vec<T>) -> Vec<T> {
            let mut values = Vec::new();
            all.iter().flat_map(field).for_each(|value| note(&mut values, value.clone()));
            values
        }
        let is_default = |is_unset: fn(&Flags) -> bool| {
            all.iter().all(is_unset) || (commands > 1 && all.iter().any(|one| one.is_command && is_unset(one)))
        };
        (union.micro_batches, union.batches) = (gather(all, |one| &one.micro_batches), gather(all, |one| &one.batches));
        (union.contexts, union.attention) = (gather(all, |one| &one.contexts), gather(all, |one| &one.attention));
        (union.sequences, union.threads) = (gather(all, |one| &one.sequences), gather(all, |one| &one.threads));
        (union.cache, union.gpu_layers) = (gather(all, |one| &one.cache), gather(all, |one| &one.gpu_layers));
        (union.devices, union.backends) = (gather(all, |one| &one.devices), gather(all, |one| &one.backends));
        union.cards = all
            .iter()
            .filter(|one| !one.is_unsplit)
            .map(|one| one.cards.min(8))
            .max()
            .filter(|cards| *cards > 1)
            .unwrap_or(0);
        (union.untested, union.differences) = (gather(all, |one| &one.untested), gather(all, |one| &one.differences));
        if all.iter().any(|one| one.has_trained_context) {
            trained.iter().filter(|size| **size > 0).for_each(|size| note(&mut union.contexts, *size));
        }
        union.keeps_experts_on_host = all.iter().any(|one| one.keeps_experts_on_host);
        union.is_cublas_forced = all.iter().any(|one| one.is_cublas_forced);

        let mut assume = |text: &str| note(assumed, text.to_owned());
        if is_default(|one| one.micro_batches.is_empty()) {
            note(&mut union.micro_batches, DEFAULT_MICRO_BATCH);
            assume("the micro-batch is llama.cpp's default of 512");
        }
        // llama.cpp cuts a micro-batch down to the batch.
        let batch = union.batches.iter().copied().max().unwrap_or(DEFAULT_BATCH);
        if union.micro_batches.iter().any(|size| *size > batch) {
            note(&mut union.micro_batches, batch);
            assume(&format!("a batch of {batch} would cap the micro-batch, so both sizes are planned"));
        }
        if union.contexts.is_empty() {
            union.contexts.push(USUAL_CONTEXT);
            assume("the context is 8192");
        }
        if is_default(|one| one.attention.is_empty()) {
            union.attention = vec![true, false];
            assume("flash attention may be on or off");
        }
        if is_default(|one| one.cache.is_empty()) {
            note(&mut union.cache, ("f16".to_owned(), "f16".to_owned()));
            assume("the KV cache is f16");
        }
        controls.iter().for_each(|control| union.add_control(control));
        union.differences = DIFFERENCES.into_iter().filter(|name| union.differences.contains(name)).collect();
        union.untested.sort_unstable();
        union.attention.sort_by_key(|is_on| !is_on);
        union.threads.retain(|threads| *threads <= 512);
        for list in [&mut union.micro_batches, &mut union.contexts, &mut union.sequences, &mut union.threads] {
            list.sort_by_key(|size| std::cmp::Reverse(*size));
            if list.len() > MAX_VALUES {
                assume(&format!("of the values {}, only the largest {MAX_VALUES} are planned", join(list, " ")));
                list.truncate(MAX_VALUES);
            }
        }
        union
    }

    /// Whether no GPU takes part.
    pub fn is_host_only(&self) -> bool {
        self.devices == ["none"] || (self.gpu_layers == [0] && self.devices.is_empty())
    }

    /// The flags that cannot be tested, as a phrase. It is empty if there are none.
    pub fn untested_text(&self) -> String {
        let list = self.untested.join(", ");
        if list.is_empty() { list } else { format!("{list}: not tested, since no generated case can have that") }
    }

    pub(super) fn describe(&self) -> Vec<(&'static str, String)> {
        let cache: Vec<String> = self.cache.iter().map(|(keys, values)| format!("{keys}/{values}")).collect();
        let attention: Vec<&str> = self.attention.iter().map(|is_on| if *is_on { "on" } else { "off" }).collect();
        let labelled = |parts: &[(&str, String)]| {
            let parts = parts.iter().filter(|(_, values)| !values.is_empty());
            parts.map(|(label, values)| format!("{label}{values}")).collect::<Vec<_>>().join("; ")
        };
        let said = |is_so: bool, text: &str| ("", if is_so { text.to_owned() } else { String::new() });
        let sizes = [
            ("micro-batch ", &self.micro_batches),
            ("context ", &self.contexts),
            ("sequences ", &self.sequences),
            ("threads ", &self.threads),
        ];
        let place = [
            ("", join(&self.backends, ", ")),
            ("devices ", join(&self.devices, ", ")),
            said(self.cards > 1, &format!("{} devices", self.cards)),
            ("layers on the GPU ", join(&self.gpu_layers, ", ")),
            said(self.keeps_experts_on_host, "experts in host memory"),
            said(self.is_cublas_forced, "forced cuBLAS"),
        ];
        let lines = [
            ("tokens", labelled(&sizes.map(|(label, values)| (label, join(values, ", "))))),
            ("attention", format!("flash attention {}; KV cache {}", attention.join(" and "), cache.join(", "))),
            ("placement", labelled(&place)),
            (
                "differs",
                self.differences
                    .iter()
                    .map(|name| format!("another value of -{name} works"))
                    .collect::<Vec<_>>()
                    .join("; "),
            ),
            ("untested", self.untested_text()),
        ];
        lines.into_iter().filter(|(_, text)| !text.is_empty()).collect()
    }

    /// Flags that give these again.
    pub(super) fn words(&self) -> Vec<String> {
        let attention = if self.attention.len() > 1 {
            "auto"
        } else if self.attention[0] {
            "on"
        } else {
            "off"
        };
        let batch = self.micro_batches.first().filter(|size| **size > DEFAULT_BATCH);
        let values = [
            ("-ub", join(&self.micro_batches, ",")),
            ("-b", batch.map(u64::to_string).unwrap_or_default()),
            ("-c", join(&self.contexts, ",")),
            ("-fa", attention.to_owned()),
            ("-np", join(&self.sequences, ",")),
            ("-t", join(&self.threads, ",")),
            ("-ngl", join(&self.gpu_layers, ",")),
            ("--device", join(&self.devices, ",")),
            ("-ts", join(&vec![1; self.cards as usize], ",")),
            ("--differs", self.differences.join(",")),
        ];
        let cache = self.cache.iter().flat_map(|(keys, values)| [("-ctk", keys.clone()), ("-ctv", values.clone())]);
        let pairs = values.into_iter().chain(cache).filter(|(_, value)| !value.is_empty());
        let switches = [(self.keeps_experts_on_host, "--cpu-moe"), (self.is_cublas_forced, FORCED_CUBLAS)];
        let switches = switches.into_iter().filter(|(is_on, _)| *is_on).map(|(_, flag)| flag.to_owned());
        let untested = self.untested.iter().flat_map(|flag| flag.split(' ')).map(str::to_owned);
        pairs.flat_map(|(flag, value)| [flag.to_owned(), value]).chain(switches).chain(untested).collect()
    }
}
