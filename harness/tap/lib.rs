//! The tap: a library that `conform trace` preloads into a llama.cpp program.
//!
//! It takes the place of the scheduler's entry point and sets the scheduler's own callback, so it needs none of
//! llama.cpp's structures, which keep changing. If conform goes away, the program runs on as if nothing were there.
#![cfg(target_os = "linux")]

mod ggml;
mod wire;

use std::{
    ffi::{c_char, c_int},
    io::{self, BufReader, Read, Write},
    os::{
        linux::net::SocketAddrExt,
        unix::{
            ffi::OsStrExt,
            net::{SocketAddr, UnixStream},
        },
    },
    sync::{LazyLock, Mutex},
};

use ggml::{Api, Handle, Table, Tensor};
use wire::{Event, Order, Wire};

type Compute = unsafe extern "C" fn(Handle, Handle) -> c_int;

static MODELS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// Held for a whole graph, so that contexts on several threads take turns.
static LINK: LazyLock<Mutex<Option<BufReader<UnixStream>>>> = LazyLock::new(|| {
    let address = std::env::var_os(wire::SOCKET).and_then(|name| SocketAddr::from_abstract_name(name.as_bytes()).ok());
    Mutex::new(address.and_then(|address| UnixStream::connect_addr(&address).ok()).map(BufReader::new))
});

/// One graph being watched.
struct Watch<'a> {
    api: &'static Api,
    link: &'a mut BufReader<UnixStream>,
    scheduler: Handle,
    table: Table,
    marks: Vec<u8>,
    is_lost: bool,
}

impl Watch<'_> {
    /// Reads and writes tensors until another order comes, which is to compute if it has marks and else to resume.
    fn serve(&mut self, event: &Event) -> io::Result<Option<Vec<u8>>> {
        event.send(self.link.get_ref())?;
        loop {
            match Order::take(self.link)? {
                Order::Read { tensor, ranges } => {
                    let mut bytes = Vec::with_capacity(ranges.iter().map(|[_, len]| len).sum());
                    for [offset, len] in ranges {
                        let start = bytes.len();
                        bytes.resize(start + len, 0);
                        // SAFETY: there is room for the bytes, and conform asks only within a tensor that has memory.
                        unsafe {
                            (self.api.backend_tensor_get)(
                                self.table.tensors[tensor],
                                bytes[start..].as_mut_ptr(),
                                offset,
                                len,
                            )
                        };
                    }
                    self.link.get_ref().write_all(&bytes)?;
                }
                // SAFETY: the same, and as many bytes are read as the tensor has.
                Order::Write { tensor } => unsafe {
                    let mut bytes = vec![0; (self.api.nbytes)(self.table.tensors[tensor])];
                    self.link.read_exact(&mut bytes)?;
                    (self.api.backend_tensor_set)(self.table.tensors[tensor], bytes.as_ptr(), 0, bytes.len());
                },
                Order::Compute { marks } => return Ok(Some(marks)),
                Order::Resume {} => return Ok(None),
            }
        }
    }

    fn stop_for(&mut self, event: &Event) -> Option<Vec<u8>> {
        let served = if self.is_lost { Ok(None) } else { self.serve(event) };
        self.is_lost |= served.is_err();
        served.ok().flatten()
    }
}

/// The scheduler asks before each node whether to stop after it, and calls again if so.
unsafe extern "C" fn observe(tensor: Tensor, is_before: bool, watch: Handle) -> bool {
    // SAFETY: this is what was registered with the callback, and nothing else uses it while the graph is computed.
    let watch = unsafe { &mut *watch.cast::<Watch>() };
    let Some((node, &mark)) = watch.table.places.get(&tensor).and_then(|&node| Some((node, watch.marks.get(node)?)))
    else {
        return !is_before;
    };
    if !is_before {
        watch.stop_for(&Event::After { node });
        return true;
    }
    if mark & wire::BEFORE != 0 {
        // SAFETY: the node is the scheduler's. Copies to its device may still be on their way.
        unsafe {
            let backend = (watch.api.backend_sched_get_tensor_backend)(watch.scheduler, tensor);
            Some(backend).filter(|one| !one.is_null()).into_iter().for_each(|one| (watch.api.backend_synchronize)(one));
        }
        watch.stop_for(&Event::Before { node });
    }
    mark & wire::AFTER != 0
}

/// Takes the place of ggml's function of this name.
///
/// # Safety
/// As for that function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_sched_graph_compute_async(scheduler: Handle, graph: Handle) -> c_int {
    // SAFETY: the arguments are passed on as they came. The callback is taken back before `watch` goes.
    unsafe {
        let real =
            std::mem::transmute::<Handle, Option<Compute>>(ggml::symbol(c"ggml_backend_sched_graph_compute_async"));
        let (Some(real), Ok(mut guard)) = (real, LINK.lock()) else { return -1 };
        let Some((api, link)) = ggml::api().zip(guard.as_mut()) else { return real(scheduler, graph) };
        (api.backend_sched_synchronize)(scheduler);
        let (table, listing) =
            ggml::list(api, scheduler, graph, MODELS.lock().map(|models| models.clone()).unwrap_or_default());
        let mut watch = Watch { api, link, scheduler, table, marks: Vec::new(), is_lost: false };
        let (mut event, mut last) = (Event::Start { graph: listing }, None);
        while let Some(marks) = watch.stop_for(&event) {
            let callback: ggml::Callback = marks.iter().any(|mark| *mark != 0).then_some(observe);
            watch.marks = marks;
            (api.backend_sched_set_eval_callback)(scheduler, callback, (&raw mut watch).cast());
            let status = real(scheduler, graph);
            (api.backend_sched_set_eval_callback)(scheduler, None, std::ptr::null_mut());
            (api.backend_sched_synchronize)(scheduler);
            (event, last) = (Event::Done { status }, Some(status));
        }
        if watch.is_lost {
            *guard = None;
        }
        last.unwrap_or_else(|| real(scheduler, graph))
    }
}

/// Takes the place of ggml's, whose own call of the function above may not go through the loader.
///
/// # Safety
/// As for that function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_sched_graph_compute(scheduler: Handle, graph: Handle) -> c_int {
    // SAFETY: this is what ggml's does.
    unsafe {
        let status = ggml_backend_sched_graph_compute_async(scheduler, graph);
        ggml::api().into_iter().for_each(|api| (api.backend_sched_synchronize)(scheduler));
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
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gguf_init_from_file(path: *const c_char, params: InitParams) -> Handle {
    // SAFETY: this is the function's signature, and the path is a C string.
    unsafe {
        let absolute = std::path::absolute(std::ffi::OsStr::from_bytes(&ggml::bytes(path))).unwrap_or_default();
        let name = absolute.as_os_str().as_bytes().to_vec();
        MODELS
            .lock()
            .into_iter()
            .filter(|models| !models.contains(&name))
            .for_each(|mut models| models.push(name.clone()));
        type Init = unsafe extern "C" fn(*const c_char, InitParams) -> Handle;
        let real = std::mem::transmute::<Handle, Option<Init>>(ggml::symbol(c"gguf_init_from_file"));
        real.map_or(std::ptr::null_mut(), |real| real(path, params))
    }
}
