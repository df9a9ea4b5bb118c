//! Loads the tap into a process that has not begun to run. conform and the tap both compile this file.

use std::{
    ffi::c_void,
    io,
    os::windows::{
        ffi::OsStrExt,
        io::{AsRawHandle, BorrowedHandle, HandleOrNull, OwnedHandle},
    },
    path::Path,
    ptr::{null, null_mut},
};

use windows_sys::{
    Win32::System::{
        Diagnostics::Debug::WriteProcessMemory,
        LibraryLoader::{GetModuleHandleW, GetProcAddress},
        Memory::{MEM_COMMIT, MEM_RESERVE, PAGE_READWRITE, VirtualAllocEx},
        Threading::{CreateRemoteThread, GetExitCodeThread, INFINITE, IsWow64Process, WaitForSingleObject},
    },
    core::BOOL,
    w,
};

/// Turns the answer of a system call into a result.
pub fn check(status: BOOL) -> io::Result<()> {
    if status == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// A process that ends meanwhile, as for want of one of its own libraries, is no error: its status tells.
pub fn load(process: BorrowedHandle, library: &Path) -> io::Result<()> {
    let path: Vec<u16> = library.as_os_str().encode_wide().chain([0]).collect();
    let (process, size) = (process.as_raw_handle(), size_of_val(&path[..]));
    let (mut is_32_bit, mut module) = (0, 0);
    // SAFETY: the handle is open, and `LoadLibraryW` has a thread's signature and the same address in every 64-bit process.
    unsafe {
        check(IsWow64Process(process, &mut is_32_bit))?;
        if is_32_bit != 0 {
            return Err(io::Error::other("it is a 32-bit program"));
        }
        let copy = VirtualAllocEx(process, null(), size, MEM_COMMIT | MEM_RESERVE, PAGE_READWRITE);
        check((!copy.is_null()).into())?;
        check(WriteProcessMemory(process, copy, path.as_ptr().cast(), size, null_mut()))?;
        let start = GetProcAddress(GetModuleHandleW(w!("kernel32.dll")), c"LoadLibraryW".as_ptr().cast());
        let start = start.map(|start| {
            std::mem::transmute::<unsafe extern "system" fn() -> isize, unsafe extern "system" fn(*mut c_void) -> u32>(
                start,
            )
        });
        let thread = HandleOrNull::from_raw_handle(CreateRemoteThread(process, null(), 0, start, copy, 0, null_mut()));
        let thread = OwnedHandle::try_from(thread).map_err(|_| io::Error::last_os_error())?;
        WaitForSingleObject(thread.as_raw_handle(), INFINITE);
        check(GetExitCodeThread(thread.as_raw_handle(), &mut module))?;
    }
    if module == 0 { Err(io::Error::other("it would not load the library")) } else { Ok(()) }
}
