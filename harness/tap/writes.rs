//! Notes the buffers that the program itself changes between graphs, as when it clears a cache or restores a state.

use std::{collections::BTreeSet, sync::Mutex};

use crate::{
    ggml::{Handle, Tensor, real},
    link::Inside,
};

static TOUCHED: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// Those since the last call.
pub fn take() -> Vec<usize> {
    TOUCHED.lock().map(|mut touched| std::mem::take(&mut *touched).into_iter().collect()).unwrap_or_default()
}

fn freed(buffer: Handle) -> Handle {
    crate::outputs::forget();
    buffer
}

macro_rules! hooks {
    ($($name:ident($symbol:literal; $($argument:ident: $kind:ty),*) => $buffer:expr;)*) => {$(
        /// # Safety
        /// As for ggml's function of this name.
        #[cfg_attr(target_os = "linux", unsafe(no_mangle))]
        pub unsafe extern "C" fn $name($($argument: $kind),*) {
            let inside = Inside::enter();
            // SAFETY: the arguments are valid for ggml, and are passed on as they came.
            unsafe {
                if inside.is_some() {
                    let buffer: Handle = $buffer;
                    TOUCHED.lock().iter_mut().for_each(|touched| _ = touched.insert(buffer.addr()));
                }
                real!($symbol, unsafe extern "C" fn($($kind),*)).inspect(|real| real($($argument),*));
            }
        }
    )*};
}

hooks! {
    ggml_backend_buffer_clear(c"ggml_backend_buffer_clear"; buffer: Handle, value: u8) => buffer;
    ggml_backend_buffer_free(c"ggml_backend_buffer_free"; buffer: Handle) => freed(buffer);
    ggml_backend_tensor_set(c"ggml_backend_tensor_set"; to: Tensor, data: Handle, offset: usize, len: usize) => (*to).memory();
    ggml_backend_tensor_memset(c"ggml_backend_tensor_memset"; to: Tensor, value: u8, offset: usize, len: usize) => (*to).memory();
    ggml_backend_tensor_copy(c"ggml_backend_tensor_copy"; from: Tensor, to: Tensor) => (*to).memory();
    ggml_backend_tensor_set_async(c"ggml_backend_tensor_set_async";
        backend: Handle, to: Tensor, data: Handle, offset: usize, len: usize) => (*to).memory();
    ggml_backend_tensor_copy_async(c"ggml_backend_tensor_copy_async";
        source: Handle, target: Handle, from: Tensor, to: Tensor) => (*to).memory();
    ggml_backend_tensor_set_2d(c"ggml_backend_tensor_set_2d";
        to: Tensor, data: Handle, offset: usize, len: usize, count: usize, stride: usize, step: usize) => (*to).memory();
}
