//! The precision contract and error model of products.
//!
//! One output is `y = sum of w * x` over `T` non-zero terms. A kernel may split each weight into a part that varies
//! and an offset `o` shared by its group, so roundings scale with `E = sum of (w² + o²) * x²` and not with `y`.

use conform_ops::DType;

use super::{Allowance, Class, F16_MAX, F16_MIN_NORMAL, Shortcuts, Sum, U_BF16, U_F16, U_F32, rounding_variance};

/// What is known about an answer before it is compared.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Fingerprint {
    pub all_f16: bool,
    pub all_bf16: bool,
}

/// The classes that the contract allows, tightest first. The last one holds every shortcut of the others.
pub(crate) fn ladder(weights: DType, f32_precision: bool, answer: Fingerprint) -> Vec<(Class, Shortcuts)> {
    let f16 = Shortcuts { f16_operands: true, ..Shortcuts::default() };
    let mut rungs = vec![(Class::F32, Shortcuts::default()), (Class::F16Operands, f16)];
    if weights == DType::F32 {
        return rungs;
    }
    let bf16 = Shortcuts { bf16_operands: true, bf16_output: answer.all_bf16, ..f16 };
    let q8 = (Class::Q8Activations, Shortcuts { q8_activations: true, ..f16 });
    let accumulator = (Class::F16Accumulator, Shortcuts { f16_accumulator: true, ..f16 });
    let all = Shortcuts { q8_activations: true, f16_accumulator: !f32_precision, ..bf16 };
    // These three are about equally noisy at usual sizes, so the likelier explanation goes first.
    if f32_precision {
        rungs.extend([(Class::Bf16Operands, bf16), q8, (Class::Q8Activations, all)]);
    } else if answer.all_f16 && !answer.all_bf16 {
        rungs.extend([accumulator, (Class::F16Accumulator, all)]);
    } else if weights.is_quantized() {
        rungs.extend([(Class::Bf16Operands, bf16), q8, accumulator, (Class::F16Accumulator, all)]);
    } else {
        rungs.extend([(Class::Bf16Operands, bf16), accumulator, q8, (Class::F16Accumulator, all)]);
    }
    if weights.is_fp4() {
        rungs.push((Class::Fp4Activations, Shortcuts { fp4_activations: true, ..all }));
    }
    rungs
}

/// What a recorded product of f32 weights may do besides, unless it asks for f32 precision.
///
/// ggml promises an f32 accumulator only on request, and Vulkan with cooperative matrices gives every router one of f16.
/// A generated case reports that as a property of the build. In a model's run it would be a false lead.
pub(crate) fn unpromised_accumulator() -> (Class, Shortcuts) {
    (Class::F16Accumulator, Shortcuts { f16_operands: true, f16_accumulator: true, ..Shortcuts::default() })
}

/// The loosest contract that any product has with such weights: that of 16 bits at the default precision.
pub(crate) fn widest_ladder(weights: DType, answer: Fingerprint) -> Vec<(Class, Shortcuts)> {
    ladder(if weights == DType::F32 { DType::F16 } else { weights }, false, answer)
}

/// The allowance of a product's value once up to two addends of this total magnitude have been added to it. A fused
/// kernel may add them in its accumulator.
pub(crate) fn after_additions(product: Allowance, shortcuts: Shortcuts, value: f64, addends: f64) -> Allowance {
    let unit = if shortcuts.f16_accumulator { U_F16 } else { U_F32 };
    Allowance { bias: product.bias + 4.0 * unit * (value.abs() + addends), ..product }
}

/// Facts about a row of weights, or a token's activations.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Operand {
    pub largest: f64,
    /// The largest power of two that divides every value and offset. For weights, one that is under the normal
    /// range of f16 stands for any other.
    pub grain: f64,
    /// Whether every value fits 8 significant bits.
    pub fits_bf16: bool,
    /// The sum of the magnitudes below the smallest normal f16.
    pub subnormal: f64,
    /// The sum of squares.
    pub energy: f64,
}

