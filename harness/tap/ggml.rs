//! The program's own ggml, found by name, and its graphs as lists.

use std::{
    collections::HashMap,
    ffi::{CStr, c_char, c_int, c_void},
    sync::OnceLock,
};

use crate::{
    system::{self, symbol},
    wire,
};

pub type Handle = *mut c_void;
pub type Callback = Option<unsafe extern "C" fn(Tensor, bool, Handle) -> bool>;

/// `ggml_tensor`, as far as no build option moves its fields.
#[repr(C)]
pub struct RawTensor {
    pub dtype: c_int,
    buffer: Handle,
    pub shape: [usize; 4],
    strides: [usize; 4],
    pub op: c_int,
    params: [i32; 16],
    pub flags: i32,
    pub sources: [Tensor; 10],
    view_source: Tensor,
    view_offset: usize,
    pub data: Handle,
}
pub type Tensor = *mut RawTensor;

/// The usage of a buffer that holds a model's weights.
pub const WEIGHTS: c_int = 1;
const SCRATCH: c_int = 2;

impl RawTensor {
    /// The buffer that holds its bytes, or null.
    ///
    /// # Safety
    /// What it is a view of must be alive.
    pub unsafe fn memory(&self) -> Handle {
        // SAFETY: as the caller vouches.
        unsafe { self.view_source.as_ref().unwrap_or(self).buffer }
    }
}

/// `ggml_init_params`: a size, no memory of ours, and no data for tensors.
#[repr(C)]
pub struct ContextParams(pub usize, pub Handle, pub bool);

/// The start of `ggml_cgraph`, which no header shows. It is trusted only if what it says of the nodes is true.
#[repr(C)]
struct RawGraph {
    size: c_int,
    node_count: c_int,
    leaf_count: c_int,
    nodes: *const Tensor,
    gradients: [Handle; 2],
    leaves: *const Tensor,
}

/// The function that a hook takes the place of, as a pointer of this type. `None` while nothing defines it.
macro_rules! real {
    ($name:expr, $signature:ty) => {{
        static FOUND: std::sync::atomic::AtomicPtr<std::ffi::c_void> =
            std::sync::atomic::AtomicPtr::new(std::ptr::null_mut());
        if FOUND.load(std::sync::atomic::Ordering::Relaxed).is_null() {
            FOUND.store($crate::system::symbol($name), std::sync::atomic::Ordering::Relaxed);
        }
        std::mem::transmute::<$crate::ggml::Handle, Option<$signature>>(
            FOUND.load(std::sync::atomic::Ordering::Relaxed),
        )
    }};
}
pub(crate) use real;

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// ggml's functions, less their prefix.
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        /// `None` if the program's ggml lacks one, or is ik_llama.cpp's, whose tensors have another layout.
        pub fn api() -> Option<&'static Api> {
            static API: OnceLock<Option<Api>> = OnceLock::new();
            let find = |name: &str| Some(symbol(CStr::from_bytes_with_nul(name.as_bytes()).ok()?)).filter(|found| !found.is_null());
            let resolve = || Some(Api {
                // SAFETY: the types are those of ggml's headers.
                $($name: unsafe {
                    std::mem::transmute::<Handle, unsafe extern "C" fn($($argument),*) $(-> $result)?>(find(concat!("ggml_", stringify!($name), "\0"))?)
                },)*
            });
            API.get_or_init(|| resolve().filter(|_| find("ggml_backend_reg_get_count\0").is_none())).as_ref()
        }
    };
}

functions! {
    backend_sched_alloc_graph(Handle, Handle) -> bool;
    backend_sched_synchronize(Handle);
    backend_sched_set_eval_callback(Handle, Callback, Handle);
    backend_sched_get_tensor_backend(Handle, Tensor) -> Handle;
    backend_synchronize(Handle);
    backend_name(Handle) -> *const c_char;
    backend_buffer_name(Handle) -> *const c_char;
    backend_buffer_get_usage(Handle) -> c_int;
    backend_tensor_get(Tensor, *mut u8, usize, usize);
    backend_tensor_set(Tensor, *const u8, usize, usize);
    graph_n_nodes(Handle) -> c_int;
    graph_nodes(Handle) -> *const Tensor;
    get_name(Tensor) -> *const c_char;
    op_desc(Tensor) -> *const c_char;
    type_name(c_int) -> *const c_char;
    nbytes(Tensor) -> usize;
    tensor_overhead() -> usize;
    graph_get_tensor(Handle, *const c_char) -> Tensor;
    init(ContextParams) -> Handle;
    free(Handle);
    new_graph_custom(Handle, usize, bool) -> Handle;
    graph_add_node(Handle, Tensor);
    backend_graph_compute(Handle, Handle) -> c_int;
}

/// # Safety
/// `pointer` must be null or a C string.
pub unsafe fn bytes(pointer: *const c_char) -> Vec<u8> {
    // SAFETY: as the caller vouches.
    if pointer.is_null() { Vec::new() } else { unsafe { CStr::from_ptr(pointer) }.to_bytes().to_vec() }
}

