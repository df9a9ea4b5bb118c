//! Turns a node that is about to be computed into a recorded case.

use std::collections::BTreeSet;

use conform_ops::{
    Case, DType, Input, Layout, elementwise,
    glu::{ALPHA, LIMIT},
};
use conform_reference::decode;

use super::{
    graph::Graph,
    link::{Gap, Link, dtype, row_offsets},
    signature::{self, PREC_F32},
    weights::{Models, Weights},
    wire::Tensor,
};
use crate::contract::{self, Version};

pub(super) struct Capture {
    /// It is not yet marked as recorded, so that a product's sizes can be changed.
    pub case: Case,
    pub parameters: Vec<(String, f32)>,
    /// A product's first input. The others follow.
    pub weights: Option<Weights>,
    pub inputs: Vec<Input>,
    /// The output as the case has it.
    pub output: Layout,
    /// The offsets of the rows that the node writes, if it does not write all.
    pub written: Option<Vec<usize>>,
}

impl Capture {
    fn new(id: &str, inputs: Vec<Input>, output: Layout) -> Result<Capture, Gap> {
        let case = id.parse().map_err(|_| "no case has such types or sizes")?;
        Ok(Capture { case, parameters: Vec::new(), weights: None, inputs, output, written: None })
    }

    fn with<'a>(self, parameters: impl IntoIterator<Item = (&'a str, f32)>) -> Capture {
        Capture { parameters: parameters.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(), ..self }
    }

    /// A copy that is to have the same elements as this tensor.
    pub fn of_copy(original: Input) -> Result<Capture, Gap> {
        let layout = original.layout;
        Capture::new(&format!("elementwise/kind=cpy,d={},n={}", layout.shape[0], layout.rows()), vec![original], layout)
    }
}

/// The same bytes in another shape.
fn reshaped(input: &Input, shape: [usize; 4]) -> Input {
    Input::new(&input.name, Layout::contiguous(input.layout.dtype, shape), vec![input.bytes(0).to_vec()])
}

fn indices(shape: [usize; 4], values: impl IntoIterator<Item = usize>) -> Input {
    let bytes = values.into_iter().flat_map(|value| (value as i32).to_le_bytes()).collect();
    Input::new("ids", Layout::contiguous(DType::I32, shape), vec![bytes])
}

fn require(holds: bool) -> Result<(), Gap> {
    if holds { Ok(()) } else { Err("conform does not know this form of the op".into()) }
}

fn word(is_so: bool, yes: &'static str, no: &'static str) -> &'static str {
    if is_so { yes } else { no }
}

struct Camera<'a> {
    link: &'a mut Link,
    graph: &'a Graph,
    models: &'a Models,
    node: &'a Tensor,
    output: Layout,
}

