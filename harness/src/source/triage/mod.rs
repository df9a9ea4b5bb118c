//! From what a reporter says to the cases that could show the fault. Nothing here touches a device, and no pasted text
//! is run or taken for a path.

mod flags;
mod layers;
mod model;
mod paste;
mod plan;
mod presets;
mod quants;

use std::{collections::BTreeSet, path::Path};

use conform_ops::Case;
pub(crate) use flags::Flags;
pub(crate) use model::Model;
pub(crate) use plan::{Plan, seconds};

use crate::source::{
    gguf::{BadFile, Header},
    import,
};

/// A thread may name many. The first are taken.
const MAX_MODELS: usize = 8;
/// The same for the failing lines of `test-backend-ops`.
const MAX_CASES: usize = 16;

/// Everything that a plan depends on.
#[derive(Debug, Default)]
pub(crate) struct Setup {
    pub models: Vec<Model>,
    pub flags: Flags,
    /// Cases that are known to fail, which come before all others.
    pub cases: Vec<Case>,
    /// The kinds of node in the graphs that the build makes for the models: of one token, and of a batch.
    pub surveyed: [Vec<Case>; 2],
    /// What had to be guessed.
    pub assumed: Vec<String>,
    /// The types that the command line names. Unlike one from a paste, the library must have each.
    pub demanded: Vec<String>,
}

/// What is wrong with the models and flags that a user gave.
#[derive(Debug, thiserror::Error)]
pub(crate) enum BadSetup {
    #[error(transparent)]
    Model(#[from] BadFile),
    #[error("{0}: no such file")]
    NoFile(String),
    #[error("--model: expected key=value, found `{0}`")]
    NoPair(String),
    #[error("--model: {0} must be a number")]
    NoNumber(String),
    #[error(transparent)]
    Key(#[from] conform_ops::UnknownName),
    #[error("`{}` is no value of llama.cpp's {flag}", .value.escape_debug())]
    Flag { flag: String, value: String },
    #[error("the text names no model, type or llama.cpp flag that conform knows; give --model")]
    NothingKnown,
    #[error(
        "the text is about {0}, and triage has no plan for that kind; `conform diagnose -- COMMAND` judges the run itself"
    )]
    OtherKind(&'static str),
}

impl Setup {
    /// `named` are files, names or the specifications that a plan prints; `words` are llama.cpp's flags. A named model
    /// takes the place of those in the text, and flags add to those there.
    pub fn new(named: &[String], text: Option<&str>, words: &[String]) -> Result<Setup, BadSetup> {
        let mut setup = Setup::default();
        let (given, in_flags) = Flags::from_words(words)?;
        let mut pasted = text.map(|text| paste::read(&import::without_cases(text))).unwrap_or_default();
        setup.cases = text.map(import::suspects).unwrap_or_default();
        if setup.cases.len() > MAX_CASES {
            setup
                .assumed
                .push(format!("only the first {MAX_CASES} of {} failing tests are planned", setup.cases.len()));
            setup.cases.truncate(MAX_CASES);
        }
        for name in named.iter().chain(in_flags.iter().filter(|_| named.is_empty())) {
            let model = match Path::new(name).exists() {
                true => Model::of_file(name, &Header::of_model(Path::new(name))?, &mut setup.assumed),
                // A maintainer has the reporter's command, and not the file.
                false => presets::named(name, named.is_empty(), &mut setup.assumed)?,
            };
            setup.models.push(model);
        }
        if setup.models.is_empty() {
            if let Some(kind) = pasted.foreign_kind() {
                return Err(BadSetup::OtherKind(kind));
            }
            if text.is_some() && pasted.is_empty() && words.is_empty() && setup.cases.is_empty() {
                return Err(BadSetup::NothingKnown);
            }
            setup.models = pasted.models(&mut setup.assumed);
        }
        if setup.models.len() > MAX_MODELS {
            setup.assumed.push(format!("only the first {MAX_MODELS} of {} models are planned", setup.models.len()));
            setup.models.truncate(MAX_MODELS);
        }
        for model in &mut setup.models {
            model.complete_types(&pasted.types, &mut setup.assumed);
        }
        setup.demanded = given.cache.iter().flat_map(|(keys, values)| [keys.clone(), values.clone()]).collect();
        let trained: Vec<u64> = setup.models.iter().map(|model| model.size("context")).collect();
        pasted.commands.push(given);
        setup.flags = Flags::union(&pasted.commands, &pasted.controls, &trained, &mut setup.assumed);
        Ok(setup)
    }

    /// The names of all the types, known or not.
    pub fn types(&self) -> Vec<&str> {
        let cache = self.flags.cache.iter().flat_map(|(keys, values)| [keys, values]);
        let mut names: Vec<&str> =
            self.models.iter().flat_map(|model| &model.types).chain(cache).map(String::as_str).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// What was understood, as labelled lines.
    pub fn understood(&self) -> Vec<(&'static str, String)> {
        let ops = BTreeSet::from_iter(self.surveyed.iter().flatten().map(|case| case.op().name()));
        let graph =
            (!ops.is_empty()).then(|| ("graph", format!("from this build: {}", Vec::from_iter(ops).join(", "))));
        self.models.iter().flat_map(Model::describe).chain(graph).chain(self.flags.describe()).collect()
    }

    /// The arguments of `conform triage` that give the same plan without the text.
    pub fn arguments(&self) -> (Vec<String>, Vec<String>) {
        let models = self.models.iter().flat_map(|model| ["--model".to_owned(), model.specification()]);
        let cases = self.cases.iter().flat_map(|case| ["--case".to_owned(), case.to_string()]);
        (models.chain(cases).collect(), self.flags.words())
    }
}

/// Adds an item unless it is there, or there are many.
fn note<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) && list.len() < 32 {
        list.push(item);
    }
}

/// A regular expression that is compiled once.
macro_rules! pattern {
    ($text:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($text).expect("a valid pattern"));
        &*PATTERN
    }};
}
use pattern;

#[cfg(test)]
mod tests;
