//! The scans of DeltaNet and Mamba, and the convolution before them.

use conform_ops::{Layout, Op, graph::Pieces, keys};

use super::{Capture, Gap, Reader, require, reshaped};
use crate::exec::contract::{self, Version};

impl Reader<'_> {
    pub(super) fn gdn(&mut self) -> Result<Capture, Gap> {
        let (q, k, v) = (self.read(0, "q")?, self.read(1, "k")?, self.read(2, "v")?);
        let (g, beta, state) = (self.read(3, "g")?, self.read(4, "beta")?, self.read(5, "state")?);
        let ([d, heads, n, seqs], kv_heads) = (v.layout.shape, q.layout.shape[1]);
        // It had other meanings in its first week, and then kept its snapshots in another order.
        let version = Version::of(&self.graph.listing.version);
        require(version.is_at_least([0, 9, 8]) && state.layout.elements() == d * d * heads * seqs)?;
        require(q.layout.shape == [d, kv_heads, n, seqs])?;
        let slots = (self.output.shape[1] / seqs).saturating_sub(n) / d;
        let snapshots = contract::guaranteed_snapshots(&version, n, slots);
        let keys = keys![
            d,
            heads,
            kv_heads,
            n,
            seqs,
            snapshots,
            gate = if g.layout.shape[0] > 1 { "channel" } else { "scalar" }
        ];
        let capture = self.capture(Op::Gdn, &keys, [q, k, v, g, beta, reshaped(&state, [d, d, heads, seqs])])?;
        if snapshots == slots {
            return Ok(capture);
        }
        let output = Layout::contiguous(self.output.dtype, [d * heads, (n + d * snapshots) * seqs, 1, 1]);
        Ok(Capture { output, written: Some(Pieces { offsets: vec![0], len: output.bytes() }), ..capture })
    }

    pub(super) fn ssm_scan(&mut self) -> Result<Capture, Gap> {
        let ([d, channels, heads, slots], [_, groups, n, seqs]) = (self.source(0)?.shape, self.source(4)?.shape);
        require(self.ids(6)?.iter().all(|slot| *slot < slots))?;
        let snapshots =
            self.output.shape[0].saturating_sub(channels * heads * n * seqs) / (d * channels * heads * seqs);
        let mamba = if self.source(3)?.shape[0] == 1 { 2 } else { 1 };
        let names = ["state", "x", "dt", "A", "B", "C", "ids"].into_iter().enumerate();
        let inputs = names.map(|(slot, name)| self.read(slot, name)).collect::<Result<Vec<_>, _>>()?;
        self.capture(Op::SsmScan, &keys![mamba, d, channels, heads, groups, n, seqs, slots, snapshots], inputs)
    }

    pub(super) fn ssm_conv(&mut self) -> Result<Capture, Gap> {
        let (x, kernel, [d, n, seqs, _]) = (self.read(0, "x")?, self.read(1, "kernel")?, self.output.shape);
        self.capture(Op::SsmConv, &keys![d, width = kernel.layout.shape[0], n, seqs], [x, kernel])
    }
}