/// Facts about a token's activations.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Token {
    pub values: Operand,
    /// `T`: adding a zero rounds nothing.
    pub terms: f64,
    /// Whether 8-bit quantization keeps every value, in blocks of 32 or of any multiple.
    pub fits_q8: bool,
    /// The share by which rounding the 8-bit step to f16 changes it, if `fits_q8`.
    pub q8_step_error: f64,
    /// The sum of the magnitudes in blocks whose 8-bit step is below the smallest normal f16.
    pub q8_subnormal: f64,
    /// Whether 4-bit quantization keeps every value: all have one magnitude, 6 times a power of two.
    pub fits_fp4: bool,
    /// The largest magnitude of the sum of a block of 32, or of half of one.
    pub largest_block_sum: f64,
}

/// Sums over the terms of one output.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Moments {
    /// The sum of `w² x²`.
    pub energy: f64,
    /// The sum over groups of `o²` times the larger of `sum of x²` and `(sum of x)²`.
    pub offset_energy: f64,
    /// The sum of `(w² + o²)` times [`q8_variance`].
    pub q8_variance: f64,
    /// The sum of `o` times the error of quantizing `x` in blocks of 32. A kernel that multiplies offsets with the
    /// sums of unquantized activations (CUDA does) adds exactly this, and it is the same in rows with like offsets.
    pub q8_offset_error: f64,
}

/// The variance of an 8-bit activation in a group whose largest magnitude is `local`. The coarsest legitimate step
/// is the token's largest magnitude over 127; the error is uniform within a step, and never more than the value.
pub(crate) fn q8_variance(token: &Token, local: f64) -> f64 {
    if token.fits_q8 { 0.0 } else { ((token.values.largest / 127.0).powi(2) / 12.0).min(local * local) }
}

/// One output value with everything that its limit depends on.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Site<'a> {
    pub weights: &'a DType,
    pub value: f64,
    pub moments: &'a Moments,
    pub row: &'a Operand,
    pub token: &'a Token,
}

