//! A llama.cpp build, loaded into this process for good.

use std::{
    error::Error,
    ffi::{CString, c_char, c_int, c_void},
    path::{Path, PathBuf},
};

use conform_ops::DType;
use libloading::Library;

use super::{
    Unusable,
    api::{Api, Handle, RawTensor, Tensor, lookup, text},
    locate::Files,
};
use crate::Refusal;

pub(super) struct Build {
    pub api: Api,
    /// libggml and libggml-base, in the order in which symbols are looked up.
    libraries: Vec<Library>,
}

/// Windows looks for what a library needs beside the program, and not beside the library.
#[cfg(windows)]
fn search_beside(path: &Path) {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn SetDllDirectoryW(folder: *const u16) -> c_int;
    }
    let folder = std::os::windows::ffi::OsStrExt::encode_wide(path.parent().unwrap_or(path).as_os_str());
    // SAFETY: the name ends with a zero, and is copied.
    unsafe { SetDllDirectoryW(folder.chain([0]).collect::<Vec<_>>().as_ptr()) };
}

fn load(path: &Path) -> Result<Library, Unusable> {
    if let Some(defect) = super::elf::defect(path) {
        return Err(Unusable::Defective { path: path.to_owned(), defect });
    }
    #[cfg(windows)]
    search_beside(path);
    // SAFETY: running the build's code is what the user asked for, and this process is expendable.
    unsafe { Library::new(path) }.map_err(|error| {
        let reason = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        let reason = reason.strip_prefix(&format!("{}: ", path.display())).unwrap_or(&reason);
        Unusable::NotLoaded { path: path.to_owned(), reason: reason.to_owned() }
    })
}

fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_encoded_bytes()).expect("a path that exists holds no NUL")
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
        let libraries: Vec<Library> = [load(&files.registry)?].into_iter().chain(base).collect();
        match Api::resolve(&libraries) {
            Ok(api) => Ok((Box::leak(Box::new(Build { api, libraries })), warnings)),
            Err(symbol) => {
                std::mem::forget(libraries);
                Err(Unusable::NoSymbol { path: files.registry.clone(), symbol })
            }
        }
    }

    /// Loads plug-ins as llama.cpp does: the best of each kind in the folder, and `GGML_BACKEND_PATH`.
    pub fn load_plugins(&self, files: &Files) {
        // SAFETY: the path is a C string.
        unsafe { (self.api.backend_load_all_from_path)(c_path(&files.backend_folder).as_ptr()) }
    }

    /// Loads one plug-in and gives its devices.
    pub fn load_plugin(&self, path: &Path) -> Vec<Handle> {
        // SAFETY: the path is a C string, and the registry entry is checked for null.
        unsafe {
            let entry = (self.api.backend_load)(c_path(path).as_ptr());
            let count = if entry.is_null() { 0 } else { (self.api.backend_reg_dev_count)(entry) };
            (0..count).map(|index| (self.api.backend_reg_dev_get)(entry, index)).collect()
        }
    }

    /// The CPU variants that this processor can run, with their names. The one that llama.cpp picks comes first.
    pub fn cpu_variants(files: &Files) -> Vec<(String, PathBuf)> {
        let scored = files.backends.iter().filter_map(|(name, path)| {
            let variant = name.strip_prefix("cpu-")?;
            let library = std::mem::ManuallyDrop::new([load(path).ok()?]);
            // SAFETY: this is the signature of a plug-in's score, which is compiled to run on any processor.
            let score = unsafe { lookup::<unsafe extern "C" fn() -> c_int>(&*library, "ggml_backend_score")?() };
            (score > 0).then(|| (-score, (variant.to_owned(), path.clone())))
        });
        let mut scored: Vec<_> = scored.collect();
        scored.sort();
        scored.into_iter().map(|(_, variant)| variant).collect()
    }

    /// Why `GGML_BACKEND_PATH` gives no plug-in, if it is set and gives none.
    pub fn backend_path_error() -> Option<Unusable> {
        let path = PathBuf::from(std::env::var_os("GGML_BACKEND_PATH").filter(|path| !path.is_empty())?);
        load(&path).map(std::mem::forget).err().map(|error| Unusable::BackendPath(Box::new(error)))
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

    pub fn devices(&self) -> Vec<Handle> {
        // SAFETY: the indices are below the count.
        unsafe { (0..(self.api.backend_dev_count)()).map(|index| (self.api.backend_dev_get)(index)).collect() }
    }

    /// The names of the backends that loaded and found no device.
    pub fn idle_backends(&self) -> Vec<String> {
        let api = &self.api;
        // SAFETY: the indices are below the count, and names are C strings.
        unsafe {
            let entries = (0..(api.backend_reg_count)()).map(|index| (api.backend_reg_get)(index));
            let idle = entries.filter(|&entry| (api.backend_reg_dev_count)(entry) == 0);
            idle.map(|entry| text((api.backend_reg_name)(entry))).filter(|name| name != "RPC").collect()
        }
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
