//! Finds the libraries of a llama.cpp build from what a user gives as `--lib`.

use std::{
    env::consts::{DLL_PREFIX, DLL_SUFFIX},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::Unusable;

/// Where a build folder, an install prefix or a source folder keeps its libraries.
const FOLDERS: &[&str] =
    &["", "bin", "lib", "lib64", "bin/Release", "ggml/src", "src", "build/bin", "build/bin/Release", "Library/bin"];

/// Where plug-ins lie, from the folder of the libraries: llama.cpp looks beside its programs.
const PLUGIN_FOLDERS: &[&str] = &["", "../bin", "ggml", "ggml/backends0"];

/// The files of one build.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Files {
    /// libggml, which holds the registry of backends.
    pub registry: PathBuf,
    /// libggml-base, which holds tensors and buffers. If it is elsewhere, the system's loader has to find it.
    pub base: Option<PathBuf>,
    /// The folder that holds the backends' libraries, be they linked in or plug-ins.
    pub backend_folder: PathBuf,
    /// Those libraries, each with its name after `ggml-`.
    pub backends: Vec<(String, PathBuf)>,
}

/// Each `libggml*` in a folder with its name after `ggml`, under the shortest of its file names.
fn libraries(folder: &Path) -> Vec<(String, PathBuf)> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let named = entries.map(|entry| entry.path()).filter(|path| path.is_file()).filter_map(|path| {
        let name = path.file_name()?.to_str()?.strip_prefix(DLL_PREFIX)?.strip_prefix("ggml")?;
        let (name, version) = name.split_once(DLL_SUFFIX)?;
        let is_version = |text: &str| text.chars().all(|c| c == '.' || c.is_ascii_digit());
        // macOS puts the version before the suffix.
        let name = if cfg!(target_os = "macos") { name.split('.').next()? } else { name };
        // node-llama-cpp has it there too, after a `v`.
        let name = name.split_once(".v").filter(|(_, version)| is_version(version)).map_or(name, |(name, _)| name);
        is_version(version).then(|| (name.to_owned(), path.clone()))
    });
    let mut named: Vec<_> = named.collect();
    named.sort_by_key(|(name, path)| (name.clone(), path.as_os_str().len()));
    named.dedup_by(|a, b| a.0 == b.0);
    named
}

fn library(folder: &Path, name: &str) -> Option<PathBuf> {
    libraries(folder).into_iter().find(|(found, _)| found == name).map(|(_, path)| path)
}

fn backends(folder: &Path) -> Vec<(String, PathBuf)> {
    let named =
        libraries(folder).into_iter().filter_map(|(name, path)| Some((name.strip_prefix('-')?.to_owned(), path)));
    named.filter(|(name, _)| name != "base").collect()
}

impl Files {
    pub fn find(given: &Path) -> Result<Files, Unusable> {
        let wanted = format!("{DLL_PREFIX}ggml{DLL_SUFFIX}");
        let path = std::path::absolute(given).map_err(|source| Unusable::BadPath { path: given.to_owned(), source })?;
        let metadata = path.metadata().map_err(|source| Unusable::Unreadable { path: path.clone(), source })?;
        let registry = if metadata.is_dir() {
            let found = FOLDERS.iter().find_map(|folder| library(&path.join(folder), ""));
            found.ok_or_else(|| Unusable::NotFound(Absence::at(&path)))?
        } else {
            // Any other library or program of the build stands for the libggml beside it.
            let is_registry = path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&wanted));
            path.parent().filter(|_| !is_registry).and_then(|folder| library(folder, "")).unwrap_or(path)
        };
        let folder = registry.parent().expect("an absolute path to a file has a parent");
        let mut candidates = PLUGIN_FOLDERS.iter().map(|relative| folder.join(relative));
        let backend_folder =
            candidates.find(|folder| !backends(folder).is_empty()).unwrap_or_else(|| folder.to_owned());
        Ok(Files { base: library(folder, "-base"), backends: backends(&backend_folder), backend_folder, registry })
    }
}

/// A folder that has no libggml, with a hint from what it has instead.
#[derive(Debug, thiserror::Error)]
#[error("{} and in its folders {}{hint}", path.display(), FOLDERS[1..].join(", "))]
pub(crate) struct Absence {
    path: PathBuf,
    hint: &'static str,
}

impl Absence {
    fn at(path: &Path) -> Absence {
        let has = |name: &str| FOLDERS.iter().any(|folder| path.join(folder).join(name).exists());
        let hint = if has("libggml.a") {
            "; this build is static, so configure it with -DBUILD_SHARED_LIBS=ON"
        } else if ["libggml.so", "libggml.dylib", "ggml.dll"].into_iter().any(has) {
            "; this build is for another operating system"
        } else if FOLDERS.iter().any(|folder| !libraries(&path.join(folder)).is_empty()) {
            "; other parts of ggml are there, so the build or the copy is incomplete"
        } else {
            ""
        };
        Absence { path: path.to_owned(), hint }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    fn build(files: &[&str]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for file in files {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "").unwrap();
        }
        root
    }

    #[test]
    fn a_prefix_its_library_folder_and_the_file_name_one_build() {
        let root =
            build(&["lib/libggml.so.0", "lib/libggml.so.0.9.4", "lib/libggml-base.so.0", "bin/libggml-cpu-sse42.so"]);
        for given in ["", "lib", "lib/libggml.so.0", "lib/libggml-base.so.0"] {
            let files = Files::find(&root.path().join(given)).unwrap();
            assert_eq!(files.registry, root.path().join("lib/libggml.so.0"));
            assert_eq!(files.base, Some(root.path().join("lib/libggml-base.so.0")));
            assert_eq!(files.backends.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["cpu-sse42"]);
        }
    }

    #[test]
    fn any_major_version_is_found() {
        let root = build(&["libggml.so.1", "libggml.so.1.1.0", "libggml-base.so.1", "libggml-cuda.so.1"]);
        let files = Files::find(root.path()).unwrap();
        assert_eq!(files.registry, root.path().join("libggml.so.1"));
        assert_eq!(files.base, Some(root.path().join("libggml-base.so.1")));
        assert_eq!(files.backends, [("cuda".to_owned(), root.path().join("libggml-cuda.so.1"))]);
    }

    #[test]
    fn a_version_before_the_suffix_is_found() {
        let root = build(&["libggml.v0.9.0.so", "libggml-base.so"]);
        assert_eq!(Files::find(root.path()).unwrap().registry, root.path().join("libggml.v0.9.0.so"));
    }

    #[test]
    fn a_static_build_is_told_how_to_become_a_shared_one() {
        let error = Files::find(build(&["ggml/src/libggml.a"]).path()).unwrap_err().to_string();
        assert!(error.contains("libggml.so") && error.contains("BUILD_SHARED_LIBS"), "{error}");
    }
}
