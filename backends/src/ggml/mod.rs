//! The kernels of a user's llama.cpp build, loaded at run time with no compiler and no headers.

mod api;
mod codec;
mod constructor;
mod context;
mod device;
mod elf;
mod error;
mod gaps;
mod graph;
mod launch;
mod legacy;
mod library;
pub mod llama;
mod load;
mod locate;
mod memory;
mod op;
mod registry;
mod remote;
mod resident;
pub mod transcript;

use std::{
    cell::RefCell,
    collections::HashMap,
    path::{Path, PathBuf},
};

use api::Handle;
pub use codec::Codec;
use conform_ops::{DType, Op, Problem, graph::Original};
use device::Device;
pub(crate) use error::Unusable;
use library::Build;
use locate::Files;
pub use locate::installations;
use memory::{Memory, Placement};
use registry::Registry;
pub(crate) use remote::discover_remote;
use resident::{Identity, Resident};
use serde::{Deserialize, Serialize};

use crate::{Backend, Discovery, Launch, Library, Part, Refusal, Target, target};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Address {
    files: Files,
    /// A CPU variant to load in place of the usual plug-ins.
    variant: Option<PathBuf>,
    /// The RPC server that has the device.
    pub server: Option<String>,
    /// The device's place among those loaded, or among its server's. Names need not be unique.
    device: usize,
    /// The name of an extra buffer type for the weights.
    weight_layout: Option<String>,
}

/// A line for the CPU variants that cannot run here, and one for each other build that was found.
fn passed_over(files: &Files, variants: &[(String, PathBuf)]) -> Vec<String> {
    let all = files.backends.iter().filter_map(|(name, _)| name.strip_prefix("cpu-"));
    let unfit: Vec<&str> = all.filter(|name| variants.iter().all(|(fit, _)| fit != name)).collect();
    let unfit = (!unfit.is_empty()).then(|| {
        format!("these CPU variants were not tested, since this processor cannot run them: {}", unfit.join(", "))
    });
    let other = |path: &PathBuf| match path.is_dir() {
        true => format!("{} is another build, and was not tested; give it as --lib", path.display()),
        false => {
            format!("{} is a plug-in of no build here, and was not tested; GGML_BACKEND_PATH loads it", path.display())
        }
    };
    unfit.into_iter().chain(files.others.iter().map(other)).collect()
}

pub(crate) fn discover(lib: Option<&Path>) -> Result<Discovery, Unusable> {
    let files = Files::find(lib.ok_or(Unusable::NoBuildGiven)?)?;
    let (build, mut warnings) = Build::load(&files)?;
    if let Some(path) = registry::out_of_tree() {
        load::load(&path).map(std::mem::forget).map_err(|error| Unusable::BackendPath(Box::new(error)))?;
    }
    let (registry, variants) = (Registry::load(build, &files), registry::cpu_variants(&files));
    warnings.extend(registry.warnings.iter().filter(|new| !warnings.contains(new)).cloned().collect::<Vec<_>>());
    warnings.extend(passed_over(&files, &variants));

    let mut targets: Vec<Target> = Vec::new();
    let mut add = |handles: Vec<Handle>, variant: Option<(String, PathBuf)>| {
        let suffix = variant.as_ref().map(|(name, _)| format!("-{name}")).unwrap_or_default();
        for (index, handle) in handles.into_iter().enumerate() {
            let device = Device { build, handle };
            let layouts = device.weight_layouts().into_iter().map(|(name, _)| Some(name));
            for weight_layout in [None].into_iter().chain(layouts) {
                let name = format!("{}{suffix}", weight_layout.clone().unwrap_or_else(|| device.name()));
                let mut names = [name.clone()].into_iter().chain((2..).map(|count| format!("{name}.{count}")));
                let variant = variant.as_ref().map(|(_, path)| path.clone());
                targets.push(Target {
                    device: names.find(|name| targets.iter().all(|other| other.device != *name)).expect("endless"),
                    description: device.description(),
                    driver: build.describe(),
                    hardware: device.hardware(),
                    is_variant: false,
                    build_features: device.build_features(),
                    address: target::Address::Ggml(Box::new(Address {
                        files: files.clone(),
                        variant,
                        server: None,
                        device: index,
                        weight_layout,
                    })),
                });
            }
        }
    };
    add(registry.devices(), None);
    for variant in variants.into_iter().skip(1) {
        add(Registry::of_variant(build, &variant.1).devices(), Some(variant));
    }
    if targets.is_empty() {
        return Err(Unusable::NoDevice { registry: files.main, folder: files.backend_folder, warnings });
    }
    let plugins = files.backends.into_iter().chain(files.extras).map(|(_, path)| path).chain(registry::out_of_tree());
    let paths = [files.main].into_iter().chain(files.base).chain(plugins);
    let library = Library { version: build.version(), commit: build.commit(), files: paths.collect() };
    Ok(Discovery { targets, warnings, library: Some(library) })
}

