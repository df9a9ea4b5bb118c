//! What Linux and macOS have in common: the loader's calls, and sockets as descriptors.

use std::{
    ffi::{c_char, c_int},
    mem::ManuallyDrop,
    net::TcpStream,
    os::{fd::FromRawFd, unix::net::UnixStream},
};

use crate::ggml::{self, Handle};

pub type Stream = UnixStream;
/// The types of `recv` and `send`.
pub type Socket = c_int;
pub type Len = usize;
pub type Count = isize;

unsafe extern "C" {
    pub fn dlsym(library: Handle, name: *const c_char) -> Handle;
    /// It fills in four pointers, the first to the library's path.
    fn dladdr(address: Handle, info: *mut [*const c_char; 4]) -> c_int;
}

/// The path of the library that holds a function.
pub fn library_at(function: Handle) -> Vec<u8> {
    let mut info = [std::ptr::null(); 4];
    // SAFETY: the address is only compared, there is room for four pointers, and the first is null or a C string.
    unsafe {
        dladdr(function, &mut info);
        ggml::bytes(info[0])
    }
}

/// # Safety
/// The socket must be open for as long as this is used.
pub unsafe fn as_tcp(socket: Socket) -> ManuallyDrop<TcpStream> {
    // SAFETY: as the caller vouches, and it is never closed.
    ManuallyDrop::new(unsafe { TcpStream::from_raw_fd(socket) })
}

/// # Safety
/// The socket must be open.
pub unsafe fn socket_path(socket: Socket) -> Option<String> {
    // SAFETY: as the caller vouches, and it is never closed.
    let address = ManuallyDrop::new(unsafe { UnixStream::from_raw_fd(socket) }).local_addr().ok()?;
    Some(address.as_pathname()?.to_str()?.to_owned())
}
