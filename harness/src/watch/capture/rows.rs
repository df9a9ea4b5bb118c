//! Norms and gated units, and the ops that read and write single rows of a large tensor.

use std::collections::HashMap;

use conform_ops::{
    DType, Input, Layout, Op,
    graph::{Content, Pieces},
    keys,
};

use super::{Capture, Gap, Reader, indices, require, reshaped};
use crate::watch::link::{dtype, row_offsets};

impl Reader<'_> {
    pub(super) fn norm(&mut self, op: Op) -> Result<Capture, Gap> {
        let (x, [d, heads, n, seqs]) = (self.read(0, "x")?, self.output.shape);
        require(self.output.dtype == DType::F32)?;
        Ok(self.capture(op, &keys![d, heads, n, seqs], [x])?.with([("eps", self.node.float(0))]))
    }

    /// Its rows are evenly spaced, so its last two dimensions are one.
    pub(super) fn glu(&mut self) -> Result<Capture, Gap> {
        let (kind, [d, n, seqs, outer]) = (self.node.op.to_lowercase(), self.output.shape);
        let (split, inputs) = match (self.has(1), self.node.params[1]) {
            (true, _) => ("yes", vec![self.read(0, "gate")?, self.read(1, "up")?]),
            (false, swapped) => (if swapped == 0 { "no" } else { "swapped" }, vec![self.read(0, "x")?]),
        };
        let mut keys = keys![r#type = self.output.dtype, kind, d, n, seqs = seqs * outer, split];
        match kind == "swiglu_oai" {
            true => keys = keys![..keys, alpha = self.node.float(2), limit = self.node.float(3)],
            false => require(self.node.params[2..4] == [0, 0])?,
        }
        let inputs = inputs.iter().map(|input| reshaped(input, [input.layout.shape[0], n, seqs * outer, 1]));
        Ok(Capture::new(
            Op::Glu.case(&keys)?,
            inputs.collect(),
            Layout::contiguous(self.output.dtype, [d, n, seqs * outer, 1]),
        ))
    }

    /// The table is cut down to the rows that are looked up.
    pub(super) fn get_rows(&mut self) -> Result<Capture, Gap> {
        let (table, [k, n, batch, _], count) = (self.source(0)?, self.output.shape, self.output.rows());
        let (ids, dtype) = (self.ids(1)?, dtype(table)?);
        require(ids.len() == count && (table.strides[0] == dtype.block_bytes() || k == 1))?;
        let offset = |(at, id): (usize, usize)| {
            id * table.strides[1] + at / n % batch * table.strides[2] + at / n / batch * table.strides[3]
        };
        let pieces = Pieces { offsets: ids.into_iter().enumerate().map(offset).collect(), len: dtype.row_bytes(k) };
        let rows = self.link.pieces(self.graph, self.node.sources[0], &pieces.offsets, pieces.len)?;
        // Integers stay as they are, so what is left of the op is a copy.
        let name = if dtype == DType::I32 { "x" } else { "table" };
        let rows = Input::new(name, Layout::contiguous(dtype, [k, count, 1, 1]), vec![rows]);
        self.taken[0] = (name, Content::Pieces(pieces));
        if dtype == DType::I32 {
            return Capture::of_copy(rows);
        }
        require(self.output.dtype == DType::F32)?;
        let case = Op::GetRows.case(&keys![r#type = dtype, m = count, n = count, k])?;
        Ok(Capture::new(
            case,
            vec![rows, indices([count, 1, 1, 1], 0..count)],
            Layout::contiguous(DType::F32, [k, count, 1, 1]),
        ))
    }

    /// The cache is cut down to the rows that are written.
    pub(super) fn set_rows(&mut self) -> Result<Capture, Gap> {
        let (x, ids, [id_count, id_batch, id_outer, _]) = (self.read(0, "x")?, self.ids(1)?, self.source(1)?.shape);
        let ([d, n, batch, _], count, strides) = (x.layout.shape, x.layout.rows(), self.node.strides);
        require(id_count == n)?;
        let starts = row_offsets(x.layout.shape, [0, 0, strides[2], strides[3]]).enumerate();
        let id = |at: usize| ids[at % n + n * (at / n % batch % id_batch + id_batch * (at / n / batch % id_outer))];
        let offsets: Vec<usize> = starts.map(|(at, start)| start + id(at) * strides[1]).collect();
        // Which of two writes wins is left open.
        let mut contents = HashMap::new();
        for (offset, row) in offsets.iter().zip(x.bytes(0).chunks(x.layout.strides[1])) {
            if contents.insert(offset, row).is_some_and(|earlier| earlier != row) {
                return Err(Gap::WrittenTwice);
            }
        }
        let keys = keys![r#type = self.output.dtype, type_x = x.layout.dtype, d, n = count, kv = count, ids = "i32"];
        let output = Layout::contiguous(self.output.dtype, [d, count, 1, 1]);
        let inputs = vec![reshaped(&x, [d, count, 1, 1]), indices([count, 1, 1, 1], 0..count)];
        let written = Some(Pieces { offsets, len: output.strides[1] });
        Ok(Capture { written, ..Capture::new(Op::SetRows.case(&keys)?, inputs, output) })
    }
}
