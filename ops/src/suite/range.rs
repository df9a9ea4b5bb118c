//! The range of f16: operands, sums, block sums and scales that are too large or too small for it.
//!
//! Each product case strains one of those and leaves the others in range where it can, so that its cause is plain.

use super::cycle;
use crate::{DType, Keys, Op, keys};

fn product_keys(types: &[DType], rest: &Keys) -> Vec<Keys> {
    // Results of about 65,000 from operands of a few hundred.
    let large_sums = &keys![k = 1024, mag = 6, mag_w = 7];
    // Blocks of 32 activations that add up to 131,000, and results of a few thousand.
    let large_blocks = &keys![k = 256, mag = 12, mag_w = -3, data = "positive"];
    let large_activations = &keys![k = 256, mag = 20];
    let small_activations = &keys![k = 256, mag = -20];
    // Terms of one sign: a sum that outgrows f16, and one that outgrows its terms. Then tiny weights.
    let of_floats = [
        keys![k = 1024, mag = 10, data = "positive"],
        keys![k = 16384, data = "positive"],
        keys![k = 256, mag = 10, mag_w = -16],
    ];
    let mut keys = Vec::new();
    for (turn, dtype) in types.iter().enumerate() {
        // Backends have one arithmetic for few tokens and another for many.
        let (few, many) = (cycle(&[1, 1, 4], turn), cycle(&[9, 33], turn));
        let mut own = vec![(few, large_sums), (many, large_sums), (few, large_blocks), (many, large_blocks)];
        own.extend([(cycle(&[few, many], turn), large_activations), (cycle(&[many, few], turn), small_activations)]);
        if !dtype.is_quantized() {
            own.extend(of_floats.iter().flat_map(|keys| [(few, keys), (many, keys)]));
        }
        keys.extend(own.into_iter().map(|(n, keys)| keys![r#type = dtype, m = 16, n, ..keys, ..rest]));
    }
    keys
}

pub(super) fn keys(op: Op) -> Vec<Keys> {
    let each = |shapes: &[Keys], magnitudes: &[i64]| -> Vec<Keys> {
        shapes.iter().flat_map(|shape| magnitudes.iter().map(move |mag| keys![..shape, mag])).collect()
    };
    match op {
        Op::MulMat => {
            let precise = product_keys(&[DType::F16, DType::Q8_0], &keys![prec = "f32"]);
            [product_keys(&DType::WEIGHTS, &keys![]), precise].concat()
        }
        Op::MulMatId => {
            let types = [DType::F16, DType::Q8_0, DType::Q4_1, DType::Q3_K, DType::Q4_K, DType::MXFP4];
            product_keys(&types, &keys![experts = 2, used = 2])
        }
        Op::MoeFfn => each(
            &[
                keys![r#type = DType::F16, n = 1, k = 64, ff = 32],
                keys![r#type = DType::F16, n = 33, k = 64, ff = 32],
                keys![r#type = DType::Q8_0, n = 33, k = 64, ff = 32],
            ],
            &[-12, 10],
        ),
        Op::FlashAttn => {
            let quantized = [
                keys![type_k = DType::Q8_0, type_v = DType::Q8_0, d = 64, heads = 2, n = 1, kv = 512],
                keys![type_k = DType::Q8_0, type_v = DType::Q8_0, d = 64, heads = 2, n = 33, kv = 512],
            ];
            let mut keys = each(&quantized.map(|shape| keys![..shape, data = "flat"]), &[10]);
            keys.extend(each(
                &[
                    keys![d = 64, heads = 2, n = 1],
                    keys![d = 64, heads = 2, n = 33],
                    keys![d = 64, heads = 32, kv = 512, data = "flat"],
                ],
                &[-14, 14],
            ));
            keys
        }
        Op::Gdn => each(&[keys![d = 32, heads = 2, n = 1], keys![d = 32, heads = 2, n = 65]], &[-20, 20]),
        // Past 128 tokens the contract allows f16, and the judge has no model of its range there.
        Op::SsmScan => each(
            &[
                keys![mamba = 2, heads = 1, n = 1],
                keys![mamba = 2, heads = 1, n = 65],
                keys![mamba = 1, d = 16, heads = 128, n = 9],
            ],
            &[-20, 20],
        ),
        Op::RmsNorm | Op::L2Norm => {
            each(&[keys![d = 128, n = 3, eps = 1e-12], keys![d = 2048, n = 3, eps = 1e-12]], &[-20, 9, 20])
        }
        Op::SoftMax => each(&[keys![n = 3, kv = 257], keys![n = 3, kv = 2048, mask = "causal"]], &[-20, 4]),
        // The others have no arithmetic to put out of range, or `spread` and `outliers` data already does.
        _ => Vec::new(),
    }
}
