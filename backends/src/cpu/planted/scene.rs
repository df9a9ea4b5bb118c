//! What a changed kernel works with. It misreads its inputs by editing copies of them, and then has ours compute.

use conform_ops::{DType, Layout, Output, Problem};
use half::{bf16, f16};

use crate::{
    Part,
    cpu::{Run, Slot, op, tensor::Tensor},
};

/// What an output holds where nothing was written.
pub(super) const UNWRITTEN: f32 = f32::from_bits(Output::POISON);

/// What lasts from one call to the next.
#[derive(Default)]
pub(super) struct Memory {
    /// Of the changed kernel, this one included.
    pub calls: usize,
    pub scratch: Vec<u8>,
    pub residents: Vec<Vec<u8>>,
}

/// The layout of an input.
pub(super) fn layout(problem: &Problem, slot: usize) -> &Layout {
    &problem.inputs[slot].layout
}

pub(super) fn shape(problem: &Problem, slot: usize) -> [usize; 4] {
    layout(problem, slot).shape
}

pub(super) fn dtype(problem: &Problem, slot: usize) -> DType {
    layout(problem, slot).dtype
}

/// Replaces each float of a tensor with what `new` makes of it and its index.
fn map(layout: &Layout, bytes: &mut [u8], mut new: impl FnMut(f32, [usize; 4]) -> f32) {
    let [_, rows, matrices, _] = layout.shape;
    for row in 0..layout.rows() {
        for (column, item) in bytes[layout.row(row)].chunks_exact_mut(layout.dtype.block_bytes()).enumerate() {
            let mut new = |old| new(old, [column, row % rows, row / rows % matrices, row / rows / matrices]);
            match (layout.dtype, &*item) {
                (DType::F32, &[a, b, c, d]) => {
                    item.copy_from_slice(&new(f32::from_le_bytes([a, b, c, d])).to_le_bytes())
                }
                (DType::F16, &[a, b]) => {
                    item.copy_from_slice(&f16::from_f32(new(f16::from_le_bytes([a, b]).into())).to_le_bytes())
                }
                (DType::BF16, &[a, b]) => {
                    item.copy_from_slice(&bf16::from_f32(new(bf16::from_le_bytes([a, b]).into())).to_le_bytes())
                }
                (other, _) => panic!("{other} is no float"),
            }
        }
    }
}

/// One call of a kernel.
pub(super) struct Scene<'s, 'a> {
    run: &'s mut Run<'a>,
    pub problem: &'a Problem,
    pub memory: &'s mut Memory,
    pub round: usize,
    /// How the kernel takes each input to lie.
    pub layouts: Vec<Layout>,
    /// What it reads of each, where that is not what memory holds.
    edited: Vec<Option<Slot>>,
}

impl<'s, 'a> Scene<'s, 'a> {
    pub fn new(run: &'s mut Run<'a>, memory: &'s mut Memory, round: usize) -> Scene<'s, 'a> {
        let problem = run.problem;
        let layouts: Vec<Layout> = problem.inputs.iter().map(|input| input.layout).collect();
        Scene { run, problem, memory, round, edited: vec![None; layouts.len()], layouts }
    }

    pub fn shape(&self, slot: usize) -> [usize; 4] {
        self.layouts[slot].shape
    }

    /// The slot of an input that the case has.
    pub fn slot(&self, name: &str) -> usize {
        self.problem.inputs.iter().position(|input| input.name == name).expect("the change applies")
    }

    /// The bytes that the kernel reads of an input.
    pub fn bytes(&mut self, slot: usize) -> &mut [u8] {
        self.edited[slot].get_or_insert_with(|| self.run.slots[slot].clone()).part_mut(Part::Tensor)
    }

    /// Changes what it reads of an input that holds floats.
    pub fn edit(&mut self, slot: usize, new: impl FnMut(f32, [usize; 4]) -> f32) -> &mut Self {
        let layout = self.layouts[slot];
        map(&layout, self.bytes(slot), new);
        self
    }

    /// The same for integers; of 64-bit ones it sees each half. Gaps stay as they are.
    pub fn edit_ints(&mut self, slot: usize, new: impl Fn(i32) -> i32) -> &mut Self {
        let values: &mut [i32] = bytemuck::cast_slice_mut(self.bytes(slot));
        values.iter_mut().filter(|value| **value >= 0).for_each(|value| *value = new(*value));
        self
    }

    /// Changes the bytes of each row of an input of any type, given its index in dimension 1.
    pub fn edit_rows(&mut self, slot: usize, change: impl Fn(&mut [u8], usize)) -> &mut Self {
        let (layout, bytes) = (self.layouts[slot], self.bytes(slot));
        (0..layout.rows()).for_each(|row| change(&mut bytes[layout.row(row)], row % layout.shape[1]));
        self
    }

    /// Has it take a dimension of an input to have no gap before it.
    pub fn ignore_stride(&mut self, slot: usize, dimension: usize) -> &mut Self {
        let layout = &mut self.layouts[slot];
        layout.strides[dimension] =
            layout.strides[dimension].min(Layout::contiguous(layout.dtype, layout.shape).strides[dimension]);
        self
    }

    /// Goes back to reading an input as it is.
    pub fn restore(&mut self, slot: usize) {
        self.edited[slot] = None;
    }

    /// Runs our kernel on the inputs as they are now read.
    pub fn compute(&mut self) -> &mut Self {
        let Run { problem, kernels, pool, .. } = *self.run;
        let (inputs, outputs) = self.run.slots.split_at_mut(self.layouts.len());
        let slots = inputs.iter().zip(&self.edited).map(|(real, edited)| edited.as_ref().unwrap_or(real));
        let inputs: Vec<_> =
            slots.zip(&self.layouts).map(|(slot, layout)| Tensor { layout, bytes: slot.part(Part::Tensor) }).collect();
        let mut outputs: Vec<_> = outputs.iter_mut().map(|slot| slot.part_mut(Part::Tensor)).collect();
        pool.install(|| op::run(kernels, problem, &inputs, &mut outputs));
        self
    }

    /// A part of a slot as the device holds it.
    pub fn device(&mut self, slot: usize, part: Part) -> &mut [u8] {
        self.run.slots[slot].part_mut(part)
    }

    /// The bytes of an output.
    pub fn output(&mut self, index: usize) -> &mut [u8] {
        self.device(self.layouts.len() + index, Part::Tensor)
    }

    /// The first output, which must be f32.
    pub fn floats(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(self.output(0))
    }

    /// Changes the floats of the first output.
    pub fn alter(&mut self, new: impl FnMut(f32, [usize; 4]) -> f32) {
        let layout = self.problem.outputs[0].layout;
        map(&layout, self.output(0), new);
    }

    /// Puts `value` into the first output wherever the index is hit.
    pub fn spoil(&mut self, value: f32, is_hit: impl Fn([usize; 4]) -> bool) {
        self.alter(|old, index| if is_hit(index) { value } else { old });
    }
}
