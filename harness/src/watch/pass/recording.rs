//! What a run computed, in brief, and how two runs compare.

use std::{
    collections::HashMap,
    ffi::OsString,
    ops::Range,
    path::PathBuf,
    time::{Duration, Instant},
};

use conform_reference::unwatched::{Distances, Sketch};

use super::{
    history::{History, Key, extended},
    requests::Traffic,
};
use crate::watch::wire::{Batch, Bytes, Order, Process, os_string};

/// A row that is this long has a value for each token of a vocabulary.
const LEAST_VOCABULARY: usize = 16_384;
const MAX_KEPT_BYTES: usize = 256 << 20;

/// How a run ended.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum End {
    /// With exit code 0, on the user's Ctrl-C, or when it had come far enough.
    #[default]
    Well,
    /// In a way that a kernel can cause: the cause in a word, and a sentence.
    Crashed(&'static str, String),
    Failed(String),
    Hung,
    OutOfTime,
}

/// The process that computed the first graph. A script may have started it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Program {
    pub words: Vec<OsString>,
    /// Those of llama.cpp and ggml.
    pub variables: HashMap<String, String>,
    pub libraries: Vec<PathBuf>,
    /// The path of libggml.
    pub library: PathBuf,
    pub version: String,
}

impl From<Process> for Program {
    fn from(process: Process) -> Program {
        let words = process.arguments.strip_suffix(&[0]).unwrap_or_default().split(|byte| *byte == 0);
        let environment = String::from_utf8_lossy(&process.environment);
        let variables = environment.split('\0').filter(|one| one.starts_with("LLAMA_") || one.starts_with("GGML_"));
        let pairs = variables.filter_map(|one| one.split_once('='));
        Program {
            words: words.map(os_string).collect(),
            variables: pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            libraries: process.libraries.into_iter().map(PathBuf::from).collect(),
            library: os_string(&process.library).into(),
            version: process.version,
        }
    }
}

/// One graph.
pub(crate) struct Computed {
    /// Counted over the whole run.
    pub tokens: Range<usize>,
    pub form: u64,
    pub last_position: Option<i32>,
    /// Until the program had its results.
    pub time: Duration,
    start: Instant,
    keys: Vec<Key>,
    outputs: Vec<i32>,
    /// Of the last token before it.
    earlier: Key,
}

/// One row of a result: a token's logits, or an embedding.
pub(crate) struct Row {
    pub graph: usize,
    /// In that graph's result.
    place: usize,
    pub sketch: Sketch,
    /// With a count, since a prompt may come twice.
    key: (Key, usize),
    /// The token that the program went on with.
    chosen: Option<i32>,
    /// All of it, for a sampler that one chosen token would not steer.
    values: Option<Vec<u8>>,
}

#[derive(Default)]
pub(crate) struct Recording {
    pub program: Option<Program>,
    /// The GGUF files that it opened.
    pub models: Vec<PathBuf>,
    pub graphs: Vec<Computed>,
    pub rows: Vec<Row>,
    pub end: End,
    /// Whether a backend said that it could not compute a graph.
    pub has_failed_graph: bool,
    /// Whether `-sm tensor` divides its nodes among devices. Those cannot be watched.
    pub is_divided: bool,
    /// From its start to its end.
    pub time: Duration,
    pub(super) traffic: Traffic,
    /// What it was given on its standard input.
    pub(super) input: Vec<u8>,
    history: History,
    kept_bytes: usize,
    /// The rows of each key.
    places: HashMap<Key, Vec<usize>>,
}

/// The rows that two runs both have.
pub(crate) struct Comparison {
    pub distances: Distances,
    /// For each, its graph in the first of the two runs.
    pub graphs: Vec<usize>,
    /// How many rows of that run the other lacks.
    pub missing: usize,
}

impl Recording {
    /// Of a run that never started.
    pub fn with_end(end: End) -> Recording {
        Recording { end, ..Recording::default() }
    }

    pub fn is_finite(&self) -> bool {
        self.rows.iter().all(|row| row.sketch.is_finite())
    }

    pub fn tokens(&self) -> usize {
        self.graphs.last().map_or(0, |graph| graph.tokens.end)
    }

    /// How long its graphs took.
    pub fn computing_time(&self) -> Duration {
        self.graphs.iter().map(|graph| graph.time).sum()
    }

    /// Whether a device's fault can be why it did not get to its end.
    pub fn has_broken_down(&self) -> bool {
        self.has_failed_graph || matches!(self.end, End::Crashed(..) | End::Hung)
    }

