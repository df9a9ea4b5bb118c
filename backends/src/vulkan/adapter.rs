//! Finding Vulkan devices, and describing them.

use pollster::block_on;
use wgpu::hal::api;

use crate::{
    Discovery, Features, Hardware, Refusal, Target,
    gpu::{self, Arithmetic, Choice},
    target::Address,
};

/// Why Vulkan, or one of its devices, cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unusable {
    #[error("the Vulkan loader {0} was not found; install it with your GPU's Vulkan driver")]
    NoLoader(&'static str),
    #[error("the Vulkan loader found no device; install your GPU's Vulkan driver, or lavapipe")]
    NoDevice,
    #[error("the Vulkan loader found no device through {variable}={files}")]
    NoChosenDevice { variable: &'static str, files: String },
    #[error("Vulkan device {0} is gone")]
    Gone(usize),
    #[error(transparent)]
    NotOpened(#[from] wgpu::RequestDeviceError),
    #[error(transparent)]
    ProbeFailed(Refusal),
}

pub(super) fn all() -> Vec<wgpu::Adapter> {
    let backends = wgpu::Backends::VULKAN;
    // A device that has not passed the conformance tests is all the more worth testing.
    let flags = wgpu::InstanceFlags::ALLOW_UNDERLYING_NONCOMPLIANT_ADAPTER;
    let descriptor =
        wgpu::InstanceDescriptor { backends, flags, ..wgpu::InstanceDescriptor::new_without_display_handle() };
    block_on(wgpu::Instance::new(descriptor).enumerate_adapters(backends))
}

/// The size of the largest heap on the device, and whether it has integer dots. wgpu itself tells neither.
fn native_facts(adapter: &wgpu::Adapter) -> Option<(u64, bool)> {
    const DEVICE_LOCAL: u32 = 1;
    const VULKAN_1_3: u32 = 1 << 22 | 3 << 12;
    // SAFETY: the adapter is only asked about itself.
    let (native, memory) = unsafe {
        let native = adapter.as_hal::<api::Vulkan>()?;
        let memory =
            native.shared_instance().raw_instance().get_physical_device_memory_properties(native.raw_physical_device());
        (native, memory)
    };
    let heaps = memory.memory_heaps_as_slice().iter().filter(|heap| heap.flags.as_raw() & DEVICE_LOCAL != 0);
    let device = native.physical_device_capabilities();
    let has_dots = device.properties().api_version >= VULKAN_1_3
        || device.supports_extension(c"VK_KHR_shader_integer_dot_product");
    Some((heaps.map(|heap| heap.size).max()?, has_dots))
}

pub(crate) fn discover() -> Result<Discovery, Unusable> {
    let targets = |(index, adapter): (usize, &wgpu::Adapter)| {
        let (info, native) = (adapter.get_info(), native_facts(adapter));
        let features = Features {
            f16: adapter.features().contains(wgpu::Features::SHADER_F16),
            subgroups: adapter.features().contains(wgpu::Features::SUBGROUP),
            integer_dot: native.is_some_and(|(_, has_dots)| has_dots),
        };
        let hardware = Hardware {
            memory_bytes: native.map(|(bytes, _)| bytes),
            features: Some(features),
            is_software: info.device_type == wgpu::DeviceType::Cpu,
        };
        let address = Address::Vulkan(Choice { index, arithmetic: Arithmetic::Default });
        let driver = format!("{} {}", info.driver, info.driver_info);
        let default = Target { hardware, ..Target::new(index.to_string(), info.name, driver, address) };
        gpu::with_variants(
            default,
            index,
            Address::Vulkan,
            if features.f16 { &[Arithmetic::F16Accumulator] } else { &[] },
        )
    };
    let targets: Vec<Target> = all().iter().enumerate().flat_map(targets).collect();
    if targets.is_empty() { Err(why_absent()) } else { Ok(Discovery { targets, warnings: Vec::new(), library: None }) }
}

fn why_absent() -> Unusable {
    let loader = match std::env::consts::OS {
        "windows" => "vulkan-1.dll",
        "macos" => "libvulkan.dylib",
        _ => "libvulkan.so.1",
    };
    // SAFETY: wgpu has just tried to load the same system library.
    if unsafe { libloading::Library::new(loader) }.is_err() {
        return Unusable::NoLoader(loader);
    }
    let chosen =
        ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"].into_iter().find_map(|name| Some((name, std::env::var(name).ok()?)));
    match chosen {
        Some((variable, files)) => Unusable::NoChosenDevice { variable, files },
        None => Unusable::NoDevice,
    }
}
