//! Our WGSL kernels, run on Vulkan through wgpu.

mod gdn;
mod launch;
mod mul_mat;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use conform_ops::{Layout, Problem};
use pollster::block_on;

use crate::{Backend, Discovery, GUARD_BYTES, Kernel, Launch, Refusal, Target, target::Address};

/// Invocations in a workgroup; `common.wgsl` has the same number.
const WORKGROUP: usize = 64;

/// Old lavapipe drivers silently end an invocation's loops after 65535 iterations in all, and desktop drivers reset
/// a device that stays in one dispatch for long. Kernels split their work into dispatches of at most this many.
const MAX_ITERATIONS: usize = 1 << 15;

/// How an op's module wants a problem computed.
///
/// The shader's bindings are its parameters (0), the slots in order, and then `table` if there is one.
struct Plan {
    /// Follows `common.wgsl`. It is also the key under which the pipeline is kept.
    source: String,
    table: Option<Vec<u8>>,
    workgroups: usize,
    /// The parameters of each dispatch.
    dispatches: Vec<Vec<u32>>,
}

/// A tensor's strides in dimensions 1 to 3 and its first byte within its slot: a `vec4<u32>` for `row_start`.
fn placement(layout: &Layout) -> [usize; 4] {
    [layout.strides[1], layout.strides[2], layout.strides[3], GUARD_BYTES + layout.offset]
}

fn words(vectors: &[[usize; 4]]) -> Vec<u32> {
    vectors.as_flattened().iter().map(|&value| value as u32).collect()
}

fn adapters() -> Vec<wgpu::Adapter> {
    let backends = wgpu::Backends::VULKAN;
    // A device that has not passed the conformance tests is all the more worth testing.
    let flags = wgpu::InstanceFlags::ALLOW_UNDERLYING_NONCOMPLIANT_ADAPTER;
    let descriptor =
        wgpu::InstanceDescriptor { backends, flags, ..wgpu::InstanceDescriptor::new_without_display_handle() };
    block_on(wgpu::Instance::new(descriptor).enumerate_adapters(backends))
}

pub(crate) fn discover() -> Result<Discovery, String> {
    let target = |(index, adapter): (usize, &wgpu::Adapter)| {
        let info = adapter.get_info();
        let software = if info.device_type == wgpu::DeviceType::Cpu { ", a software renderer" } else { "" };
        Target {
            device: index.to_string(),
            description: format!("{}{software}", info.name),
            driver: format!("{} {}", info.driver, info.driver_info),
            address: Address::Vulkan(index),
        }
    };
    let targets: Vec<Target> = adapters().iter().enumerate().map(target).collect();
    if targets.is_empty() { Err(why_absent()) } else { Ok(Discovery { targets, warnings: Vec::new() }) }
}

fn why_absent() -> String {
    let loader = match std::env::consts::OS {
        "windows" => "vulkan-1.dll",
        "macos" => "libvulkan.dylib",
        _ => "libvulkan.so.1",
    };
    // SAFETY: wgpu has just tried to load the same system library.
    if unsafe { libloading::Library::new(loader) }.is_err() {
        return format!("the Vulkan loader {loader} was not found; install it with your GPU's Vulkan driver");
    }
    let chosen =
        ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"].into_iter().find_map(|name| Some((name, std::env::var(name).ok()?)));
    match chosen {
        Some((name, files)) => format!("the Vulkan loader found no device through {name}={files}"),
        None => "the Vulkan loader found no device; install your GPU's Vulkan driver, or lavapipe".to_owned(),
    }
}

pub(crate) struct Vulkan {
    device: wgpu::Device,
    queue: wgpu::Queue,
    pipelines: HashMap<String, wgpu::ComputePipeline>,
    /// The first error since it was last checked. wgpu reports errors to a callback, and by default panics.
    error: Arc<Mutex<Option<Refusal>>>,
}

impl Vulkan {
    pub fn open(index: usize) -> Result<Vulkan, String> {
        let adapter = adapters().into_iter().nth(index).ok_or_else(|| format!("Vulkan device {index} is gone"))?;
        let descriptor = wgpu::DeviceDescriptor { required_limits: adapter.limits(), ..Default::default() };
        let (device, queue) = block_on(adapter.request_device(&descriptor)).map_err(|error| error.to_string())?;
        let error = Arc::new(Mutex::new(None));
        let first = Arc::clone(&error);
        device.on_uncaptured_error(Arc::new(move |error| {
            let refusal = match error {
                wgpu::Error::OutOfMemory { .. } => Refusal::Skipped("the device is out of memory".to_owned()),
                other => Refusal::Failed(other.to_string()),
            };
            first.lock().expect("no holder panics").get_or_insert(refusal);
        }));
        Ok(Vulkan { device, queue, pipelines: HashMap::new(), error })
    }

    fn check(&self) -> Result<(), Refusal> {
        self.error.lock().expect("no holder panics").take().map_or(Ok(()), Err)
    }

    fn pipeline(&mut self, source: &str) -> Result<wgpu::ComputePipeline, Refusal> {
        if let Some(pipeline) = self.pipelines.get(source) {
            return Ok(pipeline.clone());
        }
        let text = [include_str!("shaders/common.wgsl"), source].concat();
        let descriptor = wgpu::ShaderModuleDescriptor { label: None, source: wgpu::ShaderSource::Wgsl(text.into()) };
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &self.device.create_shader_module(descriptor),
            entry_point: Some("main"),
            compilation_options: Default::default(),
            cache: None,
        });
        self.check()?;
        self.pipelines.insert(source.to_owned(), pipeline.clone());
        Ok(pipeline)
    }
}

impl Backend for Vulkan {
    fn prepare<'a>(&'a mut self, problem: &'a Problem) -> Result<Box<dyn Launch + 'a>, Refusal> {
        let limits = self.device.limits();
        // The kernels address bytes with 32 bits.
        let limit = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 31) as usize;
        if let Some(bytes) = crate::slot_bytes(problem).find(|bytes| bytes + 2 * GUARD_BYTES + 4 > limit) {
            return Err(Refusal::Unsupported(format!("a tensor takes {bytes} bytes and a binding holds {limit}")));
        }
        let plan = match Kernel::of(problem)? {
            Kernel::MulMat => mul_mat::plan(problem),
            Kernel::Gdn => gdn::plan(problem),
        };
        let pipeline = self.pipeline(&plan.source)?;
        Ok(Box::new(launch::Run::new(self, problem, pipeline, &plan)?))
    }
}
