//! Finding OpenCL devices, and describing them.

use ocl::core::{self, DeviceId, DeviceInfo, DeviceInfoResult, DeviceType, PlatformId, PlatformInfo};

use super::loader;
use crate::{
    Discovery, Features, Hardware, Refusal, Target,
    gpu::{self, Arithmetic, Choice},
    target::Address,
};

const REMEDY: &str = "install your GPU's OpenCL driver, or PoCL";

/// Why OpenCL, or one of its devices, cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unusable {
    #[error("the OpenCL loader {} was not found; {REMEDY}", loader::NAME)]
    NoLoader,
    #[error("the OpenCL loader found no device; {REMEDY}")]
    NoDevice,
    #[error("the OpenCL loader found no device through OCL_ICD_VENDORS={0}")]
    NoChosenDevice(String),
    #[error(transparent)]
    Unlisted(#[from] core::Error),
    #[error("OpenCL device {0} is gone")]
    Gone(usize),
    #[error(transparent)]
    NotOpened(Refusal),
}

/// Every device of every platform.
pub(super) fn all() -> Result<Vec<(PlatformId, DeviceId)>, Unusable> {
    let no_device = || match std::env::var("OCL_ICD_VENDORS") {
        Ok(folder) => Unusable::NoChosenDevice(folder),
        Err(_) => Unusable::NoDevice,
    };
    match loader::platforms() {
        None => return Err(Unusable::NoLoader),
        Some(0) => return Err(no_device()),
        Some(_) => {}
    }
    // A platform without devices answers with an error.
    let devices = |platform: PlatformId| {
        let found = core::get_device_ids(platform, Some(DeviceType::ALL), None).unwrap_or_default();
        found.into_iter().map(move |device| (platform, device))
    };
    let found: Vec<_> = core::get_platform_ids()?.into_iter().flat_map(devices).collect();
    if found.is_empty() { Err(no_device()) } else { Ok(found) }
}

/// One of the two facts that are sizes in bytes.
pub(super) fn bytes(device: DeviceId, fact: DeviceInfo) -> Option<u64> {
    match core::get_device_info(device, fact).ok()? {
        DeviceInfoResult::GlobalMemSize(bytes) | DeviceInfoResult::MaxMemAllocSize(bytes) => Some(bytes),
        _ => None,
    }
}

fn targets((index, (platform, device)): (usize, (PlatformId, DeviceId))) -> Vec<Target> {
    let text = |fact| core::get_device_info(device, fact).map(|value| value.to_string()).unwrap_or_default();
    let extensions = text(DeviceInfo::Extensions);
    let has = |names: &[&str]| extensions.split_whitespace().any(|extension| names.contains(&extension));
    let kind = core::get_device_info(device, DeviceInfo::Type);
    let hardware = Hardware {
        memory_bytes: bytes(device, DeviceInfo::GlobalMemSize),
        features: Some(Features {
            f16: has(&["cl_khr_fp16"]),
            subgroups: has(&["cl_khr_subgroups", "cl_intel_subgroups"]),
            integer_dot: has(&["cl_khr_integer_dot_product"]),
        }),
        is_software: matches!(kind, Ok(DeviceInfoResult::Type(kind)) if kind.contains(DeviceType::CPU)),
    };
    let platform = core::get_platform_info(platform, PlatformInfo::Name).map(|name| name.to_string());
    let driver = format!("{} {}", platform.unwrap_or_default().trim(), text(DeviceInfo::DriverVersion).trim());
    let address = Address::OpenCl(Choice { index, arithmetic: Arithmetic::Default });
    let default = Target::new(index.to_string(), text(DeviceInfo::Name).trim().to_owned(), driver, address);
    gpu::with_variants(Target { hardware, ..default }, index, Address::OpenCl, &[Arithmetic::F16Accumulator])
}

pub(crate) fn discover() -> Result<Discovery, Unusable> {
    Ok(Discovery {
        targets: all()?.into_iter().enumerate().flat_map(targets).collect(),
        warnings: Vec::new(),
        library: None,
    })
}
