//! Keeps the gaps of quantized views finite, as ggml requires.
//!
//! A problem's gaps hold NaN. ggml's GPU kernels load whole tiles of blocks whatever a row's length is, and multiply the
//! excess by zero. So on the device each block of a gap is a finite one, and a loud one, which still spoils a kernel that
//! uses it.

use conform_ops::Layout;

/// Every byte of a gap in a problem. No block of data is all this, since its scale would be NaN.
const NAN: u8 = 0xFF;
/// As an f16 scale this is 235, which stays finite when a kernel multiplies it with a 6-bit scale in f16.
const FINITE: u8 = 0x5B;

/// The size of the blocks of a tensor that has such gaps.
#[derive(Clone, Copy)]
pub(super) struct Gaps(usize);

impl Gaps {
    pub fn of(layout: &Layout) -> Option<Gaps> {
        (layout.dtype.is_quantized() && !layout.is_contiguous()).then(|| Gaps(layout.dtype.block_bytes()))
    }

    fn replace(self, bytes: &mut [u8], old: u8, new: u8) {
        let gaps = bytes.chunks_exact_mut(self.0).filter(|block| block.iter().all(|byte| *byte == old));
        gaps.for_each(|block| block.fill(new));
    }

    /// A problem's bytes as the device is to have them.
    pub fn to_device(self, bytes: &[u8]) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        self.replace(&mut bytes, NAN, FINITE);
        bytes
    }

    /// The reverse. A gap that a kernel has changed stays changed.
    pub fn restore(self, bytes: &mut [u8]) {
        self.replace(bytes, FINITE, NAN);
    }
}
