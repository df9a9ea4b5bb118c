//! Gives a problem's tensors memory between guard zones.
//!
//! Each slot is a buffer of its own. A second tensor, the frame, covers the whole buffer: guards are written and read
//! through it, so they touch the tensor with no alignment gap for a small overrun to hide in.

use std::ops::Range;

use conform_ops::{DType, Output};

use super::{
    api::{Api, Handle, Tensor, USAGE_WEIGHTS, status},
    context::Context,
};
use crate::{GUARD_BYTES, Part, Pieces, Refusal};

/// How the bytes of a problem's tensor lie in the tensor that a build wants. Converting on the host, and not with
/// more nodes, keeps other kernels out of the result.
pub(super) struct Mapping {
    /// Each piece's start in the problem's bytes and in the build's.
    pub pieces: Vec<(usize, usize)>,
    pub piece_bytes: usize,
    /// Repeated through the rest of the build's tensor.
    pub filler: Vec<u8>,
}

impl Mapping {
    pub fn new(piece_bytes: usize, pieces: impl Iterator<Item = (usize, usize)>) -> Mapping {
        Mapping { pieces: pieces.collect(), piece_bytes, filler: Output::POISON.to_le_bytes().into() }
    }

    /// The build's tensor, which has this size.
    pub fn image(&self, bytes: &[u8], size: usize) -> Vec<u8> {
        let mut image: Vec<u8> = self.filler.iter().copied().cycle().take(size).collect();
        for &(from, to) in &self.pieces {
            image[to..][..self.piece_bytes].copy_from_slice(&bytes[from..][..self.piece_bytes]);
        }
        image
    }

    /// For a tensor that takes nothing from the problem.
    pub fn constant(bytes: Vec<u8>) -> Mapping {
        Mapping { pieces: Vec::new(), piece_bytes: 0, filler: bytes }
    }
}

/// What a slot holds, which decides how it is placed.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    pub buffer_type: Handle,
    pub is_weight: bool,
    pub is_quantized: bool,
    /// Whether the buffer type keeps weights in a layout of its own, which can only be written, and only whole.
    pub is_repacked: bool,
}

impl Placement {
    pub fn plain(buffer_type: Handle) -> Placement {
        Placement { buffer_type, is_weight: false, is_quantized: false, is_repacked: false }
    }
}

#[derive(Clone, Copy)]
struct Slot {
    tensor: Tensor,
    bytes: usize,
    frame: Option<Tensor>,
    /// The tensor with the zero padding that ggml adds to quantized rows. Kernels rely on that, so it is left alone.
    padded_bytes: usize,
    /// Whether it cannot be compared with what was written: SYCL, for one, rewrites weights in place on first use.
    is_private: bool,
}

pub(super) struct Memory {
    api: &'static Api,
    slots: Vec<Slot>,
    buffers: Vec<Handle>,
    pub graph: Context,
}

// In the unsafe blocks below, every tensor belongs to `graph`, every buffer is in `buffers`, and both outlive them.
impl Memory {
    pub fn new(graph: Context) -> Memory {
        Memory { api: &graph.build.api, slots: Vec::new(), buffers: Vec::new(), graph }
    }

    pub fn allocate(&mut self, buffer_type: Handle, bytes: usize) -> Result<Handle, Refusal> {
        // SAFETY: the buffer type is one of the build's.
        let buffer = unsafe {
            let fits = bytes <= (self.api.backend_buft_get_max_size)(buffer_type);
            if fits { (self.api.backend_buft_alloc_buffer)(buffer_type, bytes) } else { std::ptr::null_mut() }
        };
        if buffer.is_null() {
            return Err(Refusal::Skipped(format!("the device could not allocate {bytes} bytes")));
        }
        self.buffers.push(buffer);
        Ok(buffer)
    }

