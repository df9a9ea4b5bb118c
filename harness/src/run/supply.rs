//! Prepares cases ahead of the devices, as far as memory allows. One set of inputs and one reference serve them all.

use std::{
    sync::{
        Arc, Condvar, Mutex,
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use conform_ops::Case;

use super::{Prepared, Preparer, Settings, prepare::memory_needed};
use crate::system;

/// What the cases that are ready or running may take together. One that needs half of it is alone in memory.
const ROOM_BYTES: u64 = 2 << 30;
/// How far the fastest device may be ahead of the slowest.
const MAX_CASES: u64 = 16;

#[derive(Default)]
struct Room {
    taken: Mutex<u64>,
    freed: Condvar,
}

/// A case that is ready, or the reason to skip it.
pub(super) struct Job {
    pub prepared: Result<Prepared, String>,
    /// Whether devices must take turns, for want of memory.
    pub is_solitary: bool,
    /// Declared last, so that the memory is free when the room is.
    _lease: Lease,
}

struct Lease(Arc<Room>, u64);

impl Lease {
    fn wait_for(room: &Arc<Room>, bytes: u64) -> Lease {
        let taken = room.taken.lock().expect("no holder panics");
        *room.freed.wait_while(taken, |taken| *taken + bytes > ROOM_BYTES).expect("no holder panics") += bytes;
        Lease(Arc::clone(room), bytes)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        *self.0.taken.lock().expect("no holder panics") -= self.1;
        self.0.freed.notify_all();
    }
}

/// One device's queue.
pub(super) struct Supply(Receiver<Arc<Job>>, Option<Instant>);

fn is_over(deadline: Option<Instant>) -> bool {
    system::interrupted() || deadline.is_some_and(|deadline| Instant::now() > deadline)
}

impl Supply {
    /// A queue for each of so many devices, with a job for each case.
    pub fn start(cases: Vec<Case>, devices: usize, settings: &Settings) -> Vec<Supply> {
        let (senders, queues): (Vec<_>, Vec<_>) = (0..devices).map(|_| mpsc::channel()).unzip();
        let (mut preparer, room, deadline) = (Preparer::new(settings), Arc::default(), settings.deadline);
        // Not joined, so that an interrupt need not wait for a large reference.
        thread::spawn(move || {
            for case in cases.iter().take_while(|_| !is_over(deadline)) {
                let needed = memory_needed(case.cost()) as u64;
                let is_solitary = needed > ROOM_BYTES / 2;
                let _lease =
                    Lease::wait_for(&room, if is_solitary { ROOM_BYTES } else { needed.max(ROOM_BYTES / MAX_CASES) });
                let job = Arc::new(Job { prepared: preparer.prepare(case), is_solitary, _lease });
                senders.iter().for_each(|sender| _ = sender.send(Arc::clone(&job)));
            }
        });
        queues.into_iter().map(|queue| Supply(queue, deadline)).collect()
    }

    /// `None` after an interrupt, or the deadline.
    pub fn next(&self) -> Option<Arc<Job>> {
        loop {
            match self.0.recv_timeout(Duration::from_millis(50)) {
                _ if is_over(self.1) => return None,
                Ok(job) => return Some(job),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => panic!("preparing a case failed"),
            }
        }
    }
}
