//! Interprets a graph in f64.
//!
//! A light op is a function on [`Bounded`] values, so limits compose through any chain of them. A product or a scan brings
//! the error model of its own op, and must read the problem's inputs: bounds through several in a row find nothing. Each
//! precision class is one more evaluation, which is made only if the answer needs it.

mod heavy;
mod interpreter;
mod op;
mod ranking;
mod values;

use conform_ops::{DType, Op, Problem, graph::Graph};
use heavy::Heavy;
use interpreter::{Interpreter, Mode};

use crate::{
    Cause, Class, F16_MAX, Judgement, Ruling, Unjudged, decode,
    judge::{Expected, Leeway, Pooling, range, within_ladder},
    op::Oracle,
    precision::{Allowance, Bounded, Estimate, Shortcuts},
};

const AXES: [&str; 4] = ["column", "row", "matrix", "batch"];

struct Interpreted {
    problem: Problem,
    graph: Graph,
    /// By their places in the graph.
    heavy: Vec<(usize, Heavy)>,
    expected: Expected,
    in_f32: Allowances,
}

/// One for each value. Most graphs have no product, and so no noise.
#[derive(Default)]
struct Allowances {
    biases: Vec<f64>,
    sigmas: Vec<f64>,
}

impl Allowances {
    fn at(&self, position: usize) -> Allowance {
        Allowance {
            sigma: self.sigmas.get(position).copied().unwrap_or(0.0),
            ..Allowance::bound(self.biases[position])
        }
    }
}

pub(crate) fn oracle(problem: &Problem, graph: Graph) -> Result<Box<dyn Oracle>, Unjudged> {
    if let Some(ranking) = ranking::oracle(problem, &graph) {
        return Ok(Box::new(ranking));
    }
    let mut heavy = Vec::new();
    for (index, _) in graph.nodes() {
        heavy.extend(Heavy::of(problem, &graph, index)?.map(|one| (index, one)));
    }
    let pooling = match heavy.iter().find_map(|(_, one)| one.sources()) {
        Some(sources) => Pooling::Rows { sources },
        None if is_searched(&graph) => Pooling::RowNorm,
        None => Pooling::None,
    };
    let expected = Expected { name: "out", shape: graph.output().shape, axes: AXES, values: Vec::new(), pooling };
    let mut oracle = Interpreted { problem: problem.clone(), graph, heavy, expected, in_f32: Allowances::default() };
    (oracle.expected.values, oracle.in_f32) = oracle.estimates(Shortcuts::default())?;
    Ok(Box::new(oracle))
}

/// Whether the graph quantizes to a type whose limits are on whole rows.
fn is_searched(graph: &Graph) -> bool {
    let to = graph.output().dtype;
    to.is_quantized() && !DType::CACHE.contains(&to) && graph.tensors[0].layout.dtype != to
}

impl Interpreted {
    fn evaluate(&self, mode: Mode) -> Result<Vec<Bounded>, Unjudged> {
        let run = |round| Interpreter::new(&self.problem, &self.graph, &self.heavy, round, mode).run();
        let mut values = run(0)?;
        for round in 1..self.problem.rounds() {
            values.append(&mut run(round)?);
        }
        Ok(values)
    }

    /// The right values, and what these shortcuts may lose of them.
    fn estimates(&self, shortcuts: Shortcuts) -> Result<(Vec<f64>, Allowances), Unjudged> {
        let without_noise = self.evaluate(Mode { shortcuts, has_noise: false })?;
        let has_noise = matches!(self.expected.pooling, Pooling::Rows { .. });
        let with_noise = has_noise.then(|| self.evaluate(Mode { shortcuts, has_noise })).transpose()?;
        let pairs = without_noise.iter().zip(with_noise.as_ref().unwrap_or(&without_noise));
        let estimates = pairs.map(|(without, with)| Estimate::of(*without, *with));
        let sigmas = estimates.clone().take_while(|_| has_noise).map(|one| one.allowance.sigma).collect();
        let biases = estimates.map(|one| one.allowance.bias).collect();
        // This collects in place, which spares fresh pages.
        let mut values: Vec<f64> = with_noise.unwrap_or(without_noise).into_iter().map(|one| one.value).collect();
        values.shrink_to_fit();
        Ok((values, Allowances { biases, sigmas }))
    }