pub(crate) struct Ggml {
    device: Device,
    registry: Registry,
    backend: Handle,
    /// The buffer type of the weights, if it is not the device's own.
    weight_layout: Option<Handle>,
    /// The file name of its CPU variant, if that is not the usual one.
    variant: Option<String>,
    /// The devices of the RPC server that this one is behind. As peers they follow the build's own.
    remote: Vec<Handle>,
    /// The backends that have been started on other devices, by device.
    others: RefCell<HashMap<Handle, Handle>>,
    /// The weights of the last problem.
    resident: RefCell<Option<Resident>>,
    witnesses: Memory,
}

impl Ggml {
    pub fn open(address: &Address) -> Result<Ggml, Unusable> {
        let (build, _) = Build::load(&address.files)?;
        let registry = match &address.variant {
            Some(path) => Registry::of_variant(build, path),
            None => Registry::load(build, &address.files),
        };
        let handles = registry.devices();
        let remote = address.server.as_ref().map(|server| remote::devices(build, &registry, server)).transpose()?;
        let device = Device {
            build,
            handle: *remote.as_ref().unwrap_or(&handles).get(address.device).ok_or(Unusable::DeviceGone)?,
        };
        let find = |wanted: &String| {
            let found = device.weight_layouts().into_iter().find(|(name, _)| name == wanted);
            found.map(|(_, buffer_type)| buffer_type).ok_or_else(|| Unusable::LayoutGone(wanted.clone()))
        };
        let weight_layout = address.weight_layout.as_ref().map(find).transpose()?;
        let ((others, resident), witnesses) = (Default::default(), Memory::new(context::Context::empty(build)));
        let remote = remote.unwrap_or_default();
        let variant =
            address.variant.as_deref().and_then(Path::file_name).map(|name| name.to_string_lossy().into_owned());
        Ok(Ggml {
            device,
            registry,
            backend: device.start()?,
            weight_layout,
            variant,
            remote,
            others,
            resident,
            witnesses,
        })
    }

    fn other(&self, handle: Handle) -> Result<(Device, Handle), Refusal> {
        let device = Device { handle, ..self.device };
        let started = self.others.borrow().get(&handle).copied();
        let backend =
            started.map_or_else(|| device.start(), Ok).map_err(|error| Refusal::Skipped(error.to_string()))?;
        self.others.borrow_mut().insert(handle, backend);
        Ok((device, backend))
    }

    /// The build's device with this number, and a backend on it.
    fn peer(&self, index: usize) -> Result<(Device, Handle), Refusal> {
        let handle = self.registry.devices().iter().chain(&self.remote).nth(index).copied();
        self.other(
            handle.ok_or_else(|| Refusal::Unsupported("the build has no device with the peer's number".to_owned()))?,
        )
    }

    /// A backend on the CPU.
    fn host(&self) -> Result<Handle, Refusal> {
        let handle = self.registry.processor();
        Ok(self.other(handle.ok_or_else(|| Refusal::Unsupported("the build has no CPU backend".to_owned()))?)?.1)
    }
}

impl Backend for Ggml {
    fn prepare<'a>(&'a mut self, problem: &'a Problem) -> Result<Box<dyn Launch + 'a>, Refusal> {
        if self.device.build.is_legacy {
            legacy::check(problem)?;
        }
        let identity = Identity::of(problem);
        // Other weights are freed before these need the room.
        let resident = self.resident.take().filter(|resident| resident.identity == identity);
        let mut graph = context::Context::new(self.device.build, problem)?;
        resident.iter().for_each(|resident| resident.lend(&mut graph));
        let outputs = op::build(&mut graph, problem)?;
        if problem.case.op() == Op::Copy {
            return Ok(Box::new(op::copy::Transfer::new(self, problem, graph, outputs[0])?));
        }
        // SAFETY: the backend was started on this device.
        unsafe { self.device.set_threads(self.backend, crate::threads(problem)) };
        let run = launch::Run::new(self, problem, graph, &outputs, resident.as_ref())?;
        self.resident.replace(resident.or_else(|| Resident::new(identity, run.memory())));
        Ok(Box::new(run))
    }

    fn has_made(&self, original: &Original) -> bool {
        let (build, (name, number)) = (self.device.build, &original.op);
        let name_here = || context::Context::empty(build).op_name(*number, original.params.0);
        !build.is_legacy
            && Original::build_name(&build.version().unwrap_or_default(), &build.commit().unwrap_or_default())
                == original.build
            && (0..256).contains(number)
            && name_here().is_ok_and(|own| own == *name)
    }

    fn transcribe(&self, problem: &Problem, round: usize) -> Result<transcript::Transcript, Refusal> {
        self.transcript(problem, round)
    }

    fn place_witness(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        let tensor = self.witnesses.graph.tensor(DType::F32, [bytes.len() / 4, 1, 1, 1])?;
        let slot = self.witnesses.place(tensor, Placement::plain(self.device.buffer_type()))?;
        self.witnesses.write(slot, Part::Tensor, bytes);
        Ok(())
    }

    fn read_witness(&mut self, index: usize) -> Result<Vec<u8>, Refusal> {
        Ok(self.witnesses.read(index, Part::Tensor).expect("a plain tensor can be read"))
    }

    fn rehearse(&mut self, problem: &Problem) {
        // Only surviving it matters.
        let _ = context::Context::new(self.device.build, problem).and_then(|mut graph| op::build(&mut graph, problem));
    }
}
