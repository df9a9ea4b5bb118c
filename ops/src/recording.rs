//! What can be done with a problem whose data is a model's: give it its real views, cut it down, and find its twin.

use half::f16;

use crate::{
    Case, DType, Input, Layout, Problem, Setting, Value, View,
    data::pow2,
    graph::{Content, Original, Place},
    keys,
};

/// Only so much of an offset can matter to a kernel's alignment.
const ALIGNMENT: usize = 256;

/// The view that each input has in the real node, where that has a name. Those that are written in come only if asked for.
fn real_views<'a>(problem: &'a Problem, original: &Original, with_written: bool) -> Vec<(&'a str, View)> {
    let view = |place: &Place| {
        let input = &problem.inputs[place.input?];
        let is_written = place.owner == original.result.owner;
        let is_alike = input.layout.shape == place.layout.shape && !matches!(place.content, Content::Pieces(_));
        let view = View::of(&Layout { offset: place.layout.offset % ALIGNMENT, ..place.layout })?;
        (is_alike && (with_written || !is_written)).then_some((&input.name[..], view))
    };
    original.sources.iter().flatten().filter_map(view).collect()
}

impl Case {
    /// The case with a view for an operand, under whichever key gives it one. `others` has the views of all operands.
    #[doc(hidden)]
    pub fn with_view(&self, operand: &str, view: View, others: &[(&str, View)]) -> Option<Case> {
        let operands = self.op().spec().operands;
        let shared = operands.iter().find(|one| one.name == operand)?.view_key.filter(|key| {
            let mut sharers = operands.iter().filter(|one| one.view_key == Some(key) && (one.is_present)(self));
            sharers.all(|one| one.name == operand || others.contains(&(one.name, view)))
        });
        let named =
            self.op().keys().iter().map(|key| key.name()).find(|key| key.strip_prefix("view_") == Some(operand));
        shared.into_iter().chain(named).find_map(|key| self.varied(&keys![].with(key, view)).ok())
    }
}

/// The case with those of some views that it takes and that are not mostly gaps, and which they are.
fn with_views<'a>(case: &Case, views: &[(&'a str, View)]) -> (Case, Vec<(&'a str, View)>) {
    let room = 4.0 * case.cost().bytes + 1e6;
    let (mut case, mut taken) = (case.clone(), Vec::new());
    for &(name, view) in views.iter().filter(|(_, view)| *view != View::default()) {
        if let Some(viewed) = case.with_view(name, view, views).filter(|viewed| viewed.cost().bytes <= room) {
            case = viewed;
            taken.push((name, view));
        }
    }
    (case, taken)
}

/// The elements of an input from these indices on, in another shape. They repeat where they run out.
fn window(input: &Input, first: [usize; 4], shape: [usize; 4]) -> Vec<u8> {
    let (dtype, dense) = (input.layout.dtype, input.dense(0));
    let (whole, block) = (Layout::contiguous(dtype, input.layout.shape), dtype.block_bytes());
    let at = |axis: usize, index: usize| (first[axis] + index) % whole.shape[axis];
    let mut bytes = Vec::new();
    for row in 0..shape[1..].iter().product() {
        let indices = [at(1, row % shape[1]), at(2, row / shape[1] % shape[2]), at(3, row / shape[1] / shape[2])];
        let blocks = dense[whole.row_at(indices)].chunks(block).cycle().skip(first[0] / dtype.block_len());
        blocks.take(shape[0] / dtype.block_len()).for_each(|one| bytes.extend_from_slice(one));
    }
    bytes
}

fn scale(dtype: DType, bytes: &mut [u8], factor: f32) {
    match dtype {
        DType::F32 => {
            bytes.as_chunks_mut().0.iter_mut().for_each(|at| *at = (f32::from_le_bytes(*at) * factor).to_le_bytes())
        }
        DType::F16 => {
            let scaled = |at: [u8; 2]| f16::from_f32(f16::from_le_bytes(at).to_f32() * factor).to_le_bytes();
            bytes.as_chunks_mut().0.iter_mut().for_each(|at| *at = scaled(*at));
        }
        _ => {}
    }
}

impl Problem {
    /// A problem of dense recorded tensors, with the node that they are from and that node's views.
    #[doc(hidden)]
    pub fn recorded_from(&self, original: Original) -> Problem {
        let (case, views) = with_views(&self.case, &real_views(self, &original, false));
        let lay_out = |input: &Input| match views.iter().find(|(name, _)| *name == input.name) {
            Some((_, view)) => input.laid_out(view.layout(input.layout.dtype, input.layout.shape)),
            None => input.clone(),
        };
        let inputs = self.inputs.iter().map(lay_out).collect();
        Problem { case: case.with_original(original), inputs, outputs: self.outputs.clone() }
    }

    /// The ordinary case that is most like a recorded problem.
    #[doc(hidden)]
    pub fn twin(&self) -> Case {
        let case = self.case.generated();
        let Some(original) = self.case.original() else { return case };
        let first = original.sources.first().and_then(Option::as_ref);
        let is_in_place = first.is_some_and(|first| first.owner == original.result.owner);
        let case = case.with("inplace", &is_in_place.value()).unwrap_or(case);
        with_views(&case, &real_views(self, original, true)).0
    }

    /// The input that a recorded case's `mag` multiplies.
    #[doc(hidden)]
    pub fn scaled_input(&self) -> Option<&Input> {
        ["v", "x"].into_iter().find_map(|name| self.input(name))
    }

    /// The name of the real tensor that an input of a recorded problem is from.
    fn model_name(&self, input: &str) -> Option<String> {
        let (original, slot) = (self.case.original()?, self.inputs.iter().position(|own| own.name == input)?);
        let place = original.sources.iter().flatten().find(|place| place.input == Some(slot))?;
        Some(original.owners[place.owner?].name.clone())
    }

    /// A recorded problem's data for a case that was [varied](Case::varied) from its own. Each dimension that is cut
    /// down ends at the output value with the index `kept`, so that a fault of that value's data stays.
    #[doc(hidden)]
    pub fn cut_to(&self, case: &Case, kept: [usize; 4]) -> Option<Problem> {
        let pattern = case.generate(0);
        let (old, new) = (self.outputs[0].layout.shape, pattern.outputs[0].layout.shape);
        let start = |from: usize, to: usize| {
            let axis = (0..4).find(|&axis| (old[axis], new[axis]) == (from, to) && to < from);
            axis.map_or(0, |axis| (kept[axis] + 1).min(from).saturating_sub(to))
        };
        let magnitude = |case: &Case| if let Some(Value::Int(mag)) = case.get("mag") { *mag } else { 0 };
        let shift = magnitude(case) - magnitude(&self.case);
        let cut = |like: &Input| {
            let Layout { dtype, shape, .. } = like.layout;
            let own = self.input(&like.name).filter(|own| own.layout.dtype == dtype)?;
            let mut bytes = window(own, std::array::from_fn(|axis| start(own.layout.shape[axis], shape[axis])), shape);
            if shift != 0 && self.scaled_input()?.name == like.name {
                matches!(dtype, DType::F32 | DType::F16).then(|| scale(dtype, &mut bytes, pow2(shift) as f32))?;
            }
            let mut input = Input::new(&like.name, Layout::contiguous(dtype, shape), vec![bytes]).laid_out(like.layout);
            input.model_name = self.model_name(&like.name);
            Some(if own.is_weight { input.weight() } else { input })
        };
        let inputs = pattern.inputs.iter().map(cut).collect::<Option<_>>()?;
        Some(Problem { case: case.clone(), inputs, outputs: pattern.outputs })
    }
}
