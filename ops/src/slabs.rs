//! A case that is too large to hold, as problems of a few tokens each.
//!
//! In these ops a token's output depends on no other token. So the device computes the whole case, and each slab of its
//! answer is judged as the answer to a problem that has only those tokens. A cache's cells count as its tokens. Any other op has one
//! slab, which spares only the gaps of its views.

use std::ops::Range;

use half::f16;

use crate::{Case, DType, Input, Layout, Op, Output, Problem, Role, Value, View, keys};

/// No size that is derived from a smaller case overflows.
const MAX_BYTES: f64 = (1u64 << 44) as f64;

/// The dimension that counts tokens: in the output, and in each input that has one.
type Axes = (usize, &'static [(&'static str, usize)]);

fn axes(op: Op) -> Option<Axes> {
    Some(match op {
        Op::MulMat => (1, &[("x", 1), ("addend", 1)]),
        Op::MulMatId => (2, &[("x", 2), ("ids", 1)]),
        Op::FlashAttn => (2, &[("q", 1), ("mask", 1)]),
        Op::SoftMax => (1, &[("x", 1), ("mask", 1)]),
        Op::RmsNorm | Op::L2Norm => (2, &[("x", 2), ("addend", 2)]),
        Op::Rope => (2, &[("x", 2), ("positions", 0)]),
        Op::Glu => (1, &[("x", 1), ("gate", 1), ("up", 1)]),
        Op::GetRows => (1, &[("ids", 0)]),
        Op::Copy => (1, &[("source", 1)]),
        Op::SetRows => (1, &[]),
        _ => return None,
    })
}

/// The most that the tensors of a case with one slab take without their gaps. They are made before its memory is counted.
const UNDIVIDED_BYTES: f64 = (256 << 20) as f64;

/// The case without its views, and with only the states that its sequences start from.
fn packed(case: &Case) -> Option<Case> {
    let views = case.in_role(Role::View).fold(keys![], |all, (key, _)| all.with(key.name(), "none"));
    case.varied(&if case.op() == Op::SsmScan { keys![..views, slots = 0] } else { views }).ok()
}

/// Whether a case's inputs can be sent row by row, and its output is the same without their gaps.
pub(crate) fn fits_one_slab(case: &Case) -> bool {
    let keeps_rows = |view: &Value| View::like(&view.to_string()).keeps_rows();
    let is_plain = match case.op().spec().entry {
        Some(entry) => entry.target.is_none() && entry.group.is_none() && !case.is_in_place(),
        // Which snapshots a build must write depends on its version.
        None => [Op::SsmScan, Op::SsmConv].contains(&case.op()) || (case.op() == Op::Gdn && case.int("snapshots") == 1),
    };
    is_plain
        && case.in_role(Role::View).all(|(_, view)| keeps_rows(view))
        && packed(case).is_some_and(|packed| packed.cost().bytes < UNDIVIDED_BYTES)
}

/// The values of an input of indices.
fn indices(input: &Input) -> Vec<i64> {
    let bytes = input.rows(0, &Vec::from_iter(0..input.layout.rows()));
    match input.layout.dtype {
        DType::I32 => bytes.as_chunks().0.iter().map(|bytes| i32::from_le_bytes(*bytes).into()).collect(),
        _ => bytes.as_chunks().0.iter().map(|bytes| i64::from_le_bytes(*bytes)).collect(),
    }
}

/// Such an input with other values.
fn with_indices(input: &Input, values: impl Iterator<Item = i64>) -> Input {
    let layout = Layout::contiguous(DType::I64, input.layout.shape);
    Input::new(&input.name, layout, vec![values.flat_map(i64::to_le_bytes).collect()])
}

/// A problem whose large inputs have not been made.
#[derive(Clone)]
pub struct Sketch {
    /// Its inputs may be hollow, and give their bytes through [`Input::rows`].
    pub problem: Problem,
    /// The dimension of the output that counts tokens.
    pub axis: usize,
    /// `None` if it has one slab.
    input_axes: Option<&'static [(&'static str, usize)]>,
}

