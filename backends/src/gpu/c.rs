//! A dispatch as a program in the C that OpenCL and CUDA share. Its entry point takes `p`, and then each tensor.

use std::{ffi::CString, fmt::Write};

use super::{Binding, Dispatch, LANES, Number};

/// The name of every program's kernel.
pub(crate) const ENTRY: &str = "run";

/// All that sets one program apart from another.
pub(crate) fn header(dispatch: &Dispatch) -> String {
    let mut text = format!("// {}\n#define LANES {LANES}u\n", dispatch.name());
    let mut define = |name: &str, value: &str| _ = writeln!(text, "#define {name} {value}");
    define("F16_SUMS", if dispatch.f16_sums { "1" } else { "0" });
    dispatch.type_constants().for_each(|(name, value)| define(&name, &format!("{value}u")));
    if let Some(dtype) = dispatch.decoder {
        define("CODES", &format!("codes_{dtype}"));
        define("SCALE", &format!("scale_{dtype}"));
    }
    let pointer =
        |binding: &Binding| format!(", GLOBAL {}u8 *{}", if binding.is_written { "" } else { "const " }, binding.name);
    define("TENSORS", &dispatch.bindings.iter().map(pointer).collect::<String>());

    let views = dispatch.bindings.iter().map(|binding| format!("View {};", binding.name));
    let field = |(name, value): &(String, Number)| match value {
        Number::Count(_) => format!("u32 {name};"),
        Number::Float(_) => format!("float {name};"),
    };
    let count = dispatch.parameters.len();
    let padding = (count..count.next_multiple_of(4)).map(|index| format!("u32 padding{index};"));
    define("FIELDS", &views.chain(dispatch.parameters.iter().map(field)).chain(padding).collect::<Vec<_>>().join(" "));
    text
}

/// The whole program. `prelude` defines what the two dialects spell differently.
pub(crate) fn program(dispatch: &Dispatch, prelude: &str) -> CString {
    let files: String = dispatch.sources.iter().map(|source| source.c).collect();
    CString::new([&header(dispatch), prelude, &files].concat()).expect("kernels are text")
}

/// The value of `p`. Its views hold 64-bit numbers.
pub(crate) fn parameters(dispatch: &Dispatch) -> Vec<u32> {
    dispatch.words(|view| bytemuck::cast(view.map(|bytes| bytes as u64)))
}
