//! Judges captured nodes.
//!
//! Decoding a matrix of weights takes far longer than multiplying one token with it. So products wait, and those on the
//! same weights are judged as one; only if that is wrong are they judged one by one.

use std::{
    collections::HashMap,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use conform_ops::{Case, DType, Input, Layout, Op, Output, Problem, Value};
use conform_reference::{Reference, Ruling, Unjudged, decode};
use conform_reports::{CaseResult, Verdict};

use super::{Ledger, capture::Capture, gap::Gap, graph::Site, ledger::severity};
use crate::{exec::run::Entry, source::bundle};

/// What may wait, and for how long. With the slabs below, this bounds the memory of a trace.
const WAITING_BYTES: usize = 128 << 20;
const WAITING_TIME: Duration = Duration::from_secs(60);
/// Products of more tokens gain nothing by waiting.
const WAITING_TOKENS: usize = 64;
/// A large product is judged in slabs of rows, of at most this many values and bytes of weights.
const SLAB_VALUES: usize = 1 << 20;
const SLAB_BYTES: usize = 64 << 20;

/// The magnitudes in a tensor.
#[derive(Default, Clone, Copy)]
pub(super) struct Survey {
    /// Among its finite values.
    pub largest: f64,
    pub has_nan: bool,
    /// Negative infinity is how masks hide things, and some models force a choice with a positive one.
    pub has_infinity: [bool; 2],
}

impl Survey {
    /// Whether it holds something that no mask does.
    pub fn is_spoilt(&self) -> bool {
        self.has_nan || self.has_infinity[1]
    }

    pub fn is_finite(&self) -> bool {
        !self.is_spoilt() && !self.has_infinity[0]
    }

    pub fn of(layout: &Layout, bytes: &[u8]) -> Survey {
        let mut survey = Survey::default();
        let add = |bytes: &[u8]| {
            for value in decode(layout.dtype, bytes) {
                survey.largest = survey.largest.max(if value.is_finite() { value.abs() } else { 0.0 });
                survey.has_nan |= value.is_nan();
                survey.has_infinity[usize::from(value > 0.0)] |= value.is_infinite();
            }
        };
        match layout.dtype {
            DType::I32 | DType::I64 => {}
            _ => bytes.chunks(4096 * layout.dtype.block_bytes()).for_each(add),
        }
        survey
    }
}

/// Whether an op may read or give the infinities of a mask.
pub(super) fn takes_masks(case: &Case) -> bool {
    let op = case.op();
    !op.is_of_every_backend() || matches!(op, Op::GetRows | Op::SetRows | Op::SoftMax)
}

/// A node with its inputs and its answer.
pub(super) struct Job {
    pub site: Site,
    pub capture: Capture,
    pub answer: Vec<u8>,
    /// The largest magnitude that it read or wrote, the model's weights aside.
    pub peak: f64,
}

impl Capture {
    /// The largest magnitude that it reads, weights and masks aside. No answer to inputs that are not finite is wrong.
    pub fn largest_input(&self) -> Result<f64, Gap> {
        let mut largest = 0.0f64;
        for input in self.inputs.iter().filter(|input| input.name != "mask") {
            let read = Survey::of(&input.layout, input.bytes(0));
            if read.is_spoilt() || !(takes_masks(&self.case) || read.is_finite()) {
                return Err(Gap::NotFinite);
            }
            largest = largest.max(read.largest);
        }
        Ok(largest)
    }

    /// With these rows of a product's weights.
    pub fn problem(&self, rows: Range<usize>) -> Result<Problem, Gap> {
        let (mut case, mut output, mut inputs) = (self.case.clone(), self.output, self.inputs.clone());
        if let Some(weights) = &self.weights {
            case = case.with("m", &Value::Int(rows.len() as i64))?;
            output = Layout::contiguous(output.dtype, [rows.len(), output.shape[1], output.shape[2], output.shape[3]]);
            inputs.insert(0, weights.rows(rows).map_err(|_| Gap::File)?);
        }
        let case = case.recorded(self.parameters.iter().copied());
        Ok(Problem { case, inputs, outputs: vec![Output::new("out", output)] })
    }

    /// The whole node, if a bundle can hold it.
    pub fn whole(&self) -> Option<Problem> {
        let fits = self.weights.as_ref().is_none_or(|weights| weights.layout.bytes() <= bundle::MAX_BYTES / 4);
        let problem = fits.then(|| self.problem(0..self.output.shape[0]).ok()).flatten()?;
        Some(self.original.clone().map(|original| problem.recorded_from(original)).unwrap_or(problem))
    }

    pub fn slabs(&self) -> Vec<Range<usize>> {
        let (m, bytes) = (self.output.shape[0], self.weights.as_ref().map(|weights| weights.layout.bytes()));
        let count = bytes.map_or(1, |bytes| {
            bytes.div_ceil(SLAB_BYTES).max(self.output.elements().div_ceil(SLAB_VALUES)).min(m.div_ceil(64))
        });
        (0..count).map(|slab| slab * m / count..(slab + 1) * m / count).collect()
    }

    /// The result, and the largest sum that a kernel may have held in f16.
    pub fn judge(&self, target: &str, answer: &[u8]) -> Result<(CaseResult, f64), Gap> {
        self.judge_rows(target, answer, &self.slabs())
    }

    /// The same for some of a product's rows of weights.
    pub fn judge_rows(&self, target: &str, answer: &[u8], slabs: &[Range<usize>]) -> Result<(CaseResult, f64), Gap> {
        let (mut worst, mut largest) = (None::<CaseResult>, 0.0f64);
        for rows in slabs {
            let (problem, width) = (self.problem(rows.clone())?, 4 * self.output.shape[0]);
            let is_part = rows.len() < self.output.shape[0];
            let part = is_part.then(|| {
                answer.chunks(width).flat_map(|row| &row[4 * rows.start..4 * rows.end]).copied().collect::<Vec<u8>>()
            });
            let judged = catch_unwind(AssertUnwindSafe(|| {
                let reference = Reference::checked(&problem)?;
                Ok::<_, Unjudged>((
                    reference.judge(&[part.as_deref().unwrap_or(answer)]),
                    reference.largest_intermediate(),
                ))
            }));
            let (mut judgement, intermediate) = judged.map_err(|_| Gap::Form)??;
            if judgement.ruling != Ruling::Pass {
                // The right answer is then no number either, as for a fully masked row.
                let is_spoilt = |input: &Input| Survey::of(&input.layout, input.bytes(0)).is_spoilt();
                let has_own_module = problem.graph().is_none();
                if has_own_module && (!judgement.worst.want.is_finite() || problem.inputs.iter().any(is_spoilt)) {
                    return Err(Unjudged::Unbounded.into());
                }
                judgement.worst.index[0] += rows.start;
                let place = format!(", among rows {} to {} of the weights", rows.start, rows.end - 1);
                judgement.extent = judgement.extent.map(|extent| if is_part { extent + &place } else { extent });
            }
            let result = Entry::named(target, &self.case).judged(judgement, &[]);
            worst = worst.into_iter().chain([result]).max_by(|a, b| severity(a).total_cmp(&severity(b)));
            largest = largest.max(intermediate);
        }
        Ok((worst.expect("there is a slab"), largest))
    }

    /// Products on the same weights as one, with all their tokens.
    fn joined(jobs: &[Job]) -> Option<Capture> {
        let (first, n) = (&jobs[0].capture, jobs.iter().map(|job| job.capture.output.shape[1]).sum::<usize>());
        let x = first.inputs[0].layout;
        let rows = jobs
            .iter()
            .flat_map(|job| (0..job.capture.output.shape[1]).map(|row| job.capture.inputs[0].decodable_row(0, row).1));
        Some(Capture {
            case: first.case.with("n", &Value::Int(n as i64)).ok()?,
            parameters: Vec::new(),
            weights: first.weights.clone(),
            inputs: vec![Input::new(
                "x",
                Layout::contiguous(x.dtype, [x.shape[0], n, 1, 1]),
                vec![rows.collect::<Vec<_>>().concat()],
            )],
            output: Layout::contiguous(DType::F32, [first.output.shape[0], n, 1, 1]),
            written: None,
            original: None,
        })
    }
}

/// Judges jobs, at once or together with later ones.
pub(super) struct Queue<'a> {
    ledger: &'a Mutex<Ledger>,
    /// By their weights, node and target.
    waiting: HashMap<((usize, u64), String, String), Vec<Job>>,
    bytes: usize,
    since: Instant,
}