    /// How many requests it was sent that can be sent again. `None` unless it is a server.
    pub fn requests(&self) -> Option<usize> {
        self.traffic.address.as_ref().map(|_| self.traffic.requests().len())
    }

    /// Adds a graph, and gives its number.
    pub(super) fn begin(&mut self, batch: &Batch) -> usize {
        let (earlier, first) = (self.history.last(), self.tokens());
        let named = self.history.add(batch);
        self.is_divided |= batch.is_divided;
        for (key, token) in named.choices {
            let row = self.places.get(&key).and_then(|rows| rows.last());
            row.into_iter().for_each(|&row| self.rows[row].chosen = Some(token));
        }
        self.graphs.push(Computed {
            tokens: first..first + batch.tokens.len(),
            form: batch.form,
            last_position: batch.positions.iter().take(batch.tokens.len()).max().copied(),
            time: Duration::ZERO,
            start: Instant::now(),
            keys: named.keys,
            outputs: batch.outputs.clone(),
            earlier,
        });
        self.graphs.len() - 1
    }

    /// Notes that a graph has been at work until now.
    pub(super) fn clock(&mut self, graph: usize) {
        self.graphs[graph].time = self.graphs[graph].start.elapsed();
    }

    /// Adds one of the `rows` rows of a graph's result.
    pub(super) fn add_row(&mut self, graph: usize, [row, rows]: [usize; 2], sketch: Sketch) -> &Row {
        let Computed { keys, outputs, earlier, .. } = &self.graphs[graph];
        let token =
            if outputs.len() == rows { Some(outputs[row] as usize) } else { (keys.len() + row).checked_sub(rows) };
        let own = token.and_then(|token| keys.get(token).copied());
        let key = match own {
            Some(key) if sketch.is_logits() => key,
            _ => extended(own.unwrap_or(extended(*earlier, row as u64)), sketch.row_len() as u64),
        };
        let places = self.places.entry(key).or_default();
        self.rows.push(Row { graph, place: row, sketch, key: (key, places.len()), chosen: None, values: None });
        places.push(self.rows.len() - 1);
        &self.rows[self.rows.len() - 1]
    }

    /// Keeps the values of the latest row, if they are logits of another program's than llama.cpp. whisper.cpp's search
    /// goes by their sums.
    pub(super) fn keep_last_row(&mut self, bytes: Vec<u8>) {
        let is_wanted = |row: &&mut Row| !row.sketch.is_logits() && row.sketch.row_len() >= LEAST_VOCABULARY;
        if let Some(row) = self.rows.last_mut().filter(is_wanted).filter(|_| self.kept_bytes < MAX_KEPT_BYTES) {
            self.kept_bytes += bytes.len();
            row.values = Some(bytes);
        }
    }

    /// Notes a sampler's pick. What a later graph computes overrules it.
    pub(super) fn pick(&mut self, graph: usize, place: usize, token: i32) {
        let row = self.rows.iter_mut().rfind(|row| (row.graph, row.place) == (graph, place) && row.sketch.is_logits());
        if let Some(row) = row.filter(|row| row.chosen.is_none()) {
            row.chosen = Some(token);
            self.history.pick(row.key.0, token);
        }
    }

    /// This run's row for the same token and history.
    pub(super) fn counterpart(&self, row: &Row) -> Option<&Row> {
        let (key, count) = row.key;
        Some(&self.rows[*self.places.get(&key)?.get(count)?])
    }

    pub fn compare(&self, other: &Recording) -> Comparison {
        let pairs: Vec<(&Row, &Row)> =
            self.rows.iter().filter_map(|row| Some((row, other.counterpart(row)?))).collect();
        Comparison {
            distances: pairs.iter().map(|(own, other)| (&own.sketch, &other.sketch)).collect(),
            graphs: pairs.iter().map(|(own, _)| own.graph).collect(),
            missing: self.rows.len() - pairs.len(),
        }
    }
}

impl Row {
    /// What has a rerun go on from this row as this run did. A pick that was not seen was most likely the best.
    pub(super) fn repetition(&self) -> Option<Order> {
        let token = self.chosen.map_or(self.sketch.best(), |token| token as usize);
        let whole = self.values.clone().map(|values| Order::Replace { values: Bytes(values) });
        whole.or(self.sketch.is_logits().then_some(Order::Choose { token }))
    }
}
