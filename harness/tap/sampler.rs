//! Sees which token llama.cpp's sampler picks. The last one of a reply reaches no graph, but its text is in the next prompt.

use std::{cell::Cell, ops::Range, sync::Mutex};

use crate::{
    ggml::{Handle, real},
    link::LINK,
    wire::{Event, Wire},
};

/// A row of logits in the program's memory.
pub struct Logits {
    pub addresses: Range<usize>,
    pub graph: usize,
    pub row: usize,
}

static LATEST: Mutex<Vec<Logits>> = Mutex::new(Vec::new());

thread_local! {
    /// The graph and the row that this thread has looked at since its last pick.
    static READ: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

pub fn note(logits: Logits) {
    if let Ok(mut latest) = LATEST.lock() {
        latest.retain(|old| old.addresses.end <= logits.addresses.start || logits.addresses.end <= old.addresses.start);
        latest.push(logits);
    }
}

/// # Safety
/// As for llama.cpp's function of this name.
#[cfg_attr(target_os = "linux", unsafe(no_mangle))]
pub unsafe extern "C" fn llama_get_logits_ith(context: Handle, index: i32) -> Handle {
    // SAFETY: the arguments are passed on as they came.
    let logits = unsafe {
        let real = real!(c"llama_get_logits_ith", unsafe extern "C" fn(Handle, i32) -> Handle);
        real.map_or(std::ptr::null_mut(), |real| real(context, index))
    };
    if let Ok(latest) = LATEST.lock() {
        READ.set(latest.iter().find(|own| own.addresses.start == logits.addr()).map(|own| (own.graph, own.row)));
    }
    logits
}

/// # Safety
/// As for llama.cpp's function of this name.
#[cfg_attr(target_os = "linux", unsafe(no_mangle))]
pub unsafe extern "C" fn llama_sampler_accept(sampler: Handle, token: i32) {
    if let Some((graph, row)) = READ.take()
        && let Ok(Some(link)) = LINK.lock().as_deref()
    {
        _ = Event::Picked { graph, row, token }.send(link.get_ref());
    }
    // SAFETY: the arguments are passed on as they came.
    unsafe { real!(c"llama_sampler_accept", unsafe extern "C" fn(Handle, i32)).inspect(|real| real(sampler, token)) };
}
