//! Looks for damage in a model's file: holes from a broken download, and numbers that no training leaves.

use std::{
    fs::File,
    ops::Range,
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering},
    time::Instant,
};

use conform_ops::DType;
use conform_reference::decode;
use rayon::prelude::*;

use super::gguf::{Header, Tensor, Unreadable};
use crate::system;

/// A tensor is read in pieces of about so many values.
const PIECE_VALUES: usize = 1 << 19;
/// The pieces are visited in so many rounds, so that a file too large for the time is still sampled evenly.
const ROUNDS: usize = 16;
/// A download loses whole pages at the least.
const HOLE_BYTES: usize = 4096;
/// So many dead neurons may lie side by side in a tensor that has no others.
const DEAD_ROWS: usize = 4;
/// So many rows are looked at to find others.
const SAMPLED_ROWS: usize = 4096;
/// Padding is alike in every layer. Holes are not, in this many.
const PADDED_TENSORS: usize = 3;
const STEP_BYTES: usize = 64 << 10;
/// Next to a row of zeros, so many more bytes may be zero by chance.
const CHANCE_BYTES: usize = 16;
/// The largest weights of real models are some hundred times the usual one, and under 100.
const WILD_RATIO: f64 = 8192.0;
const WILD_SIZE: f64 = 1000.0;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Flaw {
    Hole,
    NotFinite,
    /// A value this large.
    Wild(f64),
    /// In words.
    Truncated(String),
}

#[derive(Debug, Clone)]
pub(crate) struct Damaged {
    pub tensor: Option<String>,
    pub bytes: Option<Range<u64>>,
    pub flaw: Flaw,
    /// How many other tensors are damaged.
    pub others: usize,
}

#[derive(Default)]
pub(crate) struct Scan {
    /// The first place.
    pub damaged: Option<Damaged>,
    pub read: u64,
    pub total: u64,
}

fn is_whole(zeros: &Range<usize>, unit: usize) -> bool {
    zeros.len() >= unit
        && zeros.start.next_multiple_of(unit) - zeros.start <= CHANCE_BYTES
        && zeros.end % unit <= CHANCE_BYTES
}

struct Stored<'a> {
    file: &'a File,
    tensor: &'a Tensor,
    dtype: DType,
    len: usize,
}

impl Stored<'_> {
    fn read(&self, bytes: Range<usize>) -> Option<Vec<u8>> {
        let mut read = vec![0; bytes.len()];
        system::read_at(self.file, &mut read, self.tensor.offset + bytes.start as u64).ok().map(|()| read)
    }

    fn piece_len(&self) -> usize {
        self.dtype.row_bytes(PIECE_VALUES)
    }

    /// The whole run of zeros that has a byte here.
    fn zeros_around(&self, at: usize) -> Option<Range<usize>> {
        let mut run = at..at;
        loop {
            let later = self.read(run.end..self.len.min(run.end + STEP_BYTES))?;
            let earlier = self.read(run.start.saturating_sub(STEP_BYTES)..run.start)?;
            let (before, after) =
                (earlier.iter().rev().take_while(|byte| **byte == 0), later.iter().take_while(|byte| **byte == 0));
            let wider = run.start - before.count()..run.end + after.count();
            if std::mem::replace(&mut run, wider) == run {
                return Some(run);
            }
        }
    }

    fn row_bytes(&self) -> usize {
        self.dtype.row_bytes(self.tensor.shape[0] as usize).max(1)
    }

    fn has_dead_row_outside(&self, zeros: &Range<usize>) -> bool {
        let row = self.row_bytes();
        let starts = (0..self.len).step_by(row * (self.len / row).div_ceil(SAMPLED_ROWS));
        let mut others =
            starts.filter(|start| !zeros.contains(start)).filter_map(|start| self.read(start..start + row));
        others.any(|bytes| bytes.iter().all(|byte| *byte == 0))
    }

    /// Whether training or pruning can have left a run of zeros: as unused tokens, or as dead experts or neurons.
    fn is_unused(&self, zeros: &Range<usize>) -> bool {
        let (row, name) = (self.row_bytes(), &self.tensor.name);
        let is_of_tokens = name.contains("embd") || name.starts_with("output.");
        let is_of_experts = is_whole(zeros, row * self.tensor.shape[1] as usize);
        let is_few = zeros.len() / row <= DEAD_ROWS;
        let is_part = is_whole(zeros, row) && zeros.len() < self.len;
        is_part && (is_of_tokens || is_of_experts || is_few || self.has_dead_row_outside(zeros))
    }

    fn is_hole(&self, zeros: &Range<usize>) -> bool {
        // A bias or an adapter may well be all zeros, and a vector cannot be told from a bias.
        let name = &self.tensor.name;
        let is_matrix = self.row_bytes() < self.len && !name.ends_with("bias") && !name.contains("lora");
        is_matrix && zeros.len() >= HOLE_BYTES && !self.is_unused(zeros)
    }

    /// The first and the last of the rows that a run of zeros is, if it is whole rows and not all of them.
    fn rows_of(&self, zeros: &Range<usize>) -> Option<[usize; 2]> {
        let row = self.row_bytes();
        (is_whole(zeros, row) && zeros.len() < self.len).then(|| [zeros.start.div_ceil(row), zeros.end / row - 1])
    }

    fn hole(&self, start: usize, bytes: &[u8]) -> Option<Range<usize>> {
        let mut seen = 0;
        // Any run of a hole's length holds one of these, wherever it starts and wherever the piece ends.
        for (at, part) in (start..).step_by(HOLE_BYTES / 4).zip(bytes.chunks(HOLE_BYTES / 4)) {
            if at >= seen && part.iter().all(|byte| *byte == 0) {
                let zeros = self.zeros_around(at)?;
                if self.is_hole(&zeros) {
                    return Some(zeros);
                }
                seen = zeros.end;
            }
        }
        None
    }

    fn flaw(&self, piece: usize) -> Option<(Range<usize>, Flaw)> {
        let start = piece * self.piece_len();
        let bytes = self.read(start..self.len.min(start + self.piece_len()))?;
        let values = decode(self.dtype, &bytes);
        let mut sizes: Vec<f64> = values
            .iter()
            .step_by((values.len() / 512) | 1)
            .map(|value| value.abs())
            .filter(|size| *size > 0.0)
            .collect();
        sizes.sort_by(f64::total_cmp);
        // A vector may hold limits and frequencies of any size.
        let usual =
            sizes.get(sizes.len() / 2).filter(|_| self.tensor.shape[1] > 1 && self.tensor.name.ends_with(".weight"));
        // A single number may be the bound of a clamp, and that may be infinite.
        let most = if values.len() == 1 { f64::INFINITY } else { f64::MAX };
        let limit = usual.map_or(most, |usual| (WILD_RATIO * usual).clamp(WILD_SIZE, f64::MAX));
        let wild = values.iter().position(|value| value.is_nan() || value.abs() > limit).map(|at| {
            let block = start + at / self.dtype.block_len() * self.dtype.block_bytes();
            let flaw = if values[at].is_finite() { Flaw::Wild(values[at].abs()) } else { Flaw::NotFinite };
            (block..block + self.dtype.block_bytes(), flaw)
        });
        self.hole(start, &bytes)
            .map(|zeros| (zeros, Flaw::Hole))
            .into_iter()
            .chain(wild)
            .min_by_key(|(bytes, _)| bytes.start)
    }
}

