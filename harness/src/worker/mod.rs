//! Worker processes. Each is this executable again, serving one target until it dies or its input closes.

mod process;
mod protocol;
mod serve;

use std::{path::Path, time::Duration};

use conform_backends::{Answer, Discovery, Family, Refusal, Target};
use conform_ops::DType;
use process::Process;
pub(crate) use process::{Loss, Patience};
pub(crate) use protocol::Frame;
use protocol::{Duty, Request};
use serde_bytes::{ByteBuf, Bytes};
pub(crate) use serve::serve;

use crate::system::ILLEGAL_INSTRUCTION;

const FOR_ANOTHER_CPU: &str = "its libraries use an instruction that this CPU lacks, so build them on this machine";

/// How long loading libraries and opening a device may take. A first start can compile every kernel of a build.
const START_TIMEOUT: Patience =
    Patience { time: Duration::from_secs(180), while_compiling: Duration::from_secs(900), deadline: None };

/// Starts a worker and makes the first request, whose reply says whether it worked.
fn start<T: serde::de::DeserializeOwned>(request: &Request) -> Result<(Process, T), String> {
    let mut process = Process::spawn().map_err(|error| format!("cannot start a worker: {error}"))?;
    let reply: Result<T, String> = process.ask(&Frame::of(request), START_TIMEOUT).map_err(|loss| match loss {
        Loss::Died { cause: ILLEGAL_INSTRUCTION, .. } => format!("{FOR_ANOTHER_CPU}\n{loss}"),
        _ => loss.to_string(),
    })?;
    Ok((process, reply?))
}

/// Lists a family's targets in a worker of its own, since a broken driver can crash on being asked.
pub(crate) fn discover(family: Family, lib: Option<&Path>) -> Result<Discovery, String> {
    start(&Request::Discover { family, lib: lib.map(|path| path.as_os_str().to_owned()) }).map(|(_, found)| found)
}

fn open(target: &Target, duty: Duty) -> Result<Process, String> {
    start(&Request::Open(Box::new(target.clone()), duty)).map(|(process, ())| process)
}

/// What a target's library said as it died, if merely describing a problem to it kills a fresh worker.
pub(crate) fn rejection(target: &Target, problem: &Frame) -> Option<String> {
    match open(target, Duty::Rehearse).ok()?.ask::<()>(problem, START_TIMEOUT) {
        Err(Loss::Died { how, stderr, .. }) => Some(stderr.lines().last().unwrap_or(&how).to_owned()),
        _ => None,
    }
}

/// The types that a target's library has and we do not know.
pub(crate) fn foreign_types(target: &Target) -> Vec<DType> {
    /// Forks leave gaps between their ids and upstream's, but none this wide.
    const MAX_ID: u16 = 1024;
    let Ok(mut process) = open(target, Duty::ListTypes) else { return Vec::new() };
    (0..MAX_ID).map_while(|id| process.ask::<Option<DType>>(&Frame::of(&id), START_TIMEOUT).ok()).flatten().collect()
}

/// Has a library encode values in its own types. Its worker is started when it is first needed.
pub(crate) struct Encoder {
    target: Option<Target>,
    process: Option<Process>,
}

impl Encoder {
    pub fn new(target: Option<Target>) -> Encoder {
        Encoder { target, process: None }
    }

    /// The blocks, and what they decode to.
    pub fn encode(&mut self, dtype: DType, row_len: usize, values: &[u8]) -> Result<(Vec<u8>, Vec<u8>), String> {
        let target = self.target.as_ref().ok_or("no library is loaded")?;
        let mut process = self.process.take().map_or_else(|| open(target, Duty::Encode), Ok)?;
        let reply = process.ask(&Frame::of(&(dtype, row_len, Bytes::new(values))), START_TIMEOUT);
        let reply: Result<(ByteBuf, ByteBuf), String> = reply.map_err(|loss| loss.to_string())?;
        self.process = Some(process);
        reply.map(|(blocks, decoded)| (blocks.into_vec(), decoded.into_vec()))
    }
}

/// A worker with its target open.
pub(crate) struct Worker(Process);

impl Worker {
    pub fn open(target: &Target) -> Result<Worker, String> {
        open(target, Duty::Run).map(Worker)
    }

    /// Runs the problem in a frame. After a [`Loss`] the worker is gone.
    pub fn run(&mut self, problem: &Frame, patience: Patience) -> Result<Result<Answer, Refusal>, Loss> {
        self.0.ask_for(problem, patience, Frame::into_answer)
    }

    /// Ends the worker, and gives the end of what it printed during the last request.
    pub fn stop(mut self) -> String {
        self.0.stop()
    }
}
