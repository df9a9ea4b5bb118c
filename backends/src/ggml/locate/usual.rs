//! The builds that are installed where people usually have them.

use std::{
    collections::HashSet,
    env::{self, consts::EXE_SUFFIX},
    path::{Path, PathBuf},
};

use super::{Files, folder, in_usual_folders};

const PREFIXES: &[&str] = &[
    "/usr/lib/ollama",
    "/usr/local/lib/ollama",
    "/Applications/Ollama.app/Contents/Resources",
    "/opt/homebrew",
    "/home/linuxbrew/.linuxbrew",
    "/usr/local",
    "/app",
    ".",
    "llama.cpp",
];
/// Each variable, and a prefix within the folder that it names.
const BY_VARIABLE: &[(&str, &str)] =
    &[("HOMEBREW_PREFIX", ""), ("CONDA_PREFIX", ""), ("LOCALAPPDATA", "Programs/Ollama"), ("HOME", "llama.cpp")];
/// Within the home folder, those that hold one build for each kind of device.
const COLLECTIONS: &[&str] = &[".lmstudio/extensions/backends", ".cache/lm-studio/extensions/backends"];
const PROGRAMS: &[&str] = &["llama-cli", "llama-server", "ollama"];

/// llama-cpp-python in an environment of Python's.
fn bindings(prefix: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let versions = folder::entries(&prefix.join("lib")).into_iter().chain([prefix.join("Lib")]);
    versions.map(|folder| folder.join("site-packages/llama_cpp")).filter(|folder| folder.is_dir())
}

/// The folder of each build's libraries, with the names of its backends. Nothing is loaded.
pub fn installations() -> Vec<(PathBuf, Vec<String>)> {
    let (home, variable) = (env::home_dir().unwrap_or_default(), |name: &str| env::var_os(name).map(PathBuf::from));
    let named = BY_VARIABLE.iter().filter_map(|(name, within)| Some(variable(name)?.join(within)));
    let pythons = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable).chain([home.join(".local")]);
    let prefixes = PREFIXES.iter().map(PathBuf::from).chain(named).chain(pythons.flat_map(|prefix| bindings(&prefix)));
    let collections = COLLECTIONS.iter().map(|within| home.join(within)).chain(["node_modules/@node-llama-cpp".into()]);
    let collected = collections.flat_map(|top| folder::below(&top)).filter(|folder| folder::is_build(folder));
    let search_path: Vec<PathBuf> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let programs =
        search_path.iter().flat_map(|bin| PROGRAMS.iter().map(move |name| bin.join(format!("{name}{EXE_SUFFIX}"))));
    let places = prefixes
        .filter_map(|prefix| in_usual_folders(&prefix))
        .chain(collected)
        .chain(programs.filter(|path| path.is_file()));

    let mut seen = HashSet::new();
    let describe = |files: Files| {
        let folder = files.main.parent()?.to_owned();
        let kinds = files.backends.iter().chain(&files.extras).map(|(name, _)| name.split('-').next().unwrap_or(name));
        let kinds: std::collections::BTreeSet<&str> = kinds.collect();
        seen.insert(files.main.canonicalize().ok()?).then(|| (folder, kinds.into_iter().map(str::to_owned).collect()))
    };
    places.filter_map(|place| Files::find(&place).ok()).filter_map(describe).collect()
}
