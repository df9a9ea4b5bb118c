//! Makes a case's inputs and its reference, if the machine has room for them.

use conform_ops::{Case, Cost};
use conform_reference::Reference;

use crate::{
    system,
    worker::{Encoder, Frame},
};

const GIB: f64 = (1u64 << 30) as f64;

pub(super) struct Prepared {
    /// The problem, encoded for workers.
    pub problem: Frame,
    pub reference: Reference,
    /// The size that each output of an answer must have.
    pub output_bytes: Vec<usize>,
}

/// Tensors exist as generated, encoded, received and placed. Each reference value has five f64 sums, twice while
/// they are gathered, and when judged an allowance and a decoded answer.
fn memory_needed(cost: Cost) -> f64 {
    5.0 * cost.bytes + 96.0 * cost.values
}

/// The error is why the case must be skipped.
pub(super) fn prepare(case: &Case, seed: u64, encoder: &mut Encoder) -> Result<Prepared, String> {
    let needed = memory_needed(case.cost());
    if needed > GIB / 8.0 {
        let available = system::available_memory() as f64;
        if needed > available {
            return Err(format!("it needs {:.1} GiB of memory and {:.1} GiB is free", needed / GIB, available / GIB));
        }
    }
    let mut problem = case.generate(seed);
    problem.encode_foreign(|dtype, row_len, values| {
        encoder
            .encode(dtype, row_len, values)
            .map_err(|reason| format!("the library could not encode {dtype}: {reason}"))
    })?;
    let output_bytes = problem.outputs.iter().map(|output| output.layout.bytes() * problem.rounds()).collect();
    Ok(Prepared { reference: Reference::new(&problem), problem: Frame::of(&problem), output_bytes })
}
