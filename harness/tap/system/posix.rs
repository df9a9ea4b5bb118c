//! The C library's calls that change files, on Linux and macOS.

use std::{
    ffi::{CStr, CString, OsStr, c_char, c_int},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use crate::{
    files::{self, Access},
    ggml::{Handle, real},
};

const CURRENT_FOLDER: c_int = -100;

type Text = *const c_char;

impl Access {
    #[cfg(target_os = "linux")]
    fn of_flags(flags: c_int) -> Access {
        const WRITES: c_int = 3;
        const TRUNCATES: c_int = 0o1000;
        match (flags & WRITES != 0, flags & TRUNCATES != 0) {
            (_, true) => Access::Replace,
            (true, false) => Access::Change,
            (false, false) => Access::Read,
        }
    }

    unsafe fn of_mode(mode: *const c_char) -> Access {
        // SAFETY: the program has passed it as a C string.
        match unsafe { CStr::from_ptr(mode) }.to_bytes() {
            [b'w', ..] => Access::Replace,
            mode if mode.starts_with(b"a") || mode.contains(&b'+') => Access::Change,
            _ => Access::Read,
        }
    }
}

/// The path to use instead, if any.
unsafe fn copy_of(folder: c_int, path: Text, access: Access) -> Option<CString> {
    // SAFETY: the program has passed it as a C string.
    let path = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(path.as_ref()?) }.to_bytes()));
    let within = if folder == CURRENT_FOLDER { PathBuf::new() } else { format!("/proc/self/fd/{folder}").into() };
    CString::new(files::copy_of(&within, path, access)?.into_os_string().into_vec()).ok()
}

macro_rules! hooks {
    ($($name:ident($symbol:literal; $($argument:ident: $kind:ty),*) -> $result:ty { $($folder:expr, $path:ident: $access:expr;)+ })*) => {$(
        /// # Safety
        /// As for the C library's function of this name.
        #[cfg_attr(target_os = "linux", unsafe(no_mangle))]
        pub unsafe extern "C" fn $name($($argument: $kind),*) -> $result {
            // SAFETY: the arguments are passed on as they came, or with a path that lives until the call returns.
            unsafe {
                $(
                    let copy = copy_of($folder, $path, $access);
                    let $path = copy.as_ref().map_or($path, |copy| copy.as_ptr());
                )+
                let real = real!($symbol, unsafe extern "C" fn($($kind),*) -> $result);
                real.expect("the C library has it")($($argument),*)
            }
        }
    )*};
}

hooks! {
    fopen(c"fopen"; path: Text, mode: Text) -> Handle { CURRENT_FOLDER, path: Access::of_mode(mode); }
    freopen(c"freopen"; path: Text, mode: Text, file: Handle) -> Handle { CURRENT_FOLDER, path: Access::of_mode(mode); }
    unlink(c"unlink"; path: Text) -> c_int { CURRENT_FOLDER, path: Access::Replace; }
    remove(c"remove"; path: Text) -> c_int { CURRENT_FOLDER, path: Access::Replace; }
    rename(c"rename"; from: Text, to: Text) -> c_int {
        CURRENT_FOLDER, from: Access::Change;
        CURRENT_FOLDER, to: Access::Replace;
    }
}

// What `fopen` is called in a program that asks for Apple's extensions, as ggml does.
#[cfg(target_os = "macos")]
hooks! {
    fopen_extended(c"fopen$DARWIN_EXTSN"; path: Text, mode: Text) -> Handle { CURRENT_FOLDER, path: Access::of_mode(mode); }
}

// On Linux an optional last argument is passed as a fixed one is.
#[cfg(target_os = "linux")]
hooks! {
    open(c"open"; path: Text, flags: c_int, mode: u32) -> c_int { CURRENT_FOLDER, path: Access::of_flags(flags); }
    open64(c"open64"; path: Text, flags: c_int, mode: u32) -> c_int { CURRENT_FOLDER, path: Access::of_flags(flags); }
    openat(c"openat"; at: c_int, path: Text, flags: c_int, mode: u32) -> c_int { at, path: Access::of_flags(flags); }
    openat64(c"openat64"; at: c_int, path: Text, flags: c_int, mode: u32) -> c_int { at, path: Access::of_flags(flags); }
    creat(c"creat"; path: Text, mode: u32) -> c_int { CURRENT_FOLDER, path: Access::Replace; }
    creat64(c"creat64"; path: Text, mode: u32) -> c_int { CURRENT_FOLDER, path: Access::Replace; }
    fopen64(c"fopen64"; path: Text, mode: Text) -> Handle { CURRENT_FOLDER, path: Access::of_mode(mode); }
    unlinkat(c"unlinkat"; at: c_int, path: Text, flags: c_int) -> c_int { at, path: Access::Replace; }
    renameat(c"renameat"; source: c_int, from: Text, target: c_int, to: Text) -> c_int {
        source, from: Access::Change;
        target, to: Access::Replace;
    }
    renameat2(c"renameat2"; source: c_int, from: Text, target: c_int, to: Text, flags: u32) -> c_int {
        source, from: Access::Change;
        target, to: Access::Replace;
    }
}
