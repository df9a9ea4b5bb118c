//! The tap's two ways to conform: one for graphs, and one for notes from any thread.

use std::{
    cell::Cell,
    io::BufReader,
    sync::{LazyLock, Mutex},
};

use crate::{
    system::{self, Stream},
    wire::{self, Event, Wire},
};

pub type Link = BufReader<Stream>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Trace,
    Quiet,
    Watched,
}

pub static MODE: LazyLock<Mode> = LazyLock::new(|| match std::env::var(wire::MODE).as_deref() {
    Ok(wire::QUIET) => Mode::Quiet,
    Ok(wire::WATCHED) => Mode::Watched,
    _ => Mode::Trace,
});

fn connect() -> Option<Stream> {
    system::connect(&std::env::var_os(wire::SOCKET)?).ok()
}

/// Held for the whole of a watched graph, so that contexts on several threads take turns.
pub static LINK: LazyLock<Mutex<Option<Link>>> = LazyLock::new(|| Mutex::new(connect().map(BufReader::new)));

/// Tells `conform diagnose` of something that needs no answer.
pub fn note(event: &Event) {
    static NOTES: LazyLock<Mutex<Option<Stream>>> = LazyLock::new(|| Mutex::new(connect()));
    if *MODE != Mode::Trace
        && let Ok(Some(stream)) = NOTES.lock().as_deref()
    {
        _ = event.send(stream);
    }
}

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// While this lives, the thread's calls are the tap's or the scheduler's and not the program's, so hooks pass them on.
pub struct Inside;

impl Inside {
    /// `None` if the thread is inside already.
    pub fn enter() -> Option<Inside> {
        if IS_INSIDE.replace(true) { None } else { Some(Inside) }
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        IS_INSIDE.set(false);
    }
}
