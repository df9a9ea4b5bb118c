//! Makes a case's inputs and its reference, if the machine has room for them.

use std::sync::Mutex;

use conform_ops::{Case, Cost, Problem};
use conform_reference::{Class, Judgement, Reference};
use serde_bytes::ByteBuf;

use super::Settings;
use crate::{
    system,
    worker::{Encoder, Frame},
};

const GIB: f64 = (1u64 << 30) as f64;
/// Larger answers are not kept for comparison.
const REMEMBERED_BYTES: usize = 64 << 20;

pub(crate) struct Prepared {
    pub case: Case,
    /// The problem, encoded for workers.
    pub problem: Frame,
    pub reference: Reference,
    loosest: Class,
    /// The size that each output of an answer must have.
    output_bytes: Vec<usize>,
    /// Repeats and related targets often give the very same bytes.
    last_judged: Mutex<Option<(Vec<ByteBuf>, Judgement)>>,
}

impl Prepared {
    /// `None` if the outputs have the wrong size.
    pub fn judge(&self, outputs: &[ByteBuf]) -> Option<Judgement> {
        if !outputs.iter().map(|bytes| bytes.len()).eq(self.output_bytes.iter().copied()) {
            return None;
        }
        let last = || self.last_judged.lock().expect("no holder panics");
        if let Some((_, judgement)) = last().as_ref().filter(|(bytes, _)| bytes == outputs) {
            return Some(judgement.clone());
        }
        let judgement = self.reference.judge_within(outputs, self.loosest);
        *last() = (self.output_bytes.iter().sum::<usize>() <= REMEMBERED_BYTES)
            .then(|| (outputs.to_vec(), judgement.clone()));
        Some(judgement)
    }
}

/// Tensors exist as generated, encoded, received and placed. Each reference value has five f64 sums, twice while
/// they are gathered, and when judged an allowance and a decoded answer.
pub(super) fn memory_needed(cost: Cost) -> f64 {
    5.0 * cost.bytes + 96.0 * cost.values
}

/// Each error is why the case must be skipped.
pub(crate) struct Preparer {
    settings: Settings,
    encoder: Encoder,
}

impl Preparer {
    pub fn new(settings: &Settings) -> Preparer {
        Preparer { settings: settings.clone(), encoder: Encoder::new(settings.library.clone()) }
    }

    pub fn problem(&mut self, case: &Case) -> Result<Problem, String> {
        let needed = memory_needed(case.cost());
        if needed > GIB / 8.0 {
            let available = system::available_memory() as f64;
            if needed > available {
                return Err(format!(
                    "it needs {:.1} GiB of memory and {:.1} GiB is free",
                    needed / GIB,
                    available / GIB
                ));
            }
        }
        if let Some(bundle) = self.settings.bundle(case) {
            return Ok(bundle.problem.clone());
        }
        let mut problem = case.generate(self.settings.seed);
        problem.encode_foreign(|dtype, row_len, values| {
            let encoded = self.encoder.encode(dtype, row_len, values);
            encoded.map_err(|reason| format!("the library could not encode {dtype}: {reason}"))
        })?;
        Ok(problem)
    }

    /// For a case that is run and not judged.
    pub fn frame(&mut self, case: &Case) -> Result<Frame, String> {
        self.problem(case).map(|problem| Frame::of(&problem))
    }

    pub fn with_reference(&self, problem: &Problem) -> Prepared {
        Prepared {
            case: problem.case.clone(),
            reference: Reference::new(problem),
            problem: Frame::of(problem),
            loosest: self.settings.loosest,
            output_bytes: problem.outputs.iter().map(|output| output.layout.bytes() * problem.rounds()).collect(),
            last_judged: Mutex::default(),
        }
    }

    pub fn prepare(&mut self, case: &Case) -> Result<Prepared, String> {
        self.problem(case).map(|problem| self.with_reference(&problem))
    }
}
