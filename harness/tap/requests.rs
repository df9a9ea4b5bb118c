//! Passes on what a server's clients send, so that conform can send it again.

use std::{ffi::c_int, sync::OnceLock};

use crate::{
    ggml::real,
    link::{Inside, MODE, Mode, note},
    system::{self, Count, Len, Socket},
    wire::{Bytes, Event},
};

const PEEK: c_int = 2;

/// What the first listening socket shares with its connections: its port, or its path.
static SERVICE: OnceLock<String> = OnceLock::new();

/// A socket's own address, and that part of it.
fn address(socket: Socket) -> Option<(String, String)> {
    // SAFETY: the program has just used the socket.
    if let Ok(address) = unsafe { system::as_tcp(socket) }.local_addr() {
        return Some((address.to_string(), address.port().to_string()));
    }
    // SAFETY: the same.
    unsafe { system::socket_path(socket) }.map(|path| (path.clone(), path))
}

/// Tells of traffic on a socket, if a client is at its other end.
fn tell(socket: Socket, event: impl FnOnce(u64) -> Event) -> Option<()> {
    let (service, _inside) = (SERVICE.get()?, Inside::enter()?);
    address(socket).filter(|(_, own)| own == service)?;
    // SAFETY: as above.
    note(&event(unsafe { system::connection(socket) }?));
    Some(())
}

/// # Safety
/// As for the C library's function of this name.
#[cfg_attr(target_os = "linux", unsafe(no_mangle))]
pub unsafe extern "C" fn listen(socket: Socket, backlog: c_int) -> c_int {
    // SAFETY: the arguments are passed on as they came.
    let status = unsafe {
        real!(c"listen", unsafe extern "C" fn(Socket, c_int) -> c_int).map_or(-1, |real| real(socket, backlog))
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
#[cfg_attr(target_os = "linux", unsafe(no_mangle))]
pub unsafe extern "C" fn recv(socket: Socket, data: *mut u8, len: Len, flags: c_int) -> Count {
    // SAFETY: the arguments are passed on as they came, and that many bytes have then been written.
    unsafe {
        let real = real!(c"recv", unsafe extern "C" fn(Socket, *mut u8, Len, c_int) -> Count);
        let count = real.map_or(-1, |real| real(socket, data, len, flags));
        if count > 0 && flags & PEEK == 0 {
            let bytes = std::slice::from_raw_parts(data, len.min(count as Len) as _);
            tell(socket, |connection| Event::Received { connection, bytes: Bytes(bytes.to_vec()) });
        }
        count
    }
}

/// # Safety
/// As for the C library's function of this name.
#[cfg_attr(target_os = "linux", unsafe(no_mangle))]
pub unsafe extern "C" fn send(socket: Socket, data: *const u8, len: Len, flags: c_int) -> Count {
    // Told first, since the client's next request may overtake a later note.
    tell(socket, |connection| Event::Sent { connection, len: len as _ });
    // SAFETY: the arguments are passed on as they came.
    unsafe {
        let real = real!(c"send", unsafe extern "C" fn(Socket, *const u8, Len, c_int) -> Count);
        real.map_or(-1, |real| real(socket, data, len, flags))
    }
}
