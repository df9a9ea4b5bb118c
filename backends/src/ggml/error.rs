//! Why a build, or a device of it, cannot be used.

use std::{
    env::consts::{DLL_PREFIX, DLL_SUFFIX},
    ffi::NulError,
    io,
    path::PathBuf,
};

use super::{elf::Defect, locate::Absence};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Unusable {
    #[error("give --lib with the folder of a llama.cpp build")]
    NoBuildGiven,
    #[error("{}: {source}", path.display())]
    BadPath { path: PathBuf, source: io::Error },
    #[error("looked for {DLL_PREFIX}ggml{DLL_SUFFIX} at {}: {source}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error(transparent)]
    NotFound(Absence),
    #[error("cannot load {}: {defect}", path.display())]
    Defective { path: PathBuf, defect: Defect },
    /// `reason` is in the words of the system's loader.
    #[error("cannot load {}: {reason}", path.display())]
    NotLoaded { path: PathBuf, reason: String },
    #[error("{} has no {symbol}: it is not ggml, or it is older than mid-2025", path.display())]
    NoSymbol { path: PathBuf, symbol: &'static str },
    #[error("GGML_BACKEND_PATH: {0}")]
    BackendPath(Box<Unusable>),
    #[error(
        "{} has no device: no backend in {} could be used{}",
        registry.display(),
        folder.display(),
        warnings.iter().flat_map(|warning| ["; ", warning]).collect::<String>()
    )]
    NoDevice { registry: PathBuf, folder: PathBuf, warnings: Vec<String> },
    #[error("the device is gone")]
    DeviceGone,
    #[error("{0} is gone")]
    LayoutGone(String),
    #[error("ggml could not start {0}")]
    NotStarted(String),
    #[error(transparent)]
    ServerName(#[from] NulError),
    #[error("this build has no RPC backend; configure it with -DGGML_RPC=ON")]
    NoRpc,
    #[error("this build's RPC backend is too old: it has no ggml_backend_rpc_add_server")]
    OldRpc,
    #[error("it cannot be reached, or has no device")]
    ServerUnreachable,
}