/// # Safety
/// The same.
pub unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: as the caller vouches.
    String::from_utf8_lossy(&unsafe { bytes(pointer) }).into_owned()
}

/// A graph's tensors, the nodes first, with the place of each.
#[derive(Default)]
pub struct Table {
    pub tensors: Vec<Tensor>,
    pub places: HashMap<Tensor, usize>,
}

impl Table {
    fn place(&mut self, tensor: Tensor) -> usize {
        if tensor.is_null() {
            return usize::MAX;
        }
        *self.places.entry(tensor).or_insert_with(|| {
            self.tensors.push(tensor);
            self.tensors.len() - 1
        })
    }
}

/// The path of libggml, its version and its commit.
pub fn build(api: &Api) -> (Vec<u8>, String, String) {
    static BUILD: OnceLock<(Vec<u8>, String, String)> = OnceLock::new();
    // SAFETY: both functions take nothing and give a C string.
    let find = || unsafe {
        let registry = Some(symbol(c"ggml_backend_load_all")).filter(|found| !found.is_null());
        let library = system::library_at(registry.unwrap_or(api.nbytes as Handle));
        let [version, commit] = [c"ggml_version", c"ggml_commit"].map(|name| {
            let function = std::mem::transmute::<Handle, Option<unsafe extern "C" fn() -> *const c_char>>(symbol(name));
            function.map(|function| text(function())).unwrap_or_default()
        });
        (library, version, commit)
    };
    BUILD.get_or_init(find).clone()
}

/// Lists a graph, and gives it its memory if the program has left that to the scheduler.
///
/// # Safety
/// The scheduler and the graph must be those that the program is about to compute.
pub unsafe fn list(api: &Api, scheduler: Handle, graph: Handle, models: Vec<Vec<u8>>) -> (Table, wire::Graph) {
    /// `ggml_tensor_overhead` counts an object's header, and `extra` with its padding are the last 16 bytes.
    const HEADER_AND_TAIL: usize = 32 + 16;
    // SAFETY: the graph keeps its tensors alive, and each pointer is checked for null.
    unsafe {
        let (count, first) = ((api.graph_n_nodes)(graph), (api.graph_nodes)(graph));
        let nodes = std::slice::from_raw_parts(first, count as usize);
        if nodes.iter().any(|&node| (*node).data.is_null() && (api.nbytes)(node) > 0) {
            (api.backend_sched_alloc_graph)(scheduler, graph);
        }
        let (mut table, raw) = (Table::default(), &*graph.cast::<RawGraph>());
        let has_leaves = (raw.node_count, raw.nodes) == (count, first) && (0..=raw.size).contains(&raw.leaf_count);
        let leaves = if has_leaves { std::slice::from_raw_parts(raw.leaves, raw.leaf_count as usize) } else { &[] };
        nodes.iter().for_each(|&node| _ = table.place(node));
        let nodes = table.tensors.len();
        leaves.iter().for_each(|&leaf| _ = table.place(leaf));

        let mut tensors = Vec::new();
        while let Some(&tensor) = table.tensors.get(tensors.len()) {
            let owner = Some((*tensor).view_source).filter(|source| !source.is_null()).unwrap_or(tensor);
            let buffer = Some((*owner).buffer).filter(|buffer| !buffer.is_null() && !(*tensor).data.is_null());
            let backend = (tensors.len() < nodes).then(|| (api.backend_sched_get_tensor_backend)(scheduler, tensor));
            tensors.push(wire::Tensor {
                name: text((api.get_name)(tensor)),
                op: text((api.op_desc)(tensor)),
                op_number: (*tensor).op,
                dtype: text((api.type_name)((*tensor).dtype)),
                shape: (*tensor).shape,
                strides: (*tensor).strides,
                span: (api.nbytes)(tensor),
                params: (*tensor).params,
                flags: (*tensor).flags,
                sources: (*tensor).sources.map(|source| table.place(source)),
                owner: table.place(owner),
                offset: (*tensor).view_offset,
                address: (*tensor).data.addr(),
                buffer: buffer.map(|buffer| text((api.backend_buffer_name)(buffer))).unwrap_or_default(),
                buffer_id: buffer.map_or(0, Handle::addr),
                is_weight: buffer.is_some_and(|buffer| (api.backend_buffer_get_usage)(buffer) == WEIGHTS),
                is_scratch: buffer.is_some_and(|buffer| (api.backend_buffer_get_usage)(buffer) == SCRATCH),
                has_extra: !owner.byte_add((api.tensor_overhead)() - HEADER_AND_TAIL).cast::<Handle>().read().is_null(),
                backend: backend
                    .filter(|one| !one.is_null())
                    .map(|one| text((api.backend_name)(one)))
                    .unwrap_or_default(),
            });
        }

        let ((library, version, commit), touched) = (build(api), crate::writes::take());
        (table, wire::Graph { library, version, commit, models, tensors, nodes, has_leaves, touched })
    }
}
