//! Runs a case that is too large to hold. Its inputs are made, and its answer is read and judged, a slab at a time.

use std::{
    ops::Range,
    panic,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Instant,
};

use conform_backends::{
    Answer, Refusal,
    slabs::{MAX_STAGED_BYTES, is_sparse},
};
use conform_ops::{Case, Layout, Op, slabs::Sketch};
use conform_reference::{Class, Judgement, Reference, Ruling, is_screened};

use super::{
    Settings, Unprepared,
    prepare::{SCREEN_BYTES, memory_in_full, scratch_memory},
};
use crate::{
    exec::worker::{Frame, Loss, Patience, Step, Worker},
    system,
};

/// How much of an input is made and sent at a time. It exists about five times on its way.
const PIECE_BYTES: usize = 16 << 20;
/// What judging one slab takes at most, unless one token takes more. Larger ones are no faster.
const SLAB_BYTES: f64 = (256 << 20) as f64;
const MAX_JUDGES: usize = 16;
/// A row of a view takes whole pages.
const PAGE_BYTES: usize = 4096;

pub(crate) struct Slabs {
    pub sketch: Sketch,
    /// Why it cannot be run whole, if so.
    pub shortage: Option<Unprepared>,
    pub(super) slab_tokens: usize,
    /// How many slabs are judged at once.
    pub(super) judges: usize,
    pub(super) loosest: Class,
}

/// Why a case was not run to its end.
enum Halt {
    Lost(Loss),
    Refused(Refusal),
}

/// The memory that a tensor takes on its device.
fn touched_bytes(layout: &Layout) -> f64 {
    let rows = layout.rows() as f64 * (layout.dtype.row_bytes(layout.shape[0]) + PAGE_BYTES) as f64;
    if is_sparse(layout) { rows.min(layout.bytes() as f64) } else { layout.bytes() as f64 }
}

/// Joins the pieces that follow each other.
fn joined(pieces: impl Iterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let mut joined: Vec<Range<usize>> = Vec::new();
    for piece in pieces {
        match joined.last_mut() {
            Some(last) if last.end == piece.start => last.end = piece.end,
            _ => joined.push(piece),
        }
    }
    joined
}

/// One run of a case in a worker.
struct Conversation<'a> {
    worker: &'a Worker,
    patience: Patience,
    /// Set once the worker has refused or is lost. It then takes no more steps.
    is_over: Mutex<bool>,
}

impl Conversation<'_> {
    fn send(&self, frame: &Frame) -> Result<Answer, Option<Halt>> {
        let mut is_over = self.is_over.lock().expect("no holder panics");
        let reply = match () {
            () if *is_over => return Err(None),
            () if system::interrupted() => Err(Loss::Interrupted),
            () if self.patience.deadline.is_some_and(|deadline| Instant::now() > deadline) => Err(Loss::OutOfTime),
            () => self.worker.run(frame, self.patience),
        };
        let reply = reply.map_err(Halt::Lost).and_then(|reply| reply.map_err(Halt::Refused));
        *is_over = reply.is_err();
        reply.map_err(Some)
    }

    fn step(&self, step: Step) -> Result<Answer, Option<Halt>> {
        self.send(&Frame::of_step(&step, Vec::new()))
    }
}

/// What judging one token takes.
fn token_bytes(sketch: &Sketch) -> f64 {
    if !sketch.is_divided() {
        // Two of the copies of its tensors are counted with the device and the inputs.
        return sketch.case_with(1).map_or(f64::INFINITY, |case| memory_in_full(&case) - 2.0 * case.cost().bytes);
    }
    let needs = |tokens: usize| sketch.case_with(tokens).map_or(f64::INFINITY, |case| memory_in_full(&case));
    // Attention's estimate grows faster up to 64 tokens, and a cache must hold all that is written to it.
    let base = if sketch.problem.case.op() == Op::SetRows { sketch.tokens() } else { 1024 };
    ((needs(base + 64) - needs(base)) / 64.0).max(1.0)
}

