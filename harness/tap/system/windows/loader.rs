//! Follows the libraries that the program loads later, and the programs that it starts.
#![expect(non_snake_case, reason = "a hook has the name of its function")]

use std::os::windows::io::BorrowedHandle;

use windows_sys::Win32::System::Threading::{CREATE_SUSPENDED, PROCESS_INFORMATION, ResumeThread};

use super::{hook_loaded, inject, library_at};
use crate::{
    ggml::{Handle, real},
    wire,
};

/// Every `LoadLibrary` ends here.
///
/// # Safety
/// As for the system's function of this name.
pub unsafe extern "system" fn LoadLibraryExW(path: *const u16, file: Handle, flags: u32) -> Handle {
    // SAFETY: the arguments are passed on as they came.
    let module = unsafe {
        let real = real!(c"LoadLibraryExW", unsafe extern "system" fn(*const u16, Handle, u32) -> Handle);
        real.expect("it has been hooked")(path, file, flags)
    };
    if !module.is_null() {
        hook_loaded();
    }
    module
}

type H = Handle;
type CreateProcess = unsafe extern "system" fn(H, H, H, H, H, i32, u32, H, H, H, *mut PROCESS_INFORMATION, H) -> i32;

/// Every `CreateProcess` ends here. A child that refuses the tap runs without it.
///
/// # Safety
/// As for the system's function of this name.
pub unsafe extern "system" fn CreateProcessInternalW(
    token: Handle,
    program: Handle,
    line: Handle,
    process_rights: Handle,
    thread_rights: Handle,
    inherits: i32,
    flags: u32,
    variables: Handle,
    folder: Handle,
    startup: Handle,
    child: *mut PROCESS_INFORMATION,
    new_token: Handle,
) -> i32 {
    // SAFETY: the arguments are passed on as they came, and after success the child's handles are open.
    unsafe {
        let real = real!(c"CreateProcessInternalW", CreateProcess).expect("it has been hooked");
        let held = flags | CREATE_SUSPENDED;
        let status = real(
            token,
            program,
            line,
            process_rights,
            thread_rights,
            inherits,
            held,
            variables,
            folder,
            startup,
            child,
            new_token,
        );
        if status != 0 {
            let own = wire::os_string(&library_at(LoadLibraryExW as Handle));
            _ = inject::load(BorrowedHandle::borrow_raw((*child).hProcess), own.as_ref());
            if flags & CREATE_SUSPENDED == 0 {
                ResumeThread((*child).hThread);
            }
        }
        status
    }
}
