//! One of the runs that a diagnosis makes of the user's command.
//!
//! The first is undisturbed. Every later one repeats its input and its requests, and is made to choose its tokens, whatever
//! the sampler and the seed. So all compute the same thing, and their results can be compared row by row.

mod history;
mod input;
mod recording;
mod requests;
mod serve;
mod supervise;

use std::{
    ffi::OsString,
    io,
    ops::Range,
    path::Path,
    time::{Duration, Instant},
};

pub(crate) use recording::{End, Program, Recording};
pub(crate) use supervise::run;

use super::{graph::Graph, link::Link, wire};

/// A command with the variables that it gets besides ours.
#[derive(Debug, Clone, Default)]
pub(crate) struct Invocation {
    pub words: Vec<OsString>,
    /// One without a value is unset.
    pub variables: Vec<(String, Option<String>)>,
}

impl Invocation {
    /// Has a rerun find no file at this path, as the program spells it.
    pub fn hide(&mut self, path: String) {
        self.variables.push((wire::HIDDEN.to_owned(), Some(path)));
    }
}

/// A graph that is about to be computed, and its place in the run.
pub(crate) struct Stop<'a> {
    pub(super) link: &'a mut Link,
    pub(super) graph: Graph,
    /// Its number in the run.
    pub(super) number: usize,
    /// Which of the command's processes it is of.
    pub(super) process: usize,
    /// How many tokens came before its own.
    pub(super) first_token: usize,
    pub(super) tokens: usize,
    /// Of each token, if the model has positions.
    pub(super) positions: Vec<i32>,
    /// Graphs that share it have the same ops, types and shapes.
    pub(super) form: u64,
    /// How many rows of results came before it, and how many of those were far from the first run's.
    pub(super) rows: usize,
    pub(super) far_rows: usize,
}

/// Bytes of a graph's result that reached the program otherwise than they are on their device. They have been mended.
pub(crate) struct Download {
    pub(super) tensor: String,
    pub(super) buffer: String,
    pub(super) bytes: Range<usize>,
    pub(super) span: usize,
    pub(super) graph: usize,
}

/// Whether a pass has seen all that it needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Next {
    Continue,
    Stop,
}

/// What is done at each graph of a pass.
pub(crate) trait Observer: Send {
    /// A graph that this does not compute is computed as usual.
    fn observe(&mut self, stop: &mut Stop) -> io::Result<Next>;

    fn misdelivered(&mut self, _download: Download) {}
}

/// Which run this is.
pub(crate) enum Role<'a> {
    /// The user's own, with their terminal.
    First {
        keeps_stdout: bool,
        /// Called when the program begins to wait for requests.
        on_listening: &'a (dyn Fn() + Sync),
    },
    Repeat {
        first: &'a Recording,
        /// It is ended when it has come as far as this one.
        horizon: &'a Recording,
        deadline: Instant,
        /// For what it prints.
        log: &'a Path,
        on_progress: &'a (dyn Fn(usize) + Sync),
    },
}

pub(crate) struct Pass<'a> {
    pub invocation: &'a Invocation,
    pub role: Role<'a>,
    /// With none, no graph is stopped and no device is waited for.
    pub observer: Option<&'a mut dyn Observer>,
    /// A program that shows no sign of life for this long hangs.
    pub patience: Duration,
}
