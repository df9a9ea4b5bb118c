//! The hooks that see a model being opened and its graphs being computed.

use std::{
    ffi::{c_char, c_int},
    sync::{Mutex, Once},
};

use crate::{
    batch,
    ggml::{self, Api, Handle, real},
    link::{self, Inside, LINK, Link, MODE, Mode},
    outputs, system,
    watch::{self, Compute},
    wire::{self, Bytes, Event, Process, Wire},
};

static MODELS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

pub fn models() -> Vec<Vec<u8>> {
    MODELS.lock().map(|models| models.clone()).unwrap_or_default()
}

fn process(api: &Api) -> Process {
    let [arguments, environment] = system::invocation();
    let (library, version, _) = ggml::build(api);
    Process { arguments, environment, libraries: system::libraries().into_iter().collect(), library, version }
}

/// Tells `conform diagnose` that a graph begins.
unsafe fn announce(api: &Api, link: &Link, scheduler: Handle, graph: Handle) {
    static INTRODUCTION: Once = Once::new();
    INTRODUCTION.call_once(|| _ = Event::Introduced { process: process(api) }.send(link.get_ref()));
    outputs::begin(scheduler);
    // SAFETY: as the caller vouches.
    _ = Event::Began { batch: unsafe { batch::describe(api, graph) } }.send(link.get_ref());
}

/// Takes the place of ggml's function of this name.
///
/// # Safety
/// As for that function.
#[cfg_attr(target_os = "linux", unsafe(no_mangle))]
pub unsafe extern "C" fn ggml_backend_sched_graph_compute_async(scheduler: Handle, graph: Handle) -> c_int {
    let _inside = Inside::enter();
    // SAFETY: the arguments are passed on as they came.
    unsafe {
        let compute = real!(c"ggml_backend_sched_graph_compute_async", Compute);
        let (Some(compute), Ok(mut guard)) = (compute, LINK.lock()) else { return -1 };
        let Some((api, link)) = ggml::api().zip(guard.as_mut()) else { return compute(scheduler, graph) };
        if *MODE != Mode::Trace {
            announce(api, link, scheduler, graph);
        }
        let status = if *MODE == Mode::Quiet {
            drop(guard);
            compute(scheduler, graph)
        } else {
            let (status, is_served) = watch::graph(api, link, compute, scheduler, graph);
            guard.take_if(|_| !is_served);
            drop(guard);
            status
        };
        if *MODE != Mode::Trace
            && let Ok(Some(link)) = LINK.lock().as_deref()
        {
            _ = Event::Ended { status }.send(link.get_ref());
        }
        status
    }
}

/// Takes the place of ggml's, whose own call of the function above may not go through the loader.
///
/// # Safety
/// As for that function.
#[cfg_attr(target_os = "linux", unsafe(no_mangle))]
pub unsafe extern "C" fn ggml_backend_sched_graph_compute(scheduler: Handle, graph: Handle) -> c_int {
    // SAFETY: this is what ggml's does.
    unsafe {
        let status = ggml_backend_sched_graph_compute_async(scheduler, graph);
        outputs::ggml_backend_sched_synchronize(scheduler);
        status
    }
}

/// `gguf_init_params`.
#[repr(C)]
pub struct InitParams(bool, Handle);

/// Notes which files the weights come from: repacked ones cannot be read back.
///
/// # Safety
/// As for ggml's function of this name.
#[cfg_attr(target_os = "linux", unsafe(no_mangle))]
pub unsafe extern "C" fn gguf_init_from_file(path: *const c_char, params: InitParams) -> Handle {
    // SAFETY: this is the function's signature, and the path is a C string.
    unsafe {
        let absolute = std::path::absolute(wire::os_string(&ggml::bytes(path))).unwrap_or_default();
        let name = absolute.into_os_string().into_encoded_bytes();
        if let Ok(mut models) = MODELS.lock()
            && !models.contains(&name)
        {
            models.push(name.clone());
            let _inside = Inside::enter();
            link::note(&Event::Opened { path: Bytes(name) });
        }
        let real = real!(c"gguf_init_from_file", unsafe extern "C" fn(*const c_char, InitParams) -> Handle);
        real.map_or(std::ptr::null_mut(), |real| real(path, params))
    }
}
