//! macOS: the tap and the socket are in a folder that only this user can open.

use std::{
    ffi::OsString,
    fs, io,
    os::unix::{fs::PermissionsExt, net::UnixListener},
    path::{Path, PathBuf},
    process::Command,
};

use rustix::process::Pid;
use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};
use tempfile::TempDir;

use super::Stream;
use crate::watch::{
    host::{TAP, Unwatchable},
    wire,
};

pub(super) const PRELOAD: &str = "DYLD_INSERT_LIBRARIES";

pub(in crate::watch) struct Tap {
    pub(super) library: PathBuf,
    pub(super) name: PathBuf,
    listener: UnixListener,
    _folder: TempDir,
}

impl Tap {
    pub(in crate::watch::host) fn new() -> io::Result<Tap> {
        let folder = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir()?;
        let [library, name] = ["conform-tap.dylib", "socket"].map(|name| folder.path().join(name));
        fs::write(&library, TAP)?;
        let listener = UnixListener::bind(&name)?;
        listener.set_nonblocking(true)?;
        Ok(Tap { library, name, listener, _folder: folder })
    }

    /// A process that has called, if one waits. Here its stream inherits the listener's mode.
    pub fn accept(&self) -> Option<Stream> {
        Some(self.listener.accept().ok()?.0).filter(|stream| stream.set_nonblocking(false).is_ok())
    }
}

/// The loader drops [`PRELOAD`] in silence for the system's own programs and for hardened ones, and so for all that they start.
pub(in crate::watch) fn admits_tap(path: &Path, name: &str) -> Result<(), Unwatchable> {
    let refusal = |reason: &str| Err(Unwatchable::Refused(name.to_owned(), reason.to_owned()));
    if ["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/System"].iter().any(|folder| path.starts_with(folder)) {
        return refusal("System Integrity Protection covers it, so give conform the llama.cpp program itself");
    }
    let signature = Command::new("codesign").args(["--display", "--verbose", "--entitlements", "-"]).arg(path).output();
    let signature = signature.map(|shown| [shown.stdout, shown.stderr].concat()).unwrap_or_default();
    let signature = String::from_utf8_lossy(&signature);
    let is_hardened = signature.lines().any(|line| line.starts_with("CodeDirectory") && line.contains("runtime"));
    let exceptions = ["allow-dyld-environment-variables", "disable-library-validation"];
    if is_hardened && !exceptions.iter().all(|exception| signature.contains(exception)) {
        return refusal(
            "it has the hardened runtime, so copy its folder and run `codesign --force --sign -` on the copy",
        );
    }
    Ok(())
}

/// The system has no call for that.
pub(super) fn end_with_parent() -> io::Result<()> {
    Ok(())
}

/// The system's first process waits for them.
pub(super) fn adopt_orphans() {}

/// Something of each process that has this tap.
fn of_members<T>(tap: &Tap, of: impl Fn(&Process) -> Option<T>) -> Vec<T> {
    let mark = OsString::from(format!("{}={}", wire::SOCKET, tap.name.display()));
    let (mut system, wanted) = (System::new(), ProcessRefreshKind::nothing().with_environ(UpdateKind::Always));
    system.refresh_processes_specifics(ProcessesToUpdate::All, false, wanted.with_disk_usage());
    system.processes().values().filter(|process| process.environ().contains(&mark)).filter_map(of).collect()
}

/// The program and all that it has started, in whatever group.
pub(super) fn members(tap: &Tap) -> Vec<Pid> {
    of_members(tap, |process| Pid::from_raw(process.pid().as_u32() as i32))
}

pub(super) fn moved(tap: &Tap) -> u64 {
    let of =
        |process: &Process| Some(process.disk_usage()).map(|disk| disk.total_read_bytes + disk.total_written_bytes);
    of_members(tap, of).iter().sum::<u64>() >> 20
}
