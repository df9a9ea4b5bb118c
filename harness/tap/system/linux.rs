//! Linux: the loader prefers the names of a preloaded library, so a hook only has to be exported.

use std::{
    collections::BTreeSet,
    ffi::{CStr, CString, OsStr, c_char, c_int},
    fs::{self, File},
    io,
    mem::ManuallyDrop,
    os::{
        fd::FromRawFd,
        linux::net::SocketAddrExt,
        unix::{fs::MetadataExt, net::SocketAddr},
    },
    ptr::null_mut,
};

use super::{Socket, Stream, dlsym, is_of_llama};
use crate::ggml::Handle;

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> Handle;
}

pub fn connect(name: &OsStr) -> io::Result<Stream> {
    Stream::connect_addr(&SocketAddr::from_abstract_name(name.as_encoded_bytes())?)
}

/// The program's words and its variables, each ended by a zero.
pub fn invocation() -> [Vec<u8>; 2] {
    ["cmdline", "environ"].map(|name| fs::read(format!("/proc/self/{name}")).unwrap_or_default())
}

/// The paths of the files whose code the program has loaded.
pub fn libraries() -> BTreeSet<String> {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let code = maps.lines().filter(|line| line.contains(" r-xp "));
    code.filter_map(|line| Some(line[line.find('/')?..].to_owned())).collect()
}

/// The definition that the program would have used without us.
pub fn symbol(name: &CStr) -> Handle {
    const NEXT: Handle = usize::MAX as Handle;
    const IF_LOADED: c_int = 1 | 4;
    // SAFETY: the name is a C string, and the handle is the loader's.
    let find = |library: Handle| Some(unsafe { dlsym(library, name.as_ptr()) }).filter(|found| !found.is_null());
    // SAFETY: the same, and no library is newly loaded.
    let open = |path: CString| Some(unsafe { dlopen(path.as_ptr(), IF_LOADED) }).filter(|library| !library.is_null());
    // Bindings such as Python's load their libraries out of the global scope.
    let in_private = || {
        let paths = libraries().into_iter().filter(|path| path.contains(".so") && is_of_llama(path));
        paths.filter_map(|path| open(CString::new(path).ok()?)).find_map(find)
    };
    find(NEXT).or_else(in_private).unwrap_or(null_mut())
}

/// Tells a connection from the others. Descriptors are used again, but a socket's inode is its own.
///
/// # Safety
/// The socket must be open.
pub unsafe fn connection(socket: Socket) -> Option<u64> {
    // SAFETY: as the caller vouches, and it is never closed.
    Some(ManuallyDrop::new(unsafe { File::from_raw_fd(socket) }).metadata().ok()?.ino())
}
