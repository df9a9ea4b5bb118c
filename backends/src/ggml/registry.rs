//! The backends of a build: which are loaded, and which devices they have.
//!
//! ggml's own registry loads what llama.cpp would. Plug-ins in other folders are loaded here, and so are all of them where
//! the registry is inside a program.

use std::{
    ffi::{CString, c_char, c_int},
    mem::ManuallyDrop,
    path::{Path, PathBuf},
};

use super::{
    Unusable,
    api::{Handle, lookup, text},
    library::Build,
    load::load,
    locate::Files,
};

/// `ggml_backend_dev_type` of the processor.
const CPU: c_int = 0;

/// A plug-in's own word on how well it suits this machine, if it has one. 0 is not at all.
fn score(path: &Path) -> Result<Option<c_int>, Unusable> {
    let library = ManuallyDrop::new([load(path)?]);
    // SAFETY: this is the signature of a plug-in's score, which is compiled to run on any processor.
    Ok(unsafe { lookup::<unsafe extern "C" fn() -> c_int>(&*library, "ggml_backend_score").map(|score| score()) })
}

/// The backend of a plug-in. `None` if the library is none, or does not suit this machine.
fn start(path: &Path) -> Result<Option<Handle>, Unusable> {
    let (is_suited, library) = (score(path)? != Some(0), ManuallyDrop::new([load(path)?]));
    // SAFETY: this is the signature of a plug-in's entry. It gives the same backend each time.
    let backend = unsafe {
        lookup::<unsafe extern "C" fn() -> Handle>(&*library, "ggml_backend_init")
            .filter(|_| is_suited)
            .map(|init| init())
    };
    Ok(backend.filter(|backend| !backend.is_null()))
}

/// The CPU variants that this processor can run, with their names. The one that llama.cpp picks comes first.
pub(super) fn cpu_variants(files: &Files) -> Vec<(String, PathBuf)> {
    let scored = files.backends.iter().filter_map(|(name, path)| {
        let (variant, score) = (name.strip_prefix("cpu-")?, score(path).ok()??);
        (score > 0).then(|| (-score, (variant.to_owned(), path.clone())))
    });
    let mut scored: Vec<_> = scored.collect();
    scored.sort();
    scored.into_iter().map(|(_, variant)| variant).collect()
}

/// The plug-in that `GGML_BACKEND_PATH` names.
pub(super) fn out_of_tree() -> Option<PathBuf> {
    std::env::var_os("GGML_BACKEND_PATH").filter(|path| !path.is_empty()).map(PathBuf::from)
}

pub(super) struct Registry {
    build: &'static Build,
    backends: Vec<Handle>,
    /// A line for each plug-in that is there and gives no target.
    pub warnings: Vec<String>,
}

impl Registry {
    /// Only this plug-in.
    pub fn of_variant(build: &'static Build, path: &Path) -> Registry {
        Registry { build, backends: start(path).into_iter().flatten().collect(), warnings: Vec::new() }
    }

    /// What ggml's own registry has, once it has loaded the best of each kind in a folder. `None` if there is none.
    fn of_ggml(build: &Build, folder: &Path) -> Option<Vec<Handle>> {
        if build.is_legacy {
            return Some(vec![super::legacy::REGISTRY]);
        }
        let folder = CString::new(folder.as_os_str().as_encoded_bytes()).expect("a path that exists holds no NUL");
        // SAFETY: these are the signatures of ggml's header, and the indices are below the count.
        unsafe {
            build.function::<unsafe extern "C" fn(*const c_char)>("ggml_backend_load_all_from_path")?(folder.as_ptr());
            let count = build.function::<unsafe extern "C" fn() -> usize>("ggml_backend_reg_count")?();
            let get = build.function::<unsafe extern "C" fn(usize) -> Handle>("ggml_backend_reg_get")?;
            Some((0..count).map(|index| get(index)).collect())
        }
    }

