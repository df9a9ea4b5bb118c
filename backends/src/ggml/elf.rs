//! Says why a library cannot be loaded, where the system's loader would mislead or crash.

use std::{env::consts::ARCH, fs::File, io::Read, path::Path};

/// ELF's numbers for processors, with Rust's names.
const MACHINES: [(u64, &str); 8] = [
    (3, "x86"),
    (21, "powerpc64"),
    (22, "s390x"),
    (40, "arm"),
    (62, "x86_64"),
    (183, "aarch64"),
    (243, "riscv64"),
    (258, "loongarch64"),
];

/// `None` if nothing is wrong with its header, or it is no little-endian ELF file.
pub(super) fn defect(path: &Path) -> Option<String> {
    let (mut file, mut header) = (File::open(path).ok()?, [0; 64]);
    file.read_exact(&mut header).ok().filter(|()| header.starts_with(b"\x7FELF") && header[5] == 1)?;
    let number =
        |at: usize, len: usize| header[at..at + len].iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
    let machine = MACHINES.iter().find(|(id, _)| *id == number(18, 2)).map_or("another processor", |(_, name)| name);
    if machine != ARCH && MACHINES.iter().any(|(_, name)| *name == ARCH) {
        return Some(format!("it was built for the wrong architecture: {machine}, and this is {ARCH}"));
    }
    // The table of sections ends a 64-bit file.
    let (size, end) = (file.metadata().ok()?.len(), number(40, 8).saturating_add(number(58, 2) * number(60, 2)));
    (header[4] == 2 && size < end).then(|| format!("it is cut short, at {size} of {end} bytes"))
}
