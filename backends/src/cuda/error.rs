//! Why CUDA, or one of its cards, cannot be used.

use cudarc::{cublas::sys::cublasStatus_t, driver::sys::CUresult, nvrtc::result::NvrtcError};

use super::nvrtc::OLDEST;
use crate::Refusal;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Unusable {
    #[error("the CUDA driver library libcuda was not found; it comes with NVIDIA's GPU driver")]
    NoDriver,
    #[error("the CUDA driver did not start: {0:?}; see what nvidia-smi says")]
    DriverNotStarted(CUresult),
    #[error("the CUDA driver found no GPU")]
    NoCard,
    #[error("the CUDA driver found no GPU with CUDA_VISIBLE_DEVICES={0}")]
    NoVisibleCard(String),
    /// It holds the warning about each card.
    #[error("{}", .0.join("; "))]
    NoUsableCard(Vec<String>),
    #[error("{0:?}")]
    Undescribed(CUresult),
    #[error(transparent)]
    NoContext(Refusal),
    #[error(
        "NVRTC, which compiles our kernels, was not found; \
         install the CUDA toolkit or PyPI's nvidia-cuda-nvrtc, and put it on the library path"
    )]
    NoNvrtc,
    #[error(transparent)]
    Nvrtc(#[from] NvrtcError),
    #[error("NVRTC is version {major}.{minor}, and we need 11.2 or later")]
    OldNvrtc { major: i32, minor: i32 },
    #[error("it is sm_{0}, and our kernels need sm_{OLDEST} or later")]
    OldCard(i32),
    #[error("NVRTC {major} does not compile for sm_{card}; use NVRTC 12")]
    DroppedCard { major: i32, card: i32 },
    #[error("libcublas is gone")]
    BlasGone,
    #[error("cuBLAS did not start: {0:?}")]
    BlasNotStarted(cublasStatus_t),
}

/// Why a kernel did not compile.
#[derive(Debug, thiserror::Error)]
#[error("{status}\n{log}")]
pub(super) struct NotCompiled {
    pub status: NvrtcError,
    pub log: String,
}
