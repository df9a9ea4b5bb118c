//! Buffers, dispatches and read-back for one problem.

use conform_ops::Problem;
use wgpu::{BufferUsages, util::DeviceExt};

use super::{Plan, Vulkan};
use crate::{Launch, Part, Refusal};

/// One buffer that holds a tensor between its guards. Shaders are bound to all of it, so a stray write lands there.
struct Slot {
    buffer: wgpu::Buffer,
    bytes: usize,
    /// What was last written to the word in which the tensor ends, since copies move whole words.
    seam: [u8; 4],
}

pub(super) struct Run<'a> {
    vulkan: &'a Vulkan,
    pipeline: wgpu::ComputePipeline,
    slots: Vec<Slot>,
    bindings: Vec<wgpu::BindGroup>,
    grid: [u32; 2],
    staging: wgpu::Buffer,
}

impl<'a> Run<'a> {
    pub fn new(
        vulkan: &'a Vulkan,
        problem: &Problem,
        pipeline: wgpu::ComputePipeline,
        plan: &Plan,
    ) -> Result<Run<'a>, Refusal> {
        let device = &vulkan.device;
        let buffer = |size, usage| {
            device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
        };
        let filled = |contents, usage| {
            device.create_buffer_init(&wgpu::util::BufferInitDescriptor { label: None, contents, usage })
        };
        let slot = |bytes: usize| {
            let size = Part::After.range(bytes).end.next_multiple_of(4) as u64;
            let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
            Slot { buffer: buffer(size, usage), bytes, seam: [0; 4] }
        };
        let slots: Vec<Slot> = crate::slot_bytes(problem).map(slot).collect();
        let largest = slots.iter().map(|slot| slot.buffer.size()).max().unwrap_or(4);
        let staging = buffer(largest, BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        vulkan.check()?;

        let table = plan.table.as_deref().map(|table| filled(table, BufferUsages::STORAGE));
        let layout = pipeline.get_bind_group_layout(0);
        let mut bindings = Vec::new();
        for parameters in &plan.dispatches {
            let parameters = filled(bytemuck::cast_slice(parameters), BufferUsages::UNIFORM);
            let buffers = [&parameters].into_iter().chain(slots.iter().map(|slot| &slot.buffer)).chain(&table);
            let entries = (0..).zip(buffers);
            let entries: Vec<_> = entries
                .map(|(binding, buffer)| wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() })
                .collect();
            let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &layout, entries: &entries };
            bindings.push(device.create_bind_group(&descriptor));
        }
        vulkan.check()?;
        let width = plan.workgroups.min(device.limits().max_compute_workgroups_per_dimension as usize);
        let grid = [width as u32, plan.workgroups.div_ceil(width) as u32];
        Ok(Run { vulkan, pipeline, slots, bindings, grid, staging })
    }

    fn wait(&self) -> Result<(), Refusal> {
        let waited = self.vulkan.device.poll(wgpu::PollType::wait_indefinitely());
        waited.map_err(|error| Refusal::Failed(error.to_string()))?;
        self.vulkan.check()
    }
}

impl Launch for Run<'_> {
    fn write(&mut self, slot: usize, part: Part, bytes: &[u8]) -> Result<(), Refusal> {
        let slot = &mut self.slots[slot];
        let (start, overhang) = (part.range(slot.bytes).start, slot.bytes % 4);
        let mut words = match part {
            Part::After => [&slot.seam[..overhang], bytes].concat(),
            Part::Tensor if overhang > 0 => [bytes, &slot.seam[overhang..]].concat(),
            _ => bytes.to_vec(),
        };
        words.resize(words.len().next_multiple_of(4), 0);
        match part {
            Part::After => slot.seam.copy_from_slice(&words[..4]),
            Part::Tensor if overhang > 0 => slot.seam.copy_from_slice(&words[words.len() - 4..]),
            _ => {}
        }
        self.vulkan.queue.write_buffer(&slot.buffer, (start - start % 4) as u64, &words);
        self.vulkan.check()
    }

    fn compute(&mut self) -> Result<(), Refusal> {
        for bindings in &self.bindings {
            let mut encoder = self.vulkan.device.create_command_encoder(&Default::default());
            let mut pass = encoder.begin_compute_pass(&Default::default());
            pass.set_pipeline(&self.pipeline);
            pass.set_bind_group(0, bindings, &[]);
            pass.dispatch_workgroups(self.grid[0], self.grid[1], 1);
            drop(pass);
            self.vulkan.queue.submit([encoder.finish()]);
        }
        self.wait()
    }

    fn read(&mut self, slot: usize, part: Part) -> Result<Option<Vec<u8>>, Refusal> {
        let slot = &self.slots[slot];
        let range = part.range(slot.bytes);
        let lead = range.start % 4;
        let size = (lead + range.len()).next_multiple_of(4) as u64;
        let mut encoder = self.vulkan.device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(&slot.buffer, (range.start - lead) as u64, &self.staging, 0, size);
        self.vulkan.queue.submit([encoder.finish()]);
        // If mapping fails, so does taking the mapped range.
        self.staging.map_async(wgpu::MapMode::Read, ..size, |_| {});
        self.wait()?;
        let mapped = self.staging.get_mapped_range(..size).map_err(|error| Refusal::Failed(error.to_string()))?;
        let bytes = mapped[lead..lead + range.len()].to_vec();
        drop(mapped);
        self.staging.unmap();
        Ok(Some(bytes))
    }
}
