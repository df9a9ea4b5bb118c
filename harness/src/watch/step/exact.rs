//! Runs a product again where it is, on activations that no shortcut rounds.
//!
//! A model's activations have outliers, which make 8-bit rounding coarse enough to hide an error of a few percent. Each token
//! here has a few values of one magnitude, as in the suites' exact cases.

use conform_ops::DType;
use conform_reports::Verdict;

use super::{
    node::{Judged, Node},
    sample::{Axes, Tokens},
};
use crate::watch::{gap::Gap, link::is_dense};

const TERMS: usize = 8;
const JUDGED_TOKENS: usize = 4;
/// Of a larger product, this many rows of weights are judged at each end.
const JUDGED_ROWS: usize = 48;

fn activations(len: usize, rows: usize, amplitude: f32) -> Vec<u8> {
    let mut values = vec![0.0f32; len * rows];
    for (row, values) in values.chunks_mut(len).enumerate() {
        for term in 0..TERMS {
            let sign = if (row + term * term / 3).is_multiple_of(2) { 1.0 } else { -1.0 };
            values[(37 * row + term * len / TERMS + term) % len] = sign * amplitude;
        }
    }
    values.into_iter().flat_map(f32::to_le_bytes).collect()
}

/// The whole node on exact data, if it is wrong there. Its own input and answer are put back.
pub(super) fn try_product(node: &mut Node, axes: &Axes) -> Result<Option<Judged>, Gap> {
    let (index, own) = (node.site.index, node.graph.tensor(node.site.index).clone());
    let (weights, x) = (node.graph.tensor(own.sources[0]), node.graph.tensor(own.sources[1]).clone());
    if node.site.node.weight.is_none() || x.known_type() != Some(DType::F32) || !is_dense(&x, DType::F32) || x.is_weight
    {
        return Ok(None);
    }
    // FP4 formats keep a block's largest value if it is 6 times a power of two.
    let amplitude = if weights.known_type().is_some_and(DType::is_fp4) { 1.5 } else { 1.0 };
    let (input, answer) = (node.link.span(node.graph, own.sources[1])?, node.link.span(node.graph, index)?);
    node.link.write(own.sources[1], 0, &activations(x.shape[0], x.rows(), amplitude))?;

    let mut judge = || {
        if !node.link.repeat(index)? {
            return Ok(None);
        }
        let ends = [0..JUDGED_ROWS, own.shape[0].saturating_sub(JUDGED_ROWS)..own.shape[0]];
        let rows = (own.shape[0] > 2 * JUDGED_ROWS).then_some(&ends[..]);
        if node.judge(Some((axes, Tokens::spread(JUDGED_TOKENS, axes.tokens))), rows)?.result.verdict != Verdict::Fail {
            return Ok(None);
        }
        Ok(Some(node.judge(None, None)?).filter(|whole| whole.result.verdict == Verdict::Fail))
    };
    let wrong = judge();
    node.link.write(own.sources[1], 0, &input)?;
    node.link.write(index, 0, &answer)?;
    wrong
}
