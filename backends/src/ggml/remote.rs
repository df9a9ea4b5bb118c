//! Devices behind ggml's RPC server.
//!
//! A server serves one client at a time, so a process connects only to the server whose device it is to use.

use std::{
    ffi::{CString, c_char, c_void},
    path::Path,
};

use super::{Address, Unusable, api::Handle, device::Device, library::Build, locate::Files, registry::Registry};
use crate::{Target, target};

type AddServer = unsafe extern "C" fn(*const c_char) -> Handle;

/// Connects to a server.
pub(super) fn devices(build: &Build, registry: &Registry, server: &str) -> Result<Vec<Handle>, Unusable> {
    let (api, address) = (&build.api, CString::new(server)?);
    let backend = registry.backend("RPC").ok_or(Unusable::NoRpc)?;
    // SAFETY: this is the extension's signature.
    unsafe {
        let add = (api.backend_reg_get_proc_address)(backend, c"ggml_backend_rpc_add_server".as_ptr());
        let add = std::mem::transmute::<*mut c_void, Option<AddServer>>(add);
        let entry = add.ok_or(Unusable::OldRpc)?(address.as_ptr());
        if entry.is_null() {
            return Err(Unusable::ServerUnreachable);
        }
        Ok(registry.devices_of(entry))
    }
}

pub(crate) fn discover_remote(lib: &Path, server: &str) -> Result<Vec<Target>, Unusable> {
    let files = Files::find(lib)?;
    let (build, _) = Build::load(&files)?;
    let registry = Registry::load(build, &files);
    let target = |(index, handle)| {
        let (device, server) = (Device { build, handle }, Some(server.to_owned()));
        let address = Address { files: files.clone(), variant: None, server, device: index, weight_layout: None };
        let target = Target::new(
            device.name(),
            device.description(),
            build.describe(),
            target::Address::Ggml(Box::new(address)),
        );
        Target { hardware: device.hardware(), ..target }
    };
    Ok(devices(build, &registry, server)?.into_iter().enumerate().map(target).collect())
}
