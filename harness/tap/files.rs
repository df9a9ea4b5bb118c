//! Keeps a rerun from changing files that were there before it.
//!
//! Such a file is written, replaced or removed only as a copy in the scratch folder, which later reads get too. New files
//! are made where the program says, since a driver's compiler hands them to the loader, which no hook reaches.

use std::{
    ffi::{CStr, CString, OsStr, c_char, c_int, c_uint},
    fs,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::MetadataExt,
    },
    path::{Path, PathBuf},
    sync::LazyLock,
};

use crate::{
    digest,
    ggml::{Handle, real},
    link::Inside,
    wire,
};

const CURRENT_FOLDER: c_int = -100;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Read,
    /// What the file holds is kept.
    Change,
    Replace,
}

impl Access {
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

fn changed(file: &fs::Metadata) -> (i64, i64) {
    (file.ctime(), file.ctime_nsec())
}

/// The path to use instead, if any.
unsafe fn copy_of(folder: c_int, path: *const c_char, access: Access) -> Option<CString> {
    /// With the time at which the rerun began, which is that of a file in it.
    static SCRATCH: LazyLock<Option<(PathBuf, (i64, i64))>> = LazyLock::new(|| {
        let scratch = PathBuf::from(std::env::var_os(wire::SCRATCH)?);
        let start = changed(&scratch.join(wire::START).metadata().ok()?);
        Some((scratch, start))
    });
    let _inside = Inside::enter().filter(|_| !path.is_null())?;
    let (scratch, start) = SCRATCH.as_ref()?;
    // SAFETY: the program has passed it as a C string.
    let path = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()));
    let within = if folder == CURRENT_FOLDER { PathBuf::new() } else { format!("/proc/self/fd/{folder}").into() };
    let real = within.join(path).canonicalize().ok()?;
    let is_system =
        ["/dev", "/proc", "/sys"].iter().any(|system| real.starts_with(system)) && !real.starts_with("/dev/shm");
    real.metadata().ok().filter(|file| file.is_file() && changed(file) <= *start && !is_system)?;

    let copy = scratch.join(format!("{:016x}", digest::hash(real.as_os_str().as_bytes())));
    // If the copy cannot be made, the program's own call fails, and the file is still safe.
    match access {
        _ if copy.exists() => {}
        Access::Read if std::env::var_os(wire::HIDDEN).is_some_and(|hidden| hidden == path) => {}
        Access::Read => return None,
        Access::Change => _ = fs::copy(&real, &copy),
        Access::Replace => _ = fs::write(&copy, ""),
    }
    CString::new(copy.into_os_string().into_vec()).ok()
}

macro_rules! hooks {
    ($($name:ident($symbol:literal; $($argument:ident: $kind:ty),*) -> $result:ty { $($folder:expr, $path:ident: $access:expr;)+ })*) => {$(
        /// # Safety
        /// As for the C library's function of this name.
        #[unsafe(no_mangle)]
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

type Text = *const c_char;

// On Linux an optional last argument is passed as a fixed one is.
hooks! {
    open(c"open"; path: Text, flags: c_int, mode: c_uint) -> c_int { CURRENT_FOLDER, path: Access::of_flags(flags); }
    open64(c"open64"; path: Text, flags: c_int, mode: c_uint) -> c_int { CURRENT_FOLDER, path: Access::of_flags(flags); }
    openat(c"openat"; at: c_int, path: Text, flags: c_int, mode: c_uint) -> c_int { at, path: Access::of_flags(flags); }
    openat64(c"openat64"; at: c_int, path: Text, flags: c_int, mode: c_uint) -> c_int { at, path: Access::of_flags(flags); }
    creat(c"creat"; path: Text, mode: c_uint) -> c_int { CURRENT_FOLDER, path: Access::Replace; }
    creat64(c"creat64"; path: Text, mode: c_uint) -> c_int { CURRENT_FOLDER, path: Access::Replace; }
    fopen(c"fopen"; path: Text, mode: Text) -> Handle { CURRENT_FOLDER, path: Access::of_mode(mode); }
    fopen64(c"fopen64"; path: Text, mode: Text) -> Handle { CURRENT_FOLDER, path: Access::of_mode(mode); }
    freopen(c"freopen"; path: Text, mode: Text, file: Handle) -> Handle { CURRENT_FOLDER, path: Access::of_mode(mode); }
    unlink(c"unlink"; path: Text) -> c_int { CURRENT_FOLDER, path: Access::Replace; }
    unlinkat(c"unlinkat"; at: c_int, path: Text, flags: c_int) -> c_int { at, path: Access::Replace; }
    remove(c"remove"; path: Text) -> c_int { CURRENT_FOLDER, path: Access::Replace; }
    rename(c"rename"; from: Text, to: Text) -> c_int {
        CURRENT_FOLDER, from: Access::Change;
        CURRENT_FOLDER, to: Access::Replace;
    }
    renameat(c"renameat"; source: c_int, from: Text, target: c_int, to: Text) -> c_int {
        source, from: Access::Change;
        target, to: Access::Replace;
    }
    renameat2(c"renameat2"; source: c_int, from: Text, target: c_int, to: Text, flags: c_uint) -> c_int {
        source, from: Access::Change;
        target, to: Access::Replace;
    }
}
