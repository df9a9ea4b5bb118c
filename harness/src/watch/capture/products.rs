//! Products, whose weights are read later and from the model's file where that can be.

use std::collections::BTreeSet;

use conform_ops::{
    DType, Op,
    graph::{Content, Pieces},
    keys,
    table::PREC_F32,
};

use super::{Capture, Gap, Reader, indices, require};
use crate::watch::link::row_offsets;

/// The value of the key `prec` for one of a node's parameters.
pub(super) fn precision(param: i32) -> &'static str {
    if param == PREC_F32 { "f32" } else { "default" }
}

impl Reader<'_> {
    pub(super) fn mul_mat(&mut self) -> Result<Capture, Gap> {
        let x = self.read(1, "x")?;
        let weights = self.models.weights(self.link, self.graph, self.node.sources[0], None)?;
        self.taken[0] = ("w", Content::Elements);
        let ([k, m, batch, outer], [_, n, x_batch, x_outer]) = (weights.layout.shape, x.layout.shape);
        let types =
            keys![r#type = weights.layout.dtype, type_x = x.layout.dtype, prec = precision(self.node.params[0])];
        let keys =
            keys![..types, m, n, k, batch, broadcast = x_batch / batch, outer, broadcast_outer = x_outer / outer];
        Ok(Capture { weights: Some(weights), ..self.capture(Op::MulMat, &keys, [x])? })
    }

    /// Only the experts that are used are kept, and numbered anew.
    pub(super) fn mul_mat_id(&mut self) -> Result<Capture, Gap> {
        let (ids, x, [m, used, n, _]) = (self.ids(2)?, self.read(1, "x")?, self.output.shape);
        require([1, used].contains(&x.layout.shape[1]) && x.layout.dtype == DType::F32)?;
        let experts = Vec::from_iter(BTreeSet::from_iter(ids.iter().copied()));
        let ids = indices([used, n, 1, 1], ids.iter().map(|id| experts.partition_point(|expert| expert < id)));
        let weights = self.models.weights(self.link, self.graph, self.node.sources[0], Some(experts.clone()))?;

        let ([_, row, matrix, _], dense_row) = (self.source(0)?.strides, weights.layout.strides[1]);
        let (runs, len) = if row == dense_row { (1, m * row) } else { (m, dense_row) };
        let of_expert = |expert: &usize| {
            row_offsets([1, runs, 1, 1], [0, row, 0, 0]).map(|at| at + expert * matrix).collect::<Vec<_>>()
        };
        self.taken[0] = ("w", Content::Pieces(Pieces { offsets: experts.iter().flat_map(of_expert).collect(), len }));

        let ([k, rows, ..], experts) = (x.layout.shape, experts.len().max(used));
        let keys =
            keys![r#type = weights.layout.dtype, m, n, k, experts, used, x = if rows > 1 { "each" } else { "shared" }];
        Ok(Capture { weights: Some(weights), ..self.capture(Op::MulMatId, &keys, [x, ids])? })
    }
}
