//! Compiles the tap, the library that `conform trace` preloads, so that the one binary can hold it.
//!
//! Cargo cannot have one target depend on another's shared library. The tap needs no crate, so rustc alone builds it.

use std::{env, fs, io, path::PathBuf, process::Command};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=tap");
    let variable = |name: &str| env::var(name).unwrap_or_default();
    let library = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join("tap.so");
    if (variable("CARGO_CFG_TARGET_OS"), variable("CARGO_CFG_TARGET_ENV")) != ("linux".to_owned(), "gnu".to_owned()) {
        return fs::write(library, "");
    }
    let mut rustc = Command::new(env::var_os("RUSTC").expect("cargo sets it"));
    rustc.args([
        "tap/lib.rs",
        "--crate-name=conform_tap",
        "--crate-type=cdylib",
        "--edition=2024",
        "--target",
        &variable("TARGET"),
    ]);
    rustc.args(["-Copt-level=2", "-Cpanic=abort", "-Cstrip=symbols", "-o"]).arg(library);
    rustc.args(env::var("RUSTC_LINKER").ok().map(|linker| format!("-Clinker={linker}")));
    if rustc.status()?.success() { Ok(()) } else { Err(io::Error::other("rustc could not build the tap")) }
}
