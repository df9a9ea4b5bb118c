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
const LONGEST_BLOCK: usize = 256;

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
        // With the type as a constant every size is one, and the compiler unrolls and vectorizes the unpacking.
        macro_rules! specialize {
            ($($name:ident)*) => {
                match dtype {
                    $(DType::$name => self.unpack_as(DType::$name, row),)*
                    other => unreachable!("{other} has no codes that we know"),
                }
            };
        }
        specialize!(
            Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S IQ4_NL
            IQ4_XS TQ1_0 TQ2_0 MXFP4 NVFP4 Q1_0 Q2_0
        )
    }

    #[inline(always)]
    fn unpack_as(&mut self, dtype: DType, row: &[u8]) {
        let (len, size, runs) = (dtype.block_len(), dtype.block_bytes(), dtype.block_len() / RUN);
        for block in 0..row.len() / size {
            let (bytes, first) = (&row[block * size..][..size], block * runs);
            // Built on the stack, where the compiler can tell that they do not overlap the block's bytes.
            let codes = &mut [0; LONGEST_BLOCK][..len];
            codes::unpack(dtype, bytes, codes);
            self.codes[block * len..][..len].copy_from_slice(codes);
            scales::unpack(dtype, bytes, &mut self.scales[first..][..runs], &mut self.offsets[first..][..runs]);
        }
    }

    /// Whether the type has offsets. The codes of those that do are never negative.
    pub fn has_offsets(&self) -> bool {
        matches!(self.shape, Some((DType::Q4_1 | DType::Q5_1 | DType::Q2_K | DType::Q4_K | DType::Q5_K, _)))
    }
}