impl<'a> Camera<'a> {
    fn source(&self, slot: usize) -> Result<&'a Tensor, Gap> {
        self.graph.source(self.node, slot).ok_or_else(|| "conform does not know this form of the op".into())
    }

    fn has(&self, slot: usize) -> bool {
        self.source(slot).is_ok()
    }

    fn dense(&mut self, slot: usize, name: &str) -> Result<Input, Gap> {
        self.source(slot).and_then(|_| self.link.dense(self.graph, self.node.sources[slot], name))
    }

    fn strided(&mut self, slot: usize, name: &str) -> Result<Input, Gap> {
        self.source(slot).and_then(|_| self.link.strided(self.graph, self.node.sources[slot], name))
    }

    fn optional(&mut self, slot: usize, name: &str) -> Result<Option<Input>, Gap> {
        self.has(slot).then(|| self.dense(slot, name)).transpose()
    }

    fn ids(&mut self, slot: usize) -> Result<Vec<usize>, Gap> {
        let input = self.dense(slot, "ids")?;
        let ids = decode(input.layout.dtype, input.bytes(0))
            .into_iter()
            .map(|id| (0.0..2e9).contains(&id).then_some(id as usize));
        ids.collect::<Option<_>>().ok_or_else(|| "an index is out of range".into())
    }

    /// Without the rows that pad it.
    fn mask(&mut self, slot: usize, [kv, n, seqs]: [usize; 3]) -> Result<Option<Input>, Gap> {
        let Ok(mask) = self.source(slot) else { return Ok(None) };
        require(mask.shape[0] == kv && mask.shape[1] >= n && mask.shape[2..] == [1, seqs])?;
        let (layout, bytes) = self.link.elements(self.graph, self.node.sources[slot], [kv, n, 1, seqs])?;
        Ok(Some(Input::new("mask", layout, vec![bytes])))
    }

    fn mul_mat(&mut self) -> Result<Capture, Gap> {
        let (weights, x) =
            (self.models.weights(self.link, self.graph, self.node.sources[0], None)?, self.strided(1, "x")?);
        let ([k, m, batch, outer], [_, n, x_batch, x_outer]) = (weights.layout.shape, x.layout.shape);
        let types = format!("type={},type_x={}", weights.layout.dtype, x.layout.dtype);
        let batches =
            format!("batch={batch},broadcast={},outer={outer},broadcast_outer={}", x_batch / batch, x_outer / outer);
        let id = format!(
            "mul_mat/{types},m={m},n={n},k={k},{batches},prec={}",
            word(self.node.params[0] == PREC_F32, "f32", "default")
        );
        Ok(Capture { weights: Some(weights), ..Capture::new(&id, vec![x], self.output)? })
    }

    /// Only the experts that are used are kept, and numbered anew.
    fn mul_mat_id(&mut self) -> Result<Capture, Gap> {
        let (ids, x, [m, used, n, _]) = (self.ids(2)?, self.strided(1, "x")?, self.output.shape);
        require([1, used].contains(&x.layout.shape[1]) && x.layout.dtype == DType::F32)?;
        let experts = Vec::from_iter(BTreeSet::from_iter(ids.iter().copied()));
        let ids = indices([used, n, 1, 1], ids.iter().map(|id| experts.partition_point(|expert| expert < id)));
        let (count, weights) =
            (experts.len().max(used), self.models.weights(self.link, self.graph, self.node.sources[0], Some(experts))?);
        let (dtype, k, rows) = (weights.layout.dtype, x.layout.shape[0], word(x.layout.shape[1] > 1, "each", "shared"));
        let id = format!("mul_mat_id/type={dtype},m={m},n={n},k={k},experts={count},used={used},x={rows}");
        Ok(Capture { weights: Some(weights), ..Capture::new(&id, vec![x, ids], self.output)? })
    }

    fn flash_attn(&mut self) -> Result<Capture, Gap> {
        let (q, k, v) = (self.strided(0, "q")?, self.strided(1, "k")?, self.strided(2, "v")?);
        let ([d, n, heads, seqs], [d_v, kv, kv_heads, kv_seqs]) = (q.layout.shape, v.layout.shape);
        require(kv_seqs == seqs && k.layout.shape == [d, kv, kv_heads, seqs])?;
        let (mask, sinks) = (self.mask(3, [kv, n, seqs])?, self.optional(4, "sinks")?);
        let id = format!(
            "flash_attn/type_k={},type_v={},d={d},d_v={},heads={heads},kv_heads={kv_heads},n={n},kv={kv},seqs={seqs},mask={},sinks={},prec={}",
            k.layout.dtype,
            v.layout.dtype,
            if d_v == d { 0 } else { d_v },
            word(mask.is_some(), "causal", "none"),
            word(sinks.is_some(), "yes", "no"),
            word(self.node.params[3] == PREC_F32, "f32", "default"),
        );
        let capture = Capture::new(&id, [q, k, v].into_iter().chain(mask).chain(sinks).collect(), self.output)?;
        Ok(capture.with([
            ("scale", self.node.float(0)),
            ("max_bias", self.node.float(1)),
            ("softcap", self.node.float(2)),
        ]))
    }

    fn soft_max(&mut self) -> Result<Capture, Gap> {
        let [kv, n, heads, seqs] = self.output.shape;
        let (x, mask, sinks) = (self.dense(0, "x")?, self.mask(1, [kv, n, seqs])?, self.optional(2, "sinks")?);
        let masked =
            mask.as_ref().map(|mask| format!(",mask=causal,type_mask={}", mask.layout.dtype)).unwrap_or_default();
        let id = format!(
            "soft_max/heads={heads},n={n},kv={kv},seqs={seqs}{masked},sinks={}",
            word(sinks.is_some(), "yes", "no")
        );
        let capture = Capture::new(&id, [x].into_iter().chain(mask).chain(sinks).collect(), self.output)?;
        Ok(capture.with([("scale", self.node.float(0)), ("max_bias", self.node.float(1))]))
    }

    fn gdn(&mut self) -> Result<Capture, Gap> {
        let ([d, heads, n, seqs], [_, kv_heads, ..]) = (self.source(2)?.shape, self.source(0)?.shape);
        let version = Version::of(&self.graph.listing.version);
        // It had other meanings in its first week, and then kept its snapshots in another order.
        let states: usize = self.source(5)?.shape.iter().product();
        require(
            version.is_at_least([0, 9, 8])
                && states == d * d * heads * seqs
                && self.source(0)?.shape == [d, kv_heads, n, seqs],
        )?;
        let slots = (self.output.shape[1] / seqs).saturating_sub(n) / d;
        let snapshots = contract::guaranteed_snapshots(&version, n, slots);
        let rows = (n + d * snapshots) * seqs;
        let mut inputs = vec![
            self.strided(0, "q")?,
            self.strided(1, "k")?,
            self.strided(2, "v")?,
            self.dense(3, "g")?,
            self.dense(4, "beta")?,
        ];
        inputs.push(reshaped(&self.dense(5, "state")?, [d, d, heads, seqs]));
        let gate = word(inputs[3].layout.shape[0] > 1, "channel", "scalar");
        let id =
            format!("gdn/d={d},heads={heads},kv_heads={kv_heads},n={n},seqs={seqs},snapshots={snapshots},gate={gate}");
        if snapshots == slots {
            return Capture::new(&id, inputs, self.output);
        }
        let output = Layout::contiguous(self.output.dtype, [d * heads, rows, 1, 1]);
        let written = Some((0..rows).map(|row| row * output.strides[1]).collect());
        Ok(Capture { written, ..Capture::new(&id, inputs, output)? })
    }

    fn ssm_scan(&mut self) -> Result<Capture, Gap> {
        let ([d, channels, heads, slots], [_, groups, n, seqs]) = (self.source(0)?.shape, self.source(4)?.shape);
        require(self.has(6) && self.ids(6)?.iter().all(|slot| *slot < slots))?;
        let snapshots =
            self.output.shape[0].saturating_sub(channels * heads * n * seqs) / (d * channels * heads * seqs);
        let mut inputs =
            vec![self.dense(0, "state")?, self.strided(1, "x")?, self.dense(2, "dt")?, self.dense(3, "A")?];
        inputs.extend([self.strided(4, "B")?, self.strided(5, "C")?, self.dense(6, "ids")?]);
        let sizes = format!(
            "d={d},channels={channels},heads={heads},groups={groups},n={n},seqs={seqs},slots={slots},snapshots={snapshots}"
        );
        Capture::new(
            &format!("ssm_scan/mamba={},{sizes}", word(inputs[3].layout.shape[0] == 1, "2", "1")),
            inputs,
            self.output,
        )
    }

    fn rope(&mut self) -> Result<Capture, Gap> {
        let ([d, heads, n, seqs], params, node) = (self.output.shape, self.node.params, self.node);
        let mode =
            [(0, "normal"), (2, "neox"), (8, "mrope"), (40, "imrope")].into_iter().find(|(mode, _)| *mode == params[2]);
        let has_sections = params[2] >= 8;
        require(mode.is_some() && (!has_sections || params[11..15].iter().sum::<i32>() > 0))?;
        let (x, positions, factors) =
            (self.strided(0, "x")?, self.dense(1, "positions")?, self.optional(2, "factors")?);
        let (mode, factored) = (mode.unwrap_or_default().1, word(factors.is_some(), "yes", "no"));
        let id = format!(
            "rope/type={},d={d},dims={},heads={heads},n={n},seqs={seqs},mode={mode},factors={factored}",
            x.layout.dtype, params[1]
        );
        let floats = ["freq_base", "freq_scale", "ext_factor", "attn_factor", "beta_fast", "beta_slow"]
            .into_iter()
            .zip((5..).map(|at| node.float(at)));
        let sections = ["section0", "section1", "section2", "section3"]
            .into_iter()
            .zip(params[11..].iter().map(|size| *size as f32));
        let parameters =
            floats.chain(sections.filter(|_| has_sections)).chain([("original_context", params[4] as f32)]);
        Ok(Capture::new(&id, [x, positions].into_iter().chain(factors).collect(), self.output)?.with(parameters))
    }

    fn glu(&mut self, kind: &str) -> Result<Capture, Gap> {
        let [d, n, seqs, outer] = self.output.shape;
        require(outer == 1 && (kind != "swiglu_oai" || [self.node.float(2), self.node.float(3)] == [ALPHA, LIMIT]))?;
        let (split, inputs) = match self.has(1) {
            true => ("yes", vec![self.strided(0, "gate")?, self.strided(1, "up")?]),
            false => (word(self.node.params[1] != 0, "swapped", "no"), vec![self.strided(0, "x")?]),
        };
        Capture::new(
            &format!("glu/type={},kind={kind},d={d},n={n},seqs={seqs},split={split}", self.output.dtype),
            inputs,
            self.output,
        )
    }

    /// The table is cut down to the rows that are looked up.
    fn get_rows(&mut self) -> Result<Capture, Gap> {
        let (table, [k, n, batch, _], count) = (self.source(0)?, self.output.shape, self.output.rows());
        let offset = |(at, id): (usize, usize)| {
            id * table.strides[1] + at / n % batch * table.strides[2] + at / n / batch * table.strides[3]
        };
        let (offsets, dtype) = (self.ids(1)?.into_iter().enumerate().map(offset).collect::<Vec<_>>(), dtype(table)?);
        require(
            offsets.len() == count
                && (table.strides[0] == dtype.block_bytes() || k == 1)
                && self.output.dtype == DType::F32,
        )?;
        let rows = self.link.pieces(self.graph, self.node.sources[0], &offsets, dtype.row_bytes(k))?;
        let inputs = vec![
            Input::new("table", Layout::contiguous(dtype, [k, count, 1, 1]), vec![rows]),
            indices([count, 1, 1, 1], 0..count),
        ];
        Capture::new(
            &format!("get_rows/type={dtype},m={count},n={count},k={k}"),
            inputs,
            Layout::contiguous(DType::F32, [k, count, 1, 1]),
        )
    }

    /// The cache is cut down to the rows that are written.
    fn set_rows(&mut self) -> Result<Capture, Gap> {
        let (x, ids, [_, id_batch, id_outer, _]) = (self.dense(0, "x")?, self.ids(1)?, self.source(1)?.shape);
        let ([d, n, batch, _], count, strides) = (x.layout.shape, x.layout.rows(), self.node.strides);
        require(self.source(1)?.shape[0] == n && x.layout.dtype == DType::F32)?;
        let starts = row_offsets(x.layout.shape, [0, 0, strides[2], strides[3]]).enumerate();
        let id = |at: usize| ids[at % n + n * (at / n % batch % id_batch + id_batch * (at / n / batch % id_outer))];
        let written: Vec<usize> = starts.map(|(at, start)| start + id(at) * strides[1]).collect();
        if BTreeSet::from_iter(&written).len() < count {
            return Err("a row is written twice".into());
        }
        let id = format!("set_rows/type={},d={d},n={count},kv={count},ids=i32", self.output.dtype);
        let inputs = vec![reshaped(&x, [d, count, 1, 1]), indices([count, 1, 1, 1], 0..count)];
        Ok(Capture {
            written: Some(written),
            ..Capture::new(&id, inputs, Layout::contiguous(self.output.dtype, [d, count, 1, 1]))?
        })
    }

    fn elementwise(&mut self, kind: &str) -> Result<Capture, Gap> {
        let mut inputs = vec![self.strided(0, "x")?];
        if ["add", "sub", "mul", "div", "add_id", "concat"].contains(&kind) {
            inputs.push(self.strided(1, "y")?);
        }
        if kind == "add_id" {
            require(self.ids(2)?.iter().all(|id| *id < inputs[1].layout.shape[1]))?;
            inputs.push(self.dense(2, "ids")?);
        }
        let (x, out) = (inputs[0].layout, self.output.dtype);
        let is_float = |dtype: DType| matches!(dtype, DType::F32 | DType::F16 | DType::BF16);
        require(match kind {
            "cpy" => (is_float(x.dtype) && DType::CACHE.contains(&out)) || (x.dtype == out && !out.is_quantized()),
            "concat" | "repeat" => !out.is_quantized(),
            _ => is_float(x.dtype),
        })?;
        let parameters = match kind {
            "scale" | "clamp" | "norm" => vec![("first", self.node.float(0)), ("second", self.node.float(1))],
            "concat" | "argsort" => vec![("mode", self.node.params[0] as f32)],
            _ => Vec::new(),
        };
        Ok(Capture::new(&format!("elementwise/kind={kind},d={},n={}", x.shape[0], x.rows()), inputs, self.output)?
            .with(parameters))
    }
}

