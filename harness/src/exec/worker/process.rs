//! The harness's side: a child process that may die, hang or print at any moment.

use std::{
    fmt,
    io::{self, Read},
    process::{Child, Command, Stdio},
    sync::{
        Arc, Mutex,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use serde::de::DeserializeOwned;

use super::protocol::Frame;
use crate::system::{self, Usage};

/// How much of the end of a worker's standard error is kept.
const TAIL_BYTES: usize = 4096;
const TAIL_LINES: usize = 12;
/// How often a wait looks for an interrupt or a dead worker.
const POLL: Duration = Duration::from_millis(50);
/// How often a long wait looks at what the worker is doing.
const SAMPLE: Duration = Duration::from_secs(5);
/// How long a worker that closed its pipe gets to finish dying, and its last words to arrive.
const GRACE: Duration = Duration::from_secs(2);

/// How long to wait for a reply.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Patience {
    pub time: Duration,
    /// What a worker gets instead if it seems to be compiling. Drivers compile a kernel when it is first used, and
    /// lavapipe takes minutes over some of ggml's.
    pub while_compiling: Duration,
    /// When to stop waiting in any case.
    pub deadline: Option<Instant>,
}

/// How a worker was lost.
#[derive(Debug)]
pub(crate) enum Loss {
    Died { cause: &'static str, how: String, stderr: String },
    Hung { after: Duration, stderr: String },
    StillCompiling { after: Duration },
    Interrupted,
    OutOfTime,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Loss::Died { how, stderr, .. } => write!(f, "{how}\n{stderr}"),
            Loss::Hung { after, stderr } => write!(f, "no answer within {after:.0?}\n{stderr}"),
            Loss::StillCompiling { after } => write!(f, "the driver seemed to be still compiling after {after:.0?}"),
            Loss::Interrupted => f.write_str(conform_reports::CaseResult::INTERRUPTED),
            Loss::OutOfTime => f.write_str(crate::exec::run::OUT_OF_TIME),
        }
    }
}

pub(super) struct Process {
    child: Child,
    requests: Sender<Frame>,
    replies: Receiver<Frame>,
    tail: Arc<Mutex<Vec<u8>>>,
    /// Disconnects when standard error has been read to its end.
    tail_open: Receiver<()>,
}

impl Process {
    pub fn spawn() -> io::Result<Process> {
        let mut command = Command::new(std::env::current_exe()?);
        // Otherwise an abort in ggml starts a debugger. Its stack, or Rust's, buries the message.
        command.arg("worker").env("GGML_NO_BACKTRACE", "1").env("RUST_BACKTRACE", "0");
        system::pass_on_limits(&mut command);
        system::shield_from_interrupts(&mut command);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((mut stdin, mut stdout), mut stderr) = pipes.expect("all three are piped");
        system::widen_pipes(&stdin, &stdout);

        // Pipes block without a deadline, so threads do the blocking.
        let ((requests, to_send), (received, replies)) = (mpsc::channel::<Frame>(), mpsc::channel());
        thread::spawn(move || {
            for request in to_send {
                let reply = request.write(&mut stdin).and_then(|()| Frame::read(&mut stdout));
                if !reply.is_ok_and(|reply| received.send(reply).is_ok()) {
                    // Closing its input would make a dying worker exit cleanly, and hide what killed it.
                    drop(received);
                    thread::sleep(GRACE);
                    break;
                }
            }
        });
        let tail = Arc::new(Mutex::new(Vec::new()));
        let (shared, (open, tail_open)) = (Arc::clone(&tail), mpsc::channel());
        thread::spawn(move || {
            let _open: Sender<()> = open;
            let mut chunk = [0; TAIL_BYTES];
            while let Ok(count @ 1..) = stderr.read(&mut chunk) {
                let mut tail = shared.lock().expect("no holder panics");
                tail.extend(&chunk[..count]);
                let excess = tail.len().saturating_sub(TAIL_BYTES);
                tail.drain(..excess);
            }
        });
        Ok(Process { child, requests, replies, tail, tail_open })
    }

    /// Sends a request and waits for its reply.
    pub fn ask<T: DeserializeOwned>(&mut self, request: &Frame, patience: Patience) -> Result<T, Loss> {
        self.ask_for(request, patience, Frame::decode)
    }

    /// The same for a reply that `read` makes sense of.
    pub fn ask_for<T>(
        &mut self,
        request: &Frame,
        patience: Patience,
        read: fn(Frame) -> io::Result<T>,
    ) -> Result<T, Loss> {
        self.tail.lock().expect("no holder panics").clear();
        // If the pipe's thread is gone, waiting finds that out.
        let _ = self.requests.send(request.clone());
        let (mut waited, mut usage, mut allocated_at) = (Duration::ZERO, Usage::default(), None);
        let (step, mut is_compiling) = ((patience.time / 2).clamp(POLL, SAMPLE), false);
        while waited < if is_compiling { patience.while_compiling } else { patience.time } {
            if let Some(reply) = self.wait(step)? {
                return read(reply).map_err(|_| self.post_mortem());
            }
            if patience.deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return Err(Loss::OutOfTime);
            }
            waited += step;
            // A hung kernel sleeps, or spins in the memory that it has. A compiler is busy and keeps allocating.
            let before = std::mem::replace(&mut usage, system::usage(self.child.id()));
            let is_busy = usage.processor.saturating_sub(before.processor) > step / 20;
            if before.resident_bytes > 0 && usage.resident_bytes != before.resident_bytes {
                allocated_at = Some(waited);
            }
            is_compiling = is_busy && allocated_at.is_some_and(|at| waited - at < patience.time / 2);
        }
        match self.child.try_wait() {
            // A process that it started has kept the pipe open.
            Ok(Some(_)) => Err(self.post_mortem()),
            _ if is_compiling => Err(Loss::StillCompiling { after: waited }),
            _ => Err(Loss::Hung { after: waited, stderr: self.stop() }),
        }
    }

    /// The reply, if it comes in time.
    fn wait(&mut self, time: Duration) -> Result<Option<Frame>, Loss> {
        // Counting polls and not the clock means that a suspended run, or a sleeping laptop, accuses nothing.
        for _ in 0..time.as_millis().div_ceil(POLL.as_millis()) {
            match self.replies.recv_timeout(POLL) {
                Ok(reply) => return Ok(Some(reply)),
                _ if system::interrupted() => return Err(Loss::Interrupted),
                Err(RecvTimeoutError::Disconnected) => return Err(self.post_mortem()),
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
        Ok(None)
    }

    fn post_mortem(&mut self) -> Loss {
        let (cause, how) = match self.wait_briefly() {
            Some(status) => system::describe_death(status),
            None => ("unknown", "the worker stopped making sense".to_owned()),
        };
        Loss::Died { cause, how, stderr: self.stop() }
    }

    /// A process that is stuck in a driver cannot even be killed, so no wait is without an end.
    fn wait_briefly(&mut self) -> Option<std::process::ExitStatus> {
        let start = Instant::now();
        loop {
            match self.child.try_wait() {
                Ok(None) if start.elapsed() < GRACE => thread::sleep(Duration::from_millis(1)),
                status => return status.ok().flatten(),
            }
        }
    }

    fn kill(&mut self) {
        system::kill(&mut self.child);
        self.wait_briefly();
    }

    /// Ends the process, and gives the last lines of its standard error.
    pub fn stop(&mut self) -> String {
        self.kill();
        let _ = self.tail_open.recv_timeout(GRACE);
        let tail = self.tail.lock().expect("no holder panics");
        let text = String::from_utf8_lossy(&tail);
        let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
