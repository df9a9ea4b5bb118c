//! Flags and variables as data, and how each kind of program takes them.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    fmt,
    fs::File,
    io::Read,
    path::Path,
};

use regex::bytes::Regex;

use crate::watch::pass::{Invocation, Program};

/// One of llama.cpp's options.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Flag {
    /// The usual one first.
    pub names: &'static [&'static str],
    /// The variable that stands for it, less `LLAMA_ARG_`; and for a flag that takes no value, what that is then set to.
    pub variable: (&'static str, &'static str),
}

pub(super) const fn flag(names: &'static [&'static str], variable: &'static str) -> Flag {
    Flag { names, variable: (variable, "") }
}

pub(super) const GPU_LAYERS: Flag = flag(&["-ngl", "--gpu-layers", "--n-gpu-layers"], "N_GPU_LAYERS");
pub(super) const DEVICE: Flag = flag(&["-dev", "--device"], "DEVICE");
pub(super) const ATTENTION: Flag = flag(&["-fa", "--flash-attn"], "FLASH_ATTN");

impl Flag {
    fn is_named(&self, word: &OsStr) -> bool {
        self.names.iter().any(|name| word.to_str().is_some_and(|word| word.replace('_', "-") == *name))
    }

    /// Each value that a program was given for it. Its words override its variables.
    pub fn values(&self, program: &Program) -> Vec<String> {
        let given = program.words.windows(2).filter(|pair| self.is_named(&pair[0]));
        let values: Vec<String> = given.map(|pair| pair[1].to_string_lossy().into_owned()).collect();
        let variable = program.variables.get(&format!("LLAMA_ARG_{}", self.variable.0));
        if values.is_empty() { variable.cloned().into_iter().collect() } else { values }
    }

    /// Takes it out of a command, with its value.
    pub fn remove(&self, invocation: &mut Invocation) {
        while let Some(at) = invocation.words.iter().position(|word| self.is_named(word)) {
            invocation.words.drain(at..invocation.words.len().min(at + 2));
        }
        invocation.variables.push((format!("LLAMA_ARG_{}", self.variable.0), None));
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Workaround {
    /// Each with its value, or none.
    Flags(Vec<(Flag, String)>),
    /// The same for a program that has other names for them.
    Words(&'static str),
    Variable(String, &'static str),
    /// What no rerun can do.
    Advice(String),
}

impl fmt::Display for Workaround {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Workaround::Flags(flags) => {
                let is_bare = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
                let quoted = |word: &str| {
                    if is_bare(word) { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
                };
                f.write_str(&flags.iter().flat_map(words).map(quoted).collect::<Vec<_>>().join(" "))
            }
            Workaround::Words(word) => f.write_str(word),
            Workaround::Variable(name, value) => write!(f, "{name}={value}"),
            Workaround::Advice(advice) => f.write_str(advice),
        }
    }
}

fn words((flag, value): &(Flag, String)) -> impl Iterator<Item = &str> {
    [flag.names[0], value].into_iter().filter(|word| !word.is_empty())
}

fn has_variable((flag, _): &(Flag, String)) -> bool {
    !flag.variable.0.is_empty()
}

/// Which options a program has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    /// Those that llama.cpp's tools share.
    Common,
    /// `llama-simple`, which has only `-ngl`.
    Simple,
    Whisper,
    /// Bindings, and programs that we do not know.
    Other,
}

/// The user's program, as far as it can be steered.
pub(super) struct Controls {
    pub dialect: Dialect,
    /// Whether words at the end of the command reach it, and not only some script.
    pub takes_words: bool,
    /// The variables that its libraries name, each with the file name of the library.
    pub switches: BTreeSet<(String, String)>,
}

/// The names of variables in a file.
fn variables(path: &Path) -> Option<BTreeSet<String>> {
    const OVERLAP: usize = 80;
    let pattern = Regex::new(r"(?-u)(?:GGML|LLAMA)_[A-Z0-9_]{4,64}\x00").expect("it is valid");
    let (mut file, mut chunk, mut names) = (File::open(path).ok()?, Vec::new(), BTreeSet::new());
    while file.by_ref().take(1 << 24).read_to_end(&mut chunk).ok()? > 0 {
        names.extend(
            pattern
                .find_iter(&chunk)
                .map(|name| String::from_utf8_lossy(&name.as_bytes()[..name.len() - 1]).into_owned()),
        );
        chunk.drain(..chunk.len().saturating_sub(OVERLAP));
    }
    Some(names)
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl Controls {
    pub fn of(invocation: &Invocation, program: &Program) -> Controls {
        let name = program.words.first().map(|word| file_name(Path::new(word))).unwrap_or_default();
        // Drivers and libraries of linear algebra are large, and know nothing of ggml.
        let foreign =
            ["cublas", "cuda", "mkl", "LLVM", "rocblas", "hipblas", "amd", "nv", "icu", "memfd:", "conform-tap"];
        let is_foreign = |name: String| foreign.iter().any(|start| name.trim_start_matches("lib").starts_with(start));
        let own = program.libraries.iter().filter(|path| !is_foreign(file_name(path)));
        let named =
            own.flat_map(|path| variables(path).into_iter().flatten().map(|variable| (variable, file_name(path))));
        let switches: BTreeSet<(String, String)> = named.collect();
        let dialect = match &name {
            name if name.starts_with("llama-simple") => Dialect::Simple,
            name if name.starts_with("whisper") => Dialect::Whisper,
            _ if switches.iter().any(|(variable, _)| variable == "LLAMA_ARG_UBATCH") => Dialect::Common,
            _ => Dialect::Other,
        };
        let (outer, inner) = (&invocation.words[1..], program.words.get(1..).unwrap_or_default());
        let takes_words = outer.ends_with(inner) || (!outer.is_empty() && inner.ends_with(outer));
        Controls { dialect, takes_words, switches }
    }

    /// The command with a workaround, if that can be given to the program.
    pub fn apply(&self, workaround: &Workaround, mut invocation: Invocation) -> Option<Invocation> {
        match (workaround, self.dialect, self.takes_words) {
            (Workaround::Variable(name, value), ..) => {
                invocation.variables.push((name.clone(), Some((*value).to_owned())))
            }
            (Workaround::Words(word), _, true) => invocation.words.push(word.into()),
            (Workaround::Flags(flags), Dialect::Common, true) => {
                invocation.words.extend(flags.iter().flat_map(words).map(OsString::from))
            }
            (Workaround::Flags(flags), Dialect::Common, false) if flags.iter().all(has_variable) => {
                for (Flag { variable: (name, implied), .. }, value) in flags {
                    invocation.variables.push((format!("LLAMA_ARG_{name}"), Some(format!("{implied}{value}"))));
                }
            }
            // Its prompt is all that follows its options.
            (Workaround::Flags(flags), Dialect::Simple, true) if flags.iter().all(|(flag, _)| *flag == GPU_LAYERS) => {
                GPU_LAYERS.remove(&mut invocation);
                let at = invocation.words.iter().position(|word| word == "-m")?;
                invocation.words.splice(at..at, flags.iter().flat_map(words).map(OsString::from));
            }
            _ => return None,
        }
        Some(invocation)
    }
}
