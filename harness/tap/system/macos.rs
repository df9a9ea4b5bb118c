//! macOS: the loader reads pairs of a hook and a function from an inserted library, and binds all other images to the hook.
//!
//! It does that at the program's start, so a ggml that is loaded later, as bindings do, is not seen.

use std::{
    collections::BTreeSet,
    ffi::{CStr, OsStr, c_char},
    io,
};

use super::{Stream, dlsym};
use crate::ggml::{self, Handle};

/// Writes the loader's table, and one of ours that has the same functions by name.
///
/// Only assembly can refer to a function weakly, and the tap is also loaded into programs that have no ggml.
macro_rules! install {
    ($($module:ident: $($name:ident)*;)*) => {
        $crate::system::install! {
            @pairs
            $($(stringify!($name) => $module::$name,)*)*
            "fopen" => $crate::system::posix::fopen,
            "fopen$DARWIN_EXTSN" => $crate::system::posix::fopen_extended,
            "freopen" => $crate::system::posix::freopen,
            "unlink" => $crate::system::posix::unlink,
            "remove" => $crate::system::posix::remove,
            "rename" => $crate::system::posix::rename,
        }
    };
    (@pairs $($symbol:expr => $hook:path,)*) => {
        std::arch::global_asm!(
            ".section __DATA,__interpose,regular,no_dead_strip",
            ".p2align 3",
            $(concat!(".weak_reference \"_", $symbol, "\"\n.quad {}, \"_", $symbol, "\""),)*
            ".section __DATA,__const",
            ".p2align 3",
            ".private_extern _conform_originals",
            "_conform_originals:",
            $(concat!(".quad \"_", $symbol, "\""),)*
            ".text",
            $(sym $hook,)*
        );
        const HOOKED: &[&str] = &[$($symbol),*];
    };
}
pub(crate) use install;

unsafe extern "C" {
    /// The functions that [`crate::HOOKED`] names. One that the program lacks is null.
    static conform_originals: [Handle; crate::HOOKED.len()];
    safe fn _dyld_image_count() -> u32;
    safe fn _dyld_get_image_name(index: u32) -> *const c_char;
}

pub fn connect(path: &OsStr) -> io::Result<Stream> {
    Stream::connect(path)
}

/// The paths of the files whose code the program has loaded.
pub fn libraries() -> BTreeSet<String> {
    // SAFETY: the loader gives null or a C string.
    (0.._dyld_image_count()).map(|index| unsafe { ggml::text(_dyld_get_image_name(index)) }).collect()
}

/// The definition that the program would have used without us. `dlsym` would give the hook.
pub fn symbol(name: &CStr) -> Handle {
    const ANYWHERE: Handle = -2isize as Handle;
    // SAFETY: the loader has filled the table before any code ran, and the name is a C string.
    unsafe {
        match crate::HOOKED.iter().position(|hooked| hooked.as_bytes() == name.to_bytes()) {
            Some(at) => conform_originals[at],
            None => dlsym(ANYWHERE, name.as_ptr()),
        }
    }
}
