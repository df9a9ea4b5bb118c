//! Runs the user's program with the tap preloaded, and serves each of its processes that computes a graph.
//!
//! The tap lives in memory and the socket has an abstract name, so nothing is left on disk however the run ends.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Read, Write},
    net::Shutdown,
    os::{
        fd::{AsRawFd, FromRawFd},
        linux::net::SocketAddrExt,
        unix::{
            net::{SocketAddr, UnixListener, UnixStream},
            process::{CommandExt, ExitStatusExt},
        },
    },
    path::PathBuf,
    process::{Child, Command, ExitStatus},
    sync::Mutex,
    thread,
    time::{Duration, Instant, SystemTime},
};

use super::{Ledger, link::Link, watch, wire};
use crate::{cli::TraceArguments, exit::Error, system};

const TAP: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/tap.so"));
/// After an interrupt the program is asked to end, unless the terminal's own Ctrl-C has done that, and then made to.
const SIGNALS: [(Duration, i32); 2] =
    [(Duration::from_secs(1), libc::SIGTERM), (Duration::from_secs(10), libc::SIGKILL)];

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
    const HAS_LOADER: u32 = 3;
    let (mut file, mut chunk) = (File::open(locate(program)?).ok()?, Vec::new());
    let mut next =
        |chunk: &mut Vec<u8>| Read::by_ref(&mut file).take(1 << 24).read_to_end(chunk).is_ok_and(|count| count > 0);
    next(&mut chunk).then_some(()).filter(|()| chunk.starts_with(b"\x7FELF\x02\x01"))?;
    let number = |at: usize, len: usize| {
        Some(chunk.get(at..at.checked_add(len)?)?.iter().rev().fold(0, |sum, byte| sum << 8 | *byte as usize))
    };
    let (table, size, count) = (number(32, 8)?, number(54, 2)?, number(56, 2)?);
    if !(0..count).any(|index| number(table.saturating_add(index * size), 4) == Some(HAS_LOADER as usize)) {
        return Some(true);
    }
    // Only the scheduler reads this variable. The brackets keep its name out of conform's own binary.
    let mark = regex::bytes::Regex::new("GGML_SCHED_[D]EBUG").ok()?;
    while !mark.is_match(&chunk) {
        chunk.drain(..chunk.len().saturating_sub(32));
        next(&mut chunk).then_some(())?;
    }
    Some(true)
}

fn is_ours(stream: &UnixStream) -> bool {
    let (mut peer, mut len) =
        (libc::ucred { pid: 0, uid: u32::MAX, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: the socket is open, and the structure is the one that this option fills in.
    unsafe {
        libc::getsockopt(stream.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len);
        peer.uid == libc::geteuid()
    }
}

/// Starts the program. The file is the tap, which its children may load for as long as it is open.
fn start(words: &[OsString], keeps_stdout: bool) -> io::Result<(Child, UnixListener, File)> {
    // SAFETY: the name is a C string, and the new descriptor is ours alone.
    let mut tap = match unsafe { libc::memfd_create(c"conform-tap".as_ptr(), libc::MFD_CLOEXEC) } {
        -1 => return Err(io::Error::last_os_error()),
        // SAFETY: see above.
        descriptor => unsafe { File::from_raw_fd(descriptor) },
    };
    tap.write_all(TAP)?;
    let name =
        format!("conform-{}-{:?}", std::process::id(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos());
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    listener.set_nonblocking(true)?;

    // /proc may be that of another namespace, in which this process has another number.
    let mut preload = std::fs::canonicalize("/proc/self")?.join(format!("fd/{}", tap.as_raw_fd())).into_os_string();
    std::env::var_os("LD_PRELOAD").iter().for_each(|own| preload.extend([OsStr::new(":"), own]));
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env("LD_PRELOAD", preload).env(wire::SOCKET, name);
    system::rest_idle_threads(&mut command);
    if !keeps_stdout {
        command.stdout(io::stderr());
    }
    // SAFETY: both calls may be made between fork and exec. The program ends with us, and gets its signal back.
    unsafe {
        command.pre_exec(|| {
            (libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM), libc::signal(libc::SIGXFSZ, libc::SIG_DFL), Ok(())).2
        })
    };
    Ok((command.spawn()?, listener, tap))
}

/// Runs the program to its end. An interrupt ends it, as it is meant to end a server.
pub(crate) fn run(arguments: &TraceArguments, keeps_stdout: bool, ledger: &Mutex<Ledger>) -> Result<Ending, Error> {
    let name = arguments.command[0].to_string_lossy();
    if TAP.is_empty() {
        return Err(Error::CannotTest("this conform has no tap: `trace` needs a build for glibc".to_owned()));
    } else if is_static(&arguments.command[0]) == Some(true) {
        return Err(Error::CannotTest(format!(
            "{name} is statically linked, so its graphs cannot be watched; build llama.cpp with -DBUILD_SHARED_LIBS=ON"
        )));
    }
    system::catch_interrupts();
    system::tell_termination_apart();
    let failure = |error: io::Error| Error::CannotTest(format!("cannot run {name}: {error}"));
    let (mut child, listener, _tap) = start(&arguments.command, keeps_stdout).map_err(failure)?;
    thread::scope(|scope| {
        let (mut served, mut interrupted, mut signals) = (Vec::new(), None, SIGNALS.iter().peekable());
        let status = loop {
            while let Ok((stream, _)) = listener.accept() {
                let Some(own) = stream.try_clone().ok().filter(is_ours) else { continue };
                served.push((stream, scope.spawn(|| watch::serve(Link::new(own), arguments, ledger))));
            }
            served.retain(|(_, thread)| !thread.is_finished());
            if let Some(status) = child.try_wait().transpose() {
                break status;
            }
            let since = system::interrupted().then(|| interrupted.get_or_insert_with(Instant::now).elapsed());
            if let Some((_, signal)) = signals.next_if(|(after, _)| since > Some(*after)) {
                // SAFETY: the child has not been waited for, so the number is still its own.
                unsafe { libc::kill(child.id() as libc::pid_t, *signal) };
            }
            thread::sleep(Duration::from_millis(10));
        };
        served.iter().for_each(|(stream, _)| _ = stream.shutdown(Shutdown::Both));
        status.map(ending).map_err(failure)
    })
}