    fn name(&self, backend: Handle) -> String {
        // SAFETY: a backend's name is a C string.
        unsafe { text((self.build.api.backend_reg_name)(backend)) }
    }

    pub fn devices_of(&self, backend: Handle) -> Vec<Handle> {
        let api = &self.build.api;
        // SAFETY: the indices are below the count.
        unsafe {
            (0..(api.backend_reg_dev_count)(backend)).map(|index| (api.backend_reg_dev_get)(backend, index)).collect()
        }
    }

    fn add(&mut self, path: &Path) {
        let untested = |reason: &str| format!("{} was not tested: {reason}", path.display());
        match start(path) {
            Ok(Some(backend)) if self.backends.contains(&backend) => {}
            Ok(Some(backend)) if self.devices_of(backend).is_empty() => {
                self.warnings.push(untested("it found no device"))
            }
            Ok(Some(backend)) => self.backends.push(backend),
            Ok(None) => self.warnings.push(untested("it is no plug-in, or does not suit this machine")),
            Err(error) => self.warnings.push(error.to_string()),
        }
    }

    /// Says what is amiss with the plug-ins that ggml's registry was to load.
    fn account_for(&mut self, files: &Files) {
        for (_, path) in files.backends.iter().filter(|(name, _)| !name.starts_with("cpu-")) {
            let is_passed_over =
                |backend: Option<Handle>| backend.is_some_and(|backend| !self.backends.contains(&backend));
            let reason = match score(path) {
                Ok(Some(0)) => "it does not suit this machine",
                Ok(_) if start(path).is_ok_and(is_passed_over) => {
                    "llama.cpp does not load it, unless GGML_BACKEND_PATH names it"
                }
                _ => continue,
            };
            self.warnings.push(format!("{} was not tested: {reason}", path.display()));
        }
        let idle = self.backends.iter().filter(|backend| self.devices_of(**backend).is_empty());
        let idle: Vec<String> = idle.map(|backend| self.name(*backend)).filter(|name| name != "RPC").collect();
        self.warnings.extend(idle.iter().map(|name| format!("ggml's {name} backend found no device")));
    }

    /// Every backend that the build's programs would use.
    pub fn load(build: &'static Build, files: &Files) -> Registry {
        let known = Registry::of_ggml(build, &files.backend_folder);
        let mut registry = Registry { build, backends: known.clone().unwrap_or_default(), warnings: Vec::new() };
        if known.is_some() {
            registry.account_for(files);
        } else {
            let others = files.backends.iter().filter(|(name, _)| !name.starts_with("cpu-")).cloned();
            let plugins = others.chain(cpu_variants(files).into_iter().take(1)).map(|(_, path)| path);
            plugins.chain(out_of_tree()).for_each(|path| registry.add(&path));
        }
        // Two builds of one backend would drive the same card, under the same names.
        let mut working: Vec<(&String, &PathBuf)> = Vec::new();
        for (name, path) in &files.extras {
            if let Some((_, first)) = working.iter().find(|(other, _)| *other == name) {
                let (path, first) = (path.display(), first.display());
                registry.warnings.push(format!("{path} was not tested, since {first} was; give its folder as --lib"));
                continue;
            }
            let count = registry.backends.len();
            registry.add(path);
            working.extend((registry.backends.len() > count).then_some((name, path)));
        }
        registry
    }

    pub fn devices(&self) -> Vec<Handle> {
        self.backends.iter().flat_map(|backend| self.devices_of(*backend)).collect()
    }

    pub fn backend(&self, name: &str) -> Option<Handle> {
        self.backends.iter().copied().find(|backend| self.name(*backend) == name)
    }

    pub fn processor(&self) -> Option<Handle> {
        // SAFETY: each is a live device.
        self.devices().into_iter().find(|device| unsafe { (self.build.api.backend_dev_type)(*device) } == CPU)
    }
}
