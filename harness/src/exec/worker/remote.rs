//! Workers whose device is behind an RPC server.
//!
//! A server serves one client, and leaves the next waiting until that one goes. So a new worker ends the one before it.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use conform_backends::Target;
use serde::de::DeserializeOwned;

use super::{
    Failure, Patience, Seat,
    process::Process,
    protocol::{Duty, Request},
    start,
};

/// How long loading the build and being accepted may take, unless `--timeout` says.
const CONNECTING: Duration = Duration::from_secs(30);

/// The latest client of each server.
static CLIENTS: Mutex<BTreeMap<String, Weak<Seat>>> = Mutex::new(BTreeMap::new());

fn connect<T: DeserializeOwned>(
    server: &str,
    request: &Request,
    timeout: Option<Duration>,
) -> Result<(Process, T), Failure> {
    let time = timeout.unwrap_or(CONNECTING);
    start(request, Patience { time, while_compiling: time, deadline: None })
        .map_err(|cause| Failure::Server { server: server.to_owned(), cause: Box::new(cause) })
}

/// Lists a server's devices.
pub(crate) fn discover_remote(lib: &Path, server: &str, timeout: Option<Duration>) -> Result<Vec<Target>, Failure> {
    let request = Request::DiscoverRemote { lib: lib.as_os_str().to_owned(), server: server.to_owned() };
    connect(server, &request, timeout).map(|(_, targets)| targets)
}

/// Starts the process that is to take `seat`.
pub(super) fn open(
    target: &Target,
    server: &str,
    timeout: Option<Duration>,
    seat: &Arc<Seat>,
) -> Result<Process, Failure> {
    let last = CLIENTS.lock().expect("no holder panics").insert(server.to_owned(), Arc::downgrade(seat));
    if let Some(last) = last.as_ref().and_then(Weak::upgrade) {
        *last.lock().expect("no holder panics") = None;
    }
    connect(server, &Request::Open(Box::new(target.clone()), Duty::Run), timeout).map(|(process, ())| process)
}
