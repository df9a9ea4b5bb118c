//! The sources and parameters that conform knows of each op.
//!
//! ggml and its forks extend ops in place: a product gains scales as further sources, attention a bias, rope a flag.
//! Judging such a node as if it had none would accuse a correct kernel, so it is not judged.

use conform_ops::elementwise;

use super::{link::Gap, wire::Tensor};

/// ggml's precisions, which an op's parameters name as the least that it may use.
const PREC_DEFAULT: i32 = 0;
pub(super) const PREC_F32: i32 = 10;
const PREC_BF16: i32 = 15;
const PREC_F16: i32 = 20;
const PREC_Q8: i32 = 30;
const PREC_Q4: i32 = 40;

/// How many sources an op may have, and the parameters that it may set. `op` is ggml's name in small letters.
fn signature(op: &str) -> Option<(usize, &'static [usize])> {
    Some(match op {
        "mul_mat" => (2, &[0, 1, 3]),
        "mul_mat_id" => (3, &[0, 3]),
        // The last is a bound on the keys that the mask shows, which changes no result.
        "flash_attn_ext" => (5, &[0, 1, 2, 3, 4]),
        "soft_max" => (3, &[0, 1]),
        "gated_delta_net" => (6, &[0]),
        "ssm_scan" => (7, &[0]),
        "rope" => (3, &[1, 2, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14]),
        "swiglu_oai" => (2, &[0, 1, 2, 3]),
        _ if op.contains("glu") => (2, &[0, 1]),
        "set_rows" | "add_id" => (3, &[]),
        "ssm_conv" | "get_rows" | "cpy" | "add" | "sub" | "mul" | "div" => (2, &[]),
        "concat" => (2, &[0]),
        "scale" | "clamp" => (1, &[0, 1]),
        "cont" | "dup" | "repeat" | "sqr" | "sqrt" | "log" | "sin" | "cos" => (1, &[]),
        "sum_rows" | "mean" | "cumsum" | "top_k" => (1, &[]),
        // A norm has its epsilon there, `argsort` its order, and a unary op its own number.
        "rms_norm" | "l2_norm" => (1, &[0]),
        _ if elementwise::KINDS.contains(&op) => (1, &[0]),
        _ => return None,
    })
}

/// Whether a parameter that picks among named values has one that the contract covers.
fn is_known_value(op: &str, index: usize, value: i32, has_fp4_weights: bool) -> bool {
    match (op, index) {
        ("mul_mat" | "mul_mat_id", 0) | ("flash_attn_ext", 3) => [PREC_DEFAULT, PREC_F32, PREC_F16].contains(&value),
        // A hint that the weights are a Hadamard matrix, which they then are.
        ("mul_mat", 1) => value <= 1,
        ("mul_mat" | "mul_mat_id", 3) => {
            [PREC_DEFAULT, PREC_F32, PREC_BF16, PREC_F16, PREC_Q8].contains(&value)
                || (value == PREC_Q4 && has_fp4_weights)
        }
        _ => true,
    }
}

/// `first` is the node's first source.
pub(super) fn check(node: &Tensor, first: Option<&Tensor>) -> Result<(), Gap> {
    let op = node.op.to_lowercase();
    let (sources, parameters) = signature(&op).ok_or("conform has no reference for this op")?;
    if let Some(slot) = (sources..node.sources.len()).find(|&slot| node.sources[slot] != usize::MAX) {
        return Err(Gap::Reason(format!("it has a source that conform does not know, in slot {slot}")));
    }
    let has_fp4_weights = first.and_then(Tensor::known_type).is_some_and(|dtype| dtype.is_fp4());
    let is_known = |index: usize, value: i32| {
        value == 0 || (parameters.contains(&index) && is_known_value(&op, index, value, has_fp4_weights))
    };
    match node.params.iter().enumerate().find(|&(index, &value)| !is_known(index, value)) {
        Some((index, _)) => Err(Gap::Reason(format!("it has a parameter that conform does not know, number {index}"))),
        None => Ok(()),
    }
}
