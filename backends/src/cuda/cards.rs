//! Finding CUDA devices, and describing them.

use cudarc::driver::{
    DriverError,
    result::{self, device},
    sys::{self, CUdevice, CUdevice_attribute::*, CUresult},
};

use super::{blas, error::Unusable, nvrtc::Nvrtc};
use crate::{
    Discovery, Features, Hardware, Target,
    gpu::{self, Arithmetic, Choice, Compute},
    target::Address,
};

/// Starts the driver, and counts its devices.
pub(super) fn count() -> Result<usize, Unusable> {
    // SAFETY: it only tries to load the driver's library. Every other call would panic without it.
    if !unsafe { sys::is_culib_present() } {
        return Err(Unusable::NoDriver);
    }
    match result::init().and_then(|()| device::get_count()) {
        Ok(count @ 1..) => Ok(count as usize),
        Ok(_) | Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => Err(match std::env::var("CUDA_VISIBLE_DEVICES") {
            Ok(visible) => Unusable::NoVisibleCard(visible),
            Err(_) => Unusable::NoCard,
        }),
        Err(DriverError(status)) => Err(Unusable::DriverNotStarted(status)),
    }
}

/// The compute capability, such as 90.
pub(super) fn capability(card: CUdevice) -> Result<i32, DriverError> {
    // SAFETY: the driver gave us the device.
    let part = |attribute| unsafe { device::get_attribute(card, attribute) };
    Ok(10 * part(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? + part(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?)
}

fn targets(index: usize, nvrtc: &Nvrtc) -> Result<Vec<Target>, Unusable> {
    let facts = || {
        let (card, mut version) = (device::get(index as i32)?, 0);
        // SAFETY: the driver gave us the device, and the version is one integer.
        let bytes = unsafe { sys::cuDriverGetVersion(&mut version).result().and_then(|()| device::total_mem(card)) }?;
        Ok((device::get_name(card)?, capability(card)?, bytes, version))
    };
    let (name, capability, bytes, version) = facts().map_err(|DriverError(status)| Unusable::Undescribed(status))?;
    nvrtc.architecture(capability)?;
    let (major, minor) = nvrtc.version;
    let driver = format!("CUDA {}.{}, NVRTC {major}.{minor}", version / 1000, version % 1000 / 10);
    let address = Address::Cuda(Choice { index, arithmetic: Arithmetic::Default });
    let default = Target::new(index.to_string(), format!("{name} (sm_{capability})"), driver, address);
    // Every card that our kernels compile for has all three.
    let features = Some(Features { f16: true, subgroups: true, integer_dot: true });
    let hardware = Hardware { memory_bytes: Some(bytes as u64), features, is_software: false };
    let mut variants = vec![Arithmetic::F16Accumulator];
    if blas::is_present() {
        // Before Ampere, cuBLAS would answer a request for TF32 in f32.
        let computes = [Compute::F32, Compute::Tf32, Compute::F16].into_iter();
        variants.extend(computes.filter(|compute| *compute != Compute::Tf32 || capability >= 80).map(Arithmetic::Blas));
    }
    Ok(gpu::with_variants(Target { hardware, ..default }, index, Address::Cuda, &variants))
}

pub(crate) fn discover() -> Result<Discovery, Unusable> {
    let (count, nvrtc, mut found) = (count()?, Nvrtc::load()?, Discovery::default());
    for index in 0..count {
        match targets(index, &nvrtc) {
            Ok(targets) => found.targets.extend(targets),
            Err(reason) => found.warnings.push(format!("cuda:{index} cannot be used: {reason}")),
        }
    }
    if found.targets.is_empty() {
        return Err(Unusable::NoUsableCard(found.warnings));
    }
    if !blas::is_present() {
        let remedy = "install the CUDA toolkit or PyPI's nvidia-cublas, and put it on the library path";
        found.warnings.push(format!("no cuBLAS variants: libcublas was not found; {remedy}"));
    }
    Ok(found)
}
