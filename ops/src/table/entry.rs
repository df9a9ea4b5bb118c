//! An op as data, and the cases that follow from it.

use super::{Argument::Source, Call, Outline, Param, SIZES};
use crate::{
    Case, CaseError, Cost, DType, Input, Key, Keys, Layout, Op, Output, Problem, Role,
    data::{GRAPH_ROUNDS, Rng, Source as Data},
    graph::{Builder, Graph, Params},
    keys,
    operand::{Freedom, Operand, Shape, TYPE},
    problem::volume,
    registry::{Spec, require_multiple},
};

pub(crate) struct Entry {
    /// ggml's, in lower case.
    pub name: &'static str,
    /// Its sizes, types and parameters. Its operands add their views and magnitudes.
    pub keys: &'static [Key],
    /// For a single op, its sources in their order.
    pub operands: &'static [Operand],
    pub params: &'static [Param],
    pub result: Shape,
    pub calls: &'static [Call],
    /// The source that it always writes in, if any.
    pub target: Option<usize>,
    /// Builds a group of ops and gives the last, in place of one node.
    pub group: Option<fn(&mut Builder) -> usize>,
    /// The rule that a combination of values breaks, if any.
    pub check: fn(&Case) -> Result<(), CaseError>,
    /// The first ggml that is known to have a case's form of the op. Older ones would take it, and abort or compute another.
    pub since: fn(&Case) -> [u32; 3],
    /// Multiply-adds, if there are many for each value.
    pub work: fn(&Case) -> f64,
    /// Values of its parameters that are worth crossing with every kind of fault. The first is the most usual.
    pub samples: fn() -> Vec<Keys>,
    /// The keys of a node that are not simply its sizes, types and parameters.
    pub describe: fn(&Outline) -> Keys,
}

impl Entry {
    /// An op on `x` alone whose result is like it.
    pub const BASE: Entry = Entry {
        name: "",
        keys: &[],
        operands: &[],
        params: &[],
        result: Shape(TYPE, SIZES),
        calls: &[Call::new(&[Source(0)])],
        target: None,
        group: None,
        check: |_| Ok(()),
        since: |_| [0; 3],
        work: |_| 0.0,
        samples: || vec![keys![]],
        describe: |_| keys![],
    };

    pub const COMMON_KEYS: &[Key] = &[Key::THREADS, Key::data(&["normal", "spread", "edges"])];

    pub const fn spec(&'static self) -> Spec {
        let Entry { name, keys, operands, .. } = *self;
        Spec { name, revision: 3, keys, operands, check, cost, generate, entry: Some(self), ..Spec::BASE }
    }

    pub fn present(&self, case: &Case) -> impl Iterator<Item = &'static Operand> {
        self.operands.iter().filter(|operand| (operand.is_present)(case))
    }

    fn rounds(&self) -> usize {
        if self.group.is_some() { GRAPH_ROUNDS } else { 1 }
    }

    pub fn params(&self, case: &Case) -> Params {
        let mut params = Params::NONE;
        for (index, param) in self.params.iter().enumerate() {
            params = match *param {
                Param::Int(key) => params.with_int(index, case.int(key) as i32),
                Param::Real(key) => params.with_real(index, case.number(key)),
                Param::Choice(key, values) => params.with_int(index, values[case.place_of(key)]),
                Param::From(derive) => params.with_int(index, derive(case)),
                Param::Selector | Param::Unused => params,
            };
        }
        params
    }

    fn node(&self, builder: &mut Builder) -> usize {
        let case = builder.case;
        let target = self.target.or(case.is_in_place().then_some(0));
        let source = |(slot, operand): (usize, &Operand)| match target == Some(slot) {
            true => builder.destination(operand.name),
            false => builder.operand(operand.name),
        };
        let sources: Vec<usize> = self.present(case).enumerate().map(source).collect();
        let (op, params) = (case.op(), self.params(case));
        match target {
            Some(slot) => builder.node_in(sources[slot], op, &sources, params),
            None => builder.node_as(op, &sources, params, self.result.dtype(case), self.result.sizes(case)),
        }
    }

    pub fn graph(&self, case: &Case, inputs: &[Input]) -> Graph {
        let mut builder = Builder::new(case, inputs);
        let result = match self.group {
            Some(group) => group(&mut builder),
            None => self.node(&mut builder),
        };
        builder.finish(result)
    }

    /// The problem of a case whose inputs are laid out as it says.
    pub fn problem(&self, case: &Case, inputs: Vec<Input>) -> Problem {
        let output = Output::new("out", self.graph(case, &inputs).output());
        Problem { case: case.clone(), inputs, outputs: vec![output] }
    }
}