fn truncated(cause: Unreadable) -> Option<Damaged> {
    let tensor = match &cause {
        Unreadable::CutInTensors { first, .. } => Some(first.clone()),
        Unreadable::CutInHeader(_) => None,
        _ => return None,
    };
    Some(Damaged { tensor, bytes: None, flaw: Flaw::Truncated(cause.to_string()), others: 0 })
}

/// Reads as much of the files as there is time for. What is no GGUF file is passed over.
pub(crate) fn scan(paths: &[PathBuf], deadline: Instant) -> Scan {
    let mut files = Vec::new();
    for path in paths {
        match Header::open(path).map_err(|bad| truncated(bad.cause)) {
            Ok(opened) => files.push(opened),
            Err(None) => {}
            Err(damaged) => return Scan { damaged, ..Scan::default() },
        }
    }
    let mut tensors = Vec::new();
    for (file, header) in &mut files {
        header.tensors.sort_by_key(|tensor| tensor.offset);
        let stored =
            |tensor| Some(Stored { file, tensor, dtype: Tensor::dtype(tensor)?, len: tensor.bytes()? as usize });
        tensors.extend(header.tensors.iter().filter_map(stored));
    }
    let pieces_of =
        |(at, stored): (usize, &Stored)| (0..stored.len.div_ceil(stored.piece_len())).map(move |piece| (at, piece));
    let pieces: Vec<(usize, usize)> = tensors.iter().enumerate().flat_map(pieces_of).collect();

    let (read, mut flaws) = (AtomicU64::new(0), Vec::new());
    let look = |&(at, piece): &(usize, usize)| {
        let stored = Some(&tensors[at]).filter(|_| Instant::now() < deadline)?;
        read.fetch_add((stored.len - piece * stored.piece_len()).min(stored.piece_len()) as u64, Ordering::Relaxed);
        stored.flaw(piece).map(|(bytes, flaw)| (at, bytes, flaw))
    };
    for round in 0..ROUNDS {
        flaws.par_extend(pieces.par_iter().skip(round).step_by(ROUNDS).filter_map(look));
    }
    flaws.sort_by_key(|(at, bytes, _)| (*at, bytes.start));
    flaws.dedup_by_key(|(at, ..)| *at);
    let rows =
        |(at, bytes, flaw): &(usize, Range<usize>, Flaw)| tensors[*at].rows_of(bytes).filter(|_| *flaw == Flaw::Hole);
    let all_rows: Vec<_> = flaws.iter().filter_map(rows).collect();
    flaws.retain(|flaw| all_rows.iter().filter(|other| Some(**other) == rows(flaw)).count() < PADDED_TENSORS);
    let damaged = flaws.first().map(|(at, bytes, flaw)| Damaged {
        tensor: Some(tensors[*at].tensor.name.clone()),
        bytes: Some(bytes.start as u64..bytes.end as u64),
        flaw: flaw.clone(),
        others: flaws.len() - 1,
    });
    Scan { damaged, read: read.into_inner(), total: tensors.iter().map(|stored| stored.len as u64).sum() }
}
