//! Prepares cases ahead of the devices, as far as memory allows. One set of inputs and one reference serve them all.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Condvar, Mutex,
        atomic::Ordering,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use conform_ops::Case;

use super::{Preparer, Ready, Settings, Unprepared, prepare::memory_needed};
use crate::system;

/// What the cases that are ready or running may take together. One that needs more, or half on several devices, is alone.
const ROOM_BYTES: u64 = 2 << 30;
/// How far producers may be ahead of the slowest device. Long runs of cases cost more to prepare than to run, or less.
const MAX_CASES: u64 = 512;
/// Cases that are prepared at once. Large ones share their work out besides.
const MAX_PRODUCERS: usize = 32;
/// From so many cases on, what is prepared ahead takes far more memory than a faster allocator does.
const LONG_PLAN: usize = 512;

struct Room {
    free: Mutex<u64>,
    freed: Condvar,
}

/// A case that is ready, or the reason to skip it.
pub(super) struct Job {
    pub prepared: Result<Ready, Unprepared>,
    /// Whether devices must take turns, for want of memory.
    pub is_solitary: bool,
    /// Declared last, so that the memory is free when the room is.
    _lease: Lease,
}

struct Lease(Arc<Room>, u64);

impl Lease {
    fn wait_for(room: &Arc<Room>, bytes: u64) -> Lease {
        let free = room.free.lock().expect("no holder panics");
        *room.freed.wait_while(free, |free| *free < bytes).expect("no holder panics") -= bytes;
        Lease(Arc::clone(room), bytes)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        *self.0.free.lock().expect("no holder panics") += self.1;
        self.0.freed.notify_all();
    }
}

/// A job that is being prepared, and its producer's end of that.
type Promise = Receiver<Arc<Job>>;
type Keeper = Sender<Arc<Job>>;

/// Hands cases to producers in their order, each with its room and its place in every queue.
struct Dispatcher {
    /// Each with the queues that get it.
    cases: std::vec::IntoIter<(Case, Vec<usize>)>,
    queues: Vec<Sender<Promise>>,
    room: Arc<Room>,
    room_bytes: u64,
}

impl Dispatcher {
    fn next(&mut self) -> Option<(Case, bool, Lease, Vec<Keeper>)> {
        let (case, takers) = self.cases.next()?;
        let needed = memory_needed(&case) as u64;
        let is_solitary = needed.saturating_mul(takers.len().min(2) as u64) > self.room_bytes;
        let bytes = if is_solitary { self.room_bytes } else { needed.max(self.room_bytes / MAX_CASES) };
        let promise = |queue: usize| {
            let (sender, promise) = mpsc::channel();
            _ = self.queues[queue].send(promise);
            sender
        };
        Some((case, is_solitary, Lease::wait_for(&self.room, bytes), takers.into_iter().map(promise).collect()))
    }
}

/// The queue of one device, or of one of a processor's workers.
pub(super) struct Supply {
    queue: Receiver<Promise>,
    promise: Option<Promise>,
    /// The next jobs, which have been looked at and not taken.
    ready: VecDeque<Arc<Job>>,
    deadline: Option<Instant>,
}

fn is_over(deadline: Option<Instant>) -> bool {
    system::interrupted() || deadline.is_some_and(|deadline| Instant::now() > deadline)
}

impl Supply {
    /// So many queues. Each case comes with the numbers of those that get its job.
    pub fn start(cases: Vec<(Case, Vec<usize>)>, count: usize, settings: &Settings) -> Vec<Supply> {
        if cases.len() >= LONG_PLAN && settings.memory.is_none() {
            system::FAVOURS_SPEED.store(true, Ordering::Relaxed);
        }
        let (queues, receivers): (Vec<_>, Vec<_>) = (0..count).map(|_| mpsc::channel()).unzip();
        let devices = cases.iter().map(|(_, takers)| takers.len()).max().unwrap_or(1);
        // Each device has its own copies of a case's tensors and answer.
        let room_bytes = settings.room().map_or(ROOM_BYTES, |room| ROOM_BYTES.min(room / devices as u64));
        let room = Arc::new(Room { free: Mutex::new(room_bytes), freed: Condvar::new() });
        let dispatcher = Arc::new(Mutex::new(Dispatcher { cases: cases.into_iter(), queues, room, room_bytes }));
        for _ in 0..rayon::current_num_threads().min(MAX_PRODUCERS) {
            let (mut preparer, dispatcher, deadline) =
                (Preparer::new(settings), Arc::clone(&dispatcher), settings.deadline);
            let next = move || dispatcher.lock().ok()?.next().filter(|_| !is_over(deadline));
            // Not joined, so that an interrupt need not wait for a large reference.
            thread::spawn(move || {
                system::give_way();
                while let Some((case, is_solitary, _lease, promises)) = next() {
                    let job = Arc::new(Job { prepared: preparer.prepare(&case), is_solitary, _lease });
                    promises.iter().for_each(|promise| _ = promise.send(Arc::clone(&job)));
                }
            });
        }
        receivers
            .into_iter()
            .map(|queue| Supply { queue, promise: None, ready: VecDeque::new(), deadline: settings.deadline })
            .collect()
    }

    fn wait(&mut self, time: Duration) -> Result<Arc<Job>, RecvTimeoutError> {
        let promise = self.promise.take().map_or_else(|| self.queue.recv_timeout(time), Ok)?;
        promise.recv_timeout(time).inspect_err(|_| self.promise = Some(promise))
    }

    /// The job that [`Supply::next`] will give after so many others, if it is ready.
    pub fn peek(&mut self, others: usize) -> Option<Arc<Job>> {
        while self.ready.len() <= others {
            let job = self.wait(Duration::ZERO).ok()?;
            self.ready.push_back(job);
        }
        Some(Arc::clone(&self.ready[others])).filter(|_| !is_over(self.deadline))
    }

    /// `None` after an interrupt, or the deadline.
    pub fn next(&mut self) -> Option<Arc<Job>> {
        loop {
            match self.ready.pop_front().map_or_else(|| self.wait(Duration::from_millis(50)), Ok) {
                _ if is_over(self.deadline) => return None,
                Ok(job) => return Some(job),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => panic!("preparing a case failed"),
            }
        }
    }
}
