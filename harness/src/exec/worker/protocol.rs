//! What passes through a worker's pipes: frames of a postcard message and some tensors.
//!
//! The first is a [`Request`], which says what the rest are.

use std::{
    ffi::OsString,
    io::{self, BufWriter, Read, Write},
    ops::Range,
};

use conform_backends::{Answer, Damage, Family, Refusal, Target};
use conform_ops::{Case, Input, Layout, Output, Problem};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_bytes::ByteBuf;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    /// Answered by a `Result<Discovery, String>`.
    Discover { family: Family, lib: Option<OsString> },
    /// Answered by a `Result<Vec<Target>, String>`.
    DiscoverRemote { lib: OsString, server: String },
    /// Answered by a `Result<(), String>`.
    Open(Box<Target>, Duty),
}

/// What a worker does with each frame once its target is open.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) enum Duty {
    /// Answers a `Problem` with a `Result<Answer, Refusal>`.
    Run,
    /// Answers a `Problem` with `()`, once the library has been told of it.
    Rehearse,
    /// Answers a `Problem` with a `Result<Transcript, Refusal>` of this round.
    Transcribe { round: usize },
    /// Answers a type's id with an `Option<DType>`, and dies past the last.
    ListTypes,
    /// Answers a `(DType, usize, ByteBuf)` with a `Result<(ByteBuf, ByteBuf), String>`.
    Encode,
}

/// What follows a problem whose inputs are hollow. That and each of these is answered as a problem is, and a refusal ends it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Step {
    /// The frame's tensor fills these pieces of an input.
    Write {
        slot: usize,
        pieces: Vec<Range<usize>>,
    },
    Compute,
    /// Answered by these pieces of the output.
    Read {
        pieces: Vec<Range<usize>>,
    },
    /// Answered by the damage.
    End,
}

/// A message. Tensors go from where they were made into the pipe, and from the pipe to where they stay.
#[derive(Debug, Clone, Default)]
pub(crate) struct Frame {
    message: Vec<u8>,
    /// Sent with each of their versions, and received as `tensors`.
    inputs: Vec<Input>,
    tensors: Vec<Vec<u8>>,
}

/// A problem without its bytes. Each input has its two names, a layout, whether it is a weight, and a number of versions.
type Outline = (Case, Vec<(String, Option<String>, Layout, bool, usize)>, Vec<Output>);

fn versions(input: &Input) -> impl Iterator<Item = &[u8]> {
    (0..).take_while(|&round| input.changes_in(round)).map(|round| input.bytes(round))
}

fn read_length(pipe: &mut impl Read) -> io::Result<u64> {
    let mut length = [0; 8];
    pipe.read_exact(&mut length).map(|()| u64::from_le_bytes(length))
}

fn read_part(pipe: &mut impl Read) -> io::Result<Vec<u8>> {
    // A worker whose memory is corrupt may send any length. Reserving it touches no memory.
    let (length, mut bytes) = (read_length(pipe)?, Vec::new());
    bytes.try_reserve_exact(length as usize)?;
    if pipe.take(length).read_to_end(&mut bytes)? as u64 != length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(bytes)
}

impl Frame {
    pub(super) fn of(message: &impl Serialize) -> Frame {
        let message = postcard::to_stdvec(message).expect("messages hold only what postcard can encode");
        Frame { message, ..Frame::default() }
    }

    pub(super) fn decode<T: DeserializeOwned>(self) -> io::Result<T> {
        postcard::from_bytes(&self.message).map_err(io::Error::other)
    }

    /// It shares the problem's bytes.
    pub fn of_problem(problem: &Problem) -> Frame {
        Frame { inputs: problem.inputs.clone(), ..Frame::of_outline(problem) }
    }

    /// A problem without its bytes, which [`Step`]s bring.
    pub fn of_outline(problem: &Problem) -> Frame {
        let outline = |input: &Input| {
            (input.name.clone(), input.model_name.clone(), input.layout, input.is_weight, versions(input).count())
        };
        let outline: Outline =
            (problem.case.clone(), problem.inputs.iter().map(outline).collect(), problem.outputs.clone());
        Frame::of(&outline)
    }

    pub fn of_step(step: &Step, bytes: Vec<u8>) -> Frame {
        Frame { tensors: vec![bytes], ..Frame::of(step) }
    }

    pub(super) fn into_step(mut self) -> io::Result<(Step, Vec<u8>)> {
        let bytes = self.tensors.pop().unwrap_or_default();
        Ok((self.decode()?, bytes))
    }

    pub(super) fn into_problem(mut self) -> io::Result<Problem> {
        let mut tensors = std::mem::take(&mut self.tensors).into_iter();
        let (case, inputs, outputs): Outline = self.decode()?;
        let input = |(name, model_name, layout, is_weight, count): (String, _, _, _, _)| {
            let versions: Vec<_> = tensors.by_ref().take(count).collect();
            let mut input = if versions.is_empty() {
                Input::hollow(&name, layout, count)
            } else {
                Input::new(&name, layout, versions)
            };
            input.model_name = model_name;
            if is_weight { input.weight() } else { input }
        };
        Ok(Problem { case, inputs: inputs.into_iter().map(input).collect(), outputs })
    }

    pub(super) fn of_answer(answer: Result<Answer, Refusal>) -> Frame {
        let frame = Frame::of(&answer.as_ref().map(|answer| &answer.damage));
        Frame {
            tensors: answer.into_iter().flat_map(|answer| answer.outputs).map(ByteBuf::into_vec).collect(),
            ..frame
        }
    }

    pub(super) fn into_answer(mut self) -> io::Result<Result<Answer, Refusal>> {
        let outputs = self.tensors.drain(..).map(ByteBuf::from).collect();
        Ok(self.decode::<Result<Vec<Damage>, Refusal>>()?.map(|damage| Answer { outputs, damage }))
    }

    pub(super) fn write(&self, pipe: &mut impl Write) -> io::Result<()> {
        let tensors = self.inputs.iter().flat_map(versions).chain(self.tensors.iter().map(Vec::as_slice));
        let (parts, mut pipe) = (Vec::from_iter([&self.message[..]].into_iter().chain(tensors)), BufWriter::new(pipe));
        pipe.write_all(&(parts.len() as u64).to_le_bytes())?;
        for part in parts {
            pipe.write_all(&(part.len() as u64).to_le_bytes())?;
            pipe.write_all(part)?;
        }
        pipe.flush()
    }

    pub(super) fn read(pipe: &mut impl Read) -> io::Result<Frame> {
        let (parts, message) = (read_length(pipe)?, read_part(pipe)?);
        let tensors = (1..parts).map(|_| read_part(pipe)).collect::<io::Result<_>>()?;
        Ok(Frame { message, inputs: Vec::new(), tensors })
    }
}
