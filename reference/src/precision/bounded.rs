//! Running error analysis for the ops whose contract is f32: a value in f64 that carries a bound on how far an f32
//! kernel may be from it. The limits are the loosest that Vulkan, OpenCL and CUDA's fast intrinsics allow.

use std::ops::{Add, Div, Mul, Neg, Sub};

use conform_ops::DType;

use super::{F16_MIN_NORMAL, LEAST_WEIGHT, U_BF16, U_F16, U_F32};

/// Subnormals may be flushed, and so may a quotient whose divisor is over 2^126.
const FLUSHED: f64 = 4.0 * f32::MIN_POSITIVE as f64;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Bounded {
    pub value: f64,
    pub error: f64,
}

/// A value that a kernel reads from memory.
pub(crate) fn exact(value: impl Into<f64>) -> Bounded {
    Bounded { value: value.into(), error: 0.0 }
}

impl Bounded {
    /// A value that is not judged.
    pub const ANY: Bounded = Bounded { value: f64::NAN, error: f64::INFINITY };

    /// The result of an operation that may itself be off by this many ulps. One ulp covers truncation.
    #[inline(always)]
    fn within(value: f64, inherited: f64, ulps: f64) -> Bounded {
        let error = inherited + ulps * 2.0 * U_F32 * value.abs() + FLUSHED;
        // What f32 cannot hold may be anything, and so may 0 / 0. Zero times an unbounded error is still unbounded.
        let fits = value.abs() + error <= f64::from(f32::MAX);
        Bounded { value, error: if fits { error } else { f64::INFINITY } }
    }

    #[inline(always)]
    pub fn widened(self, error: f64) -> Bounded {
        Bounded { error: self.error + error, ..self }
    }

    /// A constant that a kernel holds as an f32.
    pub fn constant(value: f64) -> Bounded {
        Bounded::within(value, 0.0, 1.0)
    }

    /// Applies a monotonic function, whose own error is `ulps`.
    #[inline(always)]
    fn monotonic(self, function: impl Fn(f64) -> f64, ulps: f64) -> Bounded {
        let value = function(self.value);
        let reach = |end: f64| (function(end) - value).abs();
        Bounded::within(value, reach(self.value - self.error).max(reach(self.value + self.error)), ulps)
    }

    /// Vulkan allows 3 + 2|x| ulps.
    pub fn exp(self) -> Bounded {
        if self.value == f64::NEG_INFINITY {
            return exact(0.0);
        }
        let value = self.value.exp();
        // A value that underflows may have an error whose `exp` overflows.
        let inherited =
            if self.error < 1.0 { value * self.error.exp_m1() } else { (self.value + self.error).exp() - value };
        Bounded::within(value, inherited, 3.0 + 2.0 * self.value.abs())
    }

    /// The inverse of an `rsqrt` of 2 ulps, by a division of 2.5.
    pub fn sqrt(self) -> Bounded {
        self.monotonic(|x| x.max(0.0).sqrt(), 4.5)
    }

    /// Vulkan allows 3 ulps, and an absolute error of 2^-21 near 1.
    pub fn ln(self) -> Bounded {
        self.monotonic(f64::ln, 3.0).widened(8.0 * U_F32)
    }

    #[inline(always)]
    pub fn clamp(self, min: f64, max: f64) -> Bounded {
        self.monotonic(|x| x.clamp(min, max), 0.0)
    }

    /// A function that is exact and has steps, such as `floor`. A kernel may take a subnormal for zero.
    pub fn stepped(self, function: impl Fn(f64) -> f64) -> Bounded {
        let flushed = if self.value != 0.0 && self.value.abs() < FLUSHED { FLUSHED } else { 0.0 };
        self.widened(flushed).monotonic(function, 0.0)
    }

    pub fn max(self, other: Bounded) -> Bounded {
        Bounded { value: self.value.max(other.value), error: self.error.max(other.error) }
    }

    /// `2 half_step - 1`, whose error is absolute too.
    pub fn tanh(self) -> Bounded {
        self.half_step(f64::tanh) * exact(2.0) - exact(1.0)
    }

    /// Kernels take 1 from an `exp`, so near zero its error is absolute.
    pub fn exp_m1(self) -> Bounded {
        self.exp() - exact(1.0)
    }

    /// An `exp`, an addition and a division.
    pub fn sigmoid(self) -> Bounded {
        self.monotonic(|x| 1.0 / (1.0 + (-x).exp()), 6.5 + 2.0 * self.value.abs())
    }

    pub fn silu(self) -> Bounded {
        self * self.sigmoid()
    }

    /// `log(1 + exp(x))`, or `x` above 20. Adding 1 rounds the argument of a `log` that is itself only within 2^-21
    /// near 1, so small results have an absolute error of 10 u.
    pub fn softplus(self) -> Bounded {
        let softplus = |x: f64| if x > 20.0 { x } else { x.exp().ln_1p() };
        self.monotonic(softplus, 8.0 + 2.0 * self.value.abs().min(20.0)).widened(10.0 * U_F32)
    }

    /// `(1 + f(x)) / 2` for an `f` between -1 and 1, such as `tanh` or `erf`. Kernels build those from an `exp` and a
    /// handful of operations on numbers near 1, so the error is absolute: up to 16 ulps of 1.
    pub fn half_step(self, function: fn(f64) -> f64) -> Bounded {
        self.monotonic(|x| (1.0 + function(x)) / 2.0, 1.0).widened(16.0 * U_F32)
    }

