//! Buffers of any size, made of pages that each fit a binding. wgpu moves only whole words.

use std::ops::Range;

use wgpu::BufferUsages;

use super::Vulkan;
use crate::{
    Refusal,
    gpu::{Device, Tensor},
};

/// Kernels count words with 32 bits.
const MAX_BYTES: u64 = 4 << 32;

pub(crate) struct Pages(Vec<wgpu::Buffer>);

impl Pages {
    /// Those that a kernel needs for a tensor. One that it does not read still needs a binding.
    pub(super) fn of(&self, tensor: &Tensor) -> &[wgpu::Buffer] {
        if tensor.shape[0] == 0 { &self.0[..1] } else { &self.0 }
    }
}

impl Vulkan {
    fn buffer(&self, bytes: usize, usage: BufferUsages) -> wgpu::Buffer {
        let descriptor = wgpu::BufferDescriptor { label: None, size: bytes as u64, usage, mapped_at_creation: false };
        self.device.create_buffer(&descriptor)
    }

    /// The part of a range in each page that it meets: the page, where the part starts in it, and the part.
    fn by_page(&self, range: Range<usize>) -> impl Iterator<Item = (usize, u64, Range<usize>)> + use<> {
        let size = self.page_bytes;
        let part = move |page: usize| range.start.max(page * size)..range.end.min((page + 1) * size);
        let parts = (range.start / size..range.end.div_ceil(size)).map(part).filter(|part| !part.is_empty());
        parts.map(move |part| (part.start / size, (part.start % size) as u64, part))
    }

    pub(super) fn allocate_pages(&mut self, bytes: usize) -> Result<Pages, Refusal> {
        if bytes as u64 > MAX_BYTES {
            return Err(Refusal::Unsupported(format!(
                "a tensor takes {bytes} bytes and our WGSL kernels reach 16 GiB"
            )));
        }
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let pages =
            self.by_page(0..bytes.next_multiple_of(4)).map(|(_, _, part)| self.buffer(part.len(), usage)).collect();
        self.check().map(|()| Pages(pages))
    }

    pub(super) fn write_bytes(&mut self, pages: &Pages, at: usize, bytes: &[u8]) -> Result<(), Refusal> {
        let end = at + bytes.len();
        let words = at - at % 4..end.next_multiple_of(4);
        if words != (at..end) {
            let (before, after) = (self.read_bytes(pages, words.start..at)?, self.read_bytes(pages, end..words.end)?);
            return self.write_bytes(pages, words.start, &[&before, bytes, &after].concat());
        }
        for (page, offset, part) in self.by_page(words) {
            self.queue.write_buffer(&pages.0[page], offset, &bytes[part.start - at..part.end - at]);
        }
        self.check()
    }

    pub(super) fn read_bytes(&mut self, pages: &Pages, range: Range<usize>) -> Result<Vec<u8>, Refusal> {
        let mut bytes = Vec::with_capacity(range.len());
        if range.is_empty() {
            return Ok(bytes);
        }
        for (page, offset, part) in self.by_page(range.start - range.start % 4..range.end.next_multiple_of(4)) {
            let size = part.len() as u64;
            let staging = self.staging.take().filter(|staging| staging.size() >= size);
            let staging =
                staging.unwrap_or_else(|| self.buffer(part.len(), BufferUsages::MAP_READ | BufferUsages::COPY_DST));
            self.submit(|encoder| encoder.copy_buffer_to_buffer(&pages.0[page], offset, &staging, 0, size))?;
            // If mapping fails, so does taking the mapped range.
            staging.map_async(wgpu::MapMode::Read, ..size, |_| {});
            self.finish()?;
            let mapped = staging.get_mapped_range(..size).map_err(|error| Refusal::Failed(error.to_string()))?;
            bytes.extend_from_slice(
                &mapped[range.start.saturating_sub(part.start)..range.end.min(part.end) - part.start],
            );
            drop(mapped);
            staging.unmap();
            self.staging = Some(staging);
        }
        Ok(bytes)
    }

    pub(super) fn copy_bytes(&mut self, from: &Pages, to: &Pages, range: Range<usize>) -> Result<(), Refusal> {
        let whole = range.end - range.end % 4;
        for (page, offset, part) in self.by_page(range.start..whole) {
            let size = part.len() as u64;
            self.submit(|encoder| encoder.copy_buffer_to_buffer(&from.0[page], offset, &to.0[page], offset, size))?;
        }
        match self.read_bytes(from, whole..range.end)? {
            tail if tail.is_empty() => Ok(()),
            tail => self.write_bytes(to, whole, &tail),
        }
    }
}
