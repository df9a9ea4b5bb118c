//! Today's functions for devices, made from those that ggml had before it had devices.
//!
//! Such a build has one list of backends that can be started. A device here is a place in that list, counted from one.

use std::{
    collections::HashMap,
    ffi::{c_char, c_int, c_void},
    ptr::{null_mut, without_provenance_mut},
    sync::{LazyLock, Mutex, OnceLock},
};

use libloading::Library;

use crate::ggml::api::{Handle, Tensor, lookup};

/// The build's own functions. A process loads one build.
struct Old {
    count: unsafe extern "C" fn() -> usize,
    name: unsafe extern "C" fn(usize) -> *const c_char,
    start: unsafe extern "C" fn(usize, *const c_char) -> Handle,
    buffer_type: unsafe extern "C" fn(usize) -> Handle,
    supports_op: unsafe extern "C" fn(Handle, Tensor) -> bool,
    is_cpu: unsafe extern "C" fn(Handle) -> bool,
    set_threads: unsafe extern "C" fn(Handle, c_int),
    tensor_alloc: unsafe extern "C" fn(Handle, Tensor, *mut c_void),
    view_init: unsafe extern "C" fn(Tensor),
    traits: unsafe extern "C" fn(c_int) -> Traits,
}

/// Room for `ggml_type_traits_t`, which is returned by value and begins as today's does.
#[repr(C)]
struct Traits([u64; 32]);

static OLD: OnceLock<Old> = OnceLock::new();

/// Finds the build's functions. `None` if it is of another kind.
pub(in crate::ggml) fn adopt(libraries: &[Library]) -> Option<()> {
    // SAFETY: the types are those of the build's headers.
    let old = unsafe {
        Old {
            count: lookup(libraries, "ggml_backend_reg_get_count")?,
            name: lookup(libraries, "ggml_backend_reg_get_name")?,
            start: lookup(libraries, "ggml_backend_reg_init_backend")?,
            buffer_type: lookup(libraries, "ggml_backend_reg_get_default_buffer_type")?,
            supports_op: lookup(libraries, "ggml_backend_supports_op")?,
            is_cpu: lookup(libraries, "ggml_backend_is_cpu")?,
            set_threads: lookup(libraries, "ggml_backend_cpu_set_n_threads")?,
            tensor_alloc: lookup(libraries, "ggml_backend_tensor_alloc")?,
            view_init: lookup(libraries, "ggml_backend_view_init")?,
            traits: lookup(libraries, "ggml_internal_get_type_traits")?,
        }
    };
    OLD.get_or_init(|| old);
    Some(())
}

/// What takes the place of one of today's functions.
pub(in crate::ggml) fn substitute(name: &str) -> Option<*const c_void> {
    Some(match name.strip_prefix("ggml_")? {
        "backend_reg_name" => registry_name as _,
        "backend_reg_dev_count" => device_count as _,
        "backend_reg_dev_get" => device as _,
        "backend_reg_get_proc_address" => extension as _,
        "backend_dev_name" | "backend_dev_description" => device_name as _,
        "backend_dev_memory" => memory as _,
        "backend_dev_backend_reg" => registry_of as _,
        "backend_dev_buffer_type" => buffer_type as _,
        "backend_dev_supports_op" => supports_op as _,
        "backend_dev_init" => start as _,
        "backend_dev_type" => device_type as _,
        "backend_tensor_alloc" => tensor_alloc as _,
        "backend_view_init" => view_init as _,
        "get_type_traits" => traits as _,
        _ => return None,
    })
}

/// The one entry of the registry, which has every device.
pub(in crate::ggml) const REGISTRY: Handle = without_provenance_mut(1);

fn old() -> &'static Old {
    OLD.get().expect("only an adopted build is given these functions")
}

// SAFETY, of every call below: a device's number is within the list, and other arguments are passed on as they came.

extern "C" fn registry_name(_: Handle) -> *const c_char {
    c"only".as_ptr()
}

extern "C" fn registry_of(_: Handle) -> Handle {
    REGISTRY
}

extern "C" fn device_count(_: Handle) -> usize {
    // SAFETY: see above.
    unsafe { (old().count)() }
}

extern "C" fn device(_: Handle, index: usize) -> Handle {
    without_provenance_mut(index + 1)
}

/// The list begins with the CPU, which is type 0, and goes on with GPUs.
extern "C" fn device_type(device: Handle) -> c_int {
    c_int::from(device.addr() > 1)
}

/// The size stays unknown.
extern "C" fn memory(_: Handle, _: *mut usize, _: *mut usize) {}

unsafe extern "C" fn extension(_: Handle, name: *const c_char) -> *mut c_void {
    // SAFETY: the name is a C string.
    let is_for_threads = unsafe { std::ffi::CStr::from_ptr(name) } == c"ggml_backend_set_n_threads";
    if is_for_threads { set_threads as _ } else { null_mut() }
}

unsafe extern "C" fn set_threads(backend: Handle, threads: c_int) {
    // SAFETY: see above.
    unsafe {
        if (old().is_cpu)(backend) {
            (old().set_threads)(backend, threads);
        }
    }
}

unsafe extern "C" fn device_name(device: Handle) -> *const c_char {
    // SAFETY: see above.
    unsafe { (old().name)(device.addr() - 1) }
}

unsafe extern "C" fn buffer_type(device: Handle) -> Handle {
    // SAFETY: see above.
    unsafe { (old().buffer_type)(device.addr() - 1) }
}

unsafe extern "C" fn start(device: Handle, _: *const c_char) -> Handle {
    // SAFETY: see above.
    unsafe { (old().start)(device.addr() - 1, c"".as_ptr()) }
}

/// Only a backend that has been started can be asked, so one is kept for that.
unsafe extern "C" fn supports_op(device: Handle, node: Tensor) -> bool {
    static STARTED: LazyLock<Mutex<HashMap<usize, usize>>> = LazyLock::new(Mutex::default);
    let mut started = STARTED.lock().expect("nothing panics with the lock");
    // SAFETY: see above. The backend is never freed.
    unsafe {
        let address = *started.entry(device.addr()).or_insert_with(|| start(device, c"".as_ptr()).expose_provenance());
        address != 0 && (old().supports_op)(std::ptr::with_exposed_provenance_mut(address), node)
    }
}

/// This and the next gave no status.
unsafe extern "C" fn tensor_alloc(buffer: Handle, tensor: Tensor, address: *mut c_void) -> c_int {
    // SAFETY: see above.
    unsafe { (old().tensor_alloc)(buffer, tensor, address) };
    0
}

unsafe extern "C" fn view_init(tensor: Tensor) -> c_int {
    // SAFETY: see above.
    unsafe { (old().view_init)(tensor) };
    0
}

unsafe extern "C" fn traits(id: c_int) -> *const c_void {
    static COPIES: LazyLock<Mutex<HashMap<c_int, &'static Traits>>> = LazyLock::new(Mutex::default);
    let mut copies = COPIES.lock().expect("nothing panics with the lock");
    // SAFETY: see above.
    let copy = copies.entry(id).or_insert_with(|| Box::leak(Box::new(unsafe { (old().traits)(id) })));
    std::ptr::from_ref(*copy).cast()
}
