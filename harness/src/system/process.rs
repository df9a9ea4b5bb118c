//! Starting workers, their pipes, and the ways in which they end.

use std::{
    fs::File,
    io,
    process::{Child, ChildStdin, ChildStdout, Command, ExitStatus},
};

#[cfg(unix)]
use rustix::process::{Pid, Signal, getpgrp, getpid, kill_process_group};

/// The cause of a death by a signal that only something outside the process sends.
pub(crate) const KILLED: &str = "killed";
/// The cause of a death by an instruction that the CPU does not have.
pub(crate) const ILLEGAL_INSTRUCTION: &str = "illegal-instruction";

/// Keeps a terminal's Ctrl-C from reaching a worker, where it would look like a crash.
pub(crate) fn shield_from_interrupts(command: &mut Command) {
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    #[cfg(windows)]
    std::os::windows::process::CommandExt::creation_flags(command, 0x200);
}

/// Lets a megabyte into a worker's pipes at a time, where the system allows it.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(crate) fn widen_pipes(input: &ChildStdin, output: &ChildStdout) {
    #[cfg(target_os = "linux")]
    for pipe in [std::os::fd::AsFd::as_fd(input), std::os::fd::AsFd::as_fd(output)] {
        _ = rustix::pipe::fcntl_setpipe_size(pipe, 1 << 20);
    }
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
    // A worker leads a group, in which a driver may have started a compiler.
    #[cfg(unix)]
    if getpgrp() == getpid() {
        // SAFETY: ignoring a signal needs no handler.
        unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
        _ = kill_process_group(getpid(), Signal::TERM);
    }
    // SAFETY: it takes any status and does not return.
    unsafe { libc::_exit(0) }
}

/// Makes an abort or a segfault end this process with no core dump, for a worker that is meant to run into one.
pub(crate) fn die_quietly() {
    extern "C" fn leave(_signal: libc::c_int) {
        exit_now()
    }
    for signal in [libc::SIGABRT, libc::SIGSEGV] {
        // SAFETY: the handler makes only calls that a handler may.
        unsafe { libc::signal(signal, leave as *const () as libc::sighandler_t) };
    }
}

/// The cause of a death by a signal that a kernel can bring on.
#[cfg(unix)]
fn fault(signal: i32) -> Option<&'static str> {
    match signal {
        libc::SIGABRT => Some("abort"),
        libc::SIGSEGV | libc::SIGBUS => Some("segfault"),
        libc::SIGILL => Some(ILLEGAL_INSTRUCTION),
        _ => None,
    }
}

/// The cause of a program's end, if a kernel can have brought that on.
pub(crate) fn crash(status: ExitStatus) -> Option<&'static str> {
    // A shell in between reports a signal as 128 more.
    #[cfg(unix)]
    return fault(std::os::unix::process::ExitStatusExt::signal(&status).or(status.code().map(|code| code - 128))?);
    #[cfg(windows)]
    match status.code()? as u32 {
        3 | 0xC000_0409 => Some("abort"),
        0xC000_0005 => Some("segfault"),
        0xC000_001D => Some(ILLEGAL_INSTRUCTION),
        _ => None,
    }
}

/// A one-word cause and a sentence for the way a process ended.
pub(crate) fn describe_death(status: ExitStatus) -> (&'static str, String) {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        let is_from_outside = [libc::SIGKILL, libc::SIGTERM, libc::SIGINT, libc::SIGHUP].contains(&signal);
        let cause = fault(signal).unwrap_or(if is_from_outside { KILLED } else { "signal" });
        return (cause, format!("the worker was ended by {status}"));
    }
    #[cfg(windows)]
    if let Some(cause) = crash(status) {
        return (cause, format!("the worker was ended by {status}"));
    }
    ("exit", format!("the worker ended with {status}"))
}

/// Kills a worker and whatever it has started, unless it has ended.
pub(crate) fn kill(worker: &mut Child) {
    #[cfg(unix)]
    if worker.try_wait().is_ok_and(|status| status.is_none()) {
        // It has not been waited for, so the number is still that of its group.
        _ = kill_process_group(Pid::from_child(worker), Signal::KILL);
    }
    let _ = worker.kill();
}
