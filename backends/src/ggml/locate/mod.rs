//! Finds the libraries of a llama.cpp build from what a user gives as `--lib`, however it was packaged.

mod absence;
mod folder;
mod usual;

use std::path::{Path, PathBuf};

pub(crate) use absence::Absence;
use folder::{backends, is_build, library, registry};
use serde::{Deserialize, Serialize};
pub use usual::installations;

use super::Unusable;

/// Where a build folder, an install prefix or a source folder keeps its libraries. Homebrew's llama.cpp has none, and
/// uses those of its ggml.
const FOLDERS: &[&str] = &[
    "",
    "bin",
    "lib",
    "lib64",
    "bin/Release",
    "ggml/src",
    "src",
    "build/bin",
    "build/bin/Release",
    "Library/bin",
    "lib/ollama",
    "../../../opt/ggml/lib",
];

/// Where plug-ins lie, from the folder of the libraries: llama.cpp looks beside its programs, and Homebrew's in `libexec`.
const PLUGIN_FOLDERS: &[&str] = &["", "../bin", "ggml", "ggml/backends0", "../libexec"];

/// The files of one build.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Files {
    /// libggml, which holds the registry of backends; or libggml-base, if the registry is in a program.
    pub main: PathBuf,
    /// libggml-base, which holds tensors and buffers. If it is elsewhere, the system's loader has to find it.
    pub base: Option<PathBuf>,
    /// The folder that holds the backends' libraries, be they linked in or plug-ins.
    pub backend_folder: PathBuf,
    /// Those libraries, each with its name after `ggml-`.
    pub backends: Vec<(String, PathBuf)>,
    /// Plug-ins in other folders, such as Ollama's `cuda_v13`. Of several of one name, the one to try first comes first.
    pub extras: Vec<(String, PathBuf)>,
    /// The builds and plug-ins below the given folder that are no part of this one.
    pub others: Vec<PathBuf>,
}

fn in_usual_folders(prefix: &Path) -> Option<PathBuf> {
    // A path that goes up is resolved, or its parents would be taken by their names.
    let resolved = |folder: &&str| {
        if folder.starts_with("..") { prefix.join(folder).canonicalize().ok() } else { Some(prefix.join(folder)) }
    };
    FOLDERS.iter().filter_map(resolved).find(|folder| is_build(folder)).map(|folder| folder.components().collect())
}

/// The folder of the libraries that a program, or another library, stands for.
fn of_file(file: &Path) -> Option<PathBuf> {
    let is_ollama = file.file_stem().is_some_and(|name| name == "ollama");
    let near = |file: &Path| {
        let (beside, above) = (file.parent()?, file.parent()?.parent().unwrap_or(file));
        let own = [beside, above].map(|prefix| prefix.join("lib/ollama")).into_iter().filter(|_| is_ollama);
        // A program with a ggml of its own has nothing to do with one that is installed beside it.
        let elsewhere = || (!absence::holds_ggml(file)).then(|| in_usual_folders(above)).flatten();
        own.chain([beside.to_owned()]).find(|folder| is_build(folder)).or_else(elsewhere)
    };
    near(file).or_else(|| near(&file.canonicalize().ok()?))
}

/// Of several builds the one with the most kinds of device, and of those the newest.
fn best(builds: &[PathBuf]) -> Option<&PathBuf> {
    let rank = |folder: &&PathBuf| {
        let cards = backends(folder).into_iter().filter(|(name, _)| !name.starts_with("cpu") && name != "rpc").count();
        (cards, folder.metadata().and_then(|own| own.modified()).ok())
    };
    builds.iter().max_by_key(rank)
}

