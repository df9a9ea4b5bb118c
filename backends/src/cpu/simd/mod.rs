//! Vector instructions behind one safe trait. All the `unsafe` of this backend is here.
//!
//! A vector is 64 bytes at every level: one AVX-512 register, two of AVX2 or four of NEON. So the loops, and the
//! layouts of their operands, are written once.

#[cfg(target_arch = "x86_64")]
pub(super) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(super) mod avx512;
#[cfg(target_arch = "aarch64")]
pub(super) mod neon;
pub(super) mod portable;

/// Floats, or 32-bit integers, in a vector.
pub(super) const LANES: usize = 16;

/// A vector of floats in memory.
pub(super) type Lanes = [f32; LANES];

/// A set of instructions. A value of the type is proof that the processor has them.
///
/// The methods compile to single instructions only when inlined into [`Simd::enter`]. So whatever calls them is
/// `#[inline(always)]`, and no other closure comes between.
pub(super) trait Simd: Copy + Sync + 'static {
    type Floats: Copy;
    type Ints: Copy;
    /// Four signed bytes for each lane.
    type Bytes: Copy;

    /// Whether the registers hold 32 vectors, and so larger tiles.
    const ROOMY: bool = false;

    /// Runs an `#[inline(always)]` closure, compiled with this level's instructions.
    fn enter<R>(self, body: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Floats;
    /// The f16 with these bits, in every lane.
    fn splat_half(self, bits: u16) -> Self::Floats;
    fn load(self, values: &Lanes) -> Self::Floats;
    fn widen(self, codes: &[i8; LANES]) -> Self::Floats;
    /// Each value in four adjacent lanes.
    fn quarters(self, values: &[f32; 4]) -> Self::Floats;
    /// The low half of one vector and the high half of another.
    fn halves(self, low: Self::Floats, high: Self::Floats) -> Self::Floats;
    fn lanes(self, a: Self::Floats) -> Lanes;
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn div(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`, fused or not.
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// NaN where `b` is.
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// NaN where `b` is.
    fn min(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// The floats whose exponent fields are the lowest bits of `a`.
    fn low_bits_as_exponent(self, a: Self::Floats) -> Self::Floats;
    fn sum(self, a: Self::Floats) -> f32;

    fn load_bytes(self, codes: &[i8; 64]) -> Self::Bytes;
    fn join(self, low: &[u8; 32], high: &[u8; 32]) -> Self::Bytes;
    /// The low nibble of every byte, and then the high nibble of every byte.
    fn nibbles(self, bytes: &[u8; 32]) -> Self::Bytes;
    /// The same four bytes in every lane.
    fn repeat(self, quad: i32) -> Self::Bytes;
    fn zeros(self) -> Self::Ints;
    /// Adds to each lane the products of its four bytes. No byte of `x` may be -128: the sum of two products then
    /// fits 16 bits.
    fn dot(self, sums: Self::Ints, w: Self::Bytes, x: Self::Bytes) -> Self::Ints;
    fn to_floats(self, a: Self::Ints) -> Self::Floats;

    /// Asks for the cache line that lies `distance` bytes past the start of `bytes`, which need not exist.
    #[inline(always)]
    fn prefetch(self, _bytes: &[u8], _distance: usize) {}

    /// [`Simd::dot`] where no byte of `w` is negative, which is what x86 has instructions for.
    #[inline(always)]
    fn dot_unsigned(self, sums: Self::Ints, w: Self::Bytes, x: Self::Bytes) -> Self::Ints {
        self.dot(sums, w, x)
    }
}

/// Defines inlined methods whose bodies call intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident $parameters:tt $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe, reason = "some bodies only rearrange registers")]
        fn $name $parameters $(-> $result)? {
            // SAFETY: `self` exists only where the processor has the instructions. Every load is unaligned and within
            // the array that it is given, a prefetch cannot fault, and every transmutation is between plain numbers.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use intrinsics;
