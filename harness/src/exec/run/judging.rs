//! Judges an answer on another core, while its device goes on with the next cases.

use std::{
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc,
        mpsc::{self, Receiver},
    },
    thread,
};

use conform_backends::{Answer, Target};
use conform_reference::Judgement;

use super::{Ready, supply::Job};
use crate::exec::contract;

/// A smaller answer is judged in less time than another thread takes to wake.
const SHARED_BYTES: usize = 8 << 10;

pub(super) struct Judging {
    receiver: Receiver<thread::Result<Option<Judgement>>>,
    received: Option<thread::Result<Option<Judgement>>>,
}

impl Judging {
    /// `None` if the answer is better judged where it is.
    pub fn start(target: &Target, job: &Arc<Job>, answer: &Arc<Answer>) -> Option<Judging> {
        let Ok(Ready::Whole(prepared)) = &job.prepared else { return None };
        if answer.outputs.iter().all(|bytes| bytes.len() < SHARED_BYTES) || rayon::current_num_threads() == 1 {
            return None;
        }
        let (job, answer, unpromised) =
            (Arc::clone(job), Arc::clone(answer), contract::unpromised(target, &prepared.case));
        let (sender, receiver) = mpsc::channel();
        rayon::spawn_fifo(move || {
            let Ok(Ready::Whole(prepared)) = &job.prepared else { unreachable!("it was whole above") };
            let judged = panic::catch_unwind(AssertUnwindSafe(|| prepared.judge_but_for(unpromised, &answer.outputs)));
            _ = sender.send(judged);
        });
        Some(Judging { receiver, received: None })
    }

    pub fn is_over(&mut self) -> bool {
        self.received = self.received.take().or_else(|| self.receiver.try_recv().ok());
        self.received.is_some()
    }

    /// As [`Prepared::judge`](super::Prepared::judge).
    pub fn wait(self) -> Option<Judgement> {
        let judged = self.received.unwrap_or_else(|| self.receiver.recv().expect("it always sends"));
        judged.unwrap_or_else(|bug| panic::resume_unwind(bug))
    }
}