/// One judge, which shares its work out, and the tokens of a slab; if the room has slabs that are checked by projection.
fn for_projection(sketch: &Sketch, room: f64) -> Option<(usize, usize)> {
    let counts = (1..=sketch.tokens()).map(|slabs| sketch.tokens().div_ceil(slabs));
    let screened = |tokens: usize| Some((tokens, sketch.case_with(tokens).filter(is_screened)?));
    // Each slab decodes the weights again, so large ones get large slabs.
    let weights = sketch.shared_bytes() as f64;
    let fits = |case: &Case| case.cost().bytes - weights <= (room - SCREEN_BYTES).min(SLAB_BYTES.max(weights));
    counts.map_while(screened).find(|(_, case)| fits(case)).map(|(tokens, _)| (1, tokens))
}

impl Slabs {
    /// Divides a case so that it fits into `room` bytes, or else says how many it needs.
    pub fn new(sketch: Sketch, settings: &Settings, room: f64) -> Result<Slabs, f64> {
        let (problem, case) = (&sketch.problem, &sketch.problem.case);
        let layouts = problem.inputs.iter().map(|input| &input.layout).chain([&problem.outputs[0].layout]);
        let tensors: f64 = layouts.map(touched_bytes).sum();
        let kernel = match case.op() {
            // ggml converts a product's activations, to at most half their size.
            Op::MulMat | Op::MulMatId => touched_bytes(&problem.inputs[1].layout) / 2.0,
            Op::Copy => tensors.min(MAX_STAGED_BYTES as f64),
            _ => 0.0,
        };
        let device = if settings.is_on_host { tensors + kernel } else { 0.0 };
        let on_its_way = (5.0 * PIECE_BYTES as f64).min(3.0 * tensors);
        let fixed = device + sketch.shared_bytes() as f64 + on_its_way + scratch_memory(case);

        let per_token = token_bytes(&sketch);
        if fixed + per_token > room {
            return Err(fixed + per_token);
        }
        let most = rayon::current_num_threads().min(MAX_JUDGES);
        let (judges, slab_tokens) = for_projection(&sketch, room - fixed).unwrap_or_else(|| {
            let judges = (((room - fixed) / per_token) as usize).min(most);
            (judges, ((((room - fixed) / judges as f64).min(SLAB_BYTES) / per_token) as usize).max(1))
        });
        Ok(Slabs { sketch, shortage: None, slab_tokens, judges, loosest: settings.loosest })
    }

    /// `made` is the sketch in this round.
    fn write_inputs(&self, talk: &Conversation, made: &Sketch, round: usize) -> Result<(), Option<Halt>> {
        let inputs = self.sketch.problem.inputs.iter().zip(&made.problem.inputs).enumerate();
        for (slot, (input, source)) in inputs.filter(|(_, (input, _))| input.changes_in(round)) {
            let layout = input.layout;
            let count = PIECE_BYTES.div_ceil(layout.dtype.row_bytes(layout.shape[0]).max(32));
            for first in (0..layout.rows()).step_by(count) {
                let rows = Vec::from_iter(first..layout.rows().min(first + count));
                let pieces = joined(rows.iter().map(|&row| layout.row(row)));
                talk.send(&Frame::of_step(&Step::Write { slot, pieces }, source.rows(round, &rows)))?;
            }
        }
        Ok(())
    }

    fn judge(
        &self,
        talk: &Conversation,
        made: &Sketch,
        round: usize,
        tokens: Range<usize>,
    ) -> Result<Judgement, Option<Halt>> {
        let pieces = joined(made.output_rows(tokens.clone()));
        let (answer, slab) = (talk.step(Step::Read { pieces })?, made.slab(round, tokens.clone()));
        let refusal = |refusal: Refusal| Some(Halt::Refused(refusal));
        if answer.outputs.iter().map(|bytes| bytes.len()).ne([slab.outputs[0].layout.bytes()]) {
            return Err(refusal(Refusal::Failed("the answer has the wrong size".to_owned())));
        }
        let reference =
            Reference::checked(&slab).map_err(|why| refusal(Refusal::Skipped(format!("not judged: {why}"))))?;
        let mut judgement = reference.judge_within(&answer.outputs, self.loosest);
        judgement.worst.round = round;
        if !made.is_divided() {
            return Ok(judgement);
        }
        judgement.worst.index[made.axis] += tokens.start;
        let units = if slab.case.op() == Op::SetRows { "cells" } else { "tokens" };
        let how = if is_screened(&slab.case) { ", by projection" } else { "" };
        // Their places are those within the slab.
        judgement.pattern = None;
        judgement.extent = Some(match judgement.ruling {
            Ruling::Pass => format!("judged in slabs of {} {units}{how}", self.slab_tokens.min(made.tokens())),
            _ => format!("judged in slabs, and told from that of {units} {} to {}", tokens.start, tokens.end - 1),
        });
        Ok(judgement)
    }

