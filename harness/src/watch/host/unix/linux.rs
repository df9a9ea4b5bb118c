//! Linux: the tap lives in memory and the socket has an abstract name, so nothing is left on disk however the run ends.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener},
    },
    path::{Path, PathBuf},
    time::SystemTime,
};

use elf::{ElfStream, abi::PT_INTERP, endian::AnyEndian};
use rustix::{
    fs::{MemfdFlags, memfd_create},
    net::sockopt::socket_peercred,
    process::{Pid, Signal, geteuid, getpid, set_child_subreaper, set_parent_process_death_signal},
};

use super::Stream;
use crate::watch::{
    host::{TAP, Unwatchable},
    wire,
};

pub(super) const PRELOAD: &str = "LD_PRELOAD";

pub(in crate::watch) struct Tap {
    pub(super) library: PathBuf,
    pub(super) name: String,
    listener: UnixListener,
    _memory: File,
}

impl Tap {
    pub(in crate::watch::host) fn new() -> io::Result<Tap> {
        let mut memory = File::from(memfd_create("conform-tap", MemfdFlags::CLOEXEC)?);
        memory.write_all(TAP)?;
        // /proc may be that of another namespace, in which this process has another number.
        let library = fs::canonicalize("/proc/self")?.join(format!("fd/{}", memory.as_raw_fd()));
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let name = format!("conform-{}-{}", std::process::id(), now.as_nanos());
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        Ok(Tap { library, name, listener, _memory: memory })
    }

    /// A process of this user's that has called, if one waits.
    pub fn accept(&self) -> Option<Stream> {
        let mut waiting = std::iter::from_fn(|| Some(self.listener.accept().ok()?.0));
        waiting.find(|stream| socket_peercred(stream).is_ok_and(|peer| peer.uid == geteuid()))
    }
}

/// A program without a loader preloads nothing.
pub(in crate::watch) fn admits_tap(path: &Path, name: &str) -> Result<(), Unwatchable> {
    match File::open(path).ok().and_then(|file| ElfStream::<AnyEndian, _>::open_stream(file).ok()) {
        Some(elf) if elf.segments().iter().all(|one| one.p_type != PT_INTERP) => {
            Err(Unwatchable::Static(name.to_owned()))
        }
        _ => Ok(()),
    }
}

pub(super) fn end_with_parent() -> io::Result<()> {
    Ok(set_parent_process_death_signal(Some(Signal::TERM))?)
}

/// The processes that have this tap: the program and all that it has started, in whatever group.
pub(super) fn members(tap: &Tap) -> Vec<Pid> {
    let mark = format!("{}={}", wire::SOCKET, tap.name);
    let member = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let environment = fs::read(entry.path().join("environ")).ok()?;
        environment.split(|byte| *byte == 0).any(|variable| variable == mark.as_bytes()).then_some(pid)
    };
    // The numbers in another namespace's /proc are not ours to signal.
    let is_own = fs::read_link("/proc/self").is_ok_and(|own| own == Path::new(&std::process::id().to_string()));
    fs::read_dir("/proc").into_iter().filter(|_| is_own).flatten().flatten().filter_map(member).collect()
}

pub(super) fn moved(tap: &Tap) -> u64 {
    let of = |pid: &Pid| {
        let counts = fs::read_to_string(format!("/proc/{}/io", pid.as_raw_pid())).ok()?;
        let wanted = counts.lines().filter(|line| ["rchar", "read_bytes"].iter().any(|name| line.starts_with(name)));
        Some(wanted.filter_map(|line| line.split_once(": ")?.1.parse::<u64>().ok()).sum::<u64>() >> 20)
    };
    members(tap).iter().filter_map(of).sum()
}

/// A container's first process may never wait for them.
pub(super) fn adopt_orphans() {
    _ = set_child_subreaper(Some(getpid()));
}
