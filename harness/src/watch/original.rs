//! Describes a node exactly as its build has it, for a bundle to replay it there.

use conform_ops::{
    Layout,
    graph::{Content, Original, Owner, Params, Place},
};

use super::{graph::Graph, wire::Tensor};
use crate::source::bundle::MAX_BYTES;

/// Of larger memory, such as a KV cache, only what comes before the end of the node's views is kept.
const WHOLE_BYTES: usize = 64 << 20;

/// What a capture took of one source: the input that stands for it, if any, and how.
pub(super) type Taken = (Option<usize>, Content);

/// The memory that some sources lie in.
fn owner(graph: &Graph, index: usize, views: &[&Tensor]) -> Option<Owner> {
    let tensor = graph.tensor(index);
    let (dtype, end) = (tensor.known_type()?, views.iter().map(|view| view.offset + view.span).max()?);
    let shape = match Layout::contiguous(dtype, tensor.shape) {
        whole if whole.bytes() == end || (end..=WHOLE_BYTES).contains(&whole.bytes()) => tensor.shape,
        _ => [end.div_ceil(dtype.block_bytes()) * dtype.block_len(), 1, 1, 1],
    };
    let is_weight = graph.weight_name(tensor).is_some();
    let is_of_one_type = views.iter().all(|view| view.dtype == tensor.dtype);
    is_of_one_type.then(|| Owner { name: tensor.name.clone(), layout: Layout::contiguous(dtype, shape), is_weight })
}

/// `taken` has an entry for each of the node's first sources, and `written` says what the capture's output holds.
/// `None` if the real tensors are too large to be made again.
pub(super) fn describe(graph: &Graph, index: usize, taken: &[Taken], written: Content) -> Option<Original> {
    let node = graph.tensor(index);
    let sources = || {
        (0..node.sources.len()).filter(|&slot| node.sources[slot] != index).filter_map(|slot| graph.source(node, slot))
    };
    let mut indices: Vec<usize> = sources().map(|source| source.owner).collect();
    indices.sort_unstable();
    indices.dedup();
    let views_of = |owner: usize| sources().chain([node]).filter(|view| view.owner == owner).collect::<Vec<_>>();
    let owners: Vec<Owner> =
        indices.iter().map(|&index| owner(graph, index, &views_of(index))).collect::<Option<_>>()?;
    let place = |tensor: &Tensor, within: &Tensor, (input, content): Taken| {
        let owner = indices.iter().position(|index| *index == within.owner);
        let layout = match owner {
            Some(owner) => Layout { offset: within.offset, parent: owners[owner].layout.shape, ..tensor.layout()? },
            None => tensor.layout()?,
        };
        Some(Place { owner, layout, input, content })
    };

    // The allocator gives a node the memory of a source that nothing reads later.
    let is_reused =
        |source: &&Tensor| (source.address, &source.buffer, source.span) == (node.address, &node.buffer, node.span);
    let memory =
        sources().filter(|source| node.owner == index && source.dtype == node.dtype).find(is_reused).unwrap_or(node);
    let mut places = Vec::new();
    for slot in 0..node.sources.iter().rposition(|source| *source != usize::MAX).map_or(0, |last| last + 1) {
        let taken = taken.get(slot).cloned().unwrap_or((None, Content::Nothing));
        places.push(match graph.source(node, slot) {
            Some(source) => Some(place(source, source, taken)?),
            None => None,
        });
    }
    let result = place(node, memory, (None, written))?;
    let build = Original::build_name(&graph.listing.version, &graph.listing.commit);
    let is_small = owners.iter().map(|owner| owner.layout.bytes()).sum::<usize>() <= MAX_BYTES;
    let op = (node.op.clone(), node.op_number);
    is_small.then_some(Original {
        build,
        name: node.name.clone(),
        op,
        params: Params(node.params),
        owners,
        sources: places,
        result,
    })
}
