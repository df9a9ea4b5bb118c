//! Worker processes. Each is this executable again, serving one target until it dies or its input closes.

mod process;
mod protocol;
mod serve;

use std::{path::Path, time::Duration};

use conform_backends::{Answer, Discovery, Family, Refusal, Target};
pub(crate) use process::Loss;
use process::Process;
pub(crate) use protocol::Frame;
use protocol::Request;
pub(crate) use serve::serve;

/// How long loading libraries and opening a device may take. A first start can compile every kernel of a build.
const START_TIMEOUT: Duration = Duration::from_secs(180);

/// Starts a worker and makes the first request, whose reply says whether it worked.
fn start<T: serde::de::DeserializeOwned>(request: &Request) -> Result<(Process, T), String> {
    let mut process = Process::spawn().map_err(|error| format!("cannot start a worker: {error}"))?;
    let reply: Result<T, String> = process.ask(&Frame::of(request), START_TIMEOUT).map_err(|loss| loss.to_string())?;
    Ok((process, reply?))
}

/// Lists a family's targets in a worker of its own, since a broken driver can crash on being asked.
pub(crate) fn discover(family: Family, lib: Option<&Path>) -> Result<Discovery, String> {
    start(&Request::Discover { family, lib: lib.map(|path| path.as_os_str().to_owned()) }).map(|(_, found)| found)
}

/// A worker with its target open.
pub(crate) struct Worker(Process);

impl Worker {
    pub fn open(target: &Target) -> Result<Worker, String> {
        start(&Request::Open(target.clone())).map(|(process, ())| Worker(process))
    }

    /// Runs the problem in a frame. After a [`Loss`] the worker is gone.
    pub fn run(&mut self, problem: &Frame, timeout: Duration) -> Result<Result<Answer, Refusal>, Loss> {
        self.0.ask(problem, timeout)
    }

    /// Ends the worker, and gives the end of what it printed during the last request.
    pub fn stop(mut self) -> String {
        self.0.stop()
    }
}
