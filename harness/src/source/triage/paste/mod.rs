//! Reads a pasted issue or log: commands, variables, the loader's output, file names and prose.
//!
//! No shell is imitated. Whatever states a setting is rewritten as its flag, and flags are then picked out of the words.
//! That serves every form of quoting and continuing a line alike.

mod lines;
mod prose;
mod settings;
mod surroundings;

use super::{
    Flags,
    flags::{is_untested, short_name},
    model::{Model, SIZES, Shape},
    note, pattern,
    presets::{self, Mention},
    quants,
};

const MAX_COMMANDS: usize = 200;

/// What the loader printed of one model.
#[derive(Default, PartialEq)]
struct Loaded {
    arch: String,
    shape: Shape,
    /// With their counts of tensors.
    types: Vec<(u64, String)>,
}

#[derive(Default)]
pub(super) struct Pasted {
    pub commands: Vec<Flags>,
    /// The settings that are said to work.
    pub controls: Vec<Flags>,
    /// The types that are named apart from any model.
    pub types: Vec<String>,
    mentions: Vec<Mention>,
    /// Models of no family that we know, with their types.
    strangers: Vec<(String, Vec<String>)>,
    loaded: Vec<Loaded>,
    /// The words that say what kind of model it is, in case nothing names one.
    kinds: Vec<String>,
    /// What the text is about, if that may be no language model.
    other_kind: Option<&'static str>,
}

impl Pasted {
    pub fn is_empty(&self) -> bool {
        let is_blank = self.controls.is_empty() && self.commands.iter().all(|flags| *flags == Flags::default());
        is_blank
            && self.types.is_empty()
            && self.mentions.is_empty()
            && self.strangers.is_empty()
            && self.loaded.is_empty()
    }

