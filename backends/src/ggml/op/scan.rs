//! What `gdn` and `ssm_scan` share: a scan in parts, each starting from the state that the last one left.

use std::ops::Range;

use conform_ops::Problem;

use super::{Binary, Context, Outputs, Refusal, Tensor, Unary};

/// A copy of some tokens of a tensor whose tokens are in dimension `axis`.
pub(super) fn tokens(graph: &Context, tensor: Tensor, axis: usize, tokens: &Range<usize>) -> Result<Tensor, Refusal> {
    let (mut shape, strides) = (graph.shape(tensor), graph.strides(tensor));
    shape[axis] = tokens.len();
    graph.unary(Unary::Cont, graph.view(tensor, shape, strides, tokens.start * strides[axis - 1])?)
}

/// Chains the parts of a scan whose output is `[width, tokens, seqs]` and then a state of `state_len` values.
/// `scan` gets a part's tokens and, for all but the first, the state as a vector.
pub(super) fn in_parts(
    graph: &Context,
    problem: &Problem,
    [width, seqs, state_len]: [usize; 3],
    parts: &[Range<usize>],
    scan: impl Fn(&Range<usize>, Option<Tensor>) -> Result<Tensor, Refusal>,
) -> Outputs {
    let (layout, n) = (problem.outputs[0].layout, parts[parts.len() - 1].end);
    let whole = graph.tensor(layout.dtype, layout.shape)?;
    let outputs = |tensor, tokens: usize, of: usize, first: usize| {
        graph.view(tensor, [width, tokens, seqs, 1], [1, of, of * seqs].map(|rows| 4 * width * rows), 4 * width * first)
    };
    let state =
        |tensor, tokens: usize| graph.view(tensor, [state_len, 1, 1, 1], [4 * state_len; 3], 4 * width * tokens * seqs);
    let mut carried = None;
    for part in parts {
        let result = scan(part, carried)?;
        let (from, to) = (outputs(result, part.len(), part.len(), 0)?, outputs(whole, part.len(), n, part.start)?);
        graph.schedule(graph.binary(Binary::Copy, from, to)?);
        carried = Some(graph.unary(Unary::Cont, state(result, part.len())?)?);
    }
    Ok(vec![graph.binary(Binary::Copy, carried.expect("a scan has a part"), state(whole, n)?)?])
}
