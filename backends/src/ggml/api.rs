//! ggml's C interface, resolved by name at run time. Only what has kept its form since mid-2025 is bound here.

use std::ffi::{CStr, c_char, c_int, c_void};

use libloading::Library;

use super::transcript::{Argument, Written};
use crate::Refusal;

/// A pointer to something of ggml's that we never look into.
pub(super) type Handle = *mut c_void;

/// `ggml_tensor`, as far as we read it. The name and what follows can move with a build option, and in ik_llama.cpp so do the
/// fields from `sources` on.
#[repr(C)]
pub(super) struct RawTensor {
    pub dtype: c_int,
    pub buffer: Handle,
    pub shape: [i64; 4],
    pub strides: [usize; 4],
    pub op: c_int,
    pub op_params: [i32; 16],
    pub flags: i32,
    pub sources: [Tensor; 10],
    pub view_source: Tensor,
    pub view_offset: usize,
    pub data: *mut c_void,
}

pub(super) type Tensor = *mut RawTensor;

/// `ggml_init_params`.
#[repr(C)]
pub(super) struct InitParams {
    pub mem_size: usize,
    pub mem_buffer: *mut c_void,
    pub no_alloc: bool,
}

/// `GGML_BACKEND_BUFFER_USAGE_WEIGHTS`.
pub(super) const USAGE_WEIGHTS: c_int = 1;

/// Reads a `ggml_status`.
pub(super) fn status(code: c_int) -> Result<(), Refusal> {
    match code {
        0 => Ok(()),
        -2 => Err(Refusal::Skipped("the device is out of memory".to_owned())),
        code => Err(Refusal::Failed(format!("ggml returned status {code}"))),
    }
}

/// Looks a symbol up in each library in turn.
///
/// # Safety
/// `F` must be the symbol's function pointer type.
pub(super) unsafe fn lookup<F: Copy>(libraries: &[Library], name: &str) -> Option<F> {
    // SAFETY: the caller gives the type. The libraries are never unloaded, so the pointer stays valid.
    libraries.iter().find_map(|library| unsafe { library.get::<F>(name) }.ok().map(|symbol| *symbol))
}

/// Copies a C string, or gives an empty one for null.
///
/// # Safety
/// `pointer` must be null or a C string.
pub(super) unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: as the caller vouches.
    if pointer.is_null() { String::new() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned() }
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The functions that every supported build has, less their `ggml_` prefix.
        pub(super) struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Api {
            /// The error is the name of a function that is missing.
            ///
            /// # Safety
            /// What `find` gives for a name must have the signature that ggml's headers give it.
            pub unsafe fn resolve(find: impl Fn(&str) -> Option<*const c_void>) -> Result<Api, &'static str> {
                Ok(Api {
                    $($name: {
                        let name = concat!("ggml_", stringify!($name));
                        // SAFETY: the types below are those of ggml's headers.
                        unsafe {
                            std::mem::transmute::<*const c_void, unsafe extern "C" fn($($argument),*) $(-> $result)?>(find(name).ok_or(name)?)
                        }
                    },)*
                })
            }
        }
    };
}

