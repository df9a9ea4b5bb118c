//! Windows: MinHook turns the first instructions of a function into a jump to its hook, in memory only.

pub mod files;
mod inject;
pub mod loader;
mod modules;

use std::{
    ffi::{CStr, CString, OsStr, c_int},
    fs::File,
    io,
    mem::ManuallyDrop,
    net::TcpStream,
    os::windows::io::FromRawSocket,
    ptr::null_mut,
    sync::atomic::{AtomicPtr, Ordering},
    thread,
    time::Duration,
};

use minhook::MinHook;
pub use modules::{libraries, library_at};
use windows_sys::Win32::{Foundation::ERROR_PIPE_BUSY, System::SystemServices::DLL_PROCESS_ATTACH};

use crate::{ggml::Handle, link::Inside};

pub type Stream = File;
/// The types of `recv` and `send`.
pub type Socket = usize;
pub type Len = c_int;
pub type Count = c_int;

pub struct Hook {
    pub name: &'static str,
    pub hook: fn() -> Handle,
    /// What the function did before, once it has been found.
    pub original: AtomicPtr<std::ffi::c_void>,
}

macro_rules! install {
    ($($module:ident: $($name:ident)*;)*) => {
        use $crate::system::windows::{files as windows_files, loader};
        $crate::system::install! {
            @all
            $($($module $name)*)*
            loader LoadLibraryExW loader CreateProcessInternalW
            windows_files CreateFileW windows_files DeleteFileW windows_files MoveFileExW
        }
    };
    (@all $($module:ident $name:ident)*) => {
        static HOOKS: [$crate::system::Hook; [$(stringify!($name)),*].len()] = [$($crate::system::Hook {
            name: stringify!($name),
            hook: || $module::$name as $crate::ggml::Handle,
            original: std::sync::atomic::AtomicPtr::new(std::ptr::null_mut()),
        }),*];
    };
}
pub(crate) use install;

/// Hooks what the libraries that are loaded by now define.
fn hook_loaded() {
    let _inside = Inside::enter();
    let modules = modules::hookable();
    for Hook { name, hook, original } in
        crate::HOOKS.iter().filter(|one| one.original.load(Ordering::Acquire).is_null())
    {
        let Some(function) = CString::new(*name).ok().and_then(|name| modules::find(&modules, &name)) else { continue };
        // SAFETY: a hook has the signature of its function, whose library stays loaded. Of two threads only one succeeds.
        unsafe {
            if let Ok(trampoline) = MinHook::create_hook(function, hook()) {
                original.store(trampoline, Ordering::Release);
                _ = MinHook::enable_hook(function);
            }
        }
    }
}

/// The program's first thread is still suspended when this runs.
#[unsafe(no_mangle)]
extern "system" fn DllMain(_module: Handle, reason: u32, _reserved: Handle) -> c_int {
    if reason != DLL_PROCESS_ATTACH {
        return 1;
    }
    hook_loaded();
    // A process that forbids changes to its code fails here, and conform says that it has refused.
    let is_hooked = |one: &Hook| !one.original.load(Ordering::Acquire).is_null();
    crate::HOOKS.iter().any(is_hooked).into()
}

/// The definition that the program would have used without us.
pub fn symbol(name: &CStr) -> Handle {
    let hooked = crate::HOOKS.iter().find(|one| one.name.as_bytes() == name.to_bytes());
    let original = hooked.map(|one| one.original.load(Ordering::Acquire)).filter(|original| !original.is_null());
    original.or_else(|| modules::find(&modules::hookable(), name)).unwrap_or(null_mut())
}

/// conform has one end of the pipe open at a time, and opens the next when it has taken that.
pub fn connect(pipe: &OsStr) -> io::Result<Stream> {
    loop {
        match File::options().read(true).write(true).open(pipe) {
            Err(error) if error.raw_os_error() == Some(ERROR_PIPE_BUSY as i32) => {
                thread::sleep(Duration::from_millis(2))
            }
            other => return other,
        }
    }
}

/// # Safety
/// The socket must be open for as long as this is used.
pub unsafe fn as_tcp(socket: Socket) -> ManuallyDrop<TcpStream> {
    // SAFETY: as the caller vouches, and it is never closed.
    ManuallyDrop::new(unsafe { TcpStream::from_raw_socket(socket as u64) })
}

/// Servers are followed only on TCP here.
pub unsafe fn socket_path(_socket: Socket) -> Option<String> {
    None
}
