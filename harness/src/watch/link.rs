//! conform's end of the socket: orders, and tensors read through them.

use std::{
    io::{self, BufReader, Read, Write},
    ops::Range,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use conform_ops::{DType, Input, Layout};
use conform_reference::Unjudged;

use super::{
    gap::Gap,
    graph::Graph,
    host::{self, Stream, Tap},
    wire::{Event, Order, Page, Tensor, Wire},
};

/// No more of one tensor is read.
pub(super) const MAX_BYTES: usize = 1 << 30;
/// One more read from a device takes about as long as this many more bytes.
const READ_COST: usize = 32 << 10;

pub(super) fn dtype(tensor: &Tensor) -> Result<DType, Gap> {
    tensor.known_type().ok_or_else(|| Gap::Type(tensor.dtype.clone()))
}

/// The offset of each row of a tensor of this shape and these strides.
pub(super) fn row_offsets(shape: [usize; 4], strides: [usize; 4]) -> impl Iterator<Item = usize> {
    let [_, rows, matrices, outer] = shape;
    (0..rows * matrices * outer)
        .map(move |at| at % rows * strides[1] + at / rows % matrices * strides[2] + at / rows / matrices * strides[3])
}

pub(super) fn is_dense(tensor: &Tensor, dtype: DType) -> bool {
    let dense = Layout::contiguous(dtype, tensor.shape);
    (0..4).all(|axis| tensor.shape[axis] == 1 || tensor.strides[axis] == dense.strides[axis])
}

/// Whether reading a tensor gives the bytes of its type. Backends rearrange quantized weights in place.
pub(super) fn is_readable(tensor: &Tensor) -> bool {
    let is_rearranged = tensor.is_weight && tensor.has_extra && tensor.known_type().is_none_or(DType::is_quantized);
    !tensor.buffer.is_empty() && !Graph::is_layout(&tensor.buffer) && !is_rearranged
}

/// When the program last told of anything, and how many links are at work on what it told.
#[derive(Clone)]
pub(super) struct Pulse(Arc<Mutex<(Instant, usize)>>);

impl Pulse {
    pub fn new() -> Pulse {
        Pulse(Arc::new(Mutex::new((Instant::now(), 0))))
    }

    fn note(&self, change: isize) {
        let mut pulse = self.0.lock().expect("no holder panics");
        *pulse = (Instant::now(), pulse.1.saturating_add_signed(change));
    }

    /// How long the program has been waited for. `None` while it is we who keep it waiting.
    pub fn silence(&self) -> Option<Duration> {
        let (since, busy) = *self.0.lock().expect("no holder panics");
        (busy == 0).then(|| since.elapsed())
    }
}

pub(super) struct Link {
    stream: BufReader<Stream>,
    pulse: Pulse,
    is_busy: bool,
}

impl Link {
    /// That of a process which has called, if one waits, and a handle to hang up with.
    pub fn accept(tap: &Tap) -> Option<(Link, Stream)> {
        let stream = tap.accept()?;
        let reader = BufReader::with_capacity(1 << 16, stream.try_clone().ok()?);
        Some((Link { stream: reader, pulse: Pulse::new(), is_busy: false }, stream))
    }

    pub fn with_pulse(self, pulse: Pulse) -> Link {
        Link { pulse, ..self }
    }

    /// Whether the program has nothing to say for this long.
    pub fn is_idle(&mut self, time: Duration) -> io::Result<bool> {
        host::is_idle(&mut self.stream, time)
    }

    pub fn event(&mut self) -> io::Result<Event> {
        if std::mem::take(&mut self.is_busy) {
            self.pulse.note(-1);
        }
        let event = Event::take(&mut self.stream)?;
        self.is_busy = true;
        self.pulse.note(1);
        Ok(event)
    }

    pub fn order(&mut self, order: &Order) -> io::Result<()> {
        order.send(self.stream.get_ref())
    }

    /// Writes pieces of one length at these offsets.
    pub fn write_pieces(&mut self, tensor: usize, offsets: &[usize], bytes: &[u8]) -> io::Result<()> {
        let ranges = offsets.iter().map(|offset| [*offset, bytes.len() / offsets.len()]).collect();
        self.order(&Order::Write { tensor, ranges })?;
        self.stream.get_ref().write_all(bytes)
    }

    pub fn write(&mut self, tensor: usize, offset: usize, bytes: &[u8]) -> io::Result<()> {
        self.write_pieces(tensor, &[offset], bytes)
    }

    /// The hash of each page of some bytes, and with `float_len` its largest magnitude.
    pub fn digest(
        &mut self,
        tensor: usize,
        bytes: Range<usize>,
        page_len: usize,
        float_len: usize,
    ) -> io::Result<Vec<Page>> {
        self.order(&Order::Digest { tensor, range: [bytes.start, bytes.len()], page_len, float_len })?;
        Vec::take(&mut self.stream)
    }

    /// Computes a node once more, and says whether its backend did.
    pub fn repeat(&mut self, node: usize) -> io::Result<bool> {
        self.order(&Order::Repeat { node })?;
        Ok(i32::take(&mut self.stream)? == 0)
    }

    /// Some bytes of one of the tap's own tensors, which must have them.
    pub fn bytes(&mut self, tensor: usize, bytes: Range<usize>) -> io::Result<Vec<u8>> {
        self.read((tensor, 0), vec![[bytes.start, bytes.len()]])
    }

    fn read(&mut self, (tensor, start): (usize, usize), mut ranges: Vec<[usize; 2]>) -> io::Result<Vec<u8>> {
        ranges.iter_mut().for_each(|[offset, _]| *offset += start);
        let mut bytes = vec![0; ranges.iter().map(|[_, len]| len).sum()];
        self.order(&Order::Read { tensor, ranges })?;
        self.stream.read_exact(&mut bytes).map(|()| bytes)
    }

    /// The pieces of one length at these offsets, one after another.
    pub fn pieces(&mut self, graph: &Graph, index: usize, offsets: &[usize], len: usize) -> Result<Vec<u8>, Gap> {
        let (tensor, total) = (graph.tensor(index), offsets.len().saturating_mul(len));
        let (Some(&start), Some(end)) = (offsets.iter().min(), offsets.iter().max().map(|last| last + len)) else {
            return Ok(Vec::new());
        };
        if !is_readable(tensor) {
            return Err(Gap::Unreadable);
        } else if end > tensor.span {
            return Err(Unjudged::Index.into());
        } else if total > MAX_BYTES {
            return Err(Gap::Size);
        }
        if offsets.len() == 1 || end - start > MAX_BYTES.min(total + READ_COST * offsets.len()) {
            return Ok(self.read(graph.place(index), offsets.iter().map(|offset| [*offset, len]).collect())?);
        }
        let (all, mut bytes) = (self.read(graph.place(index), vec![[start, end - start]])?, Vec::with_capacity(total));
        offsets.iter().for_each(|offset| bytes.extend_from_slice(&all[offset - start..][..len]));
        Ok(bytes)
    }

    /// All of a tensor, from its first byte to its last.
    pub fn span(&mut self, graph: &Graph, index: usize) -> Result<Vec<u8>, Gap> {
        self.pieces(graph, index, &[0], graph.tensor(index).span)
    }

    /// The elements of a tensor that lie within a shape, without gaps.
    pub fn elements(&mut self, graph: &Graph, index: usize, shape: [usize; 4]) -> Result<(Layout, Vec<u8>), Gap> {
        let tensor = graph.tensor(index);
        let (dtype, step) = (dtype(tensor)?, tensor.strides[0]);
        let (layout, rows) = (Layout::contiguous(dtype, shape), row_offsets(shape, tensor.strides));
        let bytes = if layout.bytes() == 0 || layout.bytes() > MAX_BYTES {
            return Err(Gap::Size);
        } else if shape == tensor.shape && is_dense(tensor, dtype) {
            self.pieces(graph, index, &[0], layout.bytes())?
        } else if step == dtype.block_bytes() || shape[0] == 1 {
            self.pieces(graph, index, &rows.collect::<Vec<_>>(), dtype.row_bytes(shape[0]))?
        } else if dtype.is_quantized() {
            return Err(Gap::Transposed);
        } else {
            let offsets: Vec<usize> = rows.flat_map(|row| (0..shape[0]).map(move |at| row + at * step)).collect();
            self.pieces(graph, index, &offsets, dtype.block_bytes())?
        };
        Ok((layout, bytes))
    }

    /// A tensor as an input without gaps.
    pub fn dense(&mut self, graph: &Graph, index: usize, name: &str) -> Result<Input, Gap> {
        self.elements(graph, index, graph.tensor(index).shape)
            .map(|(layout, bytes)| Input::new(name, layout, vec![bytes]))
    }
}
