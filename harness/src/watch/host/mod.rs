//! What watching needs of the operating system: the tap's way into a program, its way back, and the program's processes.
//!
//! Each system has a `Tap`, which a program and its children may load for as long as it lives, a `Stream` for each process
//! that calls, and a `Family`.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

#[cfg(unix)]
pub(super) use unix::*;
#[cfg(windows)]
pub(super) use windows::*;

const TAP: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/tap"));
/// After an interrupt the program is asked to end, unless the terminal's own Ctrl-C has done that, and then made to.
pub(super) const URGES: [(Duration, Urge); 2] =
    [(Duration::from_secs(1), Urge::Terminate), (Duration::from_secs(10), Urge::Kill)];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Urge {
    Interrupt,
    Terminate,
    Kill,
}

/// How a program stands to the user's terminal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// As if the shell had started it.
    Foreground,
    /// It gets Ctrl-C, through us where the system allows that.
    Relayed,
    /// Ctrl-C never reaches it.
    Apart,
}

/// Why the program cannot be watched.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unwatchable {
    #[error("this conform cannot watch a program: that takes a build for Linux with glibc, x86-64 Windows or macOS")]
    NoTap,
    #[error("{0} is statically linked, so its graphs cannot be watched; build llama.cpp with -DBUILD_SHARED_LIBS=ON")]
    Static(String),
    #[error("the system does not let conform's library into {0}: {1}. `conform triage` needs no such access")]
    #[cfg_attr(target_os = "linux", expect(dead_code, reason = "the loader says so itself, and no graph is seen"))]
    Refused(String, String),
    #[error("cannot run {0}: {1}")]
    Start(String, io::Error),
}

impl Unwatchable {
    pub(super) fn start(program: &OsStr, error: io::Error) -> Unwatchable {
        Unwatchable::Start(program.to_string_lossy().into_owned(), error)
    }
}

/// Whether a program holds ggml's scheduler itself, and so calls nothing that can be hooked.
fn holds_scheduler(path: &Path) -> Option<()> {
    let (mut file, mut chunk) = (File::open(path).ok()?, Vec::new());
    // Only the scheduler reads this variable. The brackets keep its name out of conform's own binary.
    let mark = regex::bytes::Regex::new("GGML_SCHED_[D]EBUG").ok()?;
    while !mark.is_match(&chunk) {
        chunk.drain(..chunk.len().saturating_sub(32));
        file.by_ref().take(1 << 24).read_to_end(&mut chunk).ok().filter(|count| *count > 0)?;
    }
    Some(())
}

fn locate(program: &OsStr) -> Option<PathBuf> {
    which::which(program).ok()
}

impl Tap {
    pub fn for_program(program: &OsStr) -> Result<Tap, Unwatchable> {
        if TAP.is_empty() {
            return Err(Unwatchable::NoTap);
        }
        if let Some(path) = locate(program) {
            let name = program.to_string_lossy().into_owned();
            #[cfg(unix)]
            admits_tap(&path, &name)?;
            if holds_scheduler(&path).is_some() {
                return Err(Unwatchable::Static(name));
            }
        }
        Tap::new().map_err(|error| Unwatchable::start(program, error))
    }
}
