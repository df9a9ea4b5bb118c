//! Sees results as the program fetches them, so that nothing is read from a device, or waited for, on our account.

use std::{
    cell::Cell,
    ffi::CStr,
    io,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use crate::{
    ggml::{self, Handle, Tensor, real},
    link::{Inside, LINK, Link, MODE, Mode},
    sampler::{self, Logits},
    wire::{Bytes, Event, Order, Wire},
};

/// How far a chosen logit stands above the others: past any sampler's temperature and penalties.
const CHOSEN: f32 = 1000.0;

/// Rows of a result, in the program's memory.
struct Fetch {
    scheduler: usize,
    graph: usize,
    address: usize,
    row_len: usize,
    first: usize,
    count: usize,
    /// Those of the whole tensor.
    rows: usize,
    is_logits: bool,
}

/// Those that are on their way, until their scheduler is waited for.
static PENDING: Mutex<Vec<Fetch>> = Mutex::new(Vec::new());

thread_local! {
    /// The scheduler and the number of the graph that this thread computed last.
    static LAST: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

/// Numbers a graph. The link must be held, so that conform counts them in the same order.
pub fn begin(scheduler: Handle) {
    static GRAPHS: AtomicUsize = AtomicUsize::new(0);
    LAST.set(Some((scheduler.addr(), GRAPHS.fetch_add(1, Ordering::Relaxed))));
}

/// For when the memory that they go to may be gone.
pub fn forget() {
    PENDING.lock().iter_mut().for_each(|pending| pending.clear());
}

impl Fetch {
    /// `None` for anything but whole rows of floats that a node has computed.
    unsafe fn of(tensor: Tensor, data: *mut u8, offset: usize, len: usize) -> Option<Fetch> {
        let (scheduler, graph) = LAST.get().filter(|_| *MODE != Mode::Trace)?;
        // SAFETY: the program has passed this tensor to ggml.
        let (node, name) = unsafe { (tensor.as_ref()?, CStr::from_ptr((ggml::api()?.get_name)(tensor))) };
        let (row_len, row_bytes) = (node.shape[0], 4 * node.shape[0]);
        let is_whole = row_len > 1 && offset.is_multiple_of(row_bytes) && len.is_multiple_of(row_bytes);
        (node.op != 0 && node.dtype == 0 && is_whole).then(|| Fetch {
            scheduler,
            graph,
            address: data.expose_provenance(),
            row_len,
            first: offset / row_bytes,
            count: len / row_bytes,
            rows: node.shape[1..].iter().product(),
            is_logits: name == c"result_output",
        })
    }

    fn end(&self) -> usize {
        self.address + 4 * self.row_len * self.count
    }

    /// The rows must have arrived.
    unsafe fn send(&self, link: &mut Link) -> io::Result<()> {
        let start = std::ptr::with_exposed_provenance_mut::<u8>(self.address);
        // SAFETY: ggml has just filled this memory, and the program has not got control back.
        let bytes = unsafe { std::slice::from_raw_parts_mut(start, self.end() - self.address) };
        for (row, values) in (self.first..).zip(bytes.chunks_mut(4 * self.row_len)) {
            let Fetch { graph, rows, is_logits, .. } = *self;
            if is_logits {
                let start = values.as_ptr().addr();
                sampler::note(Logits { addresses: start..start + values.len(), graph, row });
            }
            Event::Output { graph, row, rows, is_logits, values: Bytes(values.to_vec()) }.send(link.get_ref())?;
            match Order::take(link)? {
                Order::Choose { token } if token < self.row_len => {
                    values.fill(0);
                    values[4 * token..][..4].copy_from_slice(&CHOSEN.to_ne_bytes());
                }
                Order::Replace { values: Bytes(given) } if given.len() == values.len() => {
                    values.copy_from_slice(&given)
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// Under watch: waits for a download, and holds it against the way in which nodes are read.
unsafe fn check_download(backend: Handle, tensor: Tensor, data: *mut u8, offset: usize, len: usize) -> Option<()> {
    let (api, mut right) = (ggml::api()?, vec![0; len]);
    // SAFETY: the program has just asked ggml for these bytes, and has not got control back.
    unsafe {
        (api.backend_synchronize)(backend);
        (api.backend_tensor_get)(tensor, right.as_mut_ptr(), offset, len);
        let arrived = std::slice::from_raw_parts_mut(data, len);
        let pairs = || arrived.iter().zip(&right);
        let bytes = [pairs().position(|(a, b)| a != b)?, pairs().rposition(|(a, b)| a != b)? + 1].map(|at| offset + at);
        arrived.copy_from_slice(&right);
        let [tensor_name, buffer] =
            [(api.get_name)(tensor), (api.backend_buffer_name)((*tensor).memory())].map(|name| ggml::text(name));
        let event = Event::Misdelivered { tensor: tensor_name, buffer, bytes, span: (api.nbytes)(tensor) };
        event.send(LINK.lock().ok()?.as_ref()?.get_ref()).ok()
    }
}

unsafe fn deliver(fetches: &[Fetch]) {
    if !fetches.is_empty()
        && let Ok(mut guard) = LINK.lock()
        && let Some(link) = guard.as_mut()
        // SAFETY: as the caller vouches.
        && fetches.iter().try_for_each(|fetch| unsafe { fetch.send(link) }).is_err()
    {
        *guard = None;
    }
}

/// # Safety
/// As for ggml's function of this name.
#[cfg_attr(target_os = "linux", unsafe(no_mangle))]
pub unsafe extern "C" fn ggml_backend_tensor_get(tensor: Tensor, data: *mut u8, offset: usize, len: usize) {
    let inside = Inside::enter();
    // SAFETY: the arguments are passed on as they came, and the rows are there when ggml returns.
    unsafe {
        let real = real!(c"ggml_backend_tensor_get", unsafe extern "C" fn(Tensor, *mut u8, usize, usize));
        real.inspect(|real| real(tensor, data, offset, len));
        if inside.is_some() {
            deliver(Fetch::of(tensor, data, offset, len).as_slice());
        }
    }
}

/// # Safety
/// As for ggml's function of this name.
#[cfg_attr(target_os = "linux", unsafe(no_mangle))]
pub unsafe extern "C" fn ggml_backend_tensor_get_async(
    backend: Handle,
    tensor: Tensor,
    data: *mut u8,
    offset: usize,
    len: usize,
) {
    let inside = Inside::enter();
    // SAFETY: the arguments are passed on as they came.
    unsafe {
        let real = real!(c"ggml_backend_tensor_get_async", unsafe extern "C" fn(Handle, Tensor, *mut u8, usize, usize));
        real.inspect(|real| real(backend, tensor, data, offset, len));
        let Some(fetch) = Fetch::of(tensor, data, offset, len).filter(|_| inside.is_some()) else { return };
        if *MODE == Mode::Watched && len > 0 {
            check_download(backend, tensor, data, offset, len);
        }
        if let Ok(mut pending) = PENDING.lock() {
            // The program never read what this overwrites.
            pending.retain(|earlier| earlier.end() <= fetch.address || fetch.end() <= earlier.address);
            pending.push(fetch);
        }
    }
}

/// # Safety
/// As for ggml's function of this name.
#[cfg_attr(target_os = "linux", unsafe(no_mangle))]
pub unsafe extern "C" fn ggml_backend_sched_synchronize(scheduler: Handle) {
    let inside = Inside::enter();
    // SAFETY: the argument is passed on as it came, and then all that was fetched has arrived.
    unsafe {
        real!(c"ggml_backend_sched_synchronize", unsafe extern "C" fn(Handle)).inspect(|real| real(scheduler));
        if inside.is_some() {
            let is_own = |fetch: &mut Fetch| fetch.scheduler == scheduler.addr();
            let arrived = PENDING.lock().map(|mut pending| pending.extract_if(.., is_own).collect::<Vec<_>>());
            deliver(&arrived.unwrap_or_default());
        }
    }
}
