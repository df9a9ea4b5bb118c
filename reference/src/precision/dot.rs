//! Sums of products outside `mul_mat`: convolutions, and attention's indexer. Backends give them to the same hardware.

use super::{Bounded, ELEMENT_SIGMAS, F16_MIN_NORMAL, Shortcuts, Sum, U_F16, U_F32, exact, rounding_variance};

/// The sum of the products of some pairs.
///
/// In f32 it is any sum of rounded products. With operands in f16, each term has two roundings of random sign, or two
/// truncations that shrink the whole by up to 4 u; and an operand below the normal range may be lost. An accumulator in
/// f16 loses what [`Sum::rounding`] says.
pub(crate) fn dot(pairs: impl Iterator<Item = (f64, f64)>, shortcuts: Shortcuts) -> Bounded {
    let (mut terms, mut energy, mut flushed) = (0.0, 0.0, 0.0);
    let product = |(a, b): (f64, f64)| {
        let term = a * b;
        terms += 1.0;
        energy += term * term;
        if a.abs().min(b.abs()) < F16_MIN_NORMAL {
            flushed += term.abs();
        }
        // One rounding, and those of decoding a quantized operand.
        exact(term).widened(8.0 * U_F32 * term.abs())
    };
    let mut sum = Bounded::sum(pairs.map(product));
    if shortcuts.f16_operands {
        let noise = (2.0 * rounding_variance(U_F16) * energy).sqrt();
        sum = sum.widened(ELEMENT_SIGMAS * noise + 4.0 * U_F16 * sum.value.abs() + flushed);
    }
    if shortcuts.f16_accumulator {
        let (variance, bias) = Sum { terms, value: sum.value, energy }.rounding(U_F16);
        sum = sum.widened(ELEMENT_SIGMAS * variance.sqrt() + bias);
    }
    sum
}
