//! What depends on the operating system.

use std::{
    fs::File,
    io,
    process::{Command, ExitStatus},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// From now on Ctrl-C and SIGTERM only set [`interrupted`], so that a run can stop its workers and report.
pub(crate) fn catch_interrupts() {
    // Without a handler the signal ends this process, and workers end when their input closes.
    let _ = ctrlc::set_handler(|| INTERRUPTED.store(true, Ordering::Relaxed));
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

pub(crate) fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// Bytes that can be allocated without swapping, within the container's limit if there is one.
pub(crate) fn available_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    // A control group counts its page cache as used, although that gives way.
    let container = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    system.available_memory().min(container)
}

/// What a process has used so far. Both are zero if that cannot be told.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Usage {
    /// In all its threads.
    pub processor: Duration,
    pub resident_bytes: u64,
}

pub(crate) fn usage(id: u32) -> Usage {
    let (mut system, id) = (sysinfo::System::new(), sysinfo::Pid::from_u32(id));
    let wanted = sysinfo::ProcessRefreshKind::nothing().with_cpu().with_memory();
    system.refresh_processes_specifics(sysinfo::ProcessesToUpdate::Some(&[id]), false, wanted);
    let of = |process: &sysinfo::Process| Usage {
        processor: Duration::from_millis(process.accumulated_cpu_time()),
        resident_bytes: process.memory(),
    };
    system.process(id).map(of).unwrap_or_default()
}

/// Idle OpenMP threads would spin on the cores that the reference needs.
pub(crate) fn rest_idle_threads(command: &mut Command) {
    if std::env::var_os("OMP_WAIT_POLICY").is_none() {
        command.env("OMP_WAIT_POLICY", "passive");
    }
}

/// Keeps a terminal's Ctrl-C from reaching a worker, where it would look like a crash.
pub(crate) fn shield_from_interrupts(command: &mut Command) {
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    #[cfg(windows)]
    std::os::windows::process::CommandExt::creation_flags(command, 0x200);
}

/// Takes standard output for the caller alone. Whatever a kernel prints there goes to standard error from now on.
pub(crate) fn take_stdout() -> io::Result<File> {
    #[cfg(unix)]
    let private = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?;
    #[cfg(windows)]
    let private = std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned()?;
    // SAFETY: both descriptors are open, and nothing has been written to either.
    if unsafe { libc::dup2(2, 1) } < 0 { Err(io::Error::last_os_error()) } else { Ok(private.into()) }
}

/// Ends this process at once. Drivers' exit handlers hang or crash while their kernels are running.
pub(crate) fn exit_now() -> ! {
    // SAFETY: it takes any status and does not return.
    unsafe { libc::_exit(0) }
}

/// Makes an abort or a segfault end this process with no core dump, for a worker that is meant to run into one.
pub(crate) fn die_quietly() {
    extern "C" fn leave(_signal: libc::c_int) {
        exit_now()
    }
    for signal in [libc::SIGABRT, libc::SIGSEGV] {
        // SAFETY: the handler only calls `_exit`, which a handler may.
        unsafe { libc::signal(signal, leave as *const () as libc::sighandler_t) };
    }
}

/// A one-word cause and a sentence for the way a process ended.
pub(crate) fn describe_death(status: ExitStatus) -> (&'static str, String) {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        let cause = match signal {
            libc::SIGABRT => "abort",
            libc::SIGSEGV | libc::SIGBUS => "segfault",
            libc::SIGILL => "illegal-instruction",
            _ => "signal",
        };
        return (cause, format!("the worker was ended by {status}"));
    }
    ("exit", format!("the worker ended with {status}"))
}
