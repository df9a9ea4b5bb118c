//! Makes a case's inputs and its reference, if the machine has room for them.

use std::{ops::Range, sync::Mutex};

use conform_backends::Target;
use conform_ops::{Case, DType, Op, Problem, Value, slabs::Sketch};
use conform_reference::{Class, Judgement, Reference, Unjudged, is_screened};
use conform_reports::CaseResult;
use serde_bytes::ByteBuf;

use super::{OUT_OF_TIME, OWN_BYTES, Settings, slabs::Slabs};
use crate::{
    exec::{
        contract,
        worker::{Encoder, Failure, Frame},
    },
    system,
};

const GIB: f64 = (1u64 << 30) as f64;
/// Larger answers are not kept for comparison.
const REMEMBERED_BYTES: usize = 64 << 20;

/// A case that needs more runs faster in slabs, but for a product, whose weights each slab would decode again.
const LARGE_BYTES: f64 = 2.0 * GIB;

const VALUE_BYTES: f64 = 64.0;
/// What judging the tokens that projection does not clear takes, a part at a time.
pub(super) const SCREEN_BYTES: f64 = VALUE_BYTES * (1 << 21) as f64;

/// A case that a target can be given.
pub(crate) enum Ready {
    Whole(Prepared),
    InSlabs(Slabs),
}

impl Ready {
    pub fn case(&self) -> &Case {
        match self {
            Ready::Whole(prepared) => &prepared.case,
            Ready::InSlabs(slabs) => &slabs.sketch.problem.case,
        }
    }

    /// How often the kernel runs for one result.
    pub fn rounds(&self) -> usize {
        match self {
            Ready::Whole(prepared) => prepared.rounds,
            Ready::InSlabs(slabs) => slabs.sketch.problem.rounds(),
        }
    }
}

pub(crate) struct Prepared {
    pub case: Case,
    /// The problem, encoded for workers.
    pub problem: Frame,
    pub reference: Reference,
    rounds: usize,
    loosest: Class,
    /// The size that each output of an answer must have.
    output_bytes: Vec<usize>,
    /// Repeats and related targets often give the very same bytes.
    last_judged: Mutex<Option<(Vec<ByteBuf>, Judgement)>>,
}

impl Prepared {
    /// The same as [`Prepared::judge`], less what the target does not promise.
    pub fn judge_for(&self, target: &Target, outputs: &[ByteBuf]) -> Option<Judgement> {
        self.judge_but_for(contract::unpromised(target, &self.case), outputs)
    }

    pub(super) fn judge_but_for(&self, unpromised: Option<Range<usize>>, outputs: &[ByteBuf]) -> Option<Judgement> {
        let Some(unpromised) = unpromised else { return self.judge(outputs) };
        let (mut outputs, right) = (outputs.to_vec(), self.reference.values());
        let places = outputs.first_mut()?.as_chunks_mut().0.get_mut(unpromised.clone())?;
        places.iter_mut().zip(&right[0][unpromised]).for_each(|(place, value)| *place = (*value as f32).to_le_bytes());
        let mut judgement = self.judge(&outputs)?;
        judgement
            .extent
            .get_or_insert_with(|| "older snapshots were not judged: this ggml promises only the final state".into());
        Some(judgement)
    }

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

/// Tensors exist as generated, received and placed. A reference value has up to five f64 sums, and when it is judged a decoded
/// answer, and a place in two lists if it is wrong.
pub(super) fn memory_in_full(case: &Case) -> f64 {
    let cost = case.cost();
    3.0 * cost.bytes + VALUE_BYTES * cost.values + scratch_memory(case)
}

/// What running and judging a case takes. A product that is checked by projection has no value of its own in the reference.
pub(super) fn memory_needed(case: &Case) -> f64 {
    let screened = is_screened(case).then(|| 3.0 * case.cost().bytes + SCREEN_BYTES + scratch_memory(case));
    screened.unwrap_or(f64::INFINITY).min(memory_in_full(case))
}

/// Each of the reference's threads holds 16 rows or contexts in f64, however few tokens there are.
pub(super) fn scratch_memory(case: &Case) -> f64 {
    let long = match (case.op(), case.get("k"), case.get("kv")) {
        (Op::MulMat | Op::MulMatId | Op::MoeFfn, Some(&Value::Int(len)), _)
        | (Op::FlashAttn, _, Some(&Value::Int(len))) => len,
        _ => 0,
    };
    450.0 * rayon::current_num_threads().min(8) as f64 * long as f64
}

/// Why a case is skipped before any target sees it.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unprepared {
    #[error("it needs {:.2} GiB of memory and --memory leaves it {:.2} GiB", .needed / GIB, *.room as f64 / GIB)]
    OverLimit { needed: f64, room: u64 },
    #[error("it needs {:.2} GiB of memory and what is free is {:.2} GiB", .needed / GIB, *.free as f64 / GIB)]
    NoMemory { needed: f64, free: u64 },
    #[error("the library could not encode {0}: {1}")]
    Encoding(DType, Failure),
    #[error("the recorded data does not make this case")]
    NoData,
    #[error("not judged: {0}")]
    Unjudged(#[from] Unjudged),
    #[error("{}", CaseResult::INTERRUPTED)]
    Interrupted,
    #[error("{OUT_OF_TIME}")]
    OutOfTime,
}

pub(crate) struct Preparer {
    settings: Settings,
    encoder: Encoder,
}

impl Preparer {
    pub fn new(settings: &Settings) -> Preparer {
        Preparer { settings: settings.clone(), encoder: Encoder::new(settings.library.clone()) }
    }

