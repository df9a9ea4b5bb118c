//! Has a build's own libllama make the graphs of a model, on the CPU.
//!
//! Its parameters keep changing. They are taken from the library as bytes, and only their first fields are set, which have
//! been the same since 2024.

use std::{
    env::consts::DLL_SUFFIX,
    ffi::{CString, c_char},
    mem::MaybeUninit,
    path::{Path, PathBuf},
    ptr::null_mut,
};

use super::{
    Unusable,
    api::{Handle, lookup},
    library::Build,
    load::load,
    locate::Files,
    registry::Registry,
};

/// A structure that starts with `T`, with more room than any build's needs. Every ABI passes one of this size in memory.
#[repr(C, align(8))]
struct Params<T> {
    first: T,
    /// In bytes, so that no field of the library's falls into padding, which a move does not keep.
    rest: MaybeUninit<[u8; 1016]>,
}

/// The devices to offload to, ended by null.
type ModelParams = Params<*const Handle>;
/// The context, the batch and the micro-batch.
type ContextParams = Params<[u32; 3]>;

/// `llama_batch`, in which the library fills in what is null.
#[repr(C)]
struct Batch {
    count: i32,
    tokens: *const i32,
    rest: [Handle; 5],
}

/// Why a build makes no graph of a model.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum NoGraph {
    #[error("{0}")]
    Build(String),
    #[error("the build has no libllama")]
    NoLibrary,
    #[error("its libllama has no {0}")]
    NoSymbol(&'static str),
    #[error("the build cannot {0}")]
    Refused(&'static str),
}

impl From<Unusable> for NoGraph {
    fn from(error: Unusable) -> NoGraph {
        NoGraph::Build(error.to_string())
    }
}

/// libllama, under the shortest of its names.
fn library(files: &Files) -> Option<PathBuf> {
    let is_it = |name: &str| name.trim_start_matches("lib").starts_with("llama.") && name.contains(DLL_SUFFIX);
    let beside = files.main.parent()?.read_dir().ok()?.flatten();
    beside.filter(|entry| is_it(&entry.file_name().to_string_lossy())).map(|entry| entry.path()).min()
}

/// Decodes one token, and then a batch of so many. Nothing is freed, so call it in a process of its own.
pub fn decode(lib: &Path, model: &Path, tokens: u32) -> Result<(), NoGraph> {
    let files = Files::find(lib)?;
    let path = library(&files).ok_or(NoGraph::NoLibrary)?;
    Registry::load(Build::load(&files)?.0, &files);
    let llama = &*vec![load(&path)?].leak();
    macro_rules! function {
        ($name:literal ($($argument:ty),*) $(-> $result:ty)?) => {
            lookup::<unsafe extern "C" fn($($argument),*) $(-> $result)?>(llama, $name).ok_or(NoGraph::NoSymbol($name))?
        };
    }
    let made = |handle: Handle, what| if handle.is_null() { Err(NoGraph::Refused(what)) } else { Ok(handle) };
    let model = CString::new(model.as_os_str().as_encoded_bytes()).expect("a path that exists holds no NUL");
    let (no_devices, ids) = ([null_mut()], vec![0; tokens as usize]);
    // SAFETY: these are the signatures of llama.h, and what the parameters point to outlives the calls.
    unsafe {
        function!("llama_backend_init"())();
        let params =
            Params { first: no_devices.as_ptr(), ..function!("llama_model_default_params"() -> ModelParams)() };
        let load = function!("llama_model_load_from_file"(*const c_char, ModelParams) -> Handle);
        let model = made(load(model.as_ptr(), params), "load the model")?;

        let sizes = [(tokens + 1).next_multiple_of(256), tokens, tokens];
        let params = Params { first: sizes, ..function!("llama_context_default_params"() -> ContextParams)() };
        let context = function!("llama_init_from_model"(Handle, ContextParams) -> Handle)(model, params);
        let (context, decode) =
            (made(context, "make a context for it")?, function!("llama_decode"(Handle, Batch) -> i32));
        for count in [1, tokens as i32] {
            if decode(context, Batch { count, tokens: ids.as_ptr(), rest: [null_mut(); 5] }) != 0 {
                return Err(NoGraph::Refused("decode with it"));
            }
        }
    }
    Ok(())
}
