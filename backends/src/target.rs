//! Finding targets and opening them.

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use conform_ops::UnknownName;
use serde::{Deserialize, Serialize};

use crate::{
    Backend, Codec, cpu, cuda, ggml,
    gpu::{Choice, Gpu},
    opencl, vulkan,
};

/// Each backend has a type for its errors. This module's callers get their text, which crosses a worker's pipe.
fn in_words(error: impl std::error::Error) -> String {
    error.to_string()
}

/// Whose kernels: the part of a target's name before the colon.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Family {
    /// Ours, with SIMD intrinsics.
    Cpu,
    /// Ours, in WGSL.
    Vulkan,
    /// Ours, in OpenCL C. `sycl` is another name for it.
    OpenCl,
    /// Ours, compiled by NVRTC; and cuBLAS.
    Cuda,
    /// A llama.cpp build.
    Ggml,
}

impl Family {
    /// Every family.
    pub const ALL: &[Family] = &[Family::Cpu, Family::Vulkan, Family::OpenCl, Family::Cuda, Family::Ggml];

    /// Lists the family's targets. `lib` says where a llama.cpp build is. The error says what was looked for.
    ///
    /// Builds share their libraries' names, so one process can load only one.
    pub fn discover(self, lib: Option<&Path>) -> Result<Discovery, String> {
        match self {
            Family::Cpu => Ok(cpu::discover()),
            Family::Vulkan => vulkan::discover().map_err(in_words),
            Family::OpenCl => opencl::discover().map_err(in_words),
            Family::Cuda => cuda::discover().map_err(in_words),
            Family::Ggml => ggml::discover(lib).map_err(in_words),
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
        if name.eq_ignore_ascii_case("sycl") {
            return Ok(Family::OpenCl);
        }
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
    /// The llama.cpp build that holds them, if any.
    pub library: Option<Library>,
}

/// A llama.cpp build.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Library {
    /// ggml's version, which builds before July 2025 do not give.
    pub version: Option<String>,
    /// Its commit, if it was built from a repository.
    pub commit: Option<String>,
    /// Its shared libraries.
    pub files: Vec<PathBuf>,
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
    /// What the device has.
    pub hardware: Hardware,
    /// Whether it is our kernels in another arithmetic. Its device is then the default target's, a dash and a name.
    pub is_variant: bool,
    /// What a llama.cpp backend says that it was built with: names and values.
    pub build_features: Vec<(String, String)>,
    pub(crate) address: Address,
}

/// What a device has, as far as its driver tells.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Hardware {
    /// The size of its memory.
    pub memory_bytes: Option<u64>,
    /// Known for our GPU backends.
    pub features: Option<Features>,
    /// Whether a GPU's API is served by the processor.
    pub is_software: bool,
}

/// What GPU kernels may make use of.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Features {
    /// Arithmetic in f16.
    pub f16: bool,
    /// Operations across a subgroup or warp.
    pub subgroups: bool,
    /// Dot products of packed bytes.
    pub integer_dot: bool,
}

/// What another process needs to open the same target.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Address {
    Cpu(cpu::Level),
    Planted(usize),
    Vulkan(Choice),
    OpenCl(Choice),
    Cuda(Choice),
    Ggml(Box<ggml::Address>),
}

impl Target {
    pub(crate) fn new(device: String, description: String, driver: String, address: Address) -> Target {
        Target {
            device,
            description,
            driver,
            hardware: Hardware::default(),
            is_variant: false,
            build_features: Vec::new(),
            address,
        }
    }

    /// Whose kernels these are.
    pub fn family(&self) -> Family {
        match self.address {
            Address::Cpu(_) | Address::Planted(_) => Family::Cpu,
            Address::Vulkan(_) => Family::Vulkan,
            Address::OpenCl(_) => Family::OpenCl,
            Address::Cuda(_) => Family::Cuda,
            Address::Ggml(_) => Family::Ggml,
        }
    }

    /// The full name, such as `ggml:Vulkan0`.
    pub fn name(&self) -> String {
        format!("{}:{}", self.family(), self.device)
    }

    /// The devices of one of ggml's RPC servers, as `HOST:PORT`, reached through the build in `lib`. This waits for as
    /// long as the server has another client, and ggml aborts if there is no server.
    pub fn behind_server(lib: &Path, server: &str) -> Result<Vec<Target>, String> {
        ggml::discover_remote(lib, server).map_err(in_words)
    }

    /// The RPC server that the device is behind, if any.
    pub fn server(&self) -> Option<&str> {
        match &self.address {
            Address::Ggml(address) => address.server.as_deref(),
            _ => None,
        }
    }

    /// Why it declines a case, if that can be said without opening it.
    #[doc(hidden)]
    pub fn declines(&self, case: &conform_ops::Case) -> Option<crate::Refusal> {
        crate::refuse_what_we_lack(case)
            .err()
            .filter(|_| self.family() != Family::Ggml && !case.op().is_of_every_backend())
    }

    /// Loads the target's library, and no device, for its own types. Our kernels have none.
    pub fn codec(&self) -> Result<Codec, String> {
        match &self.address {
            Address::Ggml(address) => Codec::open(address).map_err(in_words),
            _ => Err(format!("{} has no types of its own", self.name())),
        }
    }

    /// Opens the device, or says why it cannot be.
    pub fn open(&self) -> Result<Box<dyn Backend>, String> {
        Ok(match &self.address {
            Address::Cpu(level) => Box::new(cpu::Cpu::open(*level).map_err(in_words)?),
            Address::Planted(index) => Box::new(cpu::Changed::open(*index).map_err(in_words)?),
            &Address::Vulkan(choice) => {
                Box::new(Gpu::new(vulkan::Vulkan::open(choice.index).map_err(in_words)?, choice))
            }
            &Address::OpenCl(choice) => {
                Box::new(Gpu::new(opencl::OpenCl::open(choice.index).map_err(in_words)?, choice))
            }
            &Address::Cuda(choice) => Box::new(Gpu::new(cuda::Cuda::open(choice).map_err(in_words)?, choice)),
            Address::Ggml(address) => Box::new(ggml::Ggml::open(address).map_err(in_words)?),
        })
    }
}
