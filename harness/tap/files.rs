//! Keeps a rerun from changing files that were there before it.
//!
//! Such a file is written, replaced or removed only as a copy in the scratch folder, which later reads get too. New files
//! are made where the program says, since a driver's compiler hands them to the loader, which no hook reaches.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use crate::{digest, link::Inside, wire};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// What the file holds is kept.
    Change,
    Replace,
}

/// A time that no program sets, and that is later for a file of the rerun than for one from before it.
#[cfg(unix)]
fn time(file: &fs::Metadata) -> i128 {
    use std::os::unix::fs::MetadataExt;
    i128::from(file.ctime()) * 1_000_000_000 + i128::from(file.ctime_nsec())
}

/// A time that is later for a file of the rerun than for one from before it.
#[cfg(windows)]
fn time(file: &fs::Metadata) -> i128 {
    std::os::windows::fs::MetadataExt::creation_time(file).into()
}

/// The path to use instead of `path`, if any. `within` is the folder that a relative one starts from.
pub fn copy_of(within: &Path, path: &Path, access: Access) -> Option<PathBuf> {
    /// With the time at which the rerun began, which is that of a file in it.
    static SCRATCH: LazyLock<Option<(PathBuf, i128)>> = LazyLock::new(|| {
        let scratch = PathBuf::from(std::env::var_os(wire::SCRATCH)?);
        let start = time(&scratch.join(wire::START).metadata().ok()?);
        Some((scratch, start))
    });
    let _inside = Inside::enter()?;
    let (scratch, start) = SCRATCH.as_ref()?;
    let real = within.join(path).canonicalize().ok()?;
    let is_system =
        ["/dev", "/proc", "/sys"].iter().any(|system| real.starts_with(system)) && !real.starts_with("/dev/shm");
    real.metadata().ok().filter(|file| file.is_file() && time(file) <= *start && !is_system)?;

    let copy = scratch.join(format!("{:016x}", digest::hash(real.as_os_str().as_encoded_bytes())));
    // If the copy cannot be made, the program's own call fails, and the file is still safe.
    match access {
        _ if copy.exists() => {}
        Access::Read if std::env::var_os(wire::HIDDEN).is_some_and(|hidden| hidden == path) => {}
        Access::Read => return None,
        Access::Change => _ = fs::copy(&real, &copy),
        Access::Replace => _ = fs::write(&copy, ""),
    }
    Some(copy)
}
