//! The `conform` binary.

#[cfg(target_os = "linux")]
#[path = "system/allocator.rs"]
mod allocator;

fn main() -> std::process::ExitCode {
    conform::main()
}
