//! A llama.cpp build, loaded into this process for good.

use std::ffi::{c_char, c_int, c_void};

use conform_ops::DType;
use libloading::Library;

use super::{
    Unusable,
    api::{Api, Handle, RawTensor, Tensor, lookup, text},
    load::load,
    locate::Files,
};
use crate::Refusal;

pub(super) struct Build {
    pub api: Api,
    /// libggml and libggml-base, in the order in which symbols are looked up.
    libraries: Vec<Library>,
}

impl Build {
    /// Loads the build without its plug-ins. The warnings name backends whose libraries cannot be loaded, which
    /// llama.cpp passes over in silence.
    pub fn load(files: &Files) -> Result<(&'static Build, Vec<String>), Unusable> {
        // Loading each library by its path first keeps the system's loader from mixing in those of another build.
        let base = files.base.as_deref().map(load).transpose()?;
        let mut warnings = Vec::new();
        // ggml opens every CPU variant to ask for its score, and one that is cut short would crash it.
        let mut variants = files.backends.iter().filter(|(name, _)| name.starts_with("cpu"));
        variants.try_for_each(|(_, path)| super::elf::defect(path).map_or(Ok(()), |_| load(path).map(drop)))?;
        for (_, path) in files.backends.iter().filter(|(name, _)| !name.starts_with("cpu-")) {
            match load(path) {
                Ok(library) => std::mem::forget(library),
                Err(warning) => warnings.push(warning.to_string()),
            }
        }
        let libraries: Vec<Library> = [load(&files.main)?].into_iter().chain(base).collect();
        match Api::resolve(&libraries) {
            Ok(api) => Ok((Box::leak(Box::new(Build { api, libraries })), warnings)),
            Err(symbol) => {
                // SAFETY: an address is taken and nothing is called.
                let is_older = unsafe { lookup::<*const c_void>(&libraries, "ggml_backend_reg_get_count") }.is_some();
                std::mem::forget(libraries);
                if is_older {
                    return Err(Unusable::BeforeRegistry(files.main.clone()));
                }
                Err(Unusable::NoSymbol { path: files.main.clone(), symbol })
            }
        }
    }

    /// A function that not every build has.
    ///
    /// # Safety
    /// `F` must be its type.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Option<F> {
        // SAFETY: as the caller vouches.
        unsafe { lookup(&self.libraries, name) }
    }

    /// Any function of the build.
    pub fn symbol(&self, name: &str) -> Option<*const c_void> {
        // SAFETY: an address is taken and nothing is called.
        unsafe { lookup(&self.libraries, name) }
    }

    fn string(&self, function: &str) -> Option<String> {
        // SAFETY: both callers name a function that returns a static string.
        unsafe { Some(text(lookup::<unsafe extern "C" fn() -> *const c_char>(&self.libraries, function)?())) }
    }

    /// ggml's version, which builds before July 2025 do not give.
    pub fn version(&self) -> Option<String> {
        self.string("ggml_version")
    }

    /// A build keeps one version until the next is tagged, so it may well have what came after that.
    pub fn is_older_than(&self, version: [u32; 3]) -> bool {
        let own = self.version().unwrap_or_default();
        own.split(['.', '-']).map_while(|part| part.parse::<u32>().ok()).lt(version)
    }

    pub fn commit(&self) -> Option<String> {
        self.string("ggml_commit").filter(|commit| commit != "unknown")
    }

    pub fn describe(&self) -> String {
        let commit = self.commit().map(|commit| format!(" ({commit})")).unwrap_or_default();
        format!("ggml {}{commit}", self.version().as_deref().unwrap_or("without a version"))
    }

    /// The build's id for a type. Forks renumber types, so it is found by its block and its name.
    pub fn type_id(&self, dtype: DType) -> Result<c_int, Refusal> {
        if let DType::Foreign(foreign) = dtype {
            return Ok(foreign.id().into());
        }
        // The number of types is not exported and asking past it may abort, so search only for one that is there.
        let is_there = !dtype.is_quantized() || self.symbol(&format!("dequantize_row_{dtype}")).is_some();
        // SAFETY: the search ends at the type. Should that have been changed, a name is read only after two sizes match.
        let is_it = |&id: &c_int| unsafe {
            ((self.api.blck_size)(id) as usize, (self.api.type_size)(id)) == (dtype.block_len(), dtype.block_bytes())
                && text((self.api.type_name)(id)) == dtype.name()
        };
        let found = (0..128).take_while(|_| is_there).find(is_it);
        found.ok_or_else(|| Refusal::Unsupported(format!("this build has no type {dtype}")))
    }

    /// Whether a placed tensor's `extra` field is set. It is the last field but for padding, wherever that is.
    ///
    /// # Safety
    /// `tensor` must be one of this build's.
    pub unsafe fn has_extra(&self, tensor: Tensor) -> bool {
        /// The overhead counts the header of an object in a context; `extra` and its padding are the last 16 bytes.
        const HEADER_AND_TAIL: usize = 32 + 16;
        // SAFETY: the offset is within the tensor.
        unsafe {
            let offset = ((self.api.tensor_overhead)() - HEADER_AND_TAIL).max(size_of::<RawTensor>());
            !tensor.byte_add(offset).cast::<Handle>().read().is_null()
        }
    }
}
