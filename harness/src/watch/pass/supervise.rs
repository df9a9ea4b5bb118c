//! Starts the program, and decides when it has to end.

use std::{
    fs::{self, File},
    io::{self, IsTerminal},
    path::Path,
    process::{Command, ExitStatus, Stdio},
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;

use super::{
    End, Pass, Recording, Role, input, requests,
    serve::{Server, State},
};
use crate::{
    system,
    watch::{
        host::{self, Family, Standing, Tap, URGES, Unwatchable, Urge},
        link::{Link, Pulse},
        wire,
    },
};

const TICK: Duration = Duration::from_millis(5);
/// One graph may take this long whatever the patience, since drivers compile kernels in the first.
const GRAPH_PATIENCE: Duration = Duration::from_secs(30);
/// A rerun of a run that broke down shows by this many more rows that it gets past that place.
const ROWS_BEYOND: usize = 8;

/// The folder is for the files that a rerun writes.
fn command(pass: &Pass, tap: &Tap) -> io::Result<(Command, Option<TempDir>)> {
    let mut command = tap.command(&pass.invocation.words);
    command.env(wire::MODE, if pass.observer.is_some() { wire::WATCHED } else { wire::QUIET });
    command.stdin(Stdio::piped());
    for (name, value) in &pass.invocation.variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    if pass.observer.is_some() {
        system::rest_idle_threads(&mut command);
    }
    let mut scratch = None;
    match pass.role {
        Role::First { keeps_stdout: true, .. } => {}
        Role::First { .. } => _ = command.stdout(io::stderr()),
        Role::Repeat { log, .. } => {
            let folder = scratch.insert(tempfile::tempdir_in(log.parent().unwrap_or(Path::new(".")))?);
            let log = File::create(log)?;
            fs::write(folder.path().join(wire::START), "")?;
            command.env(wire::SCRATCH, std::path::absolute(folder.path())?).stdout(log.try_clone()?).stderr(log);
        }
    }
    Ok((command, scratch))
}

fn end_of(status: ExitStatus) -> End {
    match system::crash(status) {
        _ if status.success() => End::Well,
        Some(cause) => End::Crashed(cause, format!("the program ended with {status}")),
        None => End::Failed(format!("the program ended with {status}")),
    }
}

fn has_reached(state: &State, horizon: &Recording) -> bool {
    let rows = horizon.rows.len() + if horizon.has_broken_down() { ROWS_BEYOND } else { 0 };
    let (own, is_idle) = (&state.recording, state.computing == 0);
    let is_there = own.tokens() >= horizon.tokens() && own.rows.len() >= rows && !own.graphs.is_empty();
    is_there && (is_idle || own.tokens() > horizon.tokens())
}

/// Follows a program that runs.
struct Supervisor<'a> {
    role: &'a Role<'a>,
    patience: Duration,
    family: Family<'a>,
    pulse: Pulse,
    /// When it last read much, and how much it had read by then.
    reading: (Instant, u64),
    /// When Ctrl-C came, and how many more signals have followed it.
    interrupt: Option<(Instant, usize)>,
}

impl Supervisor<'_> {
    fn hangs(&mut self, state: &State) -> bool {
        let is_first = matches!(self.role, Role::First { .. });
        let has_user = state.recording.traffic.address.is_some()
            || (io::stdin().is_terminal() && !state.recording.graphs.is_empty());
        let patience = if is_first && state.computing > 0 { self.patience.max(GRAPH_PATIENCE) } else { self.patience };
        let silence = self.pulse.silence().unwrap_or_default().min(state.last_event.max(self.reading.0).elapsed());
        if (is_first && has_user && state.computing == 0) || silence < patience {
            return false;
        }
        let moved = self.family.moved();
        let earlier = std::mem::replace(&mut self.reading, (Instant::now(), moved)).1;
        // Starting any program reads a few.
        moved < earlier + 16
    }

    /// Passes Ctrl-C on, and insists if the program does not end.
    fn interrupt(&mut self) {
        let (since, sent) = self.interrupt.get_or_insert_with(|| {
            self.family.urge(Urge::Interrupt);
            (Instant::now(), 0)
        });
        if let Some((_, urge)) = URGES.get(*sent).filter(|(after, _)| since.elapsed() > *after) {
            self.family.urge(*urge);
            *sent += 1;
        }
    }

    /// Why the program is to be ended now, if it is.
    fn verdict(&mut self, state: &State) -> Option<End> {
        match *self.role {
            Role::First { .. } if system::interrupted() => {
                self.interrupt();
                return None;
            }
            Role::First { .. } => {}
            Role::Repeat { horizon, .. } if state.is_done || has_reached(state, horizon) => return Some(End::Well),
            Role::Repeat { deadline, .. } if system::interrupted() || Instant::now() > deadline => {
                return Some(End::OutOfTime);
            }
            Role::Repeat { on_progress, .. } => on_progress(state.recording.tokens()),
        }
        self.hangs(state).then_some(End::Hung)
    }
}

