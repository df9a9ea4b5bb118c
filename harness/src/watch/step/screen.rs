//! Decides how much of each node is judged.
//!
//! Nodes of one op, type and shape run one kernel, so the first few of each kind are judged whole. Of every other, the token
//! and the rows that hold its largest value are judged, with some that change from node to node. A fault that makes garbage
//! makes large values, or none that are finite, so it leads the sample to itself.

use std::{collections::HashMap, io, ops::Range};

use conform_ops::DType;
use conform_reference::{F16_MAX, decode};

use super::{
    fault::Kernel,
    sample::{Axes, Tokens},
};
use crate::watch::{
    Site,
    graph::Graph,
    link::{Link, is_dense},
    wire::{Page, Tensor},
};

/// How many nodes of each kind are judged whole, whatever the time.
const WHOLE_NODES: usize = 2;
/// A node with more values or multiply-adds is judged in a cross instead: some whole tokens, and some whole rows.
const WHOLE_VALUES: usize = 1 << 20;
const WHOLE_WORK: usize = 1 << 29;
const CROSS_TOKENS: usize = 16;
const CROSS_ROWS: usize = 64;
const SPOT_ROWS: usize = 16;
/// A node that cannot be cut is always judged if it has no more values.
const SMALL_VALUES: usize = 1 << 14;

/// The largest magnitude in a node's result, and its index.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Peak {
    pub size: f64,
    index: [usize; 4],
}

pub(super) fn magnitude(dtype: &str, page: &Page) -> f64 {
    let size = match dtype {
        "f16" => decode(DType::F16, &(page.peak as u16).to_le_bytes())[0],
        _ => f32::from_bits(page.peak).into(),
    };
    if size.is_nan() { f64::INFINITY } else { size }
}

impl Peak {
    pub fn find(link: &mut Link, graph: &Graph, index: usize, pages: &[Page], page_len: usize) -> io::Result<Peak> {
        let node = graph.tensor(index);
        let dtype =
            node.known_type().filter(|dtype| matches!(dtype, DType::F32 | DType::F16) && is_dense(node, *dtype));
        let largest = pages.iter().enumerate().rev().max_by_key(|(_, page)| page.peak);
        let Some((dtype, (at, page))) = dtype.zip(largest) else { return Ok(Peak::default()) };
        let (start, len) = (at * page_len, dtype.block_bytes());
        let bytes = link.bytes(index, start..node.span.min(start + page_len))?;
        let is_peak = |value: &[u8]| {
            let (peak, top) = (page.peak.to_le_bytes(), len - 1);
            value[..top] == peak[..top] && value[top] & 0x7F == peak[top]
        };
        let mut rest = start / len + bytes.chunks_exact(len).position(is_peak).unwrap_or(0);
        let index = node.shape.map(|size| {
            let at = rest % size;
            rest /= size;
            at
        });
        Ok(Peak { size: magnitude(&node.dtype, page), index })
    }
}

/// A part of a node. What is `None` is whole.
#[derive(Default)]
pub(super) struct Part {
    pub tokens: Option<Tokens>,
    pub rows: Option<Vec<Range<usize>>>,
}

/// How much time there is for a node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Leisure {
    /// The whole pass is late.
    None,
    Some,
    /// It is ahead of its schedule.
    Much,
}

/// Multiply-adds for each value of a node.
fn depth(graph: &Graph, node: &Tensor) -> usize {
    match &node.op[..] {
        "MUL_MAT" | "MUL_MAT_ID" => graph.tensor(node.sources[0]).shape[0],
        // Each weight of the softmax has an error model of its own.
        "FLASH_ATTN_EXT" => 4 * graph.tensor(node.sources[1]).shape[1],
        _ => 1,
    }
}

/// Kernels for one token, for a few and for many differ.
fn class(tokens: usize) -> usize {
    [1, 8, 64].iter().filter(|most| tokens > **most).count()
}

fn rows_around(row: usize, count: usize, all: usize) -> Range<usize> {
    let start = (row / count * count).min(all - count);
    start..start + count
}

#[derive(Default)]
pub(super) struct Screen {
    /// How many nodes of each kernel and shape have been seen.
    kinds: HashMap<(Kernel, Vec<[usize; 4]>), usize>,
    /// For a node's name and class of token counts: how often it has been seen, and its largest value.
    nodes: HashMap<(String, usize), (usize, f64)>,
    /// The same for the present graph's results, by their owners.
    peaks: HashMap<usize, f64>,
    turn: usize,
}

impl Screen {
    pub fn kinds(&self) -> usize {
        self.kinds.len()
    }

    /// The parts to judge, and whether to try exact data too.
    pub fn parts(
        &mut self,
        graph: &Graph,
        site: &Site,
        axes: Option<&Axes>,
        peak: Peak,
        leisure: Leisure,
    ) -> (Vec<Part>, bool) {
        let node = graph.tensor(site.index);
        let (tokens, m) = (axes.map_or(1, |axes| axes.tokens), node.shape[0]);
        let shapes = graph.reads(node).map(|source| graph.tensor(source).shape).collect();
        let of_kind = self.kinds.entry((Kernel::of(graph, site), shapes)).or_default();
        let (of_name, largest) = self.nodes.entry((site.label(), class(tokens))).or_default();
        let (is_new_kind, is_new_name) = (*of_kind < WHOLE_NODES, *of_name == 0);
        let has_jumped = peak.size > 16.0 * *largest && !is_new_name;
        (*of_kind, *of_name, *largest) = (*of_kind + 1, *of_name + 1, largest.max(peak.size));
        self.peaks.insert(node.owner, peak.size);
        self.turn += 1;

        // What is written to a cache has no peak of its own.
        let source_peak = graph.source(node, 0).and_then(|source| self.peaks.get(&source.owner));
        let may_overflow = node.owner != site.index && source_peak.is_some_and(|size| *size > F16_MAX);
        let is_thorough = is_new_kind || may_overflow || leisure == Leisure::Much;
        let values = if node.op == "SET_ROWS" { m * tokens } else { node.shape.iter().product() };
        let is_product = node.op.starts_with("MUL_MAT");
        let is_first = is_new_kind || (is_new_name && leisure > Leisure::None);
        let Some(axes) = axes else {
            let is_due = is_thorough || values <= SMALL_VALUES || has_jumped || peak.size.is_infinite();
            return (Vec::from_iter(is_due.then(Part::default)), false);
        };
        if is_thorough && (may_overflow || (values <= WHOLE_VALUES && values * depth(graph, node) <= WHOLE_WORK)) {
            return (vec![Part::default()], is_product && is_first);
        }

        // The end is where tiles are cut short.
        let wandering =
            |all: usize| if self.turn.is_multiple_of(3) { all - 1 } else { self.turn.wrapping_mul(7919) % all };
        let rows = |count: usize| {
            (is_product && m > 4 * count)
                .then(|| [peak.index[0], wandering(m)].map(|row| rows_around(row, count, m)).to_vec())
        };
        let spot = Tokens::pair(axes.result.map_or(0, |axis| peak.index[axis]), wandering(tokens));
        let mut parts = vec![Part { tokens: Some(spot), rows: rows(SPOT_ROWS).filter(|_| !is_first) }];
        if is_thorough {
            parts.push(Part { tokens: Some(Tokens::spread(CROSS_TOKENS, tokens)), rows: None });
            parts.extend(rows(CROSS_ROWS).map(|rows| Part { tokens: None, rows: Some(rows) }));
        }
        (parts, is_product && is_first)
    }
}