    fn check_room(&self, needed: f64) -> Result<(), Unprepared> {
        if let Some(room) = self.settings.room().filter(|&room| needed > room as f64) {
            return Err(Unprepared::OverLimit { needed, room });
        }
        if let Some(free) = (needed > GIB / 8.0).then(system::available_memory).filter(|&free| needed > free as f64) {
            return Err(Unprepared::NoMemory { needed, free });
        }
        Ok(())
    }

    /// It leaves room for every value of its reference.
    pub fn problem(&mut self, case: &Case) -> Result<Problem, Unprepared> {
        self.problem_within(case, memory_in_full(case))
    }

    fn problem_within(&mut self, case: &Case, needed: f64) -> Result<Problem, Unprepared> {
        self.check_room(needed)?;
        if case.is_recorded() {
            return self.settings.bundle(case).and_then(|bundle| bundle.problem_of(case)).ok_or(Unprepared::NoData);
        }
        let mut problem = case.generate(self.settings.seed);
        problem.encode_foreign(|dtype, row_len, values| {
            let encoded = self.encoder.encode(dtype, row_len, values);
            encoded.map_err(|reason| Unprepared::Encoding(dtype, reason))
        })?;
        Ok(problem)
    }

    /// For a case that is run and not judged.
    pub fn frame(&mut self, case: &Case) -> Result<Frame, Unprepared> {
        self.problem_within(case, memory_needed(case)).map(|problem| Frame::of_problem(&problem))
    }

    pub fn with_reference(&self, problem: &Problem) -> Result<Prepared, Unprepared> {
        Ok(Prepared {
            case: problem.case.clone(),
            reference: Reference::checked(problem)?,
            problem: Frame::of_problem(problem),
            rounds: problem.rounds(),
            loosest: self.settings.loosest,
            output_bytes: problem.outputs.iter().map(|output| output.layout.bytes() * problem.rounds()).collect(),
            last_judged: Mutex::default(),
        })
    }

    /// What is counted of a case in slabs is nearly all in a few large blocks, so it needs no margin for allocators.
    fn in_slabs(&self, case: &Case) -> Option<Result<Slabs, Unprepared>> {
        let limit = self.settings.memory.map(|bytes| bytes.saturating_sub(OWN_BYTES));
        let free = system::available_memory();
        let room = limit.map_or(free, |limit| limit.min(free));
        let slabs = Slabs::new(Sketch::of(case, self.settings.seed)?, &self.settings, room as f64);
        Some(slabs.map_err(|needed| match limit.filter(|&limit| needed > limit as f64) {
            Some(room) => Unprepared::OverLimit { needed, room },
            None => Unprepared::NoMemory { needed, free },
        }))
    }

    pub fn prepare(&mut self, case: &Case) -> Result<Ready, Unprepared> {
        let needed = memory_needed(case);
        let is_large = needed > LARGE_BYTES && case.op() != Op::MulMat && self.settings.takes_slabs;
        let shortage = self.check_room(needed).err();
        if (is_large || shortage.is_some())
            && let Some(slabs) = self.in_slabs(case)
        {
            return Ok(Ready::InSlabs(Slabs { shortage, ..slabs? }));
        }
        self.problem_within(case, needed).and_then(|problem| self.with_reference(&problem)).map(Ready::Whole)
    }
}
