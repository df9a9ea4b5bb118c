//! Error and headroom by layer and token, for the page's plots.

use std::ops::Range;

use conform_reference::F16_MAX;
use conform_reports::Profile;

const MAX_COLUMNS: usize = 96;
const MAX_LAYERS: usize = 256;

/// The largest error and the largest magnitude.
type Cell = [Option<f64>; 2];

pub(super) struct Grid {
    tokens_per_column: usize,
    columns: usize,
    layers: Vec<Vec<Cell>>,
}

impl Grid {
    pub fn new(tokens: usize) -> Grid {
        let tokens_per_column = tokens.div_ceil(MAX_COLUMNS).max(1);
        Grid { tokens_per_column, columns: tokens.div_ceil(tokens_per_column).max(1), layers: Vec::new() }
    }

    fn raise(&mut self, layer: Option<u64>, tokens: Range<usize>, field: usize, value: f64) {
        let Some(layer) = layer.map(|layer| layer as usize).filter(|layer| *layer < MAX_LAYERS) else { return };
        self.layers.resize(self.layers.len().max(layer + 1), vec![[None; 2]; self.columns]);
        let columns = tokens.start / self.tokens_per_column..tokens.end.div_ceil(self.tokens_per_column);
        for cell in self.layers[layer].iter_mut().take(columns.end).skip(columns.start) {
            cell[field] = Some(cell[field].unwrap_or(0.0).max(value));
        }
    }

    pub fn error(&mut self, layer: Option<u64>, tokens: Range<usize>, error: f64) {
        self.raise(layer, tokens, 0, if error.is_nan() { f64::INFINITY } else { error });
    }

    pub fn peak(&mut self, layer: Option<u64>, tokens: Range<usize>, peak: f64) {
        self.raise(layer, tokens, 1, peak);
    }

    pub fn profile(&self) -> Option<Profile> {
        let field = |field: usize, shown: fn(f64) -> f64| {
            let cell = |cell: &Cell| cell[field].map(|value| shown(value).min(f32::MAX.into()) as f32);
            self.layers.iter().map(|cells| cells.iter().map(cell).collect()).collect()
        };
        (!self.layers.is_empty()).then(|| Profile {
            tokens_per_column: self.tokens_per_column,
            error: field(0, |error| error),
            headroom: field(1, |peak| F16_MAX / peak),
        })
    }
}
