//! How the noise of a product passes through the light ops that are fused with it.
//!
//! [`Bounded`] arithmetic knows only hard bounds. So the ops are evaluated twice: on a value's bias alone, and on its whole
//! limit. The first result is the new bias, and what the second adds is the new noise. A value's limit is then a true bound.
//! The deviation is too large if anything, since bounds add where deviations would add in squares.

use super::{Allowance, Bounded, ELEMENT_SIGMAS, exact};

/// A value with its noise and its bias.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Estimate {
    pub value: f64,
    pub allowance: Allowance,
}

impl Estimate {
    pub fn without_noise(self) -> Bounded {
        exact(self.value).widened(self.allowance.bias + self.allowance.drift)
    }

    pub fn with_noise(self) -> Bounded {
        self.without_noise().widened(ELEMENT_SIGMAS * self.allowance.sigma)
    }

    /// From what some ops made of those two.
    pub fn of(without_noise: Bounded, with_noise: Bounded) -> Estimate {
        let allowance = match with_noise.error.is_finite() {
            true => Allowance {
                sigma: (with_noise.error - without_noise.error).max(0.0) / ELEMENT_SIGMAS,
                ..Allowance::bound(without_noise.error)
            },
            false => Allowance::EXCUSED,
        };
        Estimate { value: with_noise.value, allowance }
    }
}
