//! Worker processes. Each is this executable again, serving one target until it dies or its input closes.

mod process;
mod protocol;
mod remote;
mod serve;

use std::{
    path::Path,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use conform_backends::{Answer, Discovery, Family, Refusal, Target, transcript::Transcript};
use conform_ops::DType;
use process::Process;
pub(crate) use process::{Loss, Patience};
use protocol::{Duty, Request};
pub(crate) use protocol::{Frame, Step};
pub(crate) use remote::discover_remote;
use serde_bytes::{ByteBuf, Bytes};
pub(crate) use serve::serve;

use crate::system::ILLEGAL_INSTRUCTION;

/// Why a worker could not start, or do what it was started for.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("cannot start a worker: {0}")]
    Spawn(#[from] std::io::Error),
    #[error("its libraries use an instruction that this CPU lacks, so build them on this machine\n{0}")]
    ForAnotherCpu(Loss),
    #[error("{0}")]
    Lost(Loss),
    /// In the worker's own words, which come through a pipe.
    #[error("{0}")]
    Refused(String),
    #[error("no library is loaded")]
    NoLibrary,
    #[error(
        "cannot use the RPC server {server}: {}\nit must be running, have this build's version of the protocol, and have no other client",
        .cause.to_string().trim()
    )]
    Server { server: String, cause: Box<Failure> },
}

impl From<Loss> for Failure {
    fn from(loss: Loss) -> Failure {
        match loss {
            Loss::Died { cause: ILLEGAL_INSTRUCTION, .. } => Failure::ForAnotherCpu(loss),
            _ => Failure::Lost(loss),
        }
    }
}

/// How long loading libraries and opening a device may take. A first start can compile every kernel of a build.
const START_TIMEOUT: Patience =
    Patience { time: Duration::from_secs(180), while_compiling: Duration::from_secs(900), deadline: None };

/// Starts a worker and makes the first request, whose reply says whether it worked.
fn start<T: serde::de::DeserializeOwned>(request: &Request, patience: Patience) -> Result<(Process, T), Failure> {
    let mut process = Process::spawn()?;
    let reply: Result<T, String> = process.ask(&Frame::of(request), patience)?;
    Ok((process, reply.map_err(Failure::Refused)?))
}

/// Lists a family's targets in a worker of its own, since a broken driver can crash on being asked.
pub(crate) fn discover(family: Family, lib: Option<&Path>) -> Result<Discovery, Failure> {
    let request = Request::Discover { family, lib: lib.map(|path| path.as_os_str().to_owned()) };
    start(&request, START_TIMEOUT).map(|(_, found)| found)
}

fn open(target: &Target, duty: Duty) -> Result<Process, Failure> {
    start(&Request::Open(Box::new(target.clone()), duty), START_TIMEOUT).map(|(process, ())| process)
}

/// How a fresh worker was lost, if it was, on merely describing a problem to a target's library.
pub(crate) fn rehearse(target: &Target, problem: &Frame) -> Option<Loss> {
    open(target, Duty::Rehearse).ok()?.ask::<()>(problem, START_TIMEOUT).err()
}

/// The calls that would hand one round of a problem to a target's library.
pub(crate) fn transcribe(target: &Target, problem: &Frame, round: usize) -> Result<Transcript, Failure> {
    let reply: Result<Transcript, Refusal> = open(target, Duty::Transcribe { round })?.ask(problem, START_TIMEOUT)?;
    reply.map_err(|refusal| Failure::Refused(refusal.to_string()))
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
    pub fn encode(&mut self, dtype: DType, row_len: usize, values: &[u8]) -> Result<(Vec<u8>, Vec<u8>), Failure> {
        let target = self.target.as_ref().ok_or(Failure::NoLibrary)?;
        let mut process = self.process.take().map_or_else(|| open(target, Duty::Encode), Ok)?;
        let reply = process.ask(&Frame::of(&(dtype, row_len, Bytes::new(values))), START_TIMEOUT);
        let reply: Result<(ByteBuf, ByteBuf), String> = reply?;
        self.process = Some(process);
        reply.map(|(blocks, decoded)| (blocks.into_vec(), decoded.into_vec())).map_err(Failure::Refused)
    }
}

/// A worker's process. It is taken away if another worker needs its RPC server.
type Seat = Mutex<Option<Process>>;

/// A worker with its target open.
pub(crate) struct Worker(Arc<Seat>);

impl Worker {
    /// `timeout` is for an RPC server.
    pub fn open(target: &Target, timeout: Option<Duration>) -> Result<Worker, Failure> {
        let worker = Worker(Arc::default());
        let process = match target.server() {
            Some(server) => remote::open(target, server, timeout, &worker.0)?,
            None => open(target, Duty::Run)?,
        };
        *worker.process() = Some(process);
        Ok(worker)
    }

    fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.0.lock().expect("no holder panics")
    }

    /// False once it has had to make way for another.
    pub fn is_there(&self) -> bool {
        self.process().is_some()
    }

    /// Runs the problem in a frame. After a [`Loss`] the worker is gone.
    pub fn run(&self, problem: &Frame, patience: Patience) -> Result<Result<Answer, Refusal>, Loss> {
        match self.process().as_mut() {
            Some(process) => process.ask_for(problem, patience, Frame::into_answer),
            None => Ok(Err(Refusal::Skipped("another worker took the RPC server".to_owned()))),
        }
    }

    /// Ends the worker, and gives the end of what it printed during the last request.
    pub fn stop(self) -> String {
        self.process().as_mut().map(Process::stop).unwrap_or_default()
    }
}
