//! The parts of ggml that one folder holds, by their file names.

use std::{
    env::consts::{DLL_PREFIX, DLL_SUFFIX},
    path::{Path, PathBuf},
};

/// How deep and how far a search goes. It must end soon, whatever folder it is given.
const MAX_DEPTH: usize = 7;
const MAX_FOLDERS: usize = 5000;

pub(super) fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<PathBuf> =
        folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    entries.sort();
    entries
}

/// What follows `ggml` in a library's name, without the versions that packagers put before or after its suffix.
fn name(path: &Path) -> Option<String> {
    let file = path.file_name()?.to_str()?;
    // MinGW keeps the prefix on Windows.
    let name = file.strip_prefix(DLL_PREFIX).or(file.strip_prefix("lib"))?.strip_prefix("ggml")?;
    // Plug-ins are `.so` on macOS too.
    let (name, version) = name.split_once(DLL_SUFFIX).or(name.split_once(".so").filter(|_| cfg!(unix)))?;
    let is_version = version.chars().all(|c| c == '.' || c.is_ascii_digit());
    is_version.then(|| name.split('.').next().unwrap_or(name).to_owned())
}

/// Each library with its name, under the shortest of its file names.
pub(super) fn libraries(folder: &Path) -> Vec<(String, PathBuf)> {
    let named = entries(folder).into_iter().filter_map(|path| Some((name(&path)?, path)));
    let mut named: Vec<_> = named.filter(|(_, path)| path.is_file()).collect();
    named.sort_by_key(|(name, path)| (name.clone(), path.as_os_str().len()));
    named.dedup_by(|a, b| a.0 == b.0);
    named
}

pub(super) fn library(folder: &Path, name: &str) -> Option<PathBuf> {
    libraries(folder).into_iter().find(|(found, _)| found == name).map(|(_, path)| path)
}

/// libggml, under its own name or LM Studio's.
pub(super) fn registry(folder: &Path) -> Option<PathBuf> {
    library(folder, "").or_else(|| library(folder, "_llamacpp"))
}

/// The backends' libraries, each with its name after `ggml-`.
pub(super) fn backends(folder: &Path) -> Vec<(String, PathBuf)> {
    let named =
        libraries(folder).into_iter().filter_map(|(name, path)| Some((name.strip_prefix('-')?.to_owned(), path)));
    named.filter(|(name, _)| name != "base").collect()
}

/// Whether a build's libraries are here. Ollama long kept the registry in its program, and only the rest in a folder.
pub(super) fn is_build(folder: &Path) -> bool {
    registry(folder).is_some() || (library(folder, "-base").is_some() && !backends(folder).is_empty())
}

/// A folder and those below it, the nearest first. Links are not followed.
pub(super) fn below(top: &Path) -> Vec<PathBuf> {
    let (mut found, mut level) = (Vec::new(), vec![top.to_owned()]);
    for _ in 0..=MAX_DEPTH {
        level.truncate(MAX_FOLDERS - found.len());
        found.extend(level.iter().cloned());
        let is_worth_it = |path: &PathBuf| !path.ends_with(".git") && !path.ends_with("CMakeFiles");
        let inner = level.iter().flat_map(|folder| entries(folder)).filter(is_worth_it);
        level = inner.filter(|path| path.symlink_metadata().is_ok_and(|own| own.is_dir())).collect();
    }
    found
}
