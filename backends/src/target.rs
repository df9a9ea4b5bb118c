//! Finding targets and opening them.

use std::{fmt, path::Path, str::FromStr};

use conform_ops::UnknownName;
use serde::{Deserialize, Serialize};

use crate::{Backend, Codec, cpu, ggml, vulkan};

/// Whose kernels: the part of a target's name before the colon.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Family {
    /// Ours, with SIMD intrinsics.
    Cpu,
    /// Ours, in WGSL.
    Vulkan,
    /// A llama.cpp build.
    Ggml,
}

impl Family {
    /// Every family.
    pub const ALL: &[Family] = &[Family::Cpu, Family::Vulkan, Family::Ggml];

    /// Lists the family's targets. `lib` says where a llama.cpp build is. The error says what was looked for.
    ///
    /// Builds share their libraries' names, so one process can load only one.
    pub fn discover(self, lib: Option<&Path>) -> Result<Discovery, String> {
        match self {
            Family::Cpu => Ok(cpu::discover()),
            Family::Vulkan => vulkan::discover(),
            Family::Ggml => ggml::discover(lib.ok_or("give --lib with the folder of a llama.cpp build")?),
        }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Family {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        let found = Self::ALL.iter().find(|family| family.to_string().eq_ignore_ascii_case(name));
        found.copied().ok_or_else(|| UnknownName::new("backend", name, Self::ALL))
    }
}

/// The targets of one family.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Discovery {
    /// At least one.
    pub targets: Vec<Target>,
    /// What a user might expect to be among them and is not, with the reason.
    pub warnings: Vec<String>,
}

/// One device of one backend, with one weight layout and one set of kernels.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Target {
    /// The part of the name after the colon.
    pub device: String,
    /// The hardware, in the driver's words.
    pub description: String,
    /// The driver or library, with its version.
    pub driver: String,
    pub(crate) address: Address,
}

/// What another process needs to open the same target.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Address {
    Cpu(cpu::Level),
    Vulkan(usize),
    Ggml(ggml::Address),
}

impl Target {
    /// Whose kernels these are.
    pub fn family(&self) -> Family {
        match self.address {
            Address::Cpu(_) => Family::Cpu,
            Address::Vulkan(_) => Family::Vulkan,
            Address::Ggml(_) => Family::Ggml,
        }
    }

    /// The full name, such as `ggml:Vulkan0`.
    pub fn name(&self) -> String {
        format!("{}:{}", self.family(), self.device)
    }

    /// Loads the target's library, and no device, for its own types. Our kernels have none.
    pub fn codec(&self) -> Result<Codec, String> {
        match &self.address {
            Address::Ggml(address) => Codec::open(address),
            _ => Err(format!("{} has no types of its own", self.name())),
        }
    }

    /// Opens the device, or says why it cannot be.
    pub fn open(&self) -> Result<Box<dyn Backend>, String> {
        Ok(match &self.address {
            Address::Cpu(level) => Box::new(cpu::Cpu::open(*level)?),
            Address::Vulkan(index) => Box::new(vulkan::Vulkan::open(*index)?),
            Address::Ggml(address) => Box::new(ggml::Ggml::open(address)?),
        })
    }
}
