//! Knows what each tensor should hold, so that a change that no node was meant to make shows.
//!
//! It has a hash of each page. Of states, and of the tensors that a pass guards, it also keeps the bytes, to put them back.

use std::{collections::HashMap, io, ops::Range};

use super::fault::{Damage, Holds, difference, include, shifted};
use crate::watch::{
    digest,
    graph::Graph,
    link::{Link, is_readable},
    wire::{Page, Tensor},
};

/// The most that is kept of tensors' bytes. Pages of zeros take none, and nor does an empty KV cache.
const KEPT_BYTES: usize = 384 << 20;
const STATE_PAGE: usize = 4096;
pub(super) const WEIGHT_PAGE: usize = 1 << 20;
/// A result has about this many pages, which also tell where its large values are.
const RESULT_PAGES: usize = 32;

pub(super) struct Pages {
    pub len: usize,
    pub hashes: Vec<Option<u64>>,
    /// Those that are empty are all zeros.
    kept: HashMap<usize, Vec<u8>>,
    span: usize,
}

impl Pages {
    fn new(tensor: &Tensor) -> Pages {
        let len = match Holds::of(tensor) {
            Holds::Weight => WEIGHT_PAGE,
            Holds::State => STATE_PAGE,
            Holds::Input | Holds::Result => tensor.span.div_ceil(RESULT_PAGES).next_multiple_of(STATE_PAGE),
        };
        Pages { len, hashes: vec![None; tensor.span.div_ceil(len)], kept: HashMap::new(), span: tensor.span }
    }

    pub fn holding(&self, bytes: &Range<usize>) -> Range<usize> {
        bytes.start / self.len..bytes.end.min(self.span).div_ceil(self.len)
    }

    pub fn bytes(&self, pages: Range<usize>) -> Range<usize> {
        pages.start * self.len..(pages.end * self.len).min(self.span)
    }

    fn right(&self, page: usize) -> Option<Vec<u8>> {
        let kept = self.kept.get(&page)?;
        Some(if kept.is_empty() { vec![0; self.bytes(page..page + 1).len()] } else { kept.clone() })
    }

    /// `room` is what may still be kept.
    fn keep(&mut self, page: usize, bytes: &[u8], room: &mut usize) {
        *room += self.kept.remove(&page).map_or(0, |old| old.len());
        if let Some(left) = room.checked_sub(bytes.len()) {
            self.kept.insert(page, bytes.to_vec());
            *room = left;
        }
    }

    fn kept_bytes(&self) -> usize {
        self.kept.values().map(Vec::len).sum()
    }
}

/// A tensor that outlives a graph, by its buffer, its address and its name.
type Resident = (usize, usize, String);

pub(super) struct Shadow {
    residents: HashMap<Resident, Pages>,
    /// The tensors of the present graph alone, by their index.
    transients: HashMap<usize, Pages>,
    room: usize,
}

/// Whether reading a tensor tells what a kernel reads there, and that can change. A mapped file is the file.
pub(super) fn is_shadowed(tensor: &Tensor) -> bool {
    is_readable(tensor) && tensor.span > 0 && !tensor.buffer.contains("Mapped")
}

fn float_len(tensor: &Tensor) -> usize {
    [("f32", 4), ("f16", 2)].iter().find(|(name, _)| *name == tensor.dtype).map_or(0, |(_, len)| *len)
}

fn resident(tensor: &Tensor) -> Option<Resident> {
    let outlives = matches!(Holds::of(tensor), Holds::Weight | Holds::State);
    outlives.then(|| (tensor.buffer_id, tensor.address, tensor.name.clone()))
}

/// The runs of pages that hold some bytes.
fn runs(pages: &Pages, ranges: &[Range<usize>]) -> Vec<Range<usize>> {
    let mut touched: Vec<usize> = ranges.iter().flat_map(|range| pages.holding(range)).collect();
    touched.sort_unstable();
    touched.dedup();
    touched.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[run.len() - 1] + 1).collect()
}

/// Each function here takes a tensor that owns its memory.
impl Shadow {
    pub fn new() -> Shadow {
        Shadow { residents: HashMap::new(), transients: HashMap::new(), room: KEPT_BYTES }
    }

    /// Forgets the last graph's tensors, and those in buffers that the program has written.
    pub fn begin(&mut self, graph: &Graph) {
        let touched = self.residents.extract_if(|(buffer, ..), _| graph.listing.touched.contains(buffer));
        let forgotten = touched.map(|(_, pages)| pages).chain(self.transients.drain().map(|(_, pages)| pages));
        self.room += forgotten.map(|pages| pages.kept_bytes()).sum::<usize>();
    }

    pub fn knows(&self, graph: &Graph, index: usize) -> bool {
        match resident(graph.tensor(index)) {
            Some(key) => self.residents.contains_key(&key),
            None => self.transients.contains_key(&index),
        }
    }