/// The shape that is left of another with so many indices of one dimension, and the rows that have these.
fn rows_at(shape: [usize; 4], axis: usize, indices: &[usize]) -> ([usize; 4], Vec<usize>) {
    let along = |own: usize| if own == axis { indices.to_vec() } else { Vec::from_iter(0..shape[own]) };
    let (rows, matrices, mut picked) = (along(1), along(2), Vec::new());
    for outer in along(3) {
        for matrix in &matrices {
            picked.extend(rows.iter().map(|row| (outer * shape[2] + matrix) * shape[1] + row));
        }
    }
    let mut left = shape;
    left[axis] = indices.len();
    (left, picked)
}

/// An input of one round, without gaps, that has these indices of one dimension.
fn cut(input: &Input, round: usize, axis: usize, indices: &[usize]) -> Input {
    let Layout { dtype, shape, .. } = input.layout;
    let (left, picked) = rows_at(shape, axis, indices);
    let mut bytes = input.rows(round, &picked);
    if left[0] != shape[0] {
        let (size, rows) = (dtype.block_bytes(), bytes.chunks(dtype.row_bytes(shape[0])));
        bytes = rows.flat_map(|row| indices.iter().flat_map(move |at| &row[at * size..][..size])).copied().collect();
    }
    let mut part = Input::new(&input.name, Layout::contiguous(dtype, left), vec![bytes]);
    part.is_weight = input.is_weight;
    part
}

