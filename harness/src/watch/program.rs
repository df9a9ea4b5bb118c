//! Runs the user's program with the tap preloaded, and serves each of its processes that computes a graph.
//!
//! The tap lives in memory and the socket has an abstract name, so nothing is left on disk however the run ends.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Read, Write},
    net::Shutdown,
    os::{
        fd::AsRawFd,
        linux::net::SocketAddrExt,
        unix::{
            net::{SocketAddr, UnixListener, UnixStream},
            process::{CommandExt, ExitStatusExt},
        },
    },
    path::PathBuf,
    process::{Command, ExitStatus},
    sync::Mutex,
    thread,
    time::{Duration, Instant, SystemTime},
};

use elf::{ElfStream, abi::PT_INTERP, endian::AnyEndian};
use rustix::{
    fs::{MemfdFlags, memfd_create},
    net::sockopt::socket_peercred,
    process::{Pid, Signal, geteuid, kill_process, set_parent_process_death_signal},
};

use super::{Ledger, Scope, link::Link, watcher, wire};
use crate::system;

const TAP: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/tap.so"));
/// After an interrupt the program is asked to end, unless the terminal's own Ctrl-C has done that, and then made to.
pub(super) const SIGNALS: [(Duration, Signal); 2] =
    [(Duration::from_secs(1), Signal::TERM), (Duration::from_secs(10), Signal::KILL)];

/// Why the program cannot be watched.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unwatchable {
    #[error("this conform has no tap: watching a program needs a build for glibc")]
    NoTap,
    #[error("{0} is statically linked, so its graphs cannot be watched; build llama.cpp with -DBUILD_SHARED_LIBS=ON")]
    Static(String),
    #[error("cannot run {0}: {1}")]
    Start(String, io::Error),
}

/// How the program ended.
pub(crate) enum Ending {
    /// With exit code 0, be it by itself or on Ctrl-C, as a server does.
    Well,
    /// In a way that a kernel can cause: the cause in a word, and a sentence.
    Crashed(&'static str, String),
    Failed(String),
}

impl Ending {
    /// How it fell short of its end, if it did.
    pub fn failure(&self) -> Option<&str> {
        match self {
            Ending::Well => None,
            Ending::Crashed(_, how) | Ending::Failed(how) => Some(how),
        }
    }
}

fn ending(status: ExitStatus) -> Ending {
    // A shell in between reports a signal as 128 more.
    let signal = status.signal().or(status.code().map(|code| code - 128));
    let how = format!("the program ended with {status}");
    match signal.and_then(system::fault) {
        // That is how a job's time limit ends a run, however calmly the program takes it.
        _ if system::terminated() => Ending::Failed("the trace was terminated before the program's end".to_owned()),
        _ if status.success() => Ending::Well,
        _ if system::interrupted() => Ending::Failed("the trace was interrupted before the program's end".to_owned()),
        Some(cause) => Ending::Crashed(cause, how),
        None => Ending::Failed(how),
    }
}

fn locate(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(program.into());
    }
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// Whether a program has no loader, or holds ggml's scheduler itself. Neither calls anything that can be preloaded.
fn is_static(program: &OsStr) -> Option<bool> {
    let path = locate(program)?;
    let elf = ElfStream::<AnyEndian, _>::open_stream(File::open(&path).ok()?).ok()?;
    if !elf.segments().iter().any(|segment| segment.p_type == PT_INTERP) {
        return Some(true);
    }
    let (mut file, mut chunk) = (File::open(path).ok()?, Vec::new());
    let mut next =
        |chunk: &mut Vec<u8>| Read::by_ref(&mut file).take(1 << 24).read_to_end(chunk).is_ok_and(|count| count > 0);
    // Only the scheduler reads this variable. The brackets keep its name out of conform's own binary.
    let mark = regex::bytes::Regex::new("GGML_SCHED_[D]EBUG").ok()?;
    while !mark.is_match(&chunk) {
        chunk.drain(..chunk.len().saturating_sub(32));
        next(&mut chunk).then_some(())?;
    }
    Some(true)
}

fn is_ours(stream: &UnixStream) -> bool {
    socket_peercred(stream).is_ok_and(|peer| peer.uid == geteuid())
}

/// The tap, which a program and its children may load for as long as this lives, and the socket that it calls.
pub(super) struct Tap {
    library: File,
    listener: UnixListener,
    pub name: String,
}

impl Tap {
    pub fn for_program(program: &OsStr) -> Result<Tap, Unwatchable> {
        let name = program.to_string_lossy().into_owned();
        if TAP.is_empty() {
            return Err(Unwatchable::NoTap);
        } else if is_static(program) == Some(true) {
            return Err(Unwatchable::Static(name));
        }
        Tap::new().map_err(|error| Unwatchable::Start(name, error))
    }

