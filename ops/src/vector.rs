//! Lets the compiler vectorize plain loops for the processor that runs them. No result of +, -, * or / changes.

/// The vectors that a piece of code is compiled for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Width {
    /// What every processor of the architecture has.
    Baseline,
    /// AVX2 with fused multiply-add.
    Avx2,
    /// AVX-512.
    Avx512,
}

/// Runs code compiled for the widest vectors at hand. Mark the closure, and whatever it calls, `#[inline(always)]`.
#[inline(always)]
pub fn vectorized<R>(code: impl FnOnce(Width) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;

        #[target_feature(enable = "avx512f,avx512dq,avx512bw,avx512vl")]
        fn avx512<R>(code: impl FnOnce(Width) -> R) -> R {
            code(Width::Avx512)
        }
        #[target_feature(enable = "avx2,fma")]
        fn avx2<R>(code: impl FnOnce(Width) -> R) -> R {
            code(Width::Avx2)
        }
        if has!("avx512f") && has!("avx512dq") && has!("avx512bw") && has!("avx512vl") {
            // SAFETY: the processor has these features.
            return unsafe { avx512(code) };
        }
        if has!("avx2") && has!("fma") {
            // SAFETY: the processor has these features.
            return unsafe { avx2(code) };
        }
    }
    code(Width::Baseline)
}
