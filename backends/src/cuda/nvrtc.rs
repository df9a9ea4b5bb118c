//! Compiling kernels with NVRTC, which needs no device.

use std::ffi::{CStr, c_char};

use cudarc::nvrtc::{result, sys};

use super::error::{NotCompiled, Unusable};
use crate::gpu::{Dispatch, c};

/// The first architecture with `dp4a` and f16 arithmetic.
pub(super) const OLDEST: i32 = 61;

/// What to compile for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Architecture {
    /// Machine code, which even a driver older than NVRTC loads.
    Real(i32),
    /// PTX, which the driver translates for a card that NVRTC does not know.
    Virtual(i32),
}

/// The library, found.
pub(super) struct Nvrtc {
    pub version: (i32, i32),
    architectures: Vec<i32>,
}

impl Nvrtc {
    pub fn load() -> Result<Nvrtc, Unusable> {
        let (mut version, mut count) = ((0, 0), 0);
        // SAFETY: the library is looked for before it is called, and each call writes only what it is given room for.
        unsafe {
            if !sys::is_culib_present() {
                return Err(Unusable::NoNvrtc);
            }
            sys::nvrtcVersion(&mut version.0, &mut version.1).result()?;
            if version < (11, 2) {
                return Err(Unusable::OldNvrtc { major: version.0, minor: version.1 });
            }
            sys::nvrtcGetNumSupportedArchs(&mut count).result()?;
            let mut architectures = vec![0; count as usize];
            sys::nvrtcGetSupportedArchs(architectures.as_mut_ptr()).result()?;
            Ok(Nvrtc { version, architectures })
        }
    }

    /// For a card of this compute capability, such as 90.
    pub fn architecture(&self, card: i32) -> Result<Architecture, Unusable> {
        match self.architectures.iter().copied().filter(|known| (OLDEST..=card).contains(known)).max() {
            // Machine code runs on later cards of its own generation.
            Some(known) if known / 10 == card / 10 => Ok(Architecture::Real(known)),
            Some(known) => Ok(Architecture::Virtual(known)),
            None if card < OLDEST => Err(Unusable::OldCard(card)),
            None => Err(Unusable::DroppedCard { major: self.version.0, card }),
        }
    }

    /// An image for `cuModuleLoadData`.
    pub fn compile(&self, dispatch: &Dispatch, architecture: Architecture) -> Result<Vec<c_char>, NotCompiled> {
        let text = c::program(dispatch, include_str!("prelude.cu"));
        let program = result::create_program(&text, Some(c"kernel.cu"))
            .map_err(|status| NotCompiled { status, log: String::new() })?;
        let target = match architecture {
            Architecture::Real(number) => format!("--gpu-architecture=sm_{number}"),
            Architecture::Virtual(number) => format!("--gpu-architecture=compute_{number}"),
        };
        // SAFETY: the program is live until the end of this block, and the image has the size that NVRTC asks for.
        unsafe {
            let compiled = result::compile_program(program, &[target.as_str(), "--disable-warnings"]);
            let image = compiled.and_then(|()| match architecture {
                Architecture::Virtual(_) => result::get_ptx(program),
                Architecture::Real(_) => {
                    let mut size = 0;
                    sys::nvrtcGetCUBINSize(program, &mut size).result()?;
                    let mut image = vec![0; size];
                    sys::nvrtcGetCUBIN(program, image.as_mut_ptr()).result().map(|()| image)
                }
            });
            let image = image.map_err(|status| {
                let log = result::get_program_log(program).unwrap_or_default();
                let log = CStr::from_bytes_until_nul(bytemuck::cast_slice(&log)).unwrap_or_default();
                NotCompiled { status, log: log.to_string_lossy().into_owned() }
            });
            _ = result::destroy_program(program);
            image
        }
    }
}

#[cfg(test)]
mod tests;
