//! How the tap gets between a program and its libraries on each system, and how it reaches conform.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
pub mod macos;
#[cfg(unix)]
pub mod posix;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
pub mod windows;

#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(target_os = "macos")]
pub(crate) use macos::*;
#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

/// Whether a library may be ggml's or llama.cpp's.
#[cfg(not(target_os = "macos"))]
fn is_of_llama(path: &str) -> bool {
    let file = path.rsplit(std::path::is_separator).next().unwrap_or_default().to_lowercase();
    file.contains("ggml") || file.contains("llama")
}

/// The program's words and its variables, each ended by a zero.
#[cfg(not(target_os = "linux"))]
pub fn invocation() -> [Vec<u8>; 2] {
    let words = std::env::args_os().flat_map(|word| [word.as_encoded_bytes(), b"\0"].concat());
    let variables = std::env::vars_os()
        .flat_map(|(name, value)| [name.as_encoded_bytes(), b"=", value.as_encoded_bytes(), b"\0"].concat());
    [words.collect(), variables.collect()]
}

/// Tells a connection from the others. Handles are used again, but hardly with the same port at the other end.
///
/// # Safety
/// The socket must be open.
#[cfg(not(target_os = "linux"))]
pub unsafe fn connection(socket: Socket) -> Option<u64> {
    // SAFETY: as the caller vouches.
    let port = unsafe { as_tcp(socket) }.peer_addr().map_or(0, |peer| peer.port());
    Some((socket as u64) << 16 | u64::from(port))
}