functions! {
    init(InitParams) -> Handle;
    free(Handle);
    tensor_overhead() -> usize;
    graph_overhead() -> usize;
    type_name(c_int) -> *const c_char;
    blck_size(c_int) -> i64;
    type_size(c_int) -> usize;
    get_type_traits(c_int) -> *const c_void;
    quantize_init(c_int);
    quantize_chunk(c_int, *const f32, *mut c_void, i64, i64, i64, *const f32) -> usize;
    nbytes(Tensor) -> usize;
    is_contiguous_1(Tensor) -> bool;
    op_desc(Tensor) -> *const c_char;
    set_name(Tensor, *const c_char) -> Tensor;
    new_tensor_4d(Handle, c_int, i64, i64, i64, i64) -> Tensor;
    new_graph(Handle) -> Handle;
    build_forward_expand(Handle, Tensor);
    graph_n_nodes(Handle) -> c_int;
    graph_node(Handle, c_int) -> Tensor;

    backend_reg_name(Handle) -> *const c_char;
    backend_reg_dev_count(Handle) -> usize;
    backend_reg_dev_get(Handle, usize) -> Handle;
    backend_reg_get_proc_address(Handle, *const c_char) -> *mut c_void;
    backend_dev_name(Handle) -> *const c_char;
    backend_dev_description(Handle) -> *const c_char;
    backend_dev_memory(Handle, *mut usize, *mut usize);
    backend_dev_backend_reg(Handle) -> Handle;
    backend_dev_buffer_type(Handle) -> Handle;
    backend_dev_supports_op(Handle, Tensor) -> bool;
    backend_dev_init(Handle, *const c_char) -> Handle;
    backend_dev_type(Handle) -> c_int;
    backend_graph_compute(Handle, Handle) -> c_int;
    backend_synchronize(Handle);

    gallocr_new(Handle) -> Handle;
    gallocr_alloc_graph(Handle, Handle) -> bool;
    gallocr_free(Handle);
    backend_sched_new(*mut Handle, *mut Handle, c_int, usize, bool, bool) -> Handle;
    backend_sched_set_tensor_backend(Handle, Tensor, Handle);
    backend_sched_alloc_graph(Handle, Handle) -> bool;
    backend_sched_graph_compute(Handle, Handle) -> c_int;
    backend_sched_free(Handle);

    backend_cpu_buffer_type() -> Handle;
    backend_buft_is_host(Handle) -> bool;
    backend_buft_name(Handle) -> *const c_char;
    backend_buft_alloc_buffer(Handle, usize) -> Handle;
    backend_buft_get_alloc_size(Handle, Tensor) -> usize;
    backend_buft_get_max_size(Handle) -> usize;
    backend_buffer_clear(Handle, u8);
    backend_buffer_free(Handle);
    backend_buffer_get_base(Handle) -> *mut c_void;
    backend_buffer_set_usage(Handle, c_int);
    backend_tensor_alloc(Handle, Tensor, *mut c_void) -> c_int;
    backend_view_init(Tensor) -> c_int;
    backend_tensor_set(Tensor, *const c_void, usize, usize);
    backend_tensor_get(Tensor, *mut c_void, usize, usize);
    backend_tensor_set_async(Handle, Tensor, *const c_void, usize, usize);
    backend_tensor_get_async(Handle, Tensor, *mut c_void, usize, usize);
    backend_tensor_copy(Tensor, Tensor);
    backend_tensor_copy_async(Handle, Handle, Tensor, Tensor);
}

/// The arguments of a ggml function after its first pointer, as a tuple.
pub(super) trait Arguments: Copy {
    /// # Safety
    /// `function` must take a pointer and then these arguments, and return `R`.
    unsafe fn call<R>(self, function: *const c_void, first: Handle) -> R;

    /// # Safety
    /// As for [`Written::written`].
    unsafe fn written(self) -> Vec<Argument>;
}

macro_rules! arguments {
    () => {};
    ($head:ident $($tail:ident)*) => {
        #[allow(non_snake_case, reason = "each value is named after its type")]
        impl<$head: Written, $($tail: Written),*> Arguments for ($head, $($tail),*) {
            unsafe fn written(self) -> Vec<Argument> {
                let ($head, $($tail),*) = self;
                // SAFETY: as the caller vouches.
                unsafe { vec![$head.written(), $($tail.written()),*] }
            }

            unsafe fn call<R>(self, function: *const c_void, first: Handle) -> R {
                let ($head, $($tail),*) = self;
                // SAFETY: the caller vouches for the signature.
                unsafe {
                    let function: unsafe extern "C" fn(Handle, $head, $($tail),*) -> R = std::mem::transmute(function);
                    function(first, $head, $($tail),*)
                }
            }
        }
        arguments!($($tail)*);
    };
}

arguments!(A B C D E F G H I J K L M N);
