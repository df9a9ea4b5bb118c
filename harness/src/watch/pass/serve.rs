//! Answers one connection of the tap, and records what it tells.

use std::{
    io,
    sync::{Mutex, MutexGuard},
    time::Instant,
};

use conform_reference::unwatched::Sketch;

use super::{Download, Next, Observer, Recording, Stop};
use crate::watch::{
    graph::Graph,
    link::Link,
    wire::{self, Batch, Event, Order},
};

/// A run so far.
pub(super) struct State {
    pub recording: Recording,
    pub last_event: Instant,
    /// The graphs that the program has not yet got control back from.
    pub computing: usize,
    /// The rows that are far from the first run's.
    pub far_rows: usize,
    /// Whether the observer has seen enough.
    pub is_done: bool,
}

pub(super) struct Server<'a> {
    pub state: Mutex<State>,
    pub observer: Option<Mutex<&'a mut dyn Observer>>,
    /// The run whose tokens are chosen again.
    pub first: Option<&'a Recording>,
}

impl Server<'_> {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    fn observe(
        &self,
        link: &mut Link,
        listing: wire::Graph,
        [process, number]: [usize; 2],
        batch: &Batch,
    ) -> io::Result<()> {
        let state = self.state();
        let mut stop = Stop {
            link,
            graph: Graph::new(listing, number as u64),
            number,
            process,
            first_token: state.recording.graphs[number].tokens.start,
            tokens: batch.tokens.len(),
            positions: batch.positions.iter().take(batch.tokens.len()).copied().collect(),
            form: batch.form,
            rows: state.recording.rows.len(),
            far_rows: state.far_rows,
        };
        let observer = self.observer.as_ref().filter(|_| !state.is_done && !batch.is_divided);
        drop(state);
        let next = observer.map(|observer| observer.lock().expect("no holder panics").observe(&mut stop));
        if next.transpose()? == Some(Next::Continue) {
            return link.order(&Order::Resume {});
        }
        // The program waits where it is until it is ended.
        self.state().is_done = true;
        Ok(())
    }

    /// Records a row, and gives the order that makes the program go on as in the first run.
    fn output(&self, graph: usize, place: [usize; 2], is_logits: bool, bytes: Vec<u8>) -> Option<Order> {
        let values: Vec<f32> = bytes.as_chunks().0.iter().map(|bytes| f32::from_ne_bytes(*bytes)).collect();
        let (sketch, mut state) = (Sketch::of(&values, is_logits), self.state());
        if place[0] == 0 {
            state.recording.clock(graph);
        }
        let row = state.recording.add_row(graph, place, sketch);
        let Some(first) = self.first else {
            state.recording.keep_last_row(bytes);
            return None;
        };
        let earlier = first.counterpart(row)?;
        state.far_rows += usize::from(earlier.sketch.is_far_from(&row.sketch));
        earlier.repetition()
    }

    /// Returns when the process is gone.
    pub fn serve(&self, mut link: Link, process: usize) -> io::Result<()> {
        // The run's number for each of this process's graphs, and the latest one's batch.
        let (mut numbers, mut latest) = (Vec::new(), None);
        loop {
            let event = link.event()?;
            let mut state = self.state();
            state.last_event = Instant::now();
            match event {
                Event::Introduced { process } => _ = state.recording.program.get_or_insert(process.into()),
                Event::Opened { path } => state.recording.models.push(wire::os_string(&path.0).into()),
                Event::Listening { address } => _ = state.recording.traffic.address.get_or_insert(address),
                Event::Received { connection, bytes } => state.recording.traffic.received(connection, &bytes.0),
                Event::Sent { connection, len } => state.recording.traffic.sent(connection, len),
                Event::Picked { graph, row, token } => {
                    numbers.get(graph).into_iter().for_each(|&number| state.recording.pick(number, row, token));
                }
                Event::Began { batch } => {
                    state.computing += 1;
                    numbers.push(state.recording.begin(&batch));
                    latest = Some(batch);
                }
                Event::Ended { status } => {
                    state.computing = state.computing.saturating_sub(1);
                    // Status 1 is the program's own wish to stop.
                    state.recording.has_failed_graph |= status < 0;
                    numbers.last().into_iter().for_each(|&number| state.recording.clock(number));
                }
                Event::Misdelivered { tensor, buffer, bytes: [start, end], span } => {
                    drop(state);
                    let download = Download {
                        tensor,
                        buffer,
                        bytes: start..end,
                        span,
                        graph: numbers.last().copied().unwrap_or(0),
                    };
                    if let Some(observer) = &self.observer {
                        observer.lock().expect("no holder panics").misdelivered(download);
                    }
                }
                Event::Start { graph } => {
                    drop(state);
                    let (number, batch) = numbers.last().zip(latest.as_ref()).ok_or(io::ErrorKind::InvalidData)?;
                    self.observe(&mut link, graph, [process, *number], batch)?;
                }
                Event::Output { graph, row, rows, is_logits, values } => {
                    drop(state);
                    let number = *numbers.get(graph).ok_or(io::ErrorKind::InvalidData)?;
                    let order = self.output(number, [row, rows], is_logits, values.0);
                    link.order(&order.unwrap_or(Order::Resume {}))?;
                }
                Event::Before { .. } | Event::After { .. } | Event::Done { .. } => {
                    return Err(io::ErrorKind::InvalidData.into());
                }
            }
        }
    }
}