impl Files {
    /// `given` is what the user named. If that is one of the folders of plug-ins, its own are tried first.
    fn in_folder(folder: &Path, main: PathBuf, given: &Path) -> Files {
        // Homebrew links its libraries into a prefix, and leaves their plug-ins where they really are.
        let real = main.canonicalize().ok().and_then(|path| Some(path.parent()?.join("../libexec")));
        let usual: Vec<PathBuf> = PLUGIN_FOLDERS.iter().map(|relative| folder.join(relative)).chain(real).collect();
        let backend_folder = usual.iter().find(|folder| !backends(folder).is_empty()).map_or(folder, PathBuf::as_path);
        let own = backends(backend_folder);
        // A folder that a system shares among all its libraries has nothing of ours below it.
        let is_shared = ["lib", "lib64"].iter().any(|name| folder.ends_with(name));
        let mut below = if is_shared { Vec::new() } else { folder::entries(folder) };
        below.sort_by_key(|inner| std::cmp::Reverse((given.starts_with(inner), inner.clone())));
        let other_folders = below.iter().chain(&usual).filter(|other| registry(other).is_none());
        let mut extras: Vec<_> = other_folders.flat_map(|folder| backends(folder)).collect();
        let mut seen: Vec<PathBuf> = own.iter().filter_map(|(_, path)| path.canonicalize().ok()).collect();
        extras.retain(|(_, path)| {
            let new = path.canonicalize().ok().filter(|path| !seen.contains(path));
            seen.extend(new.clone());
            new.is_some()
        });
        let (base, backend_folder) = (library(folder, "-base"), backend_folder.to_owned());
        Files { main, base, backend_folder, backends: own, extras, others: Vec::new() }
    }

    fn of_build(folder: &Path, given: &Path) -> Files {
        let main = registry(folder).or_else(|| library(folder, "-base")).expect("a build has one of them");
        Files::in_folder(folder, main, given)
    }

    fn below(top: &Path) -> Result<Files, Unusable> {
        let parent = top.parent().filter(|parent| !backends(top).is_empty() && is_build(parent));
        if let Some(folder) = in_usual_folders(top).or(parent.map(Path::to_owned)) {
            return Ok(Files::of_build(&folder, top));
        }
        let folders = folder::below(top);
        let builds: Vec<PathBuf> = folders.iter().filter(|folder| is_build(folder)).cloned().collect();
        let chosen = best(&builds).ok_or_else(|| Unusable::NotFound(Absence::within(top)))?;
        let files = Files::of_build(chosen, top);
        let is_own = |path: &PathBuf| {
            let mut own = files.backends.iter().chain(&files.extras);
            own.any(|(_, own)| own.canonicalize().ok() == path.canonicalize().ok())
        };
        let loose = folders.iter().filter(|folder| !builds.iter().any(|build| folder.starts_with(build)));
        let plugins = loose.flat_map(|folder| backends(folder)).map(|(_, path)| path).filter(|path| !is_own(path));
        let others = builds.iter().filter(|build| *build != chosen).cloned().chain(plugins).collect();
        Ok(Files { others, ..files })
    }

    pub fn find(given: &Path) -> Result<Files, Unusable> {
        let path = std::path::absolute(given).map_err(|source| Unusable::BadPath { path: given.to_owned(), source })?;
        let metadata = path.metadata().map_err(|source| Unusable::Unreadable { path: path.clone(), source })?;
        if metadata.is_dir() {
            return Files::below(&path);
        }
        let (name, folder) = (path.file_name().unwrap_or_default().to_string_lossy(), path.parent().unwrap_or(&path));
        let is_registry = name.trim_start_matches("lib").starts_with("ggml.");
        let is_library = name.contains(std::env::consts::DLL_SUFFIX);
        let above = folder.parent().filter(|above| is_library && !is_build(folder) && is_build(above));
        match above.map(Path::to_owned).or_else(|| of_file(&path)).filter(|_| !is_registry) {
            Some(folder) => Ok(Files::of_build(&folder, &path)),
            // It may be a registry under a name that we do not know.
            None if is_library => Ok(Files::in_folder(folder, path.clone(), &path)),
            None => Err(Unusable::NotFound(Absence::beside(&path))),
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests;
