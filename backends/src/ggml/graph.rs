//! Hands a [`Graph`] to a build: through the table's constructors, or raw if it is that build's own recorded node.

use conform_ops::{
    Problem,
    graph::{Graph, Node, Origin},
};

use super::{
    api::Tensor,
    constructor,
    context::{Context, Unary},
};
use crate::Refusal;

/// Makes a node as the build's own code would.
fn constructed(
    context: &Context,
    graph: &Graph,
    index: usize,
    node: &Node,
    made: &[Tensor],
) -> Result<Tensor, Refusal> {
    let layout = graph.tensors[index].layout;
    let mut sources: Vec<Option<Tensor>> =
        node.sources.iter().map(|source| source.map(|source| made[source])).collect();
    let mut tensor = constructor::call(context, node, layout, &sources)?;
    // `clamp` once always worked in place, and an input must not change.
    if let Some(Some(first)) = sources.first_mut()
        && node.target.is_none()
        && context.owner(tensor) == context.owner(*first)
    {
        *first = context.unary(Unary::Cont, *first)?;
        tensor = constructor::call(context, node, layout, &sources)?;
    }
    if !context.is_like(tensor, layout)? {
        return Err(Refusal::Skipped(format!("unknown ABI: {} has another result in this build", node.op)));
    }
    Ok(tensor)
}

/// Sets a recorded node's op, parameters, sources and strides on a new tensor.
fn raw(
    context: &Context,
    graph: &Graph,
    index: usize,
    (node, op): (&Node, i32),
    made: &[Tensor],
) -> Result<Tensor, Refusal> {
    let layout = graph.tensors[index].layout;
    let tensor = match node.target {
        Some(target) => context.strided(made[target], layout, layout.offset)?,
        None => context.tensor(layout.dtype, layout.shape)?,
    };
    let source = move |slot: usize| match node.sources.get(slot) {
        Some(Some(source)) => made.get(*source).copied().unwrap_or(tensor),
        _ => std::ptr::null_mut(),
    };
    // SAFETY: the tensor lives in this context, and the node is one that this very build made.
    unsafe {
        (*tensor).op = op;
        (*tensor).op_params = node.params.0;
        (*tensor).sources = std::array::from_fn(source);
        (*tensor).strides = layout.strides;
    }
    Ok(tensor)
}

/// Adds a problem's graph to a context that holds its inputs, and gives the result.
pub(super) fn build(context: &mut Context, problem: &Problem, graph: &Graph) -> Result<Tensor, Refusal> {
    let since = problem.case.since();
    let is_newer = since != [0; 3] && context.build.is_older_than(since);
    if is_newer && graph.nodes().all(|(_, node)| node.raw.is_none()) {
        return Err(Refusal::Unsupported("this build is older than this form of the op".to_owned()));
    }
    let mut made: Vec<Tensor> = Vec::new();
    for (index, tensor) in graph.tensors.iter().enumerate() {
        let layout = tensor.layout;
        made.push(match &tensor.origin {
            Origin::Input(slot) => context.inputs[*slot],
            Origin::Destination(slot) => {
                context.seed = Some(*slot);
                context.laid_out(layout)?.1
            }
            Origin::View(of) => context.strided(made[*of], layout, layout.offset - graph.tensors[*of].layout.offset)?,
            Origin::Node(node) => match node.raw {
                Some(op) => raw(context, graph, index, (node, op), &made)?,
                None => constructed(context, graph, index, node, &made)?,
            },
        });
        // Backends fuse only what comes in the order that they expect.
        if matches!(tensor.origin, Origin::View(_) | Origin::Node(_)) || !layout.is_contiguous() {
            context.schedule(made[index]);
        }
    }
    if let Some(original) = problem.case.original() {
        context.name(made[graph.result], &original.name);
    }
    Ok(made[graph.result])
}
