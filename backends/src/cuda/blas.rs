//! Products by cuBLAS.

use std::ffi::c_void;

use cudarc::cublas::{
    result::{self, CublasError},
    sys::{self, cublasComputeType_t::*, cublasOperation_t::*, cublasStatus_t, cudaDataType},
};
use half::f16;

use super::{Allocation, error::Unusable};
use crate::{
    Refusal,
    gpu::{Compute, Gemm, Tensor},
};

pub(super) fn is_present() -> bool {
    // SAFETY: it only tries to load the library. Every other call would panic without it.
    unsafe { sys::is_culib_present() }
}

/// A handle on the current context. It works in the default stream, as our kernels do, and lasts as long as the worker.
pub(super) struct Blas(sys::cublasHandle_t);

impl Blas {
    pub fn open() -> Result<Blas, Unusable> {
        if !is_present() {
            return Err(Unusable::BlasGone);
        }
        result::create_handle().map(Blas).map_err(|CublasError(status)| Unusable::BlasNotStarted(status))
    }

    pub fn gemm(&self, &Gemm { compute, a, b, c }: &Gemm, memory: &[Allocation]) -> Result<(), Refusal> {
        let sizes = [a.shape[1], b.shape[1], a.shape[0], a.shape[2]].map(i32::try_from);
        let [Ok(m), Ok(n), Ok(k), Ok(batch)] = sizes else {
            return Err(Refusal::Unsupported("cuBLAS takes sizes below 2^31".to_owned()));
        };
        // The two factors have the type of the arithmetic, and stay on the host.
        let (halves, floats) = ([f16::ONE, f16::ZERO], [1.0f32, 0.0]);
        let (data, [alpha, beta]): (_, [*const c_void; 2]) = match compute {
            Compute::F16 => (cudaDataType::CUDA_R_16F, halves.each_ref().map(|value| (&raw const *value).cast())),
            _ => (cudaDataType::CUDA_R_32F, floats.each_ref().map(|value| (&raw const *value).cast())),
        };
        let compute = match compute {
            Compute::F32 => CUBLAS_COMPUTE_32F,
            Compute::Tf32 => CUBLAS_COMPUTE_32F_FAST_TF32,
            Compute::F16 => CUBLAS_COMPUTE_16F,
        };
        let address = |tensor: Tensor| (memory[tensor.memory].address + tensor.start as u64) as *mut c_void;
        // In elements, from one matrix to the next.
        let stride = |tensor: Tensor| (tensor.shape[0] * tensor.shape[1]) as i64;
        // A tensor's rows are cuBLAS's columns, so it sees `a` as k by m, `b` as k by n and `c` as m by n. With a beta
        // of zero it does not read `c`, which holds NaN.
        // SAFETY: the three tensors are contiguous, of these sizes and this type, and within their allocations.
        let status = unsafe {
            result::gemm_strided_batched_ex(
                self.0,
                CUBLAS_OP_T,
                CUBLAS_OP_N,
                m,
                n,
                k,
                alpha,
                address(a),
                data,
                k,
                stride(a),
                address(b),
                data,
                k,
                stride(b),
                beta,
                address(c),
                data,
                m,
                stride(c),
                batch,
                compute,
                sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        };
        status.map_err(|CublasError(status)| {
            let reason = format!("cuBLAS reported {status:?}");
            match status {
                cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED | cublasStatus_t::CUBLAS_STATUS_ARCH_MISMATCH => {
                    Refusal::Unsupported(reason)
                }
                cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED => Refusal::Skipped(reason),
                _ => Refusal::Failed(reason),
            }
        })
    }
}
