//! Plain arrays, for any processor. The compiler vectorizes them with whatever the baseline has.

use std::array::from_fn;

use bytemuck::cast;
use half::f16;

use super::{LANES, Lanes, Simd};

type Ints = [i32; LANES];
type Bytes = [i8; 64];

#[derive(Clone, Copy)]
pub struct Portable;

/// Defines inlined methods.
macro_rules! inlined {
    ($(fn $name:ident $parameters:tt -> $result:ty $body:block)*) => {
        $(#[inline(always)] fn $name $parameters -> $result $body)*
    };
}

impl Simd for Portable {
    type Floats = Lanes;
    type Ints = Ints;
    type Bytes = Bytes;

    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    inlined! {
        fn splat(self, value: f32) -> Lanes { [value; LANES] }
        fn splat_half(self, bits: u16) -> Lanes { [f16::from_bits(bits).to_f32(); LANES] }
        fn load(self, values: &Lanes) -> Lanes { *values }
        fn widen(self, codes: &[i8; LANES]) -> Lanes { from_fn(|i| codes[i].into()) }
        fn quarters(self, values: &[f32; 4]) -> Lanes { from_fn(|i| values[i / 4]) }
        fn halves(self, low: Lanes, high: Lanes) -> Lanes { from_fn(|i| if i < LANES / 2 { low[i] } else { high[i] }) }
        fn lanes(self, a: Lanes) -> Lanes { a }
        fn add(self, a: Lanes, b: Lanes) -> Lanes { from_fn(|i| a[i] + b[i]) }
        fn mul(self, a: Lanes, b: Lanes) -> Lanes { from_fn(|i| a[i] * b[i]) }
        fn div(self, a: Lanes, b: Lanes) -> Lanes { from_fn(|i| a[i] / b[i]) }
        fn mul_add(self, a: Lanes, b: Lanes, c: Lanes) -> Lanes { from_fn(|i| a[i] * b[i] + c[i]) }
        fn max(self, a: Lanes, b: Lanes) -> Lanes { from_fn(|i| if a[i] > b[i] { a[i] } else { b[i] }) }
        fn min(self, a: Lanes, b: Lanes) -> Lanes { from_fn(|i| if a[i] < b[i] { a[i] } else { b[i] }) }
        fn low_bits_as_exponent(self, a: Lanes) -> Lanes { from_fn(|i| f32::from_bits(a[i].to_bits() << 23)) }
        fn sum(self, a: Lanes) -> f32 {
            let four: [f32; 4] = from_fn(|i| (a[i] + a[i + 4]) + (a[i + 8] + a[i + 12]));
            (four[0] + four[2]) + (four[1] + four[3])
        }

        fn load_bytes(self, codes: &Bytes) -> Bytes { *codes }
        fn join(self, low: &[u8; 32], high: &[u8; 32]) -> Bytes { cast([*low, *high]) }
        fn nibbles(self, bytes: &[u8; 32]) -> Bytes {
            self.join(&from_fn(|i| bytes[i] & 15), &from_fn(|i| bytes[i] >> 4))
        }
        fn repeat(self, quad: i32) -> Bytes { cast([quad; LANES]) }
        fn zeros(self) -> Ints { [0; LANES] }
        fn dot(self, sums: Ints, w: Bytes, x: Bytes) -> Ints {
            // Shifts within a lane take its bytes apart. Picking them by index would need shuffles, and compilers
            // leave those scalar.
            let (w, x): ([i16; 32], [i16; 32]) = (cast(w), cast(x));
            let pairs: [i16; 32] = from_fn(|i| (w[i] >> 8) * (x[i] >> 8) + ((w[i] << 8) >> 8) * ((x[i] << 8) >> 8));
            let pairs: Ints = cast(pairs);
            from_fn(|i| sums[i] + (pairs[i] >> 16) + ((pairs[i] << 16) >> 16))
        }
        fn to_floats(self, a: Ints) -> Lanes { from_fn(|i| a[i] as f32) }
    }
}
