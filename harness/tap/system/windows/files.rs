//! The system's calls that change files.
#![expect(non_snake_case, reason = "a hook has the name of its function")]

use std::{
    ffi::OsString,
    os::windows::ffi::{OsStrExt, OsStringExt},
    path::{Component, Path, PathBuf, Prefix},
};

use windows_sys::Win32::{
    Foundation::{GENERIC_ALL, GENERIC_WRITE},
    Storage::FileSystem::{
        CREATE_ALWAYS, DELETE, FILE_APPEND_DATA, FILE_FLAG_DELETE_ON_CLOSE, FILE_WRITE_DATA, TRUNCATE_EXISTING,
    },
};

use crate::{
    files::{self, Access},
    ggml::{Handle, real},
};

type Text = *const u16;

/// The path to use instead, if any, ended by a zero.
unsafe fn copy_of(path: Text, access: Access) -> Option<Vec<u16>> {
    // SAFETY: the program has passed it as null or as a string that a zero ends.
    let path = unsafe {
        path.as_ref()?;
        std::slice::from_raw_parts(path, (0..).find(|&at| *path.add(at) == 0)?)
    };
    let path = PathBuf::from(OsString::from_wide(path));
    // To look at a pipe or a device is to open it.
    let absolute = std::path::absolute(&path).ok()?;
    let Component::Prefix(prefix) = absolute.components().next()? else { return None };
    if matches!(prefix.kind(), Prefix::DeviceNS(_) | Prefix::Verbatim(_)) {
        return None;
    }
    Some(files::copy_of(Path::new(""), &path, access)?.as_os_str().encode_wide().chain([0]).collect())
}

fn or_own(copy: &Option<Vec<u16>>, own: Text) -> Text {
    copy.as_ref().map_or(own, |copy| copy.as_ptr())
}

/// # Safety
/// As for the system's function of this name.
pub unsafe extern "system" fn CreateFileW(
    path: Text,
    rights: u32,
    sharing: u32,
    security: Handle,
    disposition: u32,
    flags: u32,
    template: Handle,
) -> Handle {
    const WRITES: u32 = GENERIC_ALL | GENERIC_WRITE | FILE_WRITE_DATA | FILE_APPEND_DATA | DELETE;
    let access = match disposition {
        CREATE_ALWAYS | TRUNCATE_EXISTING => Access::Replace,
        _ if rights & WRITES != 0 || flags & FILE_FLAG_DELETE_ON_CLOSE != 0 => Access::Change,
        _ => Access::Read,
    };
    // SAFETY: the arguments are passed on as they came, or with a path that lives until the call returns.
    unsafe {
        let real = real!(c"CreateFileW", unsafe extern "system" fn(Text, u32, u32, Handle, u32, u32, Handle) -> Handle);
        let copy = copy_of(path, access);
        real.expect("it has been hooked")(or_own(&copy, path), rights, sharing, security, disposition, flags, template)
    }
}

/// # Safety
/// As for the system's function of this name.
pub unsafe extern "system" fn DeleteFileW(path: Text) -> i32 {
    // SAFETY: as above.
    unsafe {
        let (real, copy) =
            (real!(c"DeleteFileW", unsafe extern "system" fn(Text) -> i32), copy_of(path, Access::Replace));
        real.expect("it has been hooked")(or_own(&copy, path))
    }
}

/// # Safety
/// As for the system's function of this name.
pub unsafe extern "system" fn MoveFileExW(from: Text, to: Text, flags: u32) -> i32 {
    // SAFETY: as above.
    unsafe {
        let real = real!(c"MoveFileExW", unsafe extern "system" fn(Text, Text, u32) -> i32);
        let (source, target) = (copy_of(from, Access::Change), copy_of(to, Access::Replace));
        real.expect("it has been hooked")(or_own(&source, from), or_own(&target, to), flags)
    }
}
