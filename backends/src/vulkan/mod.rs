//! Our WGSL kernels, run on Vulkan through wgpu.

mod adapter;
mod memory;
mod program;

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Arc, Mutex},
};

use adapter::Unusable;
pub(crate) use adapter::discover;
use conform_ops::{DType, Layout};
use memory::Pages;
use pollster::block_on;
use program::Program;
use wgpu::util::DeviceExt;

use crate::{
    Refusal,
    gpu::{self, Device, Dispatch, Source, Tensor},
};

/// Lavapipe up to Mesa 22.3 silently ends an invocation's loops after this many iterations in all.
const OLD_LOOP_LIMIT: usize = 65535;

pub(crate) struct Vulkan {
    device: wgpu::Device,
    queue: wgpu::Queue,
    /// The size of the pages that a buffer is made of: a power of two that one binding can hold.
    page_bytes: usize,
    staging: Option<wgpu::Buffer>,
    /// By the text of their declarations.
    programs: HashMap<String, Program>,
    /// Whether the device has [`OLD_LOOP_LIMIT`].
    cuts_loops: bool,
    /// The first error since it was last checked. wgpu reports errors to a callback, and by default panics.
    error: Arc<Mutex<Option<Refusal>>>,
}

pub(crate) struct Bound {
    pipeline: wgpu::ComputePipeline,
    bindings: wgpu::BindGroup,
    grid: [u32; 2],
}

impl Vulkan {
    pub fn open(index: usize) -> Result<Vulkan, Unusable> {
        let adapter = adapter::all().into_iter().nth(index).ok_or(Unusable::Gone(index))?;
        let (required_limits, required_features) = (adapter.limits(), adapter.features() & wgpu::Features::SHADER_F16);
        let largest = required_limits.max_storage_buffer_binding_size.min(required_limits.max_buffer_size);
        let descriptor = wgpu::DeviceDescriptor { required_limits, required_features, ..Default::default() };
        let (device, queue) = block_on(adapter.request_device(&descriptor))?;
        let error = Arc::new(Mutex::new(None));
        let first = Arc::clone(&error);
        device.on_uncaptured_error(Arc::new(move |error| {
            let refusal = match error {
                wgpu::Error::OutOfMemory { .. } => Refusal::Skipped("the device is out of memory".to_owned()),
                other => Refusal::Failed(other.to_string()),
            };
            first.lock().expect("no holder panics").get_or_insert(refusal);
        }));
        let page_bytes = 1 << largest.ilog2().min(30);
        let programs = HashMap::new();
        let mut vulkan = Vulkan { device, queue, page_bytes, staging: None, programs, cuts_loops: false, error };
        vulkan.cuts_loops = !vulkan.finishes_long_loops().map_err(Unusable::ProbeFailed)?;
        Ok(vulkan)
    }

    fn finishes_long_loops(&mut self) -> Result<bool, Refusal> {
        let (memory, wanted) = ([self.allocate(4)?], OLD_LOOP_LIMIT + 2);
        let probe = Source { name: "probe", wgsl: include_str!("probe.wgsl"), c: "" };
        let out = Tensor::new(0, Layout::contiguous(DType::I32, [1; 4]), 0);
        let mut kernel = self.bind(&Dispatch::new(probe, [1; 4]).write("out", out).count("wanted", wanted), &memory)?;
        self.launch(&mut kernel)?;
        Ok(self.read(&memory[0], 0..4)? == (wanted as u32).to_le_bytes())
    }

    fn check(&self) -> Result<(), Refusal> {
        self.error.lock().expect("no holder panics").take().map_or(Ok(()), Err)
    }

    fn submit(&self, record: impl FnOnce(&mut wgpu::CommandEncoder)) -> Result<(), Refusal> {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        record(&mut encoder);
        self.queue.submit([encoder.finish()]);
        self.check()
    }

    fn program(&mut self, dispatch: &Dispatch, pages: &[&[wgpu::Buffer]]) -> Result<Program, Refusal> {
        let header = program::header(dispatch, pages, self.page_bytes);
        if let Some(program) = self.programs.get(&header) {
            return Ok(program.clone());
        }
        let program = Program::compile(&self.device, dispatch, pages, &header);
        self.check().map_err(|error| gpu::rejected(dispatch, &error.to_string()))?;
        self.programs.insert(header, program.clone());
        Ok(program)
    }
}

impl Device for Vulkan {
    type Buffer = Pages;
    type Bound = Bound;

    fn allocate(&mut self, bytes: usize) -> Result<Pages, Refusal> {
        self.allocate_pages(bytes)
    }

    fn write(&mut self, buffer: &Pages, at: usize, bytes: &[u8]) -> Result<(), Refusal> {
        self.write_bytes(buffer, at, bytes)
    }

    fn read(&mut self, buffer: &Pages, range: Range<usize>) -> Result<Vec<u8>, Refusal> {
        self.read_bytes(buffer, range)
    }

    fn copy(&mut self, from: &Pages, to: &Pages, range: Range<usize>) -> Result<(), Refusal> {
        self.copy_bytes(from, to, range)
    }

    fn bind(&mut self, dispatch: &Dispatch, memory: &[Pages]) -> Result<Bound, Refusal> {
        let limits = self.device.limits();
        let pages = dispatch.bindings.iter().map(|binding| memory[binding.tensor.memory].of(&binding.tensor));
        let pages: Vec<&[wgpu::Buffer]> = pages.collect();
        let (count, most) =
            (pages.iter().map(|pages| pages.len()).sum::<usize>(), limits.max_storage_buffers_per_shader_stage);
        if count > most as usize {
            return Err(Refusal::Unsupported(format!("the tensors take {count} bindings and the device has {most}")));
        }
        if self.cuts_loops && dispatch.iterations >= OLD_LOOP_LIMIT {
            let reason = format!("rows this long need more than the {OLD_LOOP_LIMIT} iterations that the driver runs");
            return Err(Refusal::Unsupported(reason));
        }
        let Program { pipeline, layout } = self.program(dispatch, &pages)?;
        let parameters = self.device.create_buffer_init(&wgpu::util::BufferInitDescriptor {
            label: None,
            contents: bytemuck::cast_slice(&program::parameters(dispatch)),
            usage: wgpu::BufferUsages::UNIFORM,
        });
        let entries = (0..).zip([&parameters].into_iter().chain(pages.into_iter().flatten()));
        let entries: Vec<_> = entries
            .map(|(binding, buffer)| wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() })
            .collect();
        let bindings = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &layout,
            entries: &entries,
        });
        let height = dispatch.workgroups().div_ceil(limits.max_compute_workgroups_per_dimension as usize);
        let grid = [dispatch.workgroups().div_ceil(height) as u32, height as u32];
        self.check().map(|()| Bound { pipeline, bindings, grid })
    }

    fn launch(&mut self, kernel: &mut Bound) -> Result<(), Refusal> {
        self.submit(|encoder| {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            pass.set_pipeline(&kernel.pipeline);
            pass.set_bind_group(0, &kernel.bindings, &[]);
            pass.dispatch_workgroups(kernel.grid[0], kernel.grid[1], 1);
        })
    }

    fn finish(&mut self) -> Result<(), Refusal> {
        self.device.poll(wgpu::PollType::wait_indefinitely()).map_err(|error| Refusal::Failed(error.to_string()))?;
        self.check()
    }
}
