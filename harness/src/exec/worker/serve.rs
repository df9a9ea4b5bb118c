//! The worker's side of the protocol.

use std::{fs::File, io, path::Path, sync::mpsc, thread};

use conform_backends::{
    Answer, Refusal, Target, Witnessed,
    slabs::{Placed, is_sparse},
};
use conform_ops::{DType, Input};
use serde_bytes::ByteBuf;

use super::protocol::{Duty, Frame, Request, Step};
use crate::system;

/// `complain` writes to standard error, which the harness reads.
pub(crate) fn serve(complain: fn(&str)) -> io::Result<()> {
    let mut replies = &system::take_stdout()?;
    let (sender, frames) = mpsc::channel();
    // Reading on a thread of its own ends the worker when the harness goes, even while a kernel hangs.
    thread::spawn(move || {
        let mut frames = std::iter::repeat_with(|| Frame::read(&mut io::stdin().lock()));
        let end = frames.find_map(|frame| frame.map(|frame| _ = sender.send(frame)).err());
        // The harness would take a silent end for a kernel's doing.
        if end.is_some_and(|error| error.kind() == io::ErrorKind::OutOfMemory) {
            complain("out of memory for the case's tensors\n");
        }
        system::exit_now()
    });
    let frames = &frames;
    match frames.recv().map_err(io::Error::other)?.decode()? {
        Request::Discover { family, lib } => {
            Frame::of(&family.discover(lib.as_ref().map(Path::new))).write(&mut replies)
        }
        Request::DiscoverRemote { lib, server } => {
            Frame::of(&Target::behind_server(Path::new(&lib), &server)).write(&mut replies)
        }
        Request::Open(target, Duty::Run) => {
            answer(replies, frames, target.open().map(Witnessed::new), |backend, frame| {
                let problem = frame.into_problem()?;
                if !problem.inputs.iter().any(Input::is_hollow) {
                    return Ok(Frame::of_answer(backend.execute(&problem)));
                }
                let mut run = || backend.execute_in_slabs(&problem, |placed| follow_steps(placed, frames, replies));
                let has_sparse_view = problem.inputs.iter().any(|input| is_sparse(&input.layout));
                Ok(Frame::of_answer(if has_sparse_view { system::with_small_pages(run) } else { run() }))
            })
        }
        Request::Open(target, Duty::Rehearse) => answer(replies, frames, target.open(), |backend, frame| {
            backend.rehearse(&frame.into_problem()?);
            Ok(Frame::of(&()))
        }),
        Request::Open(target, Duty::Transcribe { round }) => {
            answer(replies, frames, target.open(), |backend, frame| {
                Ok(Frame::of(&backend.transcribe(&frame.into_problem()?, round)))
            })
        }
        Request::Open(target, Duty::ListTypes) => {
            system::die_quietly();
            answer(replies, frames, target.codec(), |codec, frame| Ok(Frame::of(&codec.foreign_type(frame.decode()?))))
        }
        Request::Open(target, Duty::Encode) => answer(replies, frames, target.codec(), |codec, frame| {
            let (dtype, row_len, values): (DType, usize, ByteBuf) = frame.decode()?;
            let encoded = codec.encode(dtype, row_len, &values);
            Ok(Frame::of(&encoded.map(|(blocks, decoded)| (ByteBuf::from(blocks), ByteBuf::from(decoded)))))
        }),
    }
}

/// Answers the problem and each step but the last, whose answer is that of the whole.
fn follow_steps(placed: &mut Placed, frames: &mpsc::Receiver<Frame>, mut replies: &File) -> Result<(), Refusal> {
    let lost = |error: io::Error| Refusal::Skipped(format!("the worker lost its pipes: {error}"));
    let mut outputs = Vec::new();
    loop {
        let reply = Answer { outputs: std::mem::take(&mut outputs), damage: Vec::new() };
        Frame::of_answer(Ok(reply)).write(&mut replies).map_err(lost)?;
        match frames.recv().map_err(io::Error::other).and_then(Frame::into_step).map_err(lost)? {
            (Step::Write { slot, pieces }, bytes) => placed.write(slot, pieces, &bytes),
            (Step::Compute, _) => placed.compute()?,
            (Step::Read { pieces }, _) => outputs.push(placed.read(&pieces)?.into()),
            (Step::End, _) => return Ok(()),
        }
    }
}

/// Says whether opening worked, and then answers each frame.
fn answer<S>(
    mut replies: &File,
    frames: &mpsc::Receiver<Frame>,
    opened: Result<S, String>,
    handle: impl Fn(&mut S, Frame) -> io::Result<Frame>,
) -> io::Result<()> {
    Frame::of(&opened.as_ref().map(drop)).write(&mut replies)?;
    let Ok(mut server) = opened else { return Ok(()) };
    frames.iter().try_for_each(|frame| handle(&mut server, frame)?.write(&mut replies))
}