/// Reads a node's inputs, which an op that works in place is about to overwrite.
pub(super) fn capture(link: &mut Link, graph: &Graph, models: &Models, index: usize) -> Result<Capture, Gap> {
    let node = graph.tensor(index);
    let op = node.op.to_lowercase();
    signature::check(node, graph.source(node, 0))?;
    let output = Layout::contiguous(dtype(node)?, node.shape);
    let (mut camera, [d, rows, matrices, outer]) = (Camera { link, graph, models, node, output }, node.shape);
    match &op[..] {
        "mul_mat" => camera.mul_mat(),
        "mul_mat_id" => camera.mul_mat_id(),
        "flash_attn_ext" => camera.flash_attn(),
        "soft_max" => camera.soft_max(),
        "gated_delta_net" => camera.gdn(),
        "ssm_scan" => camera.ssm_scan(),
        "ssm_conv" => {
            let inputs = vec![camera.dense(0, "x")?, camera.dense(1, "kernel")?];
            Capture::new(
                &format!("ssm_conv/d={d},width={},n={rows},seqs={matrices}", inputs[1].layout.shape[0]),
                inputs,
                output,
            )
        }
        op @ ("rms_norm" | "l2_norm") => {
            require(output.dtype == DType::F32)?;
            let id = format!("{op}/d={d},heads={rows},n={matrices},seqs={outer}");
            Ok(Capture::new(&id, vec![camera.strided(0, "x")?], output)?.with([("eps", node.float(0))]))
        }
        "rope" => camera.rope(),
        "get_rows" => camera.get_rows(),
        "set_rows" => camera.set_rows(),
        "cont" | "dup" => camera.elementwise("cpy"),
        kind if kind.contains("glu") => camera.glu(kind),
        kind if elementwise::KINDS.contains(&kind) => camera.elementwise(kind),
        _ => Err("conform has no reference for this op".into()),
    }
}
