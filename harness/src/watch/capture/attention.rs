//! Attention, its softmax and its rotations.

use conform_ops::{
    Input, Op,
    graph::{Content, Params, Pieces},
    keys, rope,
    table::ROPE_MODES,
};

use super::{Capture, Gap, Reader, products::precision, require};
use crate::watch::link::row_offsets;

impl Reader<'_> {
    /// A mask without the rows that older builds pad it with.
    fn mask(&mut self, slot: usize, [kv, n]: [usize; 2]) -> Result<Option<Input>, Gap> {
        let Ok(mask) = self.source(slot) else { return Ok(None) };
        require(mask.shape[0] == kv && mask.shape[1] >= n)?;
        let shape = [kv, n, mask.shape[2], mask.shape[3]];
        let (layout, bytes) = self.link.elements(self.graph, self.node.sources[slot], shape)?;
        let rows = Pieces { offsets: row_offsets(shape, mask.strides).collect(), len: layout.strides[1] };
        self.taken[slot] = ("mask", if shape == mask.shape { Content::Elements } else { Content::Pieces(rows) });
        Ok(Some(Input::new("mask", layout, vec![bytes])))
    }

    pub(super) fn flash_attn(&mut self) -> Result<Capture, Gap> {
        let (q, k, v) = (self.read(0, "q")?, self.read(1, "k")?, self.read(2, "v")?);
        let ([d, n, heads, seqs], [d_v, kv, kv_heads, kv_seqs]) = (q.layout.shape, v.layout.shape);
        let (mask, sinks) = (self.mask(3, [kv, n])?, self.optional(4, "sinks")?);
        require(kv_seqs == seqs && k.layout.shape == [d, kv, kv_heads, seqs])?;
        require(mask.as_ref().is_none_or(|mask| mask.layout.shape[2..] == [1, seqs]))?;
        let sizes = keys![d, d_v = if d_v == d { 0 } else { d_v }, heads, kv_heads, n, kv, seqs];
        let options = keys![mask = if mask.is_some() { "causal" } else { "none" }, sinks = sinks.is_some()];
        let keys = keys![
            type_k = k.layout.dtype,
            type_v = v.layout.dtype,
            ..sizes,
            ..options,
            prec = precision(self.node.params[3])
        ];
        let capture = self.capture(Op::FlashAttn, &keys, [q, k, v].into_iter().chain(mask).chain(sinks))?;
        Ok(capture.with(["scale", "max_bias", "softcap"].into_iter().zip((0..).map(|index| self.node.float(index)))))
    }

    pub(super) fn soft_max(&mut self) -> Result<Capture, Gap> {
        let [kv, n, heads, seqs] = self.output.shape;
        let (x, mask, sinks) = (self.read(0, "x")?, self.mask(1, [kv, n])?, self.optional(2, "sinks")?);
        let mut keys = keys![heads, n, kv, seqs, sinks = sinks.is_some()];
        if let Some(mask) = &mask {
            let forms = [("sequence", [1, seqs]), ("head", [heads, seqs]), ("case", [1, 1])];
            let (mask_per, _) = forms.iter().find(|(_, sizes)| mask.layout.shape[2..] == *sizes).ok_or(Gap::Form)?;
            keys = keys![..keys, mask = "causal", type_mask = mask.layout.dtype, mask_per];
        }
        let capture = self.capture(Op::SoftMax, &keys, [x].into_iter().chain(mask).chain(sinks))?;
        Ok(capture.with([("scale", self.node.float(0)), ("max_bias", self.node.float(1))]))
    }

    pub(super) fn rope(&mut self, op: Op) -> Result<Capture, Gap> {
        let ([d, heads, n, seqs], params) = (self.output.shape, rope::Params::of_node(&Params(self.node.params)));
        let (mode, _) = ROPE_MODES.iter().find(|(_, number)| *number == self.node.params[2]).ok_or(Gap::Form)?;
        require(!params.has_sections() || self.node.params[11..15].iter().sum::<i32>() > 0)?;
        let (x, positions, factors) = (self.read(0, "x")?, self.read(1, "positions")?, self.optional(2, "factors")?);
        let turned = keys![dims = params.dims, offset = params.offset, mode, factors = factors.is_some()];
        let keys = keys![r#type = x.layout.dtype, d, heads, n, seqs, ..turned];
        let floats = ["freq_base", "freq_scale", "ext_factor", "attn_factor", "beta_fast", "beta_slow"];
        let floats = floats.into_iter().zip((5..).map(|index| self.node.float(index)));
        let sections =
            ["section0", "section1", "section2", "section3"].into_iter().zip(params.sections.map(|size| size as f32));
        let context = ("original_context", params.original_context as f32);
        let capture = self.capture(op, &keys, [x, positions].into_iter().chain(factors))?;
        Ok(capture.with(floats.chain(sections.filter(|_| params.has_sections())).chain([context])))
    }
}