    /// Most kernels start a maximum at the least f32, which they then give for a window that is wholly masked.
    fn with_masked_windows(&self, got: &[f64]) -> Vec<f64> {
        let is_masked = |got: f64, want: f64| want == f64::NEG_INFINITY && got == f64::from(f32::MIN);
        got.iter()
            .zip(&self.expected.values)
            .map(|(&got, &want)| if is_masked(got, want) { want } else { got })
            .collect()
    }

    /// The CPU looks the GELUs up in a table, by their argument as an f16. This is the cause if an answer is wrong only
    /// where that argument is out of range.
    fn overflow(&self, got: &[f64]) -> Option<Cause> {
        matches!(self.problem.case.op(), Op::Gelu | Op::GeluQuick).then_some(())?;
        let x = decode(self.problem.inputs[0].layout.dtype, &self.problem.inputs[0].dense(0));
        let (_, coarse) = self.estimates(Shortcuts { f16_operands: true, ..Shortcuts::default() }).ok()?;
        let (misfit, is_beyond) = (self.expected.fit(got, |at| coarse.at(at)), |at: usize| x[at].abs() > F16_MAX);
        let wrong = range::wrong_where_exposed(&self.expected, got, &misfit, is_beyond, |at| coarse.at(at))?;
        range::overflow_cause(&self.expected, got, &wrong, is_beyond).filter(|cause| *cause != Cause::Unknown)
    }

    /// The classes that the contract allows, tightest first.
    fn ladder(&self) -> Vec<(Class, Shortcuts)> {
        if let Some(ladder) = self.heavy.iter().find_map(|(_, one)| one.ladder()) {
            return ladder;
        }
        let coarse = Shortcuts { f16_operands: true, ..Shortcuts::default() };
        let mut ladder = vec![(Class::F32, Shortcuts::default()), (Class::F16Operands, coarse)];
        // Vulkan gives it to cooperative matrices, which add in f16.
        if self.graph.nodes().any(|(_, node)| node.op == Op::Conv2d) {
            ladder.push((Class::F16Accumulator, Shortcuts { f16_accumulator: true, ..coarse }));
        }
        ladder
    }
}

impl Oracle for Interpreted {
    fn leeways(&self) -> Vec<Vec<Leeway>> {
        let (_, widest) = self.ladder().pop().expect("a ladder has a rung");
        let (values, allowances) = self.estimates(widest).expect("it has run before");
        vec![(0..values.len()).map(|at| Leeway::of(allowances.at(at), self.expected.pooling)).collect()]
    }

    fn values(&self) -> Vec<Vec<f64>> {
        vec![self.expected.values.clone()]
    }

    fn judge(&self, got: &[Vec<f64>], loosest: Class) -> Judgement {
        let allowances = |shortcuts: Shortcuts| {
            let coarser =
                (shortcuts != Shortcuts::default()).then(|| self.estimates(shortcuts).expect("it has run before").1);
            move |at: usize| coarser.as_ref().unwrap_or(&self.in_f32).at(at)
        };
        let pooled =
            matches!(self.problem.case.op(), Op::Pool1d | Op::Pool2d).then(|| self.with_masked_windows(&got[0]));
        let judgement =
            within_ladder(&self.expected, pooled.as_ref().unwrap_or(&got[0]), &self.ladder(), loosest, allowances);
        match (judgement.ruling == Ruling::Fail(Cause::Unknown)).then(|| self.overflow(&got[0])).flatten() {
            Some(cause) => Judgement { ruling: Ruling::Hazard(cause), ..judgement },
            None => judgement,
        }
    }

    fn is_unbounded(&self) -> bool {
        // A gap that is to stay NaN says nothing of the op.
        let mut values = self.expected.values.iter().enumerate();
        values.all(|(at, value)| value.is_nan() || !self.in_f32.at(at).limit().is_finite())
    }
}