    /// Judges the slabs until one fails. The last goes first, since offsets overflow there.
    fn judge_round(&self, talk: &Conversation, made: &Sketch, round: usize) -> Result<Vec<Judgement>, Option<Halt>> {
        let (starts, is_decided) =
            (Mutex::new((0..made.tokens()).step_by(self.slab_tokens).rev()), AtomicBool::new(false));
        let next = || starts.lock().expect("no holder panics").next().filter(|_| !is_decided.load(Relaxed));
        let work = || {
            let judge = |start: usize| {
                let judged = self.judge(talk, made, round, start..made.tokens().min(start + self.slab_tokens));
                is_decided.fetch_or(judged.as_ref().map_or(true, is_failure), Relaxed);
                (start, judged)
            };
            std::iter::from_fn(next).map(judge).collect::<Vec<_>>()
        };
        let mut judged: Vec<_> = thread::scope(|scope| {
            let judges: Vec<_> = (0..self.judges).map(|_| scope.spawn(work)).collect();
            judges.into_iter().flat_map(|judge| judge.join().unwrap_or_else(|bug| panic::resume_unwind(bug))).collect()
        });
        // A halt goes before all else, and what came after the first failure depends on the threads' timing.
        judged.sort_by_key(|(start, judged)| (!matches!(judged, Err(Some(_))), std::cmp::Reverse(*start)));
        let mut judgements = judged.into_iter().map(|(_, judged)| judged).collect::<Result<Vec<_>, _>>()?;
        judgements.truncate(judgements.iter().position(is_failure).map_or(usize::MAX, |first| first + 1));
        Ok(judgements)
    }

    fn converse(&self, talk: &Conversation) -> Result<Judgement, Option<Halt>> {
        talk.send(&Frame::of_outline(&self.sketch.problem))?;
        let mut judgements = Vec::new();
        for round in 0..self.sketch.problem.rounds() {
            let made = self.sketch.in_round(round);
            self.write_inputs(talk, &made, round)?;
            talk.step(Step::Compute)?;
            judgements.extend(self.judge_round(talk, &made, round)?);
            if judgements.iter().any(is_failure) {
                break;
            }
        }
        Ok(Judgement::worst_of(judgements))
    }

    /// Answers as a worker does, with damage and no outputs, and leaves their judgement.
    pub fn run(
        &self,
        worker: &Worker,
        patience: Patience,
        judgement: &mut Option<Judgement>,
    ) -> Result<Result<Answer, Refusal>, Loss> {
        let talk = Conversation { worker, patience, is_over: Mutex::new(false) };
        let (judged, end) = (self.converse(&talk), talk.step(Step::End));
        match (judged.map(|judged| *judgement = Some(judged)), end) {
            (_, Err(Some(Halt::Lost(loss)))) | (Err(Some(Halt::Lost(loss))), _) => Err(loss),
            (Err(Some(Halt::Refused(refusal))), _) | (_, Err(Some(Halt::Refused(refusal)))) => Ok(Err(refusal)),
            (Ok(()), Ok(answer)) => Ok(Ok(answer)),
            _ => unreachable!("the step that ends a conversation says why"),
        }
    }
}

fn is_failure(judgement: &Judgement) -> bool {
    matches!(judgement.ruling, Ruling::Fail(_))
}
