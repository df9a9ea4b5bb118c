//! One device of a build, and what its backend offers beyond the common interface.

use std::ffi::{CStr, c_char, c_int, c_void};

use super::{
    Unusable,
    api::{Handle, text},
    library::Build,
};
use crate::Hardware;

/// A device. ggml keeps it for as long as the process lives, which is what makes the calls here sound.
#[derive(Clone, Copy)]
pub(super) struct Device {
    pub build: &'static Build,
    pub handle: Handle,
}

impl Device {
    pub fn name(self) -> String {
        // SAFETY: a live device's name is a C string.
        unsafe { text((self.build.api.backend_dev_name)(self.handle)) }
    }

    pub fn description(self) -> String {
        // SAFETY: so is its description.
        unsafe { text((self.build.api.backend_dev_description)(self.handle)) }.trim().to_owned()
    }

    pub fn hardware(self) -> Hardware {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the device is live, and writes two sizes.
        unsafe { (self.build.api.backend_dev_memory)(self.handle, &mut free, &mut total) };
        // ggml calls every Vulkan device a GPU.
        let is_software = ["llvmpipe", "SwiftShader"].iter().any(|name| self.description().contains(name));
        Hardware { memory_bytes: (total > 0).then_some(total as u64), features: None, is_software }
    }

    /// The buffer type in which the device keeps ordinary tensors.
    pub fn buffer_type(self) -> Handle {
        // SAFETY: the device is live.
        unsafe { (self.build.api.backend_dev_buffer_type)(self.handle) }
    }

    /// Starts a backend: a stream of computation on the device.
    pub fn start(self) -> Result<Handle, Unusable> {
        // SAFETY: the device is live, and the parameters may be null.
        let backend = unsafe { (self.build.api.backend_dev_init)(self.handle, std::ptr::null()) };
        if backend.is_null() { Err(Unusable::NotStarted(self.name())) } else { Ok(backend) }
    }

    fn extension(self, name: &CStr) -> Option<*mut c_void> {
        let api = &self.build.api;
        // SAFETY: the device is live, and a backend without a registry entry is not asked.
        unsafe {
            let entry = (api.backend_dev_backend_reg)(self.handle);
            let function =
                if entry.is_null() { entry } else { (api.backend_reg_get_proc_address)(entry, name.as_ptr()) };
            (!function.is_null()).then_some(function)
        }
    }

    /// The buffer types that keep weights in a layout of their own, such as `CPU_REPACK`, with their names.
    pub fn weight_layouts(self) -> Vec<(String, Handle)> {
        let Some(function) = self.extension(c"ggml_backend_dev_get_extra_bufts") else { return Vec::new() };
        // SAFETY: this is the extension's signature. It gives null, or a list that ends with null.
        unsafe {
            let list = std::mem::transmute::<*mut c_void, unsafe extern "C" fn(Handle) -> *const Handle>(function)(
                self.handle,
            );
            let types = (0..).take_while(|_| !list.is_null()).map(|index| *list.add(index));
            let types = types.take_while(|buffer_type| !buffer_type.is_null());
            types.map(|buffer_type| (text((self.build.api.backend_buft_name)(buffer_type)), buffer_type)).collect()
        }
    }

    /// What the device's backend says that it was built with, such as `FORCE_CUBLAS`.
    pub fn build_features(self) -> Vec<(String, String)> {
        type Features = unsafe extern "C" fn(Handle) -> *const [*const c_char; 2];
        let Some(function) = self.extension(c"ggml_backend_get_features") else { return Vec::new() };
        // SAFETY: this is the extension's signature. It gives null, or names and values up to a null name.
        unsafe {
            let list = std::mem::transmute::<*mut c_void, Features>(function)(
                (self.build.api.backend_dev_backend_reg)(self.handle),
            );
            let pairs = (0..).take_while(|_| !list.is_null()).map(|index| *list.add(index));
            pairs.take_while(|[name, _]| !name.is_null()).map(|[name, value]| (text(name), text(value))).collect()
        }
    }

    /// Sets the thread count, where the backend has one.
    ///
    /// # Safety
    /// `backend` must come from [`Device::start`] on this device.
    pub unsafe fn set_threads(self, backend: Handle, threads: usize) {
        if let Some(function) = self.extension(c"ggml_backend_set_n_threads") {
            // SAFETY: this is the extension's signature.
            unsafe {
                std::mem::transmute::<*mut c_void, unsafe extern "C" fn(Handle, c_int)>(function)(
                    backend,
                    threads as c_int,
                )
            }
        }
    }
}
