//! Runs the user's program with the tap in it, and serves each of its processes that computes a graph.

use std::{
    ffi::OsString,
    io,
    process::ExitStatus,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use super::{
    Ledger, Scope,
    host::{self, Family, Standing, Tap, URGES, Unwatchable},
    link::Link,
    watcher,
};
use crate::system;

/// How the program ended.
pub(crate) enum Ending {
    /// With exit code 0, be it by itself or on Ctrl-C, as a server does.
    Well,
    /// In a way that a kernel can cause: the cause in a word, and a sentence.
    Crashed(&'static str, String),
    Failed(String),
}

impl Ending {
    /// How it fell short of its end, if it did.
    pub fn failure(&self) -> Option<&str> {
        match self {
            Ending::Well => None,
            Ending::Crashed(_, how) | Ending::Failed(how) => Some(how),
        }
    }
}

fn ending(status: ExitStatus) -> Ending {
    let how = format!("the program ended with {status}");
    match system::crash(status) {
        // That is how a job's time limit ends a run, however calmly the program takes it.
        _ if system::terminated() => Ending::Failed("the trace was terminated before the program's end".to_owned()),
        _ if status.success() => Ending::Well,
        _ if system::interrupted() => Ending::Failed("the trace was interrupted before the program's end".to_owned()),
        Some(cause) => Ending::Crashed(cause, how),
        None => Ending::Failed(how),
    }
}

/// Runs the program to its end. An interrupt ends it, as it is meant to end a server.
pub(crate) fn run(
    words: &[OsString],
    scope: &Scope,
    keeps_stdout: bool,
    ledger: &Mutex<Ledger>,
) -> Result<Ending, Unwatchable> {
    let tap = Tap::for_program(&words[0])?;
    system::catch_interrupts();
    system::tell_termination_apart();
    let mut command = tap.command(words);
    system::rest_idle_threads(&mut command);
    if !keeps_stdout {
        command.stdout(io::stderr());
    }
    let mut family = Family::start(command, &tap, Standing::Foreground)?;
    thread::scope(|threads| {
        let (mut served, mut interrupted, mut urges) = (Vec::new(), None, URGES.iter().peekable());
        let status = loop {
            while let Some((link, stream)) = Link::accept(&tap) {
                served.push((stream, threads.spawn(|| watcher::serve(link, scope, ledger))));
            }
            served.retain(|(_, thread)| !thread.is_finished());
            if family.has_ended() {
                break family.end();
            }
            let since = system::interrupted().then(|| interrupted.get_or_insert_with(Instant::now).elapsed());
            if let Some((_, urge)) = urges.next_if(|(after, _)| since > Some(*after)) {
                family.urge(*urge);
            }
            thread::sleep(Duration::from_millis(10));
        };
        served.iter().for_each(|(stream, _)| host::hang_up(stream));
        status.map(ending).map_err(|error| Unwatchable::start(&words[0], error))
    })
}
