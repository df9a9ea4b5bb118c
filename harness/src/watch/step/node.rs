//! Judges one node that has just been computed, whole or in part, and puts the reference's values in its place.

use std::{io, ops::Range};

use conform_ops::{DType, Layout};
use conform_reference::{Reference, decode};
use conform_reports::CaseResult;
use half::{bf16, f16};

use super::sample::{Axes, Tokens};
use crate::watch::{
    Site,
    capture::{Capture, capture},
    gap::Gap,
    graph::Graph,
    judge::Survey,
    link::{Link, is_dense, row_offsets},
    weights::Models,
    wire::Order,
};

/// A node with its inputs and its answer, and what the judge makes of them.
pub(super) struct Judged {
    pub capture: Capture,
    pub answer: Vec<u8>,
    pub result: CaseResult,
    /// The largest magnitude that it read, summed or wrote.
    pub peak: f64,
}

pub(super) struct Node<'a> {
    pub link: &'a mut Link,
    pub graph: &'a mut Graph,
    pub models: &'a Models,
    pub site: &'a Site,
}

impl Node<'_> {
    /// Before it is computed: has the tap keep the sources that it will overwrite.
    pub fn keep_sources(&mut self) -> io::Result<()> {
        let node = self.graph.tensor(self.site.index);
        for index in self.graph.reads(node) {
            let source = self.graph.tensor(index);
            let overlaps = source.address < node.address + node.span && node.address < source.address + source.span;
            if overlaps && source.buffer_id == node.buffer_id {
                self.link.order(&Order::Keep { tensor: index })?;
            }
        }
        Ok(())
    }

    pub fn capture(&mut self) -> Result<Capture, Gap> {
        capture(self.link, self.graph, self.models, self.site.index)
    }

    fn judge_tensor(&mut self, index: usize, rows: Option<&[Range<usize>]>) -> Result<Judged, Gap> {
        let capture = capture(self.link, self.graph, self.models, index)?;
        let answer = match &capture.written {
            Some(rows) => self.link.pieces(self.graph, index, &rows.offsets, rows.len)?,
            None => self.link.elements(self.graph, index, self.graph.tensor(index).shape)?.1,
        };
        let read = capture.largest_input()?;
        let (result, summed) = match rows.filter(|_| capture.weights.is_some()) {
            Some(rows) => capture.judge_rows(&self.site.target, &answer, rows)?,
            None => capture.judge(&self.site.target, &answer)?,
        };
        Ok(Judged { capture, answer, result, peak: read.max(summed) })
    }

    /// Some of its tokens, or all; and of a product, some of its rows of weights, or all.
    pub fn judge(&mut self, tokens: Option<(&Axes, Tokens)>, rows: Option<&[Range<usize>]>) -> Result<Judged, Gap> {
        let index = match tokens.filter(|(axes, tokens)| tokens.count < axes.tokens) {
            Some((axes, tokens)) => axes.cut(self.graph, self.site.index, tokens),
            None => self.site.index,
        };
        let judged = self.judge_tensor(index, rows);
        self.graph.drop_parts();
        judged
    }

    /// Gives the whole node these values.
    pub fn write(&mut self, capture: &Capture, values: &[u8]) -> Result<(), Gap> {
        let node = self.graph.tensor(self.site.index);
        let offsets = match &capture.written {
            Some(rows) => rows.offsets.clone(),
            None if is_dense(node, capture.output.dtype) => vec![0],
            None if node.strides[0] == capture.output.dtype.block_bytes() => {
                row_offsets(node.shape, node.strides).collect()
            }
            None => {
                let row = |start: usize| (0..node.shape[0]).map(move |at| start + at * node.strides[0]);
                row_offsets(node.shape, node.strides).flat_map(row).collect()
            }
        };
        Ok(self.link.write_pieces(self.site.index, &offsets, values)?)
    }
}

/// `None` for a quantized type, whose right values are not one block but many.
fn encode(dtype: DType, values: &[f64]) -> Option<Vec<u8>> {
    let values = values.iter().copied();
    Some(match dtype {
        DType::F32 => values.flat_map(|value| (value as f32).to_le_bytes()).collect(),
        DType::F16 => values.flat_map(|value| f16::from_f64(value).to_le_bytes()).collect(),
        DType::BF16 => values.flat_map(|value| bf16::from_f64(value).to_le_bytes()).collect(),
        DType::I32 => values.flat_map(|value| (value as i32).to_le_bytes()).collect(),
        _ => return None,
    })
}

/// The reference's values for a whole node, in its own type. Those that no kernel need write become 0.
pub(super) fn right_answer(capture: &Capture) -> Result<Vec<u8>, Gap> {
    let (Layout { dtype, shape, .. }, mut answer) = (capture.output, vec![0; capture.output.bytes()]);
    for rows in capture.slabs() {
        let mut values = Reference::checked(&capture.problem(rows.clone())?)?.values().swap_remove(0);
        values.iter_mut().filter(|value| value.is_nan()).for_each(|value| *value = 0.0);
        let bytes = encode(dtype, &values).ok_or_else(|| Gap::NoEncoder(dtype.to_string()))?;
        let [start, len, whole] = [rows.start, rows.len(), shape[0]].map(|count| dtype.row_bytes(count));
        answer
            .chunks_mut(whole)
            .zip(bytes.chunks(len))
            .for_each(|(row, part)| row[start..][..len].copy_from_slice(part));
    }
    Ok(answer)
}

/// How wrong each of a node's tokens is, as a share of its right values' size, and the largest of those.
pub(super) fn errors(capture: &Capture, axes: Option<&Axes>, [answer, right]: [&[u8]; 2]) -> (Vec<f64>, f64) {
    let (Layout { dtype, shape, .. }, tokens) = (capture.output, axes.map_or(1, |axes| axes.tokens));
    // A capture may have joined the dimensions after its tokens, and never those before.
    let run: usize = axes.map_or(capture.output.elements(), |axes| shape[..axes.result.unwrap_or(1)].iter().product());
    let (mut sums, bytes) = (vec![[0.0; 2]; tokens], dtype.row_bytes(run));
    for (at, (got, want)) in answer.chunks(bytes).zip(right.chunks(bytes)).enumerate() {
        for (got, want) in decode(dtype, got).into_iter().zip(decode(dtype, want)).filter(|(_, want)| want.is_finite())
        {
            sums[at % tokens][0] += (got - want).powi(2);
            sums[at % tokens][1] += want * want;
        }
    }
    let share = |[error, size]: [f64; 2]| {
        if error.is_nan() { f64::INFINITY } else { (error / size.max(f64::MIN_POSITIVE)).sqrt() }
    };
    let largest = if dtype == DType::I32 { 0.0 } else { Survey::of(&capture.output, right).largest };
    (sums.into_iter().map(share).collect(), largest)
}
