//! Loads one library into this process.

use std::{
    error::Error,
    path::{Path, PathBuf},
};

use libloading::Library;

use super::Unusable;

/// How many libraries that one needs are looked for.
const MAX_NEEDED: usize = 16;

/// Windows looks for what a library needs beside the program, and not beside the library. It takes one more folder, in
/// place of the working one. So that one goes onto the `PATH`, for a relative `GGML_BACKEND_PATH`, and those of earlier
/// libraries do too: a plug-in in a folder of its own may need any library of the build.
#[cfg(windows)]
fn search_beside(path: &Path) {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn SetDllDirectoryW(folder: *const u16) -> std::ffi::c_int;
    }
    let folder = path.parent().unwrap_or(path);
    let mut searched: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let first = [folder.to_owned(), PathBuf::from(".")];
    searched.retain(|other| !first.contains(other));
    if let Ok(joined) = std::env::join_paths(first.into_iter().chain(searched)) {
        // SAFETY: on Windows any thread may change the environment.
        unsafe { std::env::set_var("PATH", joined) };
    }
    let folder = std::os::windows::ffi::OsStrExt::encode_wide(folder.as_os_str());
    // SAFETY: the name ends with a zero, and is copied.
    unsafe { SetDllDirectoryW(folder.chain([0]).collect::<Vec<_>>().as_ptr()) };
}

/// The error is in the words of the system's loader.
fn open(path: &Path) -> Result<Library, String> {
    #[cfg(windows)]
    search_beside(path);
    // SAFETY: running the build's code is what the user asked for, and this process is expendable.
    unsafe { Library::new(path) }.map_err(|error| {
        let reason = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        reason.strip_prefix(&format!("{}: ", path.display())).unwrap_or(&reason).to_owned()
    })
}

/// The library that the loader missed, if the package has it. Ollama and LM Studio ship CUDA's, and have their own program
/// put those folders on the search path.
fn shipped(path: &Path, reason: &str) -> Option<PathBuf> {
    let (name, folder) = (reason.split_once(": cannot open shared object")?.0, path.parent()?);
    let vendors = folder.join("../vendor").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let folders = [folder.to_owned(), folder.join("..")].into_iter().chain(vendors);
    folders.map(|folder| folder.join(name)).find(|needed| needed.is_file() && needed != path)
}

pub(super) fn load(path: &Path) -> Result<Library, Unusable> {
    if let Some(defect) = super::elf::defect(path) {
        return Err(Unusable::Defective { path: path.to_owned(), defect });
    }
    let (mut waiting, mut opened) = (vec![path.to_owned()], open(path));
    for _ in 0..2 * MAX_NEEDED {
        match opened.as_ref().map_err(|reason| shipped(path, reason)) {
            Ok(_) if waiting.len() > 1 => _ = waiting.pop(),
            Err(Some(needed)) => waiting.push(needed),
            _ => break,
        }
        std::mem::forget(std::mem::replace(&mut opened, open(&waiting[waiting.len() - 1])));
    }
    let opened = if waiting.len() > 1 { open(path) } else { opened };
    opened.map_err(|reason| Unusable::NotLoaded { path: path.to_owned(), reason })
}
