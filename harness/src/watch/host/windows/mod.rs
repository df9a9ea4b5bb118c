//! Windows: the tap is loaded into the program before that begins to run, and calls a named pipe.

mod family;
#[path = "../../../../tap/system/windows/inject.rs"]
mod inject;

use std::{
    cell::RefCell,
    ffi::OsString,
    fs::{self, File},
    io::{self, BufReader},
    os::windows::io::{AsRawHandle, HandleOrInvalid, OwnedHandle},
    path::PathBuf,
    process::Command,
    ptr::{null, null_mut},
    thread,
    time::{Duration, Instant},
};

pub(in crate::watch) use family::Family;
use inject::check;
use tempfile::TempDir;
use windows_sys::Win32::{
    Foundation::{ERROR_NO_DATA, ERROR_PIPE_CONNECTED},
    Storage::FileSystem::PIPE_ACCESS_DUPLEX,
    System::Pipes::{
        ConnectNamedPipe, CreateNamedPipeW, PIPE_NOWAIT, PIPE_REJECT_REMOTE_CLIENTS, PIPE_UNLIMITED_INSTANCES,
        PIPE_WAIT, PeekNamedPipe, SetNamedPipeHandleState,
    },
};

use super::TAP;
use crate::watch::wire;

pub(in crate::watch) type Stream = File;

/// A pipe keeps what a program has said before it crashes, which a socket would not. Only this user may write to it.
pub(in crate::watch) struct Tap {
    library: PathBuf,
    name: String,
    /// The end that the next caller gets.
    open: RefCell<File>,
    _folder: TempDir,
}

fn open_end(name: &str) -> io::Result<File> {
    const BUFFER: u32 = 1 << 20;
    let (name, mode) = (name.encode_utf16().chain([0]).collect::<Vec<_>>(), PIPE_NOWAIT | PIPE_REJECT_REMOTE_CLIENTS);
    // SAFETY: a zero ends the name, and the new handle has no other owner.
    let pipe = unsafe {
        let pipe = CreateNamedPipeW(
            name.as_ptr(),
            PIPE_ACCESS_DUPLEX,
            mode,
            PIPE_UNLIMITED_INSTANCES,
            BUFFER,
            BUFFER,
            0,
            null(),
        );
        HandleOrInvalid::from_raw_handle(pipe)
    };
    OwnedHandle::try_from(pipe).map(File::from).map_err(|_| io::Error::last_os_error())
}

impl Tap {
    pub(super) fn new() -> io::Result<Tap> {
        let folder = tempfile::tempdir()?;
        let library = folder.path().join("conform-tap.dll");
        fs::write(&library, TAP)?;
        let name = format!(r"\\.\pipe\conform-{:032x}", fastrand::u128(..));
        Ok(Tap { library, open: RefCell::new(open_end(&name)?), name, _folder: folder })
    }

    pub fn command(&self, words: &[OsString]) -> Command {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env(wire::SOCKET, &self.name);
        command
    }

    /// A process that has called, if one waits, or has called and gone.
    pub fn accept(&self) -> Option<Stream> {
        let pipe = self.open.borrow().as_raw_handle();
        // SAFETY: the handle is open, and in its mode the call does not wait.
        let answer = check(unsafe { ConnectNamedPipe(pipe, null_mut()) }).err()?.raw_os_error()?;
        [ERROR_PIPE_CONNECTED, ERROR_NO_DATA].contains(&(answer as u32)).then_some(())?;
        // SAFETY: the same.
        unsafe { SetNamedPipeHandleState(pipe, &PIPE_WAIT, null(), null()) };
        Some(self.open.replace(open_end(&self.name).ok()?))
    }
}

/// Whether nothing comes for this long. A pipe has no time limit of its own.
pub(in crate::watch) fn is_idle(stream: &mut BufReader<Stream>, time: Duration) -> io::Result<bool> {
    let (start, pipe, mut waiting) = (Instant::now(), stream.get_ref().as_raw_handle(), stream.buffer().len() as u32);
    while waiting == 0 && start.elapsed() < time {
        thread::sleep(Duration::from_millis(1));
        // SAFETY: the handle is open, and only the count is asked for.
        check(unsafe { PeekNamedPipe(pipe, null_mut(), 0, null_mut(), &mut waiting, null_mut()) })?;
    }
    Ok(waiting == 0)
}

/// The end of the family has closed the other ends.
pub(in crate::watch) fn hang_up(_stream: &Stream) {}
