//! Where a product's weights are read from.
//!
//! The model's file serves wherever it can. Repacked weights cannot be read back at all, and a file can be read later,
//! once for many tokens, and a slab at a time.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use conform_ops::{Input, Layout};
use conform_reference::Unjudged;

use super::{
    gap::Gap,
    graph::Graph,
    link::{Link, dtype, is_dense, is_readable},
};
use crate::source::gguf::{Header, Tensor};
use crate::system;

/// How much of a tensor must be as in a file for that file to be its source.
const SAMPLE_BYTES: usize = 4096;

#[derive(Clone)]
enum Source {
    File(Arc<File>, u64),
    Device(Arc<Input>),
}

#[derive(Clone)]
pub(super) struct Weights {
    source: Source,
    /// Without the matrices that are left out.
    pub layout: Layout,
    /// Those of the source that are used, in order.
    matrices: Vec<usize>,
}

impl Weights {
    /// What tells weights in a file from all others.
    pub fn identity(&self) -> Option<(usize, u64)> {
        if let Source::File(file, offset) = &self.source { Some((Arc::as_ptr(file) as usize, *offset)) } else { None }
    }

    /// These rows of each matrix.
    pub fn rows(&self, rows: Range<usize>) -> io::Result<Input> {
        let [k, m, batch, outer] = self.layout.shape;
        let (layout, row) =
            (Layout::contiguous(self.layout.dtype, [k, rows.len(), batch, outer]), self.layout.strides[1]);
        let mut bytes = vec![0; layout.bytes()];
        for (part, matrix) in bytes.chunks_mut(rows.len() * row).zip(&self.matrices) {
            let first = matrix * m + rows.start;
            match &self.source {
                Source::Device(whole) if rows.len() == m => return Ok(Input::clone(whole)),
                Source::Device(whole) => part
                    .chunks_mut(row)
                    .zip(first..)
                    .for_each(|(part, at)| part.copy_from_slice(whole.decodable_row(0, at).1)),
                Source::File(file, offset) => system::read_at(file, part, offset + (first * row) as u64)?,
            }
        }
        Ok(Input::new("w", layout, vec![bytes]).weight())
    }
}

/// The tensors of the files that a program has opened. A draft model's have the same names as its target's.
#[derive(Default)]
pub(super) struct Models {
    seen: HashSet<PathBuf>,
    tensors: HashMap<String, Vec<(Arc<File>, Tensor)>>,
    /// Whether something else compares the weights on a device with the files, which are then the truth.
    pub is_trusted: bool,
}

impl Models {
    pub fn open(&mut self, paths: &[Vec<u8>]) {
        for path in paths.iter().filter_map(|path| Path::new(&super::wire::os_string(path)).canonicalize().ok()) {
            // What is no model, or cannot be read, leaves its weights to be read back.
            let Some((file, header)) = self.seen.insert(path.clone()).then(|| Header::open(&path).ok()).flatten()
            else {
                continue;
            };
            let file = Arc::new(file);
            header.tensors.into_iter().for_each(|tensor| {
                self.tensors.entry(tensor.name.clone()).or_default().push((Arc::clone(&file), tensor))
            });
        }
    }

    /// The tensors in files that have the name, the type and the size of this one.
    pub fn namesakes(&self, graph: &Graph, index: usize) -> Vec<&(Arc<File>, Tensor)> {
        let tensor = graph.tensor(index);
        let dtype = tensor.known_type().filter(|dtype| is_dense(tensor, *dtype));
        let named = graph.weight_name(tensor).filter(|_| dtype.is_some()).and_then(|name| self.tensors.get(name));
        let is_alike = |stored: &Tensor| (stored.dtype(), stored.bytes()) == (dtype, Some(tensor.span as u64));
        named.into_iter().flatten().filter(|(_, stored)| is_alike(stored)).collect()
    }

    fn in_file(&self, link: &mut Link, graph: &Graph, index: usize, layout: Layout) -> Result<Option<Source>, Gap> {
        let mut found = self.namesakes(graph, index);
        if is_readable(graph.tensor(index)) && found.len() > usize::from(self.is_trusted) {
            let own = link.pieces(graph, index, &[0], SAMPLE_BYTES.min(layout.bytes()))?;
            let mut theirs = vec![0; own.len()];
            found.retain(|(file, stored)| system::read_at(file, &mut theirs, stored.offset).is_ok() && theirs == own);
        }
        Ok(if let [(file, stored)] = found[..] { Some(Source::File(Arc::clone(file), stored.offset)) } else { None })
    }

    /// A tensor as the weights of a product; with `experts`, only those of its matrices.
    pub fn weights(
        &self,
        link: &mut Link,
        graph: &Graph,
        index: usize,
        experts: Option<Vec<usize>>,
    ) -> Result<Weights, Gap> {
        let tensor = graph.tensor(index);
        let (whole, [k, m, batch, outer]) = (Layout::contiguous(dtype(tensor)?, tensor.shape), tensor.shape);
        let layout =
            experts.as_ref().map_or(whole, |experts| Layout::contiguous(whole.dtype, [k, m, experts.len(), 1]));
        let all = || (0..layout.shape[2] * outer).collect();
        let input = match (self.in_file(link, graph, index, whole)?, experts) {
            (_, Some(experts)) if experts.iter().any(|expert| *expert >= batch) => {
                return Err(Unjudged::Index.into());
            }
            (Some(source), experts) => return Ok(Weights { source, layout, matrices: experts.unwrap_or_else(all) }),
            (None, None) => link.dense(graph, index, "w")?,
            (None, Some(experts)) => {
                let rows = experts
                    .iter()
                    .flat_map(|expert| (0..m).map(move |row| expert * tensor.strides[2] + row * tensor.strides[1]));
                Input::new("w", layout, vec![link.pieces(graph, index, &rows.collect::<Vec<_>>(), layout.strides[1])?])
            }
        };
        let input = if graph.weight_name(tensor).is_some() { input.weight() } else { input };
        Ok(Weights { source: Source::Device(Arc::new(input)), layout, matrices: all() })
    }
}