    fn entry(&mut self, graph: &Graph, index: usize) -> (&mut Pages, &mut usize) {
        let tensor = graph.tensor(index);
        let pages = match resident(tensor) {
            Some(key) => self.residents.entry(key).or_insert_with(|| Pages::new(tensor)),
            None => self.transients.entry(index).or_insert_with(|| Pages::new(tensor)),
        };
        (pages, &mut self.room)
    }

    pub fn pages(&mut self, graph: &Graph, index: usize) -> &mut Pages {
        self.entry(graph, index).0
    }

    /// Takes a tensor as right as it is now, and with `keeps` its bytes too. Gives its pages.
    pub fn learn(&mut self, link: &mut Link, graph: &Graph, index: usize, keeps: bool) -> io::Result<Vec<Page>> {
        let (tensor, (pages, room)) = (graph.tensor(index), self.entry(graph, index));
        let found = link.digest(index, 0..tensor.span, pages.len, float_len(tensor))?;
        pages.hashes = found.iter().map(|page| Some(page.hash)).collect();
        let zeros = keeps.then(|| digest::hash(&vec![0; pages.len]));
        for (at, page) in found.iter().enumerate().filter(|_| keeps) {
            if Some(page.hash) == zeros {
                pages.keep(at, &[], room);
            } else if *room >= pages.len {
                pages.keep(at, &link.bytes(index, pages.bytes(at..at + 1))?, room);
            }
        }
        Ok(found)
    }

    /// For a result that no node will read again.
    pub fn release(&mut self, index: usize) {
        self.room += self.transients.remove(&index).map_or(0, |pages| pages.kept_bytes());
    }

    /// For bytes that are written while nobody looks.
    pub fn lose(&mut self, graph: &Graph, index: usize, ranges: &[Range<usize>]) {
        let (pages, room) = self.entry(graph, index);
        for page in runs(pages, ranges).into_iter().flatten() {
            pages.hashes[page] = None;
            *room += pages.kept.remove(&page).map_or(0, |kept| kept.len());
        }
    }

    /// Compares the pages that hold some bytes with what they should hold, and puts that back where it can.
    pub fn check(
        &mut self,
        link: &mut Link,
        graph: &Graph,
        index: usize,
        ranges: &[Range<usize>],
    ) -> io::Result<Option<Damage>> {
        let (pages, mut wrong, mut is_mended) = (self.pages(graph, index), None, true);
        for run in runs(pages, ranges) {
            for (page, found) in run.clone().zip(link.digest(index, pages.bytes(run), pages.len, 0)?) {
                if *pages.hashes[page].get_or_insert(found.hash) == found.hash {
                    continue;
                }
                let bytes = pages.bytes(page..page + 1);
                let Some(right) = pages.right(page) else {
                    (pages.hashes[page], is_mended) = (Some(found.hash), false);
                    include(&mut wrong, bytes);
                    continue;
                };
                let changed = difference(&right, &link.bytes(index, bytes.clone())?).unwrap_or(0..bytes.len());
                include(&mut wrong, shifted(changed, bytes.start));
                link.write(index, bytes.start, &right)?;
            }
        }
        let number = graph.computing.first().map_or(0, |site| site.node.graph as usize);
        Ok(wrong.map(|bytes| Damage { is_mended, ..Damage::to(graph.tensor(index), bytes, number) }))
    }

    /// Takes in what a node has rightly written to a state. Gives the bytes beside those that it changed too, and mends them.
    pub fn update(
        &mut self,
        link: &mut Link,
        graph: &Graph,
        index: usize,
        ranges: &[Range<usize>],
    ) -> io::Result<Option<Range<usize>>> {
        let ((pages, room), mut wrong) = (self.entry(graph, index), None);
        let mut sorted = ranges.to_vec();
        sorted.sort_unstable_by_key(|range| range.start);
        for run in runs(pages, ranges) {
            let all = link.bytes(index, pages.bytes(run.clone()))?;
            for (page, now) in run.zip(all.chunks(pages.len)) {
                let (bytes, mut right) =
                    (pages.bytes(page..page + 1), pages.right(page).unwrap_or_else(|| now.to_vec()));
                let within = sorted[sorted.partition_point(|range| range.end <= bytes.start)..].iter();
                for range in within.take_while(|range| range.start < bytes.end) {
                    let part = range.start.max(bytes.start) - bytes.start..range.end.min(bytes.end) - bytes.start;
                    right[part.clone()].copy_from_slice(&now[part]);
                }
                if let Some(changed) = (right != now).then(|| difference(&right, now)).flatten() {
                    include(&mut wrong, shifted(changed, bytes.start));
                    link.write(index, bytes.start, &right)?;
                }
                pages.hashes[page] = Some(digest::hash(&right));
                pages.keep(page, &right, room);
            }
        }
        Ok(wrong)
    }
}
