//! A llama.cpp build, loaded into this process for good.

use std::ffi::{c_char, c_int, c_void};

use conform_ops::DType;
use libloading::Library;

use super::{
    Unusable,
    api::{Api, Handle, RawTensor, Tensor, lookup, text},
    legacy,
    load::load,
    locate::Files,
};
use crate::Refusal;

pub(super) struct Build {
    pub api: Api,
    /// libggml and libggml-base, in the order in which symbols are looked up.
    libraries: &'static [Library],
    /// Whether it is [ik_llama.cpp's](legacy).
    pub is_legacy: bool,
    /// Where a tensor has its `view_src`.
    view_source: usize,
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
        let libraries = &*libraries.leak();
        let is_legacy = legacy::adopt(libraries).is_some();
        let missing = |symbol| Unusable::NoSymbol { path: files.main.clone(), symbol };
        // SAFETY: each function is found by its name, or is written to have the same signature.
        let api = unsafe {
            Api::resolve(|name| legacy::substitute(name).filter(|_| is_legacy).or_else(|| lookup(libraries, name)))
        };
        let api = api.map_err(missing)?;
        // SAFETY: this is the constructor's signature.
        let view_tensor = unsafe { lookup(libraries, "ggml_view_tensor") };
        let view_source = match is_legacy {
            true => view_tensor.and_then(|view| legacy::view_source_offset(&api, view)),
            false => Some(std::mem::offset_of!(RawTensor, view_source)),
        };
        let view_source = view_source.ok_or_else(|| missing("ggml_view_tensor"))?;
        Ok((Box::leak(Box::new(Build { api, libraries, is_legacy, view_source })), warnings))
    }

    /// The tensor that this is a view of, or null, and how many bytes into that it begins.
    ///
    /// # Safety
    /// `tensor` must be one of this build's.
    pub unsafe fn view_of(&self, tensor: Tensor) -> (Tensor, usize) {
        // SAFETY: the two fields are adjacent in every build.
        unsafe {
            let source = tensor.byte_add(self.view_source).cast::<Tensor>();
            (source.read(), source.add(1).cast::<usize>().read())
        }
    }

    /// A function that not every build has.
    ///
    /// # Safety
    /// `F` must be its type.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Option<F> {
        // SAFETY: as the caller vouches.
        unsafe { lookup(self.libraries, name) }
    }

    /// Any function of the build.
    pub fn symbol(&self, name: &str) -> Option<*const c_void> {
        // SAFETY: an address is taken and nothing is called.
        unsafe { lookup(self.libraries, name) }
    }

    fn string(&self, function: &str) -> Option<String> {
        // SAFETY: both callers name a function that returns a static string.
        unsafe { Some(text(lookup::<unsafe extern "C" fn() -> *const c_char>(self.libraries, function)?())) }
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
        if self.is_legacy {
            return "ik_llama.cpp".to_owned();
        }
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
        !self.is_legacy
            && unsafe {
                let offset = ((self.api.tensor_overhead)() - HEADER_AND_TAIL).max(size_of::<RawTensor>());
                !tensor.byte_add(offset).cast::<Handle>().read().is_null()
            }
    }
}
