//! Says what is there instead, where no library of ggml is.

use std::{
    collections::BTreeMap,
    env::consts::{DLL_PREFIX, DLL_SUFFIX, EXE_SUFFIX},
    path::{Path, PathBuf},
};

use super::{FOLDERS, folder};

/// The options of ggml that are on unless they are turned off, or are so on some systems.
const USUALLY_ON: &str = "NATIVE OPENMP LLAMAFILE CPU_REPACK ACCELERATE METAL BLAS CUDA_FA CUDA_GRAPHS HIP_NO_VMM";
/// Those of CMake that bear on the kernels, besides flags and architectures.
const OF_CMAKE: &str = "BUILD_TYPE C_COMPILER CXX_COMPILER CUDA_COMPILER HIP_COMPILER TOOLCHAIN_FILE";

/// A folder or a program that has no libggml, with a hint from what it has instead.
#[derive(Debug, thiserror::Error)]
#[error("looked for {DLL_PREFIX}ggml{DLL_SUFFIX} {place}{hint}")]
pub(crate) struct Absence {
    place: String,
    hint: String,
}

/// Whether a file has ggml's own code in it. Its assertions name their source.
pub(super) fn holds_ggml(path: &Path) -> bool {
    let holds = |bytes: Vec<u8>| bytes.windows(8).any(|part| part[1..] == *b"ggml.c\0" && b"/\\".contains(&part[0]));
    std::fs::read(path).is_ok_and(holds)
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

/// The command that builds shared libraries with the options that CMake has kept of a build.
fn twin(build: &Path) -> Option<String> {
    let text = std::fs::read_to_string(build.join("CMakeCache.txt")).ok()?;
    let entries = text.lines().filter_map(|line| {
        let ((name, kind), value) =
            line.split_once('=').and_then(|(key, value)| Some((key.split_once(':')?, value)))?;
        (name == "CMAKE_HOME_DIRECTORY" || !["INTERNAL", "STATIC"].contains(&kind)).then_some((name, value))
    });
    let cache: BTreeMap<&str, &str> =
        entries.filter(|(_, value)| !value.is_empty() && !value.ends_with("NOTFOUND")).collect();
    let is_off = |value: &str| ["OFF", "0", "FALSE", "NO"].contains(&&value.to_uppercase()[..]);
    let is_in = |list: &str, name: &str| list.split(' ').any(|own| own == name);
    let is_kept = |name: &str, value: &str| match name.split_once('_') {
        Some(("GGML", own)) => {
            let is_idle =
                name.match_indices('_').any(|(at, _)| cache.get(&name[..at]).is_some_and(|value| is_off(value)));
            let is_of_kernels = !["STATIC", "CCACHE", "ALL_WARNINGS"].contains(&own) && !own.contains("_INSTALL_");
            is_of_kernels && !is_idle && (!is_off(value) || is_in(USUALLY_ON, own))
        }
        Some(("CMAKE", own)) if own.contains("LINKER") => false,
        Some(("CMAKE", own)) => is_in(OF_CMAKE, own) || own.ends_with("_FLAGS") || own.ends_with("_ARCHITECTURES"),
        _ => name.ends_with("GPU_TARGETS"),
    };
    let options = cache.iter().filter(|(name, value)| is_kept(name, value));
    let options: String = options.map(|(name, value)| format!(" -D{name}={}", quoted(value))).collect();
    let (source, shared) = (quoted(cache.get("CMAKE_HOME_DIRECTORY")?), quoted(&format!("{}-shared", build.display())));
    let compile = format!("cmake --build {shared} --config Release --target ggml -j");
    Some(format!("cmake -S {source} -B {shared} -DBUILD_SHARED_LIBS=ON{options} && {compile}"))
}

/// `inside` is a static library or program of the build.
fn static_hint(inside: &Path) -> String {
    let what = "; this build is static, so it has no library to load";
    match inside.ancestors().take(5).find_map(twin) {
        Some(command) => {
            format!("{what}. This builds a shared twin with the same options, to give as --lib:\n  {command}")
        }
        None => format!(
            "{what}. Build the same version with the same options and shared libraries, and give that as --lib:\n  \
             cmake -B build-shared -DBUILD_SHARED_LIBS=ON && cmake --build build-shared --config Release --target ggml -j"
        ),
    }
}

impl Absence {
    pub(super) fn beside(program: &Path) -> Absence {
        let hint = if holds_ggml(program) { static_hint(program) } else { String::new() };
        Absence { place: format!("beside {}", program.display()), hint }
    }

    pub(super) fn within(top: &Path) -> Absence {
        let folders = || FOLDERS.iter().chain(&["build/ggml/src"]).map(|folder| top.join(folder));
        let named = |name: &str| folders().map(|folder| folder.join(name)).find(|path| path.is_file());
        let programs = ["llama-cli", "llama-server", "whisper-cli"].map(|name| named(&format!("{name}{EXE_SUFFIX}")));
        let program = || programs.into_iter().flatten().find(|path: &PathBuf| holds_ggml(path));
        let hint = if let Some(inside) = named("libggml.a").or_else(program) {
            static_hint(&inside)
        } else if ["libggml.so", "libggml.dylib", "ggml.dll"].into_iter().any(|name| named(name).is_some()) {
            "; this build is for another operating system".to_owned()
        } else if folders().any(|folder| !folder::libraries(&folder).is_empty()) {
            "; other parts of ggml are there, so the build or the copy is incomplete".to_owned()
        } else {
            String::new()
        };
        Absence { place: format!("in {} and in the folders below it", top.display()), hint }
    }
}
