//! The range of f16: operands, sums, block sums and scales that are too large or too small for it.
//!
//! Each product case strains one of those and leaves the others in range where it can, so that its cause is plain.

use super::cycle;
use crate::{DType, Op};

/// Results of about 65,000 from operands of a few hundred.
const LARGE_SUMS: &str = "k=1024,mag=6,mag_w=7";
/// Blocks of 32 activations that add up to 131,000, and results of a few thousand.
const LARGE_BLOCKS: &str = "k=256,mag=12,mag_w=-3,data=positive";
const LARGE_ACTIVATIONS: &str = "k=256,mag=20";
const SMALL_ACTIVATIONS: &str = "k=256,mag=-20";

fn product_keys(types: &[DType], rest: &str) -> Vec<String> {
    let mut keys = Vec::new();
    for (turn, dtype) in types.iter().enumerate() {
        // Backends have one arithmetic for few tokens and another for many.
        let (few, many) = (cycle(&[1, 1, 4], turn), cycle(&[9, 33], turn));
        let mut own = vec![(few, LARGE_SUMS), (many, LARGE_SUMS), (few, LARGE_BLOCKS), (many, LARGE_BLOCKS)];
        own.extend([(cycle(&[few, many], turn), LARGE_ACTIVATIONS), (cycle(&[many, few], turn), SMALL_ACTIVATIONS)]);
        if !dtype.is_quantized() {
            // Terms of one sign: a sum that outgrows f16, and one that outgrows its terms. Then tiny weights.
            let floats = ["k=1024,mag=10,data=positive", "k=16384,data=positive", "k=256,mag=10,mag_w=-16"];
            own.extend(floats.into_iter().flat_map(|keys| [(few, keys), (many, keys)]));
        }
        keys.extend(own.into_iter().map(|(n, keys)| format!("type={dtype},m=16,n={n},{keys}{rest}")));
    }
    keys
}

pub(super) fn keys(op: Op) -> Vec<String> {
    let each = |shapes: &[&str], magnitudes: &[i64]| -> Vec<String> {
        shapes.iter().flat_map(|shape| magnitudes.iter().map(move |mag| format!("{shape},mag={mag}"))).collect()
    };
    match op {
        Op::MulMat => {
            let precise = product_keys(&[DType::F16, DType::Q8_0], ",prec=f32");
            [product_keys(&DType::WEIGHTS, ""), precise].concat()
        }
        Op::MulMatId => {
            let types = [DType::F16, DType::Q8_0, DType::Q4_1, DType::Q3_K, DType::Q4_K, DType::MXFP4];
            product_keys(&types, ",experts=2,used=2")
        }
        Op::MoeFfn => {
            each(&["type=f16,n=1,k=64,ff=32", "type=f16,n=33,k=64,ff=32", "type=q8_0,n=33,k=64,ff=32"], &[-12, 10])
        }
        Op::FlashAttn => {
            let quantized =
                ["type_k=q8_0,type_v=q8_0,d=64,heads=2,n=1,kv=512", "type_k=q8_0,type_v=q8_0,d=64,heads=2,n=33,kv=512"];
            let mut keys =
                each(&quantized.map(|shape| format!("{shape},data=flat")).each_ref().map(String::as_str), &[10]);
            keys.extend(each(&["d=64,heads=2,n=1", "d=64,heads=2,n=33", "d=64,heads=32,kv=512,data=flat"], &[-14, 14]));
            keys
        }
        Op::Gdn => each(&["d=32,heads=2,n=1", "d=32,heads=2,n=65"], &[-20, 20]),
        // Past 128 tokens the contract allows f16, and the judge has no model of its range there.
        Op::SsmScan => each(&["mamba=2,heads=1,n=1", "mamba=2,heads=1,n=65", "mamba=1,d=16,heads=128,n=9"], &[-20, 20]),
        Op::RmsNorm | Op::L2Norm => each(&["d=128,n=3,eps=1e-12", "d=2048,n=3,eps=1e-12"], &[-20, 9, 20]),
        Op::SoftMax => each(&["n=3,kv=257", "n=3,kv=2048,mask=causal"], &[-20, 4]),
        // These have no arithmetic to put out of range, or `spread` and `outliers` data already does.
        Op::SsmConv | Op::MoeRoute | Op::Rope | Op::Glu | Op::GetRows | Op::SetRows | Op::Copy | Op::Elementwise => {
            Vec::new()
        }
    }
}
