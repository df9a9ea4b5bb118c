//! Linux and macOS: the loader takes the tap from a variable, and the tap calls a Unix socket.

mod family;
#[cfg(target_os = "linux")]
#[path = "linux.rs"]
mod own;
#[cfg(not(target_os = "linux"))]
#[path = "macos.rs"]
mod own;

use std::{
    ffi::{OsStr, OsString},
    fs,
    io::{self, BufRead, BufReader},
    net::Shutdown,
    os::unix::{fs::FileTypeExt, net::UnixStream, process::CommandExt},
    path::Path,
    process::Command,
    time::Duration,
};

pub(in crate::watch) use family::Family;
pub(in crate::watch) use own::{Tap, admits_tap};

use crate::watch::wire;

pub(in crate::watch) type Stream = UnixStream;

impl Tap {
    pub fn command(&self, words: &[OsString]) -> Command {
        let mut preload = self.library.clone().into_os_string();
        std::env::var_os(own::PRELOAD).iter().for_each(|own| preload.extend([OsStr::new(":"), own]));
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env(own::PRELOAD, preload).env(wire::SOCKET, &self.name);
        // SAFETY: both calls may be made between fork and exec. The program ends with us, and gets its signal back.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGXFSZ, libc::SIG_DFL);
                own::end_with_parent()
            })
        };
        command
    }
}

/// Whether nothing comes for this long.
pub(in crate::watch) fn is_idle(stream: &mut BufReader<Stream>, time: Duration) -> io::Result<bool> {
    stream.get_ref().set_read_timeout(Some(time))?;
    let is_idle = stream.fill_buf().is_err();
    stream.get_ref().set_read_timeout(None).map(|()| is_idle)
}

/// What the program has said until now is still read.
pub(in crate::watch) fn hang_up(stream: &Stream) {
    _ = stream.shutdown(Shutdown::Both);
}

/// Removes the file of a server's socket, which would keep the next run from listening.
pub(in crate::watch) fn free_address(address: &Path) {
    if address.is_absolute() && address.metadata().is_ok_and(|file| file.file_type().is_socket()) {
        _ = fs::remove_file(address);
    }
}