    /// The kind of model that the text is about, if we have no plan for it.
    pub fn foreign_kind(&self) -> Option<&'static str> {
        self.other_kind.filter(|_| self.loaded.is_empty() && !self.mentions.iter().any(|mention| mention.has_size))
    }

    /// Takes the flags of a clause, and gives its other words. Those of a control are said to work.
    fn take_flags(&mut self, line: &str, is_control: bool) -> String {
        let line = line.replace("\",\"", " ");
        let words = line.split_whitespace().map(|word| word.trim_matches(|c| "\"'`[](),;*".contains(c)));
        let words: Vec<&str> = words.filter(|word| !["", "-", "\\", "^"].contains(word)).collect();
        let program = pattern!(
            r"llama[-_.](?:cpp:\S+|server|cli|bench|simple|run|completion|perplexity)(?:\.exe)?$|^\./(?:main|server)$"
        );
        let flag = |word: &str| short_name(word.strip_prefix('-')?.trim_start_matches('-').split('=').next()?);
        // `-c`, `-b` and `-t` are many programs' flags.
        let is_ours = words.first().is_some_and(|word| flag(word).is_some())
            || words.iter().any(|word| {
                program.is_match(word) || word.contains(".gguf") || flag(word).is_some_and(|name| name.len() > 1)
            });
        let is_command =
            words.iter().any(|word| program.is_match(word)) && words.iter().any(|word| flag(word).is_some());
        let mut control = Flags::control(is_command);
        if is_command && !is_control && self.commands.len() < MAX_COMMANDS {
            self.commands.push(Flags::command());
        }
        let flags =
            if is_control { &mut control } else { self.commands.last_mut().expect("there is one from the start") };
        let (mut rest, mut words) = (Vec::new(), words.into_iter().peekable());
        while let Some(word) = words.next() {
            let attached = word.split_once('=').map(|(_, value)| value.trim_start_matches(['"', '\'']));
            let value = attached.or(words.peek().copied()).unwrap_or_default().trim_end_matches(['.', ':', '?', '!']);
            match flag(word).filter(|name| is_ours || word.starts_with("--") || name.len() > 1) {
                // What follows these is no type of weights.
                Some(name @ ("ctk" | "ctv")) if flags.cache.len() < 64 && flags.set(name, value).is_some() => {
                    _ = words.next_if(|_| attached.is_none())
                }
                Some("ctk" | "ctv") => {}
                Some(name) => {
                    flags.set(name, value);
                    rest.push(word);
                }
                None => {
                    is_untested(word).into_iter().for_each(|name| note(&mut flags.untested, name));
                    rest.push(word);
                }
            }
        }
        if control != Flags::control(is_command) {
            note(&mut self.controls, control);
        }
        rest.join(" ")
    }

    /// Whether the line is one of the loader's.
    fn take_loaded(&mut self, line: &str) -> bool {
        let counted = pattern!(r"- type\s+(\w+):\s+(\d+) tensors").captures(line);
        let stated =
            pattern!(r"(?:\b(?:print_info|llm_load_print_meta):|- kv\s+\d+:|^)\s*([\w.-]+)\s+(?:\S+\s+)?= +(\S.*)")
                .captures(line);
        let size = |key: &str| {
            SIZES.iter().find(|(_, gguf, log)| key == *log || key.split_once('.').is_some_and(|(_, key)| key == *gguf))
        };
        let stated =
            stated.filter(|found| ["arch", "general.architecture"].contains(&&found[1]) || size(&found[1]).is_some());
        let is_another = line.contains("loaded meta data")
            || stated.as_ref().is_some_and(|found| {
                found[1].contains("arch")
                    && self.loaded.last().is_some_and(|last| !last.arch.is_empty() && last.arch != found[2].trim())
            });
        if (is_another && self.loaded.len() < MAX_COMMANDS)
            || (self.loaded.is_empty() && (counted.is_some() || stated.is_some()))
        {
            self.loaded.push(Loaded::default());
        }
        let Some(loaded) = self.loaded.last_mut() else { return false };
        if let Some(found) = &counted {
            let name = quants::type_name(&found[1]).filter(|name| name != "f32");
            name.into_iter().for_each(|name| note(&mut loaded.types, (found[2].parse().unwrap_or(0), name)));
        } else if let Some(found) = &stated {
            // A list has a size for each layer.
            let largest =
                found[2].split([',', '[', ']', ' ']).filter_map(|number| number.parse::<f64>().ok()).reduce(f64::max);
            match size(&found[1]) {
                Some((name, ..)) => loaded.shape.extend(largest.map(|size| (*name, size as u64))),
                None => loaded.arch = found[2].trim().to_owned(),
            }
        }
        counted.is_some() || stated.is_some()
    }

    /// The models and quantizations that a line names.
    fn take_names(&mut self, line: &str) {
        let files = pattern!(r"(?i)[^\s/\\=]+(?:\.gguf|-gguf:\w[\w-]*)");
        let names =
            files.find_iter(line).map(|file| (file.as_str(), true)).filter(|(name, _)| !name.contains("mmproj"));
        let rest = pattern!(r"\S*(?i:\.gguf|-gguf:)\S*|https?://\S+").replace_all(line, " ");
        // A log is full of types and names that are not the model's.
        let is_log =
            pattern!(r"\b(?:llama|ggml|llm|srv|load|common|print|system|build|clip|main|slot)[\w ]*: ").is_match(&rest);
        let prose = (!is_log || pattern!(r"general\.name|file type").is_match(&rest)).then_some((&rest[..], false));
        for (text, is_file) in names.take(16).chain(prose) {
            let mut mentions = presets::mentions(text);
            let mut loose = Vec::new();
            for (at, types) in quants::in_text(text, is_file) {
                let owner = mentions.iter_mut().rfind(|mention| mention.place.start < at && mention.has_size);
                let list = owner.map_or(&mut loose, |mention| &mut mention.model.types);
                types.into_iter().for_each(|name| note(list, name));
            }
            if is_file && mentions.is_empty() {
                note(&mut self.strangers, (text.to_owned(), loose));
            } else {
                loose.into_iter().for_each(|name| note(&mut self.types, name));
            }
            self.mentions.extend(mentions.into_iter().take(MAX_COMMANDS.saturating_sub(self.mentions.len())));
        }
    }

    /// The loader's word counts most, then a name with a size, then a file's, and a bare family's last.
    pub fn models(&self, assumed: &mut Vec<String>) -> Vec<Model> {
        let mut models: Vec<Model> = Vec::new();
        fn add(models: &mut Vec<Model>, model: Model, is_same: impl Fn(&Model) -> bool) -> bool {
            let Some(known) = models.iter_mut().find(|known| is_same(known)) else {
                return (models.push(model), true).1;
            };
            model.types.into_iter().for_each(|name| note(&mut known.types, name));
            false
        }
        let types = |loaded: &Loaded| {
            let mut types = loaded.types.clone();
            types.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
            types.into_iter().fold(Vec::new(), |mut names, (_, name)| (note(&mut names, name), names).1)
        };
        let is_shaped = |loaded: &&Loaded| loaded.shape.contains_key("hidden") && loaded.arch != "clip";
        for loaded in self.loaded.iter().filter(is_shaped) {
            let model =
                Model { types: types(loaded), ..presets::around(&loaded.arch, loaded.shape.clone(), false, assumed) };
            let shape = model.shape.clone();
            add(&mut models, model, |known| known.shape == shape);
        }
        let from_logs = models.len();
        let has_sized = from_logs > 0 || self.mentions.iter().any(|mention| mention.has_size);
        for mention in self.mentions.iter().filter(|mention| mention.has_size || !has_sized) {
            // A name that has no preset of its own is the log's model, if the architectures are akin.
            let is_logged = |known: &Model| {
                from_logs > 0 && mention.guess.is_some() && known.arch.get(..4) == mention.model.arch.get(..4)
            };
            if add(&mut models, mention.model.clone(), |known| known.preset == mention.model.preset || is_logged(known))
            {
                mention.guess.iter().for_each(|guess| note(assumed, guess.clone()));
            }
        }
        let arch = self.loaded.iter().find(|loaded| !loaded.arch.is_empty() && loaded.arch != "clip");
        if let Some(loaded) = arch.filter(|_| models.is_empty()) {
            models.push(presets::around(&loaded.arch, loaded.shape.clone(), false, assumed));
        }
        // `model.gguf` is whichever model the text is about.
        let is_told = from_logs > 0 || arch.is_some();
        let (named, generic): (Vec<_>, Vec<_>) =
            self.strangers.iter().partition(|(name, _)| !is_told && name.contains(|c: char| c.is_ascii_digit()));
        for (name, types) in named {
            let model = Model { types: types.clone(), ..presets::unknown(name, assumed) };
            let preset = model.preset;
            add(&mut models, model, |known| known.preset == preset);
        }
        if models.is_empty() {
            let (model, names) = (
                presets::unknown(&self.kinds.join(" "), &mut Vec::new()),
                generic.iter().map(|(name, _)| format!(" ({name})")),
            );
            let names: String = names.take(1).collect();
            note(
                assumed,
                format!(
                    "no model that conform knows is named{names}, so {} is planned{}; --model names another",
                    model.preset,
                    model.lacking()
                ),
            );
            models.push(model);
        }
        generic.iter().flat_map(|(_, types)| types).for_each(|name| note(&mut models[0].types, name.clone()));
        for loaded in self.loaded.iter().filter(|loaded| !is_shaped(loaded) && loaded.arch != "clip") {
            types(loaded).into_iter().for_each(|name| note(&mut models[0].types, name));
        }
        models
    }
}

pub(super) fn read(text: &str) -> Pasted {
    let mut pasted = Pasted { commands: vec![Flags::default()], ..Pasted::default() };
    let mut lines = lines::lines(text);
    lines.dedup();
    let mut announced = None;
    for line in lines.iter().filter(|line| !line.is_empty()) {
        surroundings::take(&mut pasted.commands[0], line);
        let kinds = pattern!(r"(?i)\b(?:hybrid|deltanet|qwen|moe|mamba)\b").find_iter(line);
        kinds.for_each(|word| note(&mut pasted.kinds, word.as_str().to_lowercase()));
        pasted.other_kind = pasted.other_kind.or(surroundings::other_kind(line));
        if pasted.take_loaded(line) {
            continue;
        }
        let mut rest = Vec::new();
        for (clause, works) in prose::clauses(line) {
            let is_control = works.or(announced) == Some(true);
            rest.push(pasted.take_flags(&settings::with_flags(clause), is_control));
        }
        pasted.take_names(&prose::with_file_names(&rest.join(" "), line));
        announced = prose::announces(line);
    }
    pasted
}
