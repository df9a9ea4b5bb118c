//! Passes on what a server's clients send, so that conform can send it again.

use std::{
    ffi::c_int,
    fs::File,
    mem::ManuallyDrop,
    net::TcpListener,
    os::{
        fd::FromRawFd,
        unix::{fs::MetadataExt, net::UnixListener},
    },
    sync::OnceLock,
};

use crate::{
    ggml::real,
    link::{Inside, MODE, Mode, note},
    wire::{Bytes, Event},
};

const PEEK: c_int = 2;

/// What the first listening socket shares with its connections: its port, or its path.
static SERVICE: OnceLock<String> = OnceLock::new();

/// A socket's own address, and that part of it.
fn address(socket: c_int) -> Option<(String, String)> {
    // SAFETY: the program has just used the descriptor, and it is only asked for its address and never closed.
    let (tcp, unix) = unsafe {
        (ManuallyDrop::new(TcpListener::from_raw_fd(socket)), ManuallyDrop::new(UnixListener::from_raw_fd(socket)))
    };
    if let Ok(address) = tcp.local_addr() {
        return Some((address.to_string(), address.port().to_string()));
    }
    let path = unix.local_addr().ok()?.as_pathname()?.to_str()?.to_owned();
    Some((path.clone(), path))
}

/// Tells of traffic on a socket, if a client is at its other end.
fn tell(socket: c_int, event: impl FnOnce(u64) -> Event) -> Option<()> {
    let (service, _inside) = (SERVICE.get()?, Inside::enter()?);
    address(socket).filter(|(_, own)| own == service)?;
    // SAFETY: as above. Descriptors are used again, but a socket's inode is its own.
    let connection = unsafe { ManuallyDrop::new(File::from_raw_fd(socket)) }.metadata().ok()?.ino();
    note(&event(connection));
    Some(())
}

/// # Safety
/// As for the C library's function of this name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn listen(socket: c_int, backlog: c_int) -> c_int {
    // SAFETY: the arguments are passed on as they came.
    let status = unsafe {
        real!(c"listen", unsafe extern "C" fn(c_int, c_int) -> c_int).map_or(-1, |real| real(socket, backlog))
    };
    if status == 0
        && *MODE != Mode::Trace
        && let Some(_inside) = Inside::enter()
        && let Some((address, service)) = address(socket)
        && SERVICE.set(service).is_ok()
    {
        // Another folder may be conform's own.
        let absolute = std::path::absolute(&address).ok().filter(|path| path.exists());
        note(&Event::Listening { address: absolute.map_or(address, |path| path.to_string_lossy().into_owned()) });
    }
    status
}

/// # Safety
/// As for the C library's function of this name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recv(socket: c_int, data: *mut u8, len: usize, flags: c_int) -> isize {
    // SAFETY: the arguments are passed on as they came, and that many bytes have then been written.
    unsafe {
        let real = real!(c"recv", unsafe extern "C" fn(c_int, *mut u8, usize, c_int) -> isize);
        let count = real.map_or(-1, |real| real(socket, data, len, flags));
        if count > 0 && flags & PEEK == 0 {
            let bytes = std::slice::from_raw_parts(data, len.min(count as usize));
            tell(socket, |connection| Event::Received { connection, bytes: Bytes(bytes.to_vec()) });
        }
        count
    }
}

/// # Safety
/// As for the C library's function of this name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn send(socket: c_int, data: *const u8, len: usize, flags: c_int) -> isize {
    // Told first, since the client's next request may overtake a later note.
    tell(socket, |connection| Event::Sent { connection, len });
    // SAFETY: the arguments are passed on as they came.
    unsafe {
        let real = real!(c"send", unsafe extern "C" fn(c_int, *const u8, usize, c_int) -> isize);
        real.map_or(-1, |real| real(socket, data, len, flags))
    }
}
