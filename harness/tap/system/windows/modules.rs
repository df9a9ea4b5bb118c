//! The libraries of this process, and what they export.

use std::{collections::BTreeSet, ffi::CStr, ptr::null_mut};

use windows_sys::Win32::{
    Foundation::HMODULE,
    System::{
        LibraryLoader::{
            GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleFileNameW,
            GetModuleHandleExW, GetProcAddress,
        },
        ProcessStatus::K32EnumProcessModules,
        Threading::GetCurrentProcess,
    },
};

use crate::{ggml::Handle, system::is_of_llama};

const MAX_MODULES: usize = 2048;
/// In characters: the most that Windows allows.
const MAX_PATH_LEN: usize = 1 << 15;
/// Those of the system that have a function that is hooked. kernel32 only passes its calls on to the first.
const SYSTEM: [&str; 2] = ["\\kernelbase.dll", "\\ws2_32.dll"];

fn path(module: HMODULE) -> String {
    let mut path = vec![0; MAX_PATH_LEN];
    // SAFETY: the length is that of the buffer.
    let len = unsafe { GetModuleFileNameW(module, path.as_mut_ptr(), MAX_PATH_LEN as u32) };
    String::from_utf16_lossy(&path[..len as usize])
}

fn all() -> Vec<HMODULE> {
    let (mut modules, mut needed) = (vec![null_mut(); MAX_MODULES], 0);
    // SAFETY: the size is that of the buffer.
    unsafe {
        K32EnumProcessModules(GetCurrentProcess(), modules.as_mut_ptr(), size_of_val(&modules[..]) as u32, &mut needed)
    };
    modules.truncate(needed as usize / size_of::<HMODULE>());
    modules
}

/// The library that holds a function. It then stays loaded, as it must once its code is changed or its address is kept.
fn pin(function: Handle) -> HMODULE {
    let (flags, mut module) = (GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, null_mut());
    // SAFETY: with this flag the address is only compared.
    unsafe { GetModuleHandleExW(flags, function.cast(), &mut module) };
    module
}

/// The paths of the files whose code the program has loaded.
pub fn libraries() -> BTreeSet<String> {
    all().into_iter().map(path).collect()
}

/// The path of the library that holds a function.
pub fn library_at(function: Handle) -> Vec<u8> {
    path(pin(function)).into_bytes()
}

pub fn hookable() -> Vec<HMODULE> {
    let is_wanted = |path: String| is_of_llama(&path) || SYSTEM.iter().any(|name| path.to_lowercase().ends_with(name));
    all().into_iter().filter(|&module| is_wanted(path(module))).collect()
}

pub fn find(modules: &[HMODULE], name: &CStr) -> Option<Handle> {
    // SAFETY: the name is a C string, and a library that has gone gives nothing.
    let function =
        modules.iter().find_map(|&module| unsafe { GetProcAddress(module, name.as_ptr().cast()) })? as Handle;
    pin(function);
    Some(function)
}
