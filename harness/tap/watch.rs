//! One graph under watch: the stops, and the orders that are obeyed at each.

use std::{
    collections::HashMap,
    ffi::c_int,
    io::{self, Read, Write},
    ptr::null_mut,
};

use crate::{
    digest,
    ggml::{self, Api, ContextParams, Handle, Table, Tensor},
    link::Link,
    wire::{self, Event, Order, Page, Wire},
};

pub type Compute = unsafe extern "C" fn(Handle, Handle) -> c_int;

/// A tensor is digested in pieces of about this size: few reads from a card, and little memory.
const PIECE_BYTES: usize = 1 << 20;

struct Watch<'a> {
    api: &'static Api,
    link: &'a mut Link,
    scheduler: Handle,
    table: Table,
    marks: Vec<u8>,
    kept: HashMap<usize, Vec<u8>>,
    piece: Vec<u8>,
    is_lost: bool,
}

fn peak(bytes: &[u8], float_len: usize) -> u32 {
    match float_len {
        4 => bytes.as_chunks().0.iter().fold(0, |most, at| most.max(i32::from_ne_bytes(*at) & i32::MAX)) as u32,
        2 => bytes.as_chunks().0.iter().fold(0, |most, at| most.max(i16::from_ne_bytes(*at) & i16::MAX)) as u32,
        _ => 0,
    }
}

impl Watch<'_> {
    fn fetch(&self, tensor: usize, offset: usize, bytes: &mut [u8]) {
        // SAFETY: there is room for the bytes, and conform asks only within a tensor that has memory.
        unsafe { (self.api.backend_tensor_get)(self.table.tensors[tensor], bytes.as_mut_ptr(), offset, bytes.len()) };
    }

    fn read(&self, tensor: usize, ranges: &[[usize; 2]]) -> Vec<u8> {
        let mut bytes = vec![0; ranges.iter().map(|[_, len]| len).sum()];
        let mut rest = &mut bytes[..];
        for &[offset, len] in ranges {
            let (part, later) = rest.split_at_mut(len);
            match self.kept.get(&tensor) {
                Some(kept) => part.copy_from_slice(&kept[offset..][..len]),
                None => self.fetch(tensor, offset, part),
            }
            rest = later;
        }
        bytes
    }

    fn write(&mut self, tensor: usize, [offset, len]: [usize; 2]) -> io::Result<()> {
        let mut bytes = vec![0; len];
        self.link.read_exact(&mut bytes)?;
        // SAFETY: conform writes only within a tensor that has memory.
        unsafe { (self.api.backend_tensor_set)(self.table.tensors[tensor], bytes.as_ptr(), offset, len) };
        Ok(())
    }

    fn digest(&mut self, tensor: usize, [offset, len]: [usize; 2], page_len: usize, float_len: usize) -> Vec<Page> {
        let (mut piece, mut pages) = (std::mem::take(&mut self.piece), Vec::new());
        let step = PIECE_BYTES.next_multiple_of(page_len);
        piece.resize(piece.len().max(step), 0);
        for start in (0..len).step_by(step) {
            let part = &mut piece[..step.min(len - start)];
            self.fetch(tensor, offset + start, part);
            pages.extend(
                part.chunks(page_len).map(|page| Page { hash: digest::hash(page), peak: peak(page, float_len) }),
            );
        }
        self.piece = piece;
        pages
    }

    fn repeat(&self, node: usize) -> c_int {
        const ROOM: usize = 1 << 16;
        let (api, node) = (self.api, self.table.tensors[node]);
        // SAFETY: the node is the scheduler's, and its backend has just finished it.
        unsafe {
            let context = (api.init)(ContextParams(ROOM, null_mut(), true));
            let graph = (api.new_graph_custom)(context, 16, false);
            (api.graph_add_node)(graph, node);
            let status =
                (api.backend_graph_compute)((api.backend_sched_get_tensor_backend)(self.scheduler, node), graph);
            (api.free)(context);
            status
        }
    }

    /// Obeys orders until one is to go on. That is to compute if it has marks, and else to resume.
    fn serve(&mut self, event: &Event) -> io::Result<Option<Vec<u8>>> {
        event.send(self.link.get_ref())?;
        loop {
            match Order::take(self.link)? {
                Order::Read { tensor, ranges } => self.link.get_ref().write_all(&self.read(tensor, &ranges))?,
                Order::Write { tensor, ranges } => {
                    ranges.into_iter().try_for_each(|range| self.write(tensor, range))?
                }
                Order::Digest { tensor, range, page_len, float_len } => {
                    self.digest(tensor, range, page_len, float_len).send(self.link.get_ref())?
                }
                Order::Keep { tensor } => {
                    // SAFETY: the graph keeps its tensors alive.
                    let len = unsafe { (self.api.nbytes)(self.table.tensors[tensor]) };
                    self.kept.insert(tensor, self.read(tensor, &[[0, len]]));
                }
                Order::Repeat { node } => self.repeat(node).send(self.link.get_ref())?,
                // SAFETY: the same, and no backend is at work on this node.
                Order::Retype { node, op } => unsafe { (*self.table.tensors[node]).op = op },
                Order::Compute { marks } => return Ok(Some(marks)),
                Order::Resume {} | Order::Choose { .. } | Order::Replace { .. } => return Ok(None),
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
        watch.kept.clear();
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

/// Lists a graph, and computes it as often as conform says. Gives the last status, and whether conform is still there.
///
/// # Safety
/// The scheduler and the graph must be those that the program has asked `compute` to compute.
pub unsafe fn graph(
    api: &'static Api,
    link: &mut Link,
    compute: Compute,
    scheduler: Handle,
    graph: Handle,
) -> (c_int, bool) {
    // SAFETY: the arguments are passed on as they came. The callback is taken back before `watch` goes.
    unsafe {
        (api.backend_sched_synchronize)(scheduler);
        let (table, listing) = ggml::list(api, scheduler, graph, crate::graphs::models());
        let (marks, kept, piece) = Default::default();
        let mut watch = Watch { api, link, scheduler, table, marks, kept, piece, is_lost: false };
        let (mut event, mut last) = (Event::Start { graph: listing }, None);
        while let Some(marks) = watch.stop_for(&event) {
            let is_marked = marks.iter().any(|mark| mark & (wire::BEFORE | wire::AFTER | wire::WAIT) != 0);
            let callback: ggml::Callback = is_marked.then_some(observe);
            watch.marks = marks;
            (api.backend_sched_set_eval_callback)(scheduler, callback, (&raw mut watch).cast());
            let status = compute(scheduler, graph);
            (api.backend_sched_set_eval_callback)(scheduler, None, null_mut());
            (api.backend_sched_synchronize)(scheduler);
            (event, last) = (Event::Done { status }, Some(status));
        }
        (last.unwrap_or_else(|| compute(scheduler, graph)), !watch.is_lost)
    }
}