    fn new() -> io::Result<Tap> {
        let mut library = File::from(memfd_create("conform-tap", MemfdFlags::CLOEXEC)?);
        library.write_all(TAP)?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let name = format!("conform-{}-{}", std::process::id(), now.as_nanos());
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        Ok(Tap { library, listener, name })
    }

    pub fn command(&self, words: &[OsString]) -> io::Result<Command> {
        // /proc may be that of another namespace, in which this process has another number.
        let own = std::fs::canonicalize("/proc/self")?;
        let mut preload = own.join(format!("fd/{}", self.library.as_raw_fd())).into_os_string();
        std::env::var_os("LD_PRELOAD").iter().for_each(|own| preload.extend([OsStr::new(":"), own]));
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env("LD_PRELOAD", preload).env(wire::SOCKET, &self.name);
        // SAFETY: both calls may be made between fork and exec. The program ends with us, and gets its signal back.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGXFSZ, libc::SIG_DFL);
                Ok(set_parent_process_death_signal(Some(Signal::TERM))?)
            })
        };
        Ok(command)
    }

    /// A process of this user's that has called, if one waits: its link, and a handle to shut that down.
    pub fn accept(&self) -> Option<(Link, UnixStream)> {
        let mut waiting = std::iter::from_fn(|| self.listener.accept().ok());
        let (stream, _) = waiting.find(|(stream, _)| is_ours(stream))?;
        Some((Link::new(stream.try_clone().ok()?), stream))
    }
}

/// Runs the program to its end. An interrupt ends it, as it is meant to end a server.
pub(crate) fn run(
    words: &[OsString],
    scope: &Scope,
    keeps_stdout: bool,
    ledger: &Mutex<Ledger>,
) -> Result<Ending, Unwatchable> {
    let tap = Tap::for_program(&words[0])?;
    system::catch_interrupts();
    system::tell_termination_apart();
    let failure = |error: io::Error| Unwatchable::Start(words[0].to_string_lossy().into_owned(), error);
    let mut command = tap.command(words).map_err(failure)?;
    system::rest_idle_threads(&mut command);
    if !keeps_stdout {
        command.stdout(io::stderr());
    }
    let mut child = command.spawn().map_err(failure)?;
    thread::scope(|threads| {
        let (mut served, mut interrupted, mut signals) = (Vec::new(), None, SIGNALS.iter().peekable());
        let status = loop {
            while let Some((link, stream)) = tap.accept() {
                served.push((stream, threads.spawn(|| watcher::serve(link, scope, ledger))));
            }
            served.retain(|(_, thread)| !thread.is_finished());
            if let Some(status) = child.try_wait().transpose() {
                break status;
            }
            let since = system::interrupted().then(|| interrupted.get_or_insert_with(Instant::now).elapsed());
            if let Some((_, signal)) = signals.next_if(|(after, _)| since > Some(*after)) {
                // The child has not been waited for, so the number is still its own.
                _ = kill_process(Pid::from_child(&child), *signal);
            }
            thread::sleep(Duration::from_millis(10));
        };
        served.iter().for_each(|(stream, _)| _ = stream.shutdown(Shutdown::Both));
        status.map(ending).map_err(failure)
    })
}
