//! ik_llama.cpp, whose ggml is from before the registry of backends and has gone its own way since.

mod forms;
mod interface;

pub(super) use forms::{LAST_OWN_TYPE, OWN_TYPES, check};
pub(super) use interface::{REGISTRY, adopt, substitute};

use super::api::{Api, InitParams, Tensor};

/// `GGML_PREC_F32`.
pub(super) const PREC_F32: i32 = 1;

/// How many bytes into a tensor its `view_src` is. That follows a list of sources whose length the fork keeps changing, so it
/// is looked for in a view, where it is the last pointer to the parent.
pub(super) fn view_source_offset(
    api: &Api,
    view_tensor: unsafe extern "C" fn(super::Handle, Tensor) -> Tensor,
) -> Option<usize> {
    /// The overhead of a tensor counts this header before it.
    const HEADER: usize = 32;
    // SAFETY: the context has room for both tensors, and the words that are read are within the view.
    unsafe {
        let overhead = (api.tensor_overhead)();
        let context =
            (api.init)(InitParams { mem_size: 2 * overhead, mem_buffer: std::ptr::null_mut(), no_alloc: true });
        let parent = (api.new_tensor_4d)(context, 0, 1, 1, 1, 1);
        let view = view_tensor(context, parent);
        let mut offsets = (0..overhead - HEADER).step_by(size_of::<Tensor>());
        let offset = offsets.rfind(|&offset| view.byte_add(offset).cast::<Tensor>().read() == parent);
        (api.free)(context);
        offset
    }
}
