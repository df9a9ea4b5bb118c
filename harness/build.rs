//! Compiles the tap, the library that `trace` and `diagnose` load into a program, so that the one binary can hold it.
//!
//! Cargo cannot have one target depend on another's shared library. On Linux and macOS the tap needs no crate, so rustc
//! alone builds it. On Windows a second cargo does, from the crates that the first has fetched.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::Command,
};

const WINDOWS_MANIFEST: &str = r#"
[package]
name = "conform-tap"
edition = "2024"

[workspace]

[lib]
path = SOURCE
crate-type = ["cdylib"]

[dependencies]
minhook = "0.9"
windows-sys = { version = "0.61", features = [
    "Win32_Security", "Win32_Storage_FileSystem", "Win32_System_Diagnostics_Debug", "Win32_System_LibraryLoader",
    "Win32_System_Memory", "Win32_System_ProcessStatus", "Win32_System_SystemServices", "Win32_System_Threading",
] }

[profile.release]
opt-level = 2
panic = "abort"
strip = true
"#;

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

fn run(command: &mut Command) -> io::Result<()> {
    if command.status()?.success() { Ok(()) } else { Err(io::Error::other("the tap did not build")) }
}

fn with_rustc(library: &Path, options: &[&str]) -> io::Result<()> {
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["tap/lib.rs", "--crate-name=conform_tap", "--crate-type=cdylib", "--edition=2024"]);
    rustc.args(["--target", &variable("TARGET"), "-Copt-level=2", "-Cpanic=abort", "-Cstrip=symbols"]).args(options);
    run(rustc.args(env::var("RUSTC_LINKER").ok().map(|linker| format!("-Clinker={linker}"))).arg("-o").arg(library))
}

fn with_cargo(library: &Path) -> io::Result<()> {
    let (folder, target) = (library.with_file_name("t"), variable("TARGET"));
    fs::create_dir_all(&folder)?;
    let source = format!("{:?}", std::path::absolute("tap/lib.rs")?);
    fs::write(folder.join("Cargo.toml"), WINDOWS_MANIFEST.replace("SOURCE", &source))?;
    let mut cargo = Command::new(variable("CARGO"));
    // Under the linter, the second cargo lints the tap.
    cargo.args(["build", "--quiet", "--offline", "--release", "--target", &target, "--target-dir"]).arg(&folder);
    run(cargo.arg("--manifest-path").arg(folder.join("Cargo.toml")))?;
    fs::copy(folder.join(target).join("release/conform_tap.dll"), library).map(drop)
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=tap");
    let library = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join("tap");
    let [system, abi, processor] = ["OS", "ENV", "ARCH"].map(|name| variable(&format!("CARGO_CFG_TARGET_{name}")));
    match (system.as_str(), abi.as_str(), processor.as_str()) {
        ("linux", "gnu", _) => with_rustc(&library, &[]),
        // The program brings the functions that are hooked.
        ("macos", ..) => with_rustc(&library, &["-Clink-args=-undefined dynamic_lookup"]),
        ("windows", _, "x86_64") => with_cargo(&library),
        _ => fs::write(library, ""),
    }
}