impl Site<'_> {
    fn energy(&self) -> f64 {
        self.moments.energy + self.moments.offset_energy
    }

    /// No partial sum in any order exceeds this: Cauchy-Schwarz on the sum of `(|w| + |o|) |x|`.
    fn reach(&self) -> f64 {
        self.token.terms.sqrt() * (self.moments.energy.sqrt() + self.moments.offset_energy.sqrt())
    }

    /// Whether every operand, product and partial sum is an f16: a multiple of one grain, and at most 2048 of them.
    fn fits_f16(&self) -> bool {
        let (w, x) = (self.row.grain, self.token.values.grain);
        w.min(x).min(w * x) >= F16_MIN_NORMAL && self.reach() <= (2048.0 * w * x).min(F16_MAX)
    }

    fn sum(&self) -> Sum {
        Sum { terms: self.token.terms, value: self.value, energy: self.energy() }
    }

    /// What is lost if every f16 subnormal is flushed: variance from products, and bias from operands. A product
    /// loses at most the smallest normal, and the share of products that small is at most four times the ratio of
    /// that to a typical one.
    fn underflow(&self, shortcuts: Shortcuts) -> (f64, f64) {
        let typical = (self.moments.energy / self.token.terms.max(1.0)).sqrt();
        let flushed = (4.0 * F16_MIN_NORMAL / typical).min(1.0) * self.token.terms * F16_MIN_NORMAL.powi(2);
        let activations = if shortcuts.q8_activations { self.token.q8_subnormal } else { self.token.values.subnormal };
        let operands = activations * self.row.largest + self.row.subnormal * self.token.values.largest;
        (flushed.min(self.energy()), operands)
    }

    /// Whether the allowance for f16 underflow alone is enough to lose the result.
    pub fn may_underflow(&self, shortcuts: Shortcuts) -> bool {
        let (variance, bias) = self.underflow(shortcuts);
        variance.sqrt() + bias > 0.05 * self.moments.energy.sqrt()
    }

    /// Whether an operand is beyond the range of f16.
    pub fn operand_overflows(&self) -> bool {
        self.row.largest.max(self.token.values.largest) > F16_MAX
    }

    /// Whether a partial sum can leave the range of f16. Random signs take one past `|y| + 4 sqrt(E)` once in 10^13.
    pub fn sum_may_overflow(&self) -> bool {
        self.reach().min(self.value.abs() + 4.0 * self.energy().sqrt()) >= F16_MAX * (1.0 - 2.0 * U_BF16)
    }

    /// Whether the f16 sum that 8-bit activations keep for each block can overflow. Quantizing moves it by up to 1%.
    pub fn block_sum_may_overflow(&self) -> bool {
        self.weights.is_quantized() && self.token.largest_block_sum >= 0.99 * F16_MAX
    }

    /// Whether any of those three can happen.
    pub fn may_overflow(&self) -> bool {
        self.operand_overflows() || self.sum_may_overflow() || self.block_sum_may_overflow()
    }

    /// The error that is part of the 8-bit method on GPUs, which multiply offsets with the sums of unquantized
    /// activations. Beside an outlier the rest of a block rounds to zero in the codes and not in the sum, so in a healthy
    /// model this can be a tenth of a token's outputs. It is known exactly, and excuses no other error.
    pub fn inherent_error(&self, shortcuts: Shortcuts) -> f64 {
        if shortcuts.q8_activations { self.moments.q8_offset_error.abs() } else { 0.0 }
    }

    /// What a kernel that takes these shortcuts may lose.
    pub fn allowance(&self, shortcuts: Shortcuts) -> Allowance {
        let Site { moments, row, token, .. } = self;
        let (magnitude, energy) = (self.value.abs(), self.energy());
        // Decoding, quantizing and rescaling in f32 take up to eight roundings a term; then come the additions.
        let (mut variance, mut bias) = self.sum().rounding(U_F32);
        variance += 8.0 * rounding_variance(U_F32) * (energy + magnitude.powi(2));
        // Each rounding that is a truncation loses 0.72 u on average, and a lone term's can lose 2 u.
        let mut drift = 8.0 * U_F32 * magnitude;

        if shortcuts.f16_operands && !self.fits_f16() {
            // The weight, the activation and the product; decoding in f16 adds the scale, the offset and their sum.
            let roundings = if self.weights.is_quantized() { 6.0 } else { 3.0 };
            let (flushed_products, flushed_operands) = self.underflow(shortcuts);
            variance += roundings * rounding_variance(U_F16) * energy + flushed_products;
            bias += flushed_operands;
            drift += roundings * U_F16 * magnitude;
            // Tensor cores truncate as they add in f32.
            drift += U_F32 * token.terms * (magnitude + energy.sqrt());
            if shortcuts.f16_accumulator {
                let (noise, stall) = self.sum().rounding(U_F16);
                variance += noise;
                bias += stall;
            }
        }
        if shortcuts.bf16_operands {
            let roundings = f64::from(u8::from(!row.fits_bf16) + u8::from(!token.values.fits_bf16));
            variance += roundings * rounding_variance(U_BF16) * moments.energy;
            drift += roundings * U_BF16 * magnitude;
            bias += if shortcuts.bf16_output { U_BF16 * magnitude } else { 0.0 };
        }
        if shortcuts.q8_activations {
            variance += moments.q8_variance;
            bias += self.inherent_error(shortcuts);
            if self.fits_f16() {
                // The step's rounding moves each term by a known share; quantized types can count it twice, in the
                // codes and in the offsets. On other data it is one of the f16 roundings above.
                bias += token.q8_step_error * self.reach() * if self.weights.is_quantized() { 2.0 } else { 1.0 };
                bias += token.q8_subnormal * row.largest;
            }
            if matches!(*self.weights, DType::IQ2_XXS | DType::IQ2_XS | DType::IQ2_S | DType::IQ3_XXS) {
                // Their sub-block scales are fractions, which CUDA applies by an integer division. A block loses up
                // to its smallest possible weight times the step, which is under 1/127 of one of its terms.
                variance += rounding_variance(1.0 / 127.0) * moments.energy / 4.0;
                drift += (magnitude + moments.energy.sqrt()) / 127.0;
            }
        }
        if shortcuts.fp4_activations && !token.fits_fp4 {
            // E2M1 has a roundoff of 1/4. A block's largest value lands between 2.8 and 8 on a grid whose finest
            // step is 0.5, and is clipped to 6.
            let step = token.values.largest * 0.5 / 2.8;
            variance += rounding_variance(0.25) * moments.energy + step * step / 12.0 * row.energy;
            drift += 0.25 * magnitude;
        }
        Allowance { sigma: variance.sqrt(), bias, drift }
    }
}
