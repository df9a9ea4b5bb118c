//! Says why a library cannot be loaded, where the system's loader would mislead or crash.

use std::{env::consts::ARCH, fs::File, io::Read, path::Path};

use elf::{
    abi,
    endian::AnyEndian,
    file::{FileHeader, parse_ident},
};

/// ELF's numbers for processors, with Rust's names.
const MACHINES: [(u16, &str); 8] = [
    (abi::EM_386, "x86"),
    (abi::EM_PPC64, "powerpc64"),
    (abi::EM_S390, "s390x"),
    (abi::EM_ARM, "arm"),
    (abi::EM_X86_64, "x86_64"),
    (abi::EM_AARCH64, "aarch64"),
    (abi::EM_RISCV, "riscv64"),
    (258, "loongarch64"),
];

#[derive(Debug, thiserror::Error)]
pub(crate) enum Defect {
    #[error("it was built for the wrong architecture: {0}, and this is {ARCH}")]
    Architecture(&'static str),
    #[error("it is cut short, at {size} of {end} bytes")]
    CutShort { size: u64, end: u64 },
}

/// `None` if nothing is wrong with its header, or it is no ELF file.
pub(super) fn defect(path: &Path) -> Option<Defect> {
    let (mut file, mut bytes) = (File::open(path).ok()?, [0; 64]);
    file.read_exact(&mut bytes).ok()?;
    let (ident, tail) = bytes.split_at(abi::EI_NIDENT);
    let header = FileHeader::<AnyEndian>::parse_tail(parse_ident(ident).ok()?, tail).ok()?;
    let machine = MACHINES.iter().find(|(id, _)| *id == header.e_machine).map_or("another processor", |(_, name)| name);
    if machine != ARCH && MACHINES.iter().any(|(_, name)| *name == ARCH) {
        return Some(Defect::Architecture(machine));
    }
    // The table of sections ends a file.
    let end = header.e_shoff.saturating_add(u64::from(header.e_shentsize) * u64::from(header.e_shnum));
    let size = file.metadata().ok()?.len();
    (size < end).then_some(Defect::CutShort { size, end })
}
