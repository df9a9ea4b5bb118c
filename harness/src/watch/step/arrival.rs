//! Did the data arrive? Compares weights with the model's file, and the scheduler's copies with their originals.

use std::{io, iter, ops::Range};

use conform_reference::decode;

use super::{
    fault::{Damage, Fault, Holds, difference, include, shifted},
    shadow::{Shadow, WEIGHT_PAGE},
};
use crate::system;
use crate::watch::{
    Site, digest,
    gap::unless_lost,
    graph::Graph,
    link::{Link, is_readable},
    weights::Models,
};

/// What is mended is written in pieces of this size, since a transfer that fails is often a large one.
const PIECE: usize = 16 << 10;

/// Writes bytes to a tensor, and says whether they are then there. A write that is one late arrives with the next.
fn put(link: &mut Link, index: usize, offset: usize, bytes: &[u8]) -> io::Result<bool> {
    for piece in [PIECE, PIECE, 256] {
        (offset..)
            .step_by(piece)
            .zip(bytes.chunks(piece))
            .try_for_each(|(offset, part)| link.write(index, offset, part))?;
        if link.bytes(index, offset..offset + bytes.len())? == bytes {
            return Ok(true);
        }
    }
    Ok(false)
}

/// One page of a weight in each file that has such a weight.
fn in_files(models: &Models, graph: &Graph, index: usize, bytes: &Range<usize>) -> Vec<Vec<u8>> {
    let read = |(file, stored): &&(std::sync::Arc<std::fs::File>, crate::source::gguf::Tensor)| {
        let mut page = vec![0; bytes.len()];
        system::read_at(file, &mut page, stored.offset + bytes.start as u64).ok().map(|()| page)
    };
    models.namesakes(graph, index).iter().filter_map(read).collect()
}

/// Checks the pages of a weight that `wanted` picks by their number, and mends them from the file. One that was never
/// right did not arrive, and one that was has changed.
pub(super) fn check_weight(
    link: &mut Link,
    graph: &Graph,
    (shadow, models): (&mut Shadow, &Models),
    index: usize,
    wanted: impl Fn(usize) -> bool,
) -> io::Result<Option<Fault>> {
    let (pages, mut wrong) = (shadow.pages(graph, index), None);
    let (mut was_right, mut is_mended) = (false, true);
    for page in (0..pages.hashes.len()).filter(|page| wanted(*page)) {
        let bytes = pages.bytes(page..page + 1);
        let hash = link.digest(index, bytes.clone(), WEIGHT_PAGE, 0)?[0].hash;
        let known = pages.hashes[page].replace(hash);
        if known == Some(hash) {
            continue;
        }
        let stored = in_files(models, graph, index, &bytes);
        if known.is_none() && (stored.is_empty() || stored.iter().any(|right| digest::hash(right) == hash)) {
            continue;
        }
        was_right |= known.is_some();
        let found = link.bytes(index, bytes.clone())?;
        // Of a model and its draft, the one that is nearer is this one.
        let Some(right) = stored.iter().min_by_key(|right| right.iter().zip(&found).filter(|(a, b)| a != b).count())
        else {
            include(&mut wrong, bytes);
            is_mended = false;
            continue;
        };
        include(&mut wrong, shifted(difference(right, &found).unwrap_or(0..bytes.len()), bytes.start));
        is_mended &= put(link, index, bytes.start, right)?;
        pages.hashes[page] = Some(link.digest(index, bytes, WEIGHT_PAGE, 0)?[0].hash);
    }
    let number = graph.computing.first().map_or(0, |site| site.node.graph as usize);
    let damage = wrong.map(|bytes| Damage { is_mended, ..Damage::to(graph.tensor(index), bytes, number) });
    Ok(damage.map(if was_right { Fault::Memory } else { Fault::Transfer }))
}

/// The bytes of a copy that its reader needs. Of experts in the host's memory, only those in use are sent.
fn needed(link: &mut Link, graph: &Graph, reader: &Site, copy: usize) -> io::Result<Vec<Range<usize>>> {
    let (node, tensor) = (graph.tensor(reader.index), graph.tensor(copy));
    if node.op != "MUL_MAT_ID" || node.sources[0] != copy {
        return Ok(Vec::from_iter(iter::once(0..tensor.span)));
    }
    let Ok(ids) = unless_lost(link.dense(graph, node.sources[2], "ids"))? else { return Ok(Vec::new()) };
    let mut used: Vec<usize> = decode(ids.layout.dtype, ids.bytes(0)).into_iter().map(|id| id as usize).collect();
    used.sort_unstable();
    used.dedup();
    used.retain(|expert| *expert < tensor.shape[2]);
    Ok(used.into_iter().map(|expert| shifted(0..tensor.strides[2], expert * tensor.strides[2])).collect())
}

/// The pages in which two tensors differ.
fn unequal(link: &mut Link, [copy, original]: [usize; 2], ranges: &[Range<usize>]) -> io::Result<Vec<Range<usize>>> {
    let mut pages = Vec::new();
    for range in ranges {
        let (own, theirs) =
            (link.digest(copy, range.clone(), WEIGHT_PAGE, 0)?, link.digest(original, range.clone(), WEIGHT_PAGE, 0)?);
        let starts = range.clone().step_by(WEIGHT_PAGE).zip(own.iter().zip(&theirs));
        let differing = starts.filter(|(_, (own, theirs))| own.hash != theirs.hash);
        pages.extend(differing.map(|(start, _)| start..range.end.min(start + WEIGHT_PAGE)));
    }
    Ok(pages)
}

/// Compares a copy that a node is the first to read with the tensors that it can be of, and mends it.
pub(super) fn check_copy(
    link: &mut Link,
    graph: &Graph,
    reader: &Site,
    copy: usize,
    originals: &[usize],
) -> io::Result<Option<Damage>> {
    let is_comparable =
        |index: &usize| is_readable(graph.tensor(*index)) && graph.tensor(*index).span == graph.tensor(copy).span;
    if graph.tensor(copy).span == 0 || !originals.iter().chain([&copy]).all(is_comparable) {
        return Ok(None);
    }
    let (ranges, mut nearest) = (needed(link, graph, reader, copy)?, None::<(usize, Vec<Range<usize>>)>);
    for &original in originals {
        let pages = unequal(link, [copy, original], &ranges)?;
        if nearest.as_ref().is_none_or(|(_, fewest)| pages.len() <= fewest.len()) {
            nearest = Some((original, pages));
        }
    }
    let Some((original, pages)) = nearest else { return Ok(None) };
    let (mut wrong, mut is_mended) = (None, true);
    for page in pages {
        let right = link.bytes(original, page.clone())?;
        let changed = difference(&right, &link.bytes(copy, page.clone())?).unwrap_or(0..page.len());
        include(&mut wrong, shifted(changed, page.start));
        is_mended &= put(link, copy, page.start, &right)?;
    }
    let (original, copy) = (graph.tensor(original), graph.tensor(copy));
    Ok(wrong.map(|bytes| Damage {
        holds: Holds::of(graph.tensor(original.owner)),
        buffer: copy.buffer.clone(),
        origin: Some(original.buffer.clone()),
        reader: Some(Box::new(reader.clone())),
        is_mended,
        ..Damage::to(original, bytes, reader.node.graph as usize)
    }))
}
