//! Lets the `ocl` crate link on a machine that has no OpenCL.
//!
//! It asks the linker for a library named OpenCL. This gives it an empty one; `src/opencl/loader.rs` has the symbols.

use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    for name in ["libOpenCL.a", "OpenCL.lib"] {
        fs::write(folder.join(name), "!<arch>\n")?;
    }
    println!("cargo::rustc-link-search=native={}", folder.display());
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