    /// Makes a tensor the next slot, and gives its number.
    pub fn place(&mut self, tensor: Tensor, placement: Placement) -> Result<usize, Refusal> {
        let (api, Placement { buffer_type, is_weight, is_quantized, is_repacked }) = (self.api, placement);
        // SAFETY: see above. Both addresses are aligned and leave room for their tensors in the buffer.
        unsafe {
            let (bytes, padded_bytes) = ((api.nbytes)(tensor), (api.backend_buft_get_alloc_size)(buffer_type, tensor));
            let size = Part::After.range(padded_bytes).end.next_multiple_of(GUARD_BYTES);
            let buffer = self.allocate(buffer_type, size)?;
            if is_weight {
                (api.backend_buffer_set_usage)(buffer, USAGE_WEIGHTS);
            }
            let base = (api.backend_buffer_get_base)(buffer);
            let mut frame = None;
            if !is_repacked {
                let tensor = *frame.insert(self.graph.tensor(DType::F32, [size / 4, 1, 1, 1])?);
                status((api.backend_tensor_alloc)(buffer, tensor, base))?;
            }
            status((api.backend_tensor_alloc)(buffer, tensor, base.wrapping_byte_add(GUARD_BYTES)))?;
            let slot = self.slots.len();
            let is_remapped_input = slot < self.graph.inputs.len() && self.graph.mappings.contains_key(&slot);
            let is_private = is_repacked || is_remapped_input || (is_quantized && self.graph.build.has_extra(tensor));
            self.slots.push(Slot { tensor, bytes, frame, padded_bytes, is_private });
            Ok(slot)
        }
    }

    /// Makes the next slot that of another memory, which must outlive this one's use of it.
    pub fn adopt(&mut self, other: &Memory) {
        self.slots.push(other.slots[self.slots.len()]);
    }

    /// The tensor through which a part is reached, with the part's offset and size in it.
    fn region(&self, slot: usize, part: Part) -> Option<(Tensor, usize, usize)> {
        let slot = &self.slots[slot];
        match part {
            Part::Tensor => Some((slot.tensor, 0, slot.bytes)),
            guard => Some((slot.frame?, guard.range(slot.padded_bytes).start, GUARD_BYTES)),
        }
    }

    fn mapping(&self, slot: usize, part: Part) -> Option<&Mapping> {
        self.graph.mappings.get(&slot).filter(|_| part == Part::Tensor)
    }

    pub fn write(&self, slot: usize, part: Part, bytes: &[u8]) {
        let Some((tensor, offset, size)) = self.region(slot, part) else { return };
        let mapped = self.mapping(slot, part).map(|mapping| mapping.image(bytes, size));
        let bytes = mapped.as_deref().unwrap_or(bytes);
        assert_eq!(bytes.len(), size);
        // SAFETY: the region is within the tensor, and `bytes` is as long.
        unsafe { (self.api.backend_tensor_set)(tensor, bytes.as_ptr().cast(), offset, size) };
    }

    pub fn read(&self, slot: usize, part: Part) -> Option<Vec<u8>> {
        let (tensor, offset, size) =
            self.region(slot, part).filter(|_| part != Part::Tensor || !self.slots[slot].is_private)?;
        let mut bytes = vec![0; size];
        // SAFETY: the region is within the tensor, and `bytes` is as long.
        unsafe { (self.api.backend_tensor_get)(tensor, bytes.as_mut_ptr().cast(), offset, size) };
        // An output's pieces are in the problem's order and leave nothing out.
        let gather = |mapping: &Mapping| {
            mapping.pieces.iter().flat_map(|&(_, start)| &bytes[start..][..mapping.piece_bytes]).copied().collect()
        };
        Some(self.mapping(slot, part).map(gather).unwrap_or(bytes))
    }

    /// `None` for a tensor that can only be written whole.
    pub fn pieces(&self, slot: usize) -> Option<Box<dyn Pieces + '_>> {
        let is_plain = self.slots[slot].frame.is_some() && self.mapping(slot, Part::Tensor).is_none();
        is_plain.then(|| Box::new((self.api, &self.slots[slot])) as _)
    }
}

impl Pieces for (&Api, &Slot) {
    fn write(&self, offset: usize, bytes: &[u8]) {
        let (api, slot) = self;
        assert!(offset + bytes.len() <= slot.bytes);
        // SAFETY: the piece is within the tensor, which lives as long as its slot.
        unsafe { (api.backend_tensor_set)(slot.tensor, bytes.as_ptr().cast(), offset, bytes.len()) };
    }

    fn read(&self, range: Range<usize>, bytes: &mut Vec<u8>) -> bool {
        let ((api, slot), start) = (self, bytes.len());
        assert!(range.end <= slot.bytes);
        if !slot.is_private {
            bytes.resize(start + range.len(), 0);
            // SAFETY: the same, and there is room for it.
            unsafe {
                (api.backend_tensor_get)(slot.tensor, bytes[start..].as_mut_ptr().cast(), range.start, range.len())
            };
        }
        !slot.is_private
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the buffers are ours, and computing waits, so the device is done with them.
        self.buffers.iter().for_each(|&buffer| unsafe { (self.api.backend_buffer_free)(buffer) });
    }
}
