//! What depends on the operating system. Outside this module only `watch::host` and the tap do.

pub(crate) mod machine;
pub(crate) mod privacy;
mod process;
mod resources;

use std::{
    fs::File,
    io,
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
};

pub(crate) use process::*;
pub use resources::FAVOURS_SPEED;
pub(crate) use resources::*;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// From now on Ctrl-C and SIGTERM only set [`interrupted`], so that a run can stop its workers and report.
pub(crate) fn catch_interrupts() {
    // Without a handler the signal ends this process, and workers end when their input closes.
    let _ = ctrlc::set_handler(|| INTERRUPTED.store(true, Ordering::Relaxed));
}

pub(crate) fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// For an interrupt that has done its work. A request to terminate stands.
pub(crate) fn forget_interrupt() {
    INTERRUPTED.store(terminated(), Ordering::Relaxed);
}

static TERMINATED: AtomicBool = AtomicBool::new(false);

/// After [`catch_interrupts`], has SIGTERM and SIGHUP set [`terminated`] too. That handler is not told its signal.
pub(crate) fn tell_termination_apart() {
    #[cfg(unix)]
    extern "C" fn note(_signal: libc::c_int) {
        TERMINATED.store(true, Ordering::Relaxed);
        INTERRUPTED.store(true, Ordering::Relaxed);
    }
    #[cfg(unix)]
    for signal in [libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler only stores to atomics.
        unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
    }
}

pub(crate) fn terminated() -> bool {
    TERMINATED.load(Ordering::Relaxed)
}

/// Makes a write beyond `ulimit -f` an error like a full disk, and not the end of the process.
pub(crate) fn survive_size_limits() {
    #[cfg(unix)]
    // SAFETY: ignoring a signal needs no handler.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN)
    };
}

/// The name of the account that this process runs under.
pub(crate) fn account() -> Option<String> {
    #[cfg(unix)]
    // SAFETY: the entry is checked for null and copied at once, and no other thread of ours asks for one.
    unsafe {
        let name = libc::getpwuid(libc::geteuid()).as_ref()?.pw_name;
        Some(std::ffi::CStr::from_ptr(name).to_string_lossy().into_owned())
    }
    #[cfg(not(unix))]
    std::env::var("USERNAME").ok()
}

/// Fills a buffer from a place in a file, which other threads may be reading too.
pub(crate) fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_exact_at(file, buffer, offset);
    // Only a file's end makes a read short there.
    #[cfg(windows)]
    (0..).zip(buffer.chunks_mut(1 << 30)).try_for_each(|(at, part)| {
        let len = std::os::windows::fs::FileExt::seek_read(file, part, offset + (at << 30))?;
        if len == part.len() { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    })
}

/// Reports write `~` for the home folder, and not every shell expands it.
pub(crate) fn from_home(path: PathBuf) -> PathBuf {
    let within = path.strip_prefix("~").ok().zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
    within.unwrap_or(path)
}