impl<'a> Queue<'a> {
    pub fn new(ledger: &'a Mutex<Ledger>) -> Queue<'a> {
        Queue { ledger, waiting: HashMap::new(), bytes: 0, since: Instant::now() }
    }

    pub fn ledger(&self) -> MutexGuard<'a, Ledger> {
        self.ledger.lock().expect("no holder panics")
    }

    fn judge(&self, Job { site, capture, answer, peak }: &Job) {
        match capture.judge(&site.target, answer) {
            // A copy between devices is no node that could be replayed.
            Ok((result, largest)) => {
                self.ledger().judged(site, result, peak.max(largest), || capture.whole().filter(|_| site.op != "copy"))
            }
            Err(reason) => self.ledger().unjudged(&site.op, &reason),
        }
    }

    pub fn submit(&mut self, job: Job) {
        let (output, [x]) = (job.capture.output, &job.capture.inputs[..]) else { return self.judge(&job) };
        let x = x.layout;
        let is_plain = output.rows() == output.shape[1] && output.rows() <= WAITING_TOKENS && x.dtype == DType::F32;
        let Some(identity) = job.capture.weights.as_ref().and_then(|weights| weights.identity()).filter(|_| is_plain)
        else {
            return self.judge(&job);
        };
        self.bytes += job.answer.len() + x.bytes() + 2048;
        self.waiting.entry((identity, job.site.node.name.clone(), job.site.target.clone())).or_default().push(job);
        if self.bytes > WAITING_BYTES || self.since.elapsed() > WAITING_TIME {
            self.flush();
        }
    }

    /// Judges all that waits.
    pub fn flush(&mut self) {
        let mut batches: Vec<Vec<Job>> = self.waiting.drain().map(|(_, jobs)| jobs).collect();
        batches.sort_by_key(|jobs| jobs[0].site.order());
        for jobs in batches {
            let answer: Vec<u8> = jobs.iter().map(|job| &job.answer[..]).collect::<Vec<_>>().concat();
            let joined = Capture::joined(&jobs).filter(|_| jobs.len() > 1);
            match joined.and_then(|joined| joined.judge(&jobs[0].site.target, &answer).ok()) {
                Some((result, largest)) if result.verdict == Verdict::Pass => {
                    let own = |job: &Job| CaseResult { case: job.capture.case.to_string(), ..result.clone() };
                    jobs.iter()
                        .for_each(|job| self.ledger().judged(&job.site, own(job), job.peak.max(largest), || None));
                }
                _ => {
                    // A node's first wrong answer is all that is reported of it.
                    let mut rest = jobs.iter();
                    for job in rest.by_ref() {
                        self.judge(job);
                        if self.ledger().is_wrong(&job.site) {
                            break;
                        }
                    }
                    rest.for_each(|job| self.ledger().unjudged(&job.site.op, &Gap::WrongBefore));
                }
            }
        }
        (self.bytes, self.since) = (0, Instant::now());
    }
}