/// Runs one pass to its end.
pub(crate) fn run(pass: Pass) -> Result<Recording, Unwatchable> {
    let (program, started) = (&pass.invocation.words[0], Instant::now());
    let failure = |error: io::Error| Unwatchable::start(program, error);
    let tap = Tap::for_program(program)?;
    let (command, _scratch) = command(&pass, &tap).map_err(failure)?;
    let Pass { role, observer, patience, .. } = pass;
    let first = if let Role::Repeat { first, .. } = role { Some(first) } else { None };
    let mut family = Family::start(command, &tap, if first.is_some() { Standing::Apart } else { Standing::Relayed })?;
    let stdin = family.stdin().expect("it is piped");
    let input = match first {
        Some(first) => {
            input::repeat(stdin, first.input.clone());
            None
        }
        None => Some(input::pass_on(stdin)),
    };

    let state =
        State { recording: Recording::default(), last_event: started, computing: 0, far_rows: 0, is_done: false };
    let server =
        Server { state: Mutex::new(state), observer: observer.map(|observer| Mutex::new(observer as _)), first };
    let pulse = Pulse::new();
    let mut supervisor =
        Supervisor { role: &role, patience, family, pulse: pulse.clone(), reading: (started, 0), interrupt: None };
    let requests = first.map(|first| first.traffic.requests()).unwrap_or_default();
    let (verdict, status) = thread::scope(|threads| {
        let (mut served, mut client, server, requests) = (Vec::new(), None, &server, &requests);
        let verdict = loop {
            let has_ended = supervisor.family.has_ended();
            while let Some((link, stream)) = Link::accept(&tap) {
                let (link, process) = (link.with_pulse(pulse.clone()), served.len());
                served.push((stream, threads.spawn(move || server.serve(link, process))));
            }
            let state = server.state();
            if let Some(address) = state.recording.traffic.address.clone().filter(|_| client.is_none()) {
                if let Role::First { on_listening, .. } = role {
                    on_listening();
                }
                client = Some(threads.spawn(move || requests::replay(requests, &address)));
            }
            // A client also returns when its server has died, so the program's own end is given a moment to show.
            let is_answered = !requests.is_empty() && client.as_ref().is_some_and(|client| client.is_finished());
            let is_answered = is_answered && state.last_event.elapsed() > Duration::from_secs(1);
            match supervisor.verdict(&state).or(is_answered.then_some(End::Well)) {
                _ if has_ended => break None,
                Some(end) => break Some(end),
                None => drop(state),
            }
            thread::sleep(TICK);
        };
        let status = supervisor.family.end();
        served.iter().for_each(|(stream, _)| host::hang_up(stream));
        (verdict, status)
    });

    let mut recording = server.state.into_inner().expect("no holder panics").recording;
    // A server that is interrupted may crash on its way out, which says nothing of its kernels.
    let interrupted = supervisor.interrupt.map(|_| End::Well);
    recording.end = verdict.or(interrupted).unwrap_or(end_of(status.map_err(failure)?));
    recording.time = started.elapsed();
    recording.input = input.map(|kept| kept.lock().expect("no holder panics").clone()).unwrap_or_default();
    #[cfg(unix)]
    if let Some(address) = &recording.traffic.address {
        host::free_address(address.as_ref());
    }
    Ok(recording)
}