/// From the first key that a mask shows to any query, to the last.
fn visible_keys(mask: &Input) -> Option<Range<usize>> {
    let hidden = f16::NEG_INFINITY.to_le_bytes();
    let reach = |row: &[[u8; 2]]| {
        Some(row.iter().position(|bias| *bias != hidden)?..row.iter().rposition(|bias| *bias != hidden)? + 1)
    };
    let rows = mask.bytes(0).as_chunks().0.chunks(mask.layout.shape[0]);
    rows.filter_map(reach).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

/// Attention without the keys that none of its queries sees, if that saves much.
fn without_hidden_keys(problem: &Problem) -> Option<Problem> {
    let mask =
        problem.input("mask").filter(|mask| problem.case.op() == Op::FlashAttn && mask.layout.dtype == DType::F16)?;
    let keys = Vec::from_iter(visible_keys(mask).filter(|keys| 2 * keys.len() <= mask.layout.shape[0])?);
    let part = |input: &Input| match &input.name[..] {
        "k" | "v" => cut(input, 0, 1, &keys),
        "mask" => cut(input, 0, 0, &keys),
        _ => input.clone(),
    };
    let case = problem.case.varied(&keys![kv = keys.len()]).ok()?;
    Some(Problem { case, inputs: problem.inputs.iter().map(part).collect(), outputs: problem.outputs.clone() })
}

impl Sketch {
    /// `None` unless the case can be divided by tokens, or is small but for its gaps.
    pub fn of(case: &Case, seed: u64) -> Option<Sketch> {
        let (axis, input_axes) = match axes(case.op()) {
            Some((axis, input_axes)) => (axis, Some(input_axes)),
            None => fits_one_slab(case).then_some((0, None))?,
        };
        let is_generated = !case.is_recorded() && !case.types().iter().any(|dtype| dtype.is_foreign());
        // Latent values are made at once, from the keys.
        let is_latent = case.op() == Op::FlashAttn && case.choice("v") == "keys";
        (is_generated && !is_latent && case.cost().bytes < MAX_BYTES).then(|| Sketch {
            problem: case.sketch(seed),
            axis,
            input_axes,
        })
    }

    /// Whether it can have more than one slab.
    pub fn is_divided(&self) -> bool {
        self.input_axes.is_some()
    }

    /// How many there are, or 1 if it is not divided.
    pub fn tokens(&self) -> usize {
        if self.is_divided() { self.problem.outputs[0].layout.shape[self.axis] } else { 1 }
    }

    /// A case that costs what a slab of so many tokens does.
    pub fn case_with(&self, tokens: usize) -> Option<Case> {
        let case = &self.problem.case;
        match case.op() {
            _ if !self.is_divided() => packed(case),
            Op::SetRows => case.varied(&keys![kv = tokens]).ok(),
            _ => case.varied(&keys![n = tokens]).ok(),
        }
    }

    fn axis_of(&self, input: &Input) -> Option<usize> {
        self.input_axes?.iter().find(|(name, _)| *name == input.name).map(|(_, axis)| *axis)
    }

    /// Whether an input is the states of a scan, of which its sequences pick some.
    fn is_picked_from(&self, input: &Input) -> bool {
        self.problem.case.op() == Op::SsmScan && input.name == "state"
    }

    fn is_shared(&self, input: &Input) -> bool {
        self.axis_of(input).is_none() && !self.is_picked_from(input)
    }

    /// The bytes of what every slab has whole.
    pub fn shared_bytes(&self) -> usize {
        let shared = self.problem.inputs.iter().filter(|input| self.is_shared(input));
        shared.map(|input| input.layout.dtype.row_bytes(input.layout.elements())).sum()
    }

    /// The same with the inputs that every slab has whole made for one round, and without their gaps.
    pub fn in_round(&self, round: usize) -> Sketch {
        let mut sketch = self.clone();
        for input in sketch.problem.inputs.iter_mut().filter(|input| self.is_shared(input)) {
            *input = cut(input, round, 3, &Vec::from_iter(0..input.layout.shape[3]));
        }
        sketch
    }

    /// The pieces of the output that some tokens have, in the order of their slab's.
    pub fn output_rows(&self, tokens: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let layout = self.problem.outputs[0].layout;
        let rows = if self.is_divided() {
            rows_at(layout.shape, self.axis, &Vec::from_iter(tokens)).1
        } else {
            (0..layout.rows()).collect()
        };
        rows.into_iter().map(move |row| layout.row(row))
    }

    /// The problem of some tokens in a round. The sketch must be [of that round](Sketch::in_round).
    pub fn slab(&self, round: usize, tokens: Range<usize>) -> Problem {
        let case = &self.problem.case;
        let part = |input: &Input| match self.axis_of(input) {
            // Rope's positions go through the tokens once for each section.
            Some(axis) => {
                let starts = (0..input.layout.shape[axis]).step_by(self.tokens());
                let indices = starts.flat_map(|start| start + tokens.start..start + tokens.end);
                cut(input, round, axis, &Vec::from_iter(indices))
            }
            None if self.is_picked_from(input) => {
                let slots = indices(self.problem.input("ids").expect("a scan has them"));
                cut(input, round, 3, &Vec::from_iter(slots.into_iter().map(|slot| slot as usize)))
            }
            None => match (case.op(), &input.name[..]) {
                (Op::SsmScan, "ids") => with_indices(input, 0..input.layout.elements() as i64),
                (Op::SetRows, "ids") => {
                    with_indices(input, indices(input).into_iter().map(|id| id - tokens.start as i64))
                }
                _ => input.clone(),
            },
        };
        let Output { name, layout } = &self.problem.outputs[0];
        let mut shape = layout.shape;
        if self.is_divided() {
            shape[self.axis] = tokens.len();
        }
        let slab = Problem {
            // A part of a cache may have fewer cells than there are rows to write.
            case: self.case_with(tokens.len()).unwrap_or_else(|| case.clone()),
            inputs: self.problem.inputs.iter().map(part).collect(),
            outputs: vec![Output::new(name, Layout::contiguous(layout.dtype, shape))],
        };
        without_hidden_keys(&slab).unwrap_or(slab)
    }
}
