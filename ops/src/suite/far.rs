//! Each operand in turn as a view whose last row begins past 2^31 elements, in the ops that run as one slab.

use super::Suite;
use crate::{Case, Op, View, keys, operand::Operand, slabs::fits_one_slab};

const FAR: usize = 1 << 31;
/// So many values are as aligned as any device asks.
const ALIGNED: usize = 256;

/// The case with gaps after an operand's rows or, if ggml takes none there, after its matrices.
fn with_far(case: &Case, operand: &Operand) -> Option<Case> {
    let (dtype, [len, rows, matrices, outer]) = (operand.shape.dtype(case), operand.shape.sizes(case));
    // With few strides the gap after the last one would be much of the tensor.
    let stride = |count: usize| (count > 4).then(|| FAR.div_ceil(count - 1).next_multiple_of(ALIGNED));
    let after_rows = stride(rows * matrices * outer).map(|stride| [stride / dtype.block_len(), 0, 0]);
    let after_matrices = stride(matrices * outer).map(|stride| [0, stride.div_ceil(len), 0]);
    let own_key = format!("view_{}", operand.name);
    let key = case.op().key(&own_key).ok().map(|key| key.name()).or(operand.view_key)?;
    let views = after_rows.into_iter().chain(after_matrices).map(View::with_gaps);
    let mut allowed = views.filter(|view| operand.freedom.allows(&view.to_string()));
    allowed.find_map(|view| case.varied(&keys![].with(key, view)).ok().filter(fits_one_slab))
}

pub(super) fn cases(op: Op) -> Vec<Case> {
    let is_usual = |case: &Case| case.cost().work < 2e6 && case.options().all(|key| key.role().is_extent());
    let mut usual: Vec<Case> = Suite::Standard.cases_at(4, op, &[]);
    usual.sort_by_key(|case| !is_usual(case));
    let far = |operand: &Operand| {
        let mut having = usual.iter().filter(|case| case.cost().work < 2e6 && (operand.is_present)(case));
        having.find_map(|case| with_far(case, operand))
    };
    op.spec()
        .operands
        .iter()
        .filter(|operand| operand.fill.is_some() && operand.magnitudes.is_some())
        .filter_map(far)
        .collect()
}