    /// `base^exponent`, as `exp2(exponent * log2(base))` with a rounded base and a `log2` within 2^-21, or as that
    /// many multiplications. Either loses up to 4 ulps for each unit of the exponent.
    pub fn power(base: f64, exponent: f64) -> Bounded {
        let value = base.powf(exponent);
        Bounded::within(value, 0.0, 4.0 + 4.0 * exponent.abs() + 4.0 * value.ln().abs())
    }

    /// The sine and the cosine. Vulkan allows an absolute error of 2^-11, and reducing the range rounds the angle.
    pub fn sin_cos(self) -> (Bounded, Bounded) {
        let error = self.error + 4.0 * U_F32 * self.value.abs() + U_F16;
        (Bounded { value: self.value.sin(), error }, Bounded { value: self.value.cos(), error })
    }

    /// The sum, in any order.
    ///
    /// The worst case of `n` ulps would hide a lost term in a long row. Instead: `n` roundings of random sign stay
    /// within `2 sqrt(n) u`; a lane that truncates adds at most 1024 terms, losing u / 2 of the sum on each; and where
    /// roundings lean one way, no order is much worse than one term after another, which is simply tried.
    pub fn sum(terms: impl IntoIterator<Item = Bounded>) -> Bounded {
        let (mut total, mut magnitude, mut count, mut in_f32) = (Bounded::default(), 0.0, 0.0f64, 0.0f32);
        for term in terms {
            total = Bounded { value: total.value + term.value, error: total.error + term.error };
            (magnitude, count, in_f32) = (magnitude + term.value.abs(), count + 1.0, in_f32 + term.value as f32);
        }
        total.summed(count, magnitude, in_f32)
    }

    /// An exact total with the errors of [`Bounded::sum`], given the number of its terms, the sum of their magnitudes,
    /// and their sum in f32.
    #[inline(always)]
    pub fn summed(self, count: f64, magnitude: f64, in_f32: f32) -> Bounded {
        let roundings = 2.0 + 2.0 * count.sqrt() + count.min(1024.0) / 2.0;
        self.widened(roundings * U_F32 * magnitude + 2.0 * (f64::from(in_f32) - self.value).abs())
    }

    /// The softmax of `logits`, with `sink` as one more logit in the denominator. An online softmax applies `exp`
    /// twice to reach the final maximum, which the doubled error covers.
    pub fn softmax(logits: &[Bounded], sink: Option<f64>) -> Vec<Bounded> {
        let top = exact(logits.iter().map(|logit| logit.value).chain(sink).fold(f64::NEG_INFINITY, f64::max));
        let weight = |logit: &Bounded| match logit.value {
            f64::NEG_INFINITY => exact(0.0).widened(LEAST_WEIGHT),
            _ => {
                let weight = (*logit - top).exp();
                weight.widened(weight.error + LEAST_WEIGHT)
            }
        };
        let weights: Vec<Bounded> = logits.iter().map(weight).collect();
        let total = Bounded::sum(weights.iter().copied().chain(sink.map(|sink| weight(&exact(sink)))));
        weights.into_iter().map(|weight| weight / total).collect()
    }

    /// The value as it is written to a tensor of a float type: truncated, or rounded twice, or flushed.
    #[inline(always)]
    pub fn stored(self, dtype: DType) -> Bounded {
        match dtype {
            DType::F16 if self.value.abs() < F16_MIN_NORMAL + self.error => self.widened(F16_MIN_NORMAL),
            DType::F16 => self.widened(2.0 * U_F16 * self.value.abs()),
            DType::BF16 => self.widened(2.0 * U_BF16 * self.value.abs()),
            _ => self,
        }
    }
}

impl Add for Bounded {
    type Output = Bounded;

    #[inline(always)]
    fn add(self, other: Bounded) -> Bounded {
        Bounded::within(self.value + other.value, self.error + other.error, 1.0)
    }
}

impl Neg for Bounded {
    type Output = Bounded;

    fn neg(self) -> Bounded {
        Bounded { value: -self.value, ..self }
    }
}

impl Sub for Bounded {
    type Output = Bounded;

    #[inline(always)]
    fn sub(self, other: Bounded) -> Bounded {
        Bounded::within(self.value - other.value, self.error + other.error, 1.0)
    }
}

impl Mul for Bounded {
    type Output = Bounded;

    #[inline(always)]
    fn mul(self, other: Bounded) -> Bounded {
        let inherited = self.error * (other.value.abs() + other.error) + other.error * self.value.abs();
        Bounded::within(self.value * other.value, inherited, 1.0)
    }
}

impl Div for Bounded {
    type Output = Bounded;

    /// A reciprocal of 2.5 ulps, and a product.
    #[inline(always)]
    fn div(self, other: Bounded) -> Bounded {
        // Only an exact zero gives an infinity. One that was computed, such as a variance, may be anything near zero.
        if other.value == 0.0 && other.error > 0.0 {
            return Bounded::ANY;
        }
        let value = self.value / other.value;
        let inherited = (self.error + value.abs() * other.error) / (other.value.abs() - other.error).max(0.0);
        Bounded::within(value, inherited, 3.5)
    }
}