fn entry(case: &Case) -> &'static Entry {
    case.op().spec().entry.expect("the op is of the table")
}

impl Case {
    /// The first ggml that has its form of its op.
    #[doc(hidden)]
    pub fn since(&self) -> [u32; 3] {
        self.op().spec().entry.map_or([0; 3], |entry| (entry.since)(self))
    }
}

impl Op {
    /// For an op of the table, the name of each source, and whether its contents have a part in the result.
    #[doc(hidden)]
    pub fn sources(self) -> impl Iterator<Item = (&'static str, bool)> {
        self.spec().operands.iter().map(|operand| (operand.name, operand.fill.is_some()))
    }
}

fn check(case: &Case) -> Result<(), CaseError> {
    let entry = entry(case);
    for (key, _) in case.values() {
        if let Role::Broadcast(whole) = key.role() {
            require_multiple(case, whole, case.size_or(key.name(), 1), key.name())?;
        }
    }
    entry.present(case).try_for_each(|operand| operand.shape.check(case, operand.name))?;
    entry.result.check(case, "the result")?;
    (entry.check)(case)
}

fn cost(case: &Case) -> Cost {
    let (entry, rounds) = (entry(case), entry(case).rounds() as f64);
    let result = volume(&entry.result.sizes(case));
    let (mut bytes, mut values) = (4.0 * result, result);
    for operand in entry.present(case) {
        // One that is written in comes back with its gaps.
        bytes += 2.0 * operand.bytes(case);
        // The reference holds a value in 16 bytes, where one of an answer takes about 64.
        values += operand.bytes(case) / 16.0;
    }
    Cost { bytes: bytes * rounds, values: values * rounds, work: ((entry.work)(case) + 8.0 * values) * rounds }
}

fn input(case: &Case, operand: &Operand, data: Data) -> Input {
    let layout = Layout::contiguous(operand.shape.dtype(case), operand.shape.sizes(case));
    let data = if operand.is_weight { data.fixed() } else { data };
    let input = match operand.fill {
        _ if layout.dtype.is_quantized() => data.blocks(operand.name, layout, "normal", 0),
        Some(fill) => data.values(operand.name, layout, |index, rng, row| {
            fill(case, index, rng, row);
            // Integers that stand for values, and not for places, must differ in more than their lowest bits.
            if layout.dtype == DType::I32 && operand.magnitudes.is_some() {
                row.iter_mut().for_each(|value| *value *= 4099.0);
            }
        }),
        // No kernel gives such values by chance, so what it leaves unwritten shows.
        None => data.values(operand.name, layout, |_, rng, row| row.fill_with(|| 30_000.0 + 1000.0 * rng.normal())),
    };
    let input = input.sketched_in(operand.layout(case));
    if operand.is_weight { input.weight() } else { input }
}

fn generate(case: &Case, rng: Rng) -> Problem {
    let entry = entry(case);
    let data = Data::new(case, rng, entry.rounds());
    entry.problem(case, entry.present(case).map(|operand| input(case, operand, data)).collect())
}

/// A value for [`Entry::since`]: the version if the case has the newer form.
pub(super) fn newer(is_newer: bool, version: [u32; 3]) -> [u32; 3] {
    if is_newer { version } else { [0; 3] }
}

/// Whether `x` has a view that needs more than this freedom.
pub(super) fn exceeds(case: &Case, freedom: Freedom) -> bool {
    case.view_of("x").is_some_and(|view| !freedom.allows(view))
}
