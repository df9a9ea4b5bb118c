//! What the fork computes as ggml does. Its CPU backend declines almost nothing, and aborts on what it lacks, so it cannot be asked.

use conform_ops::{DType, Key, Op, Problem, Value};

use crate::Refusal;

/// Its own types that are plain rows of blocks. The others have a header in each row, or interleave rows.
pub(in crate::ggml) const OWN_TYPES: [&str; 6] = ["q6_0", "iq2_k", "iq3_k", "iq4_k", "iq5_k", "iq6_k"];
/// The id of the last of those.
pub(in crate::ggml) const LAST_OWN_TYPE: u16 = 141;

/// The types of a cache that every build's attention takes.
const CACHE_TYPES: [&str; 3] = ["f16", "q8_0", "q6_0"];

/// From so many rows of activations on, it may first convert quantized weights to 8 bits.
const CONVERTS_FROM: usize = 32;

fn of_product(problem: &Problem) -> Option<&'static str> {
    let [weights, x] = [0, 1].map(|slot| problem.inputs[slot].layout);
    let is_exact = problem.case.get("data") == Some(&Value::Choice("exact".to_owned()));
    if !weights.shape[0].is_multiple_of(32) {
        Some("its products need rows that are a multiple of 32")
    } else if problem.case.op() == Op::MulMatId && !x.is_contiguous() {
        Some("its experts take no view of activations")
    } else if weights.dtype.is_quantized() && x.shape[1..].iter().product::<usize>() >= CONVERTS_FROM {
        Some("it converts weights to 8 bits for large batches, which no precision class allows for")
    } else {
        (is_exact && weights.dtype.block_len() == 32)
            .then_some("it keeps the scales of activations in bf16, so no data is exact")
    }
}

/// Why the fork is not held to ggml's meaning of a problem, if it is not.
fn difference(problem: &Problem) -> Option<&'static str> {
    let types = problem.case.types();
    match problem.case.op() {
        Op::MulMat | Op::MulMatId => of_product(problem),
        Op::FlashAttn => {
            let [d, kv, ..] = problem.inputs[1].layout.shape;
            let is_usual = [64, 128, 256].contains(&d) && kv.is_multiple_of(256);
            let is_known = |key: &Key| ["kv_heads", "prec", "view_q", "view_kv", "threads"].contains(&key.name());
            let is_compiled = types.iter().all(|dtype| CACHE_TYPES.contains(&dtype.name()));
            (!(is_usual && is_compiled && problem.case.options().all(is_known)))
                .then_some("its attention takes fewer forms")
        }
        Op::SetRows => types.contains(&DType::Q4_0).then_some("its q4_0 quantizer fits its scales"),
        Op::Glu => (types != [DType::F32]).then_some("its gated units are for f32"),
        Op::RmsNorm | Op::L2Norm | Op::SoftMax | Op::Rope | Op::GetRows | Op::Copy => None,
        _ => Some("this op is not known to have the same arguments and meaning there"),
    }
}

/// Refuses a problem on which the fork could be accused for being a fork.
pub(in crate::ggml) fn check(problem: &Problem) -> Result<(), Refusal> {
    difference(problem)
        .map_or(Ok(()), |how| Err(Refusal::Unsupported(format!("ik_llama.cpp differs from ggml: {how}"))))
}
