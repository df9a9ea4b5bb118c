//! How values are stored. Blocks of any quantized type unpack into [`Codes`], the one form that the SIMD loops take.

mod bits;
mod codes;
mod encode;
pub(super) mod q8;
mod scales;

use conform_ops::DType;
pub(super) use encode::encode;
pub(super) use scales::k_scales;

/// Weights under one scale.
pub(super) const RUN: usize = 16;

/// A row of weights, each `scales[i / RUN] * codes[i] + offsets[i / RUN]`, padded with zeros to whole vectors.
#[derive(Default)]
pub(super) struct Codes {
    pub codes: Vec<i8>,
    pub scales: Vec<f32>,
    pub offsets: Vec<f32>,
    /// The type and the length of the last row. While they stay the same, so does the padding.
    shape: Option<(DType, usize)>,
}

impl Codes {
    pub fn unpack(&mut self, dtype: DType, row: &[u8]) {
        let len = row.len() / dtype.block_bytes() * dtype.block_len();
        if self.shape != Some((dtype, len)) {
            let (padded, shape) = (len.next_multiple_of(q8::SPAN), Some((dtype, len)));
            let zeros = vec![0.0; padded / RUN];
            *self = Codes { codes: vec![0; padded], scales: zeros.clone(), offsets: zeros, shape };
        }
        let runs = dtype.block_len() / RUN;
        let parts = self.scales.chunks_exact_mut(runs).zip(self.offsets.chunks_exact_mut(runs));
        let blocks = row.chunks_exact(dtype.block_bytes()).zip(self.codes.chunks_exact_mut(dtype.block_len()));
        for ((bytes, codes), (scales, offsets)) in blocks.zip(parts) {
            codes::unpack(dtype, bytes, codes);
            scales::unpack(dtype, bytes, scales, offsets);
        }
    }

    /// Whether the type has offsets. The codes of those that do are never negative.
    pub fn has_offsets(&self) -> bool {
        matches!(self.shape, Some((DType::Q4_1 | DType::Q5_1 | DType::Q2_K | DType::Q4_K | DType::Q5_K, _)))
    }
}
