//! Correct kernels whose arithmetic differs from ours. A finding on one of these is a false alarm.

use conform_ops::{DType, Op::*, Problem};
use half::bf16;

use super::{
    Change, change,
    scene::{Scene, dtype, shape},
};

/// The bits of an f32 that TF32 drops.
const BELOW_TF32: u32 = 0x1FFF;

fn has_f32_activations(problem: &Problem) -> bool {
    dtype(problem, 1) == DType::F32
}

fn has_16_bit_weights(problem: &Problem) -> bool {
    matches!(dtype(problem, 0), DType::F16 | DType::BF16) && has_f32_activations(problem)
}

/// Changes both operands of a product, where they are f32.
fn operands(scene: &mut Scene, new: fn(f32) -> f32) {
    for slot in [0, 1].into_iter().filter(|&slot| dtype(scene.problem, slot) == DType::F32) {
        scene.edit(slot, |value, _| new(value));
    }
    scene.compute();
}

/// Reverses each row of both operands, in whole blocks of weights.
fn reversed(scene: &mut Scene) {
    let len = scene.layouts[0].dtype.block_len();
    for slot in [0, 1] {
        let size = scene.layouts[slot].dtype.row_bytes(len);
        scene.edit_rows(slot, |row, _| {
            row.reverse();
            row.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        });
    }
    scene.compute();
}

/// Sums three parts of k one by one, and then adds those.
fn split_k(scene: &mut Scene) {
    let (share, mut total) = (scene.shape(1)[0].div_ceil(96) * 32, vec![0.0; scene.floats().len()]);
    for part in 0..3 {
        scene.edit(1, |x, [i, ..]| if i / share == part { x } else { 0.0 }).compute().restore(1);
        total.iter_mut().zip(scene.floats()).for_each(|(total, sum)| *total += *sum);
    }
    scene.floats().copy_from_slice(&total);
}

/// Rounds the rows of an f32 input to 8 bits, with a step for each `block`.
fn quantized(scene: &mut Scene, slot: usize, block: usize) {
    scene.edit_rows(slot, |row, _| {
        for values in bytemuck::cast_slice_mut::<u8, f32>(row).chunks_mut(block) {
            let step = values.iter().fold(f32::MIN_POSITIVE, |largest, x| x.abs().max(largest)) / 127.0;
            values.iter_mut().filter(|x| **x != 0.0).for_each(|x| *x = (*x / step).round() * step);
        }
    });
    scene.compute();
}

/// Takes the keys last first.
fn backwards(scene: &mut Scene) {
    let kv = scene.shape(1)[1];
    for slot in [1, 2] {
        let (layout, original) = (scene.layouts[slot], scene.bytes(slot).to_vec());
        for row in 0..layout.rows() {
            let mirrored = row - row % kv + (kv - 1 - row % kv);
            scene.bytes(slot)[layout.row(row)].copy_from_slice(&original[layout.row(mirrored)]);
        }
    }
    if scene.problem.input("mask").is_some() {
        scene.edit_rows(scene.slot("mask"), |row, _| bytemuck::cast_slice_mut::<u8, u16>(row).reverse());
    }
    scene.compute();
}

pub(super) const VARIANTS: &[Change] = &[
    change(MulMat, "sums in reverse order", |_| true, reversed),
    change(MulMatId, "sums in reverse order", |_| true, reversed),
    change(MulMat, "split-k", |p| p.inputs.len() == 2 && shape(p, 1)[0] > 32, split_k),
    change(MulMat, "operands rounded to TF32", has_f32_activations, |s| {
        operands(s, |x| f32::from_bits((x.to_bits() + BELOW_TF32.div_ceil(2)) & !BELOW_TF32));
    }),
    change(MulMat, "operands truncated to TF32", has_f32_activations, |s| {
        operands(s, |x| f32::from_bits(x.to_bits() & !BELOW_TF32));
    }),
    change(MulMat, "activations rounded to bf16", has_16_bit_weights, |s| operands(s, |x| bf16::from_f32(x).into())),
    change(MulMat, "8-bit activations for 16-bit weights", has_16_bit_weights, |s| quantized(s, 1, 32)),
    change(
        MulMat,
        "8-bit activations in blocks of 256",
        |p| dtype(p, 0).block_len() == 256 && has_f32_activations(p),
        |s| {
            quantized(s, 1, 256);
        },
    ),
    change(FlashAttn, "keys in reverse order", |_| true, backwards),
    change(FlashAttn, "8-bit queries for quantized keys", |p| dtype(p, 1).is_quantized(), |s| quantized(s, 0, 32)),
    change(
        FlashAttn,
        "queries rounded to bf16",
        |_| true,
        |s| _ = s.edit(0, |q, _| bf16::from_f32(q).into()).compute(),
    ),
    change(
        SoftMax,
        "subnormals flushed to zero",
        |_| true,
        |s| {
            s.compute().alter(|x, _| if x.is_subnormal() { 0.0 } else { x });
        },
    ),
    change(
        Rope,
        "subnormals of f16 flushed to zero",
        |p| dtype(p, 0) == DType::F16,
        |s| {
            s.compute().alter(|x, _| if x.abs() < 1.0 / 16384.0 { 0.0 } else { x });
        },
    ),
    // Gates are negative, so this moves each decay one way.
    change(Gdn, "an exp that is two ulps low", |_| true, |s| _ = s.edit(3, |g, _| g - f32::EPSILON).compute()),
    change(
        L2Norm,
        "sums in reverse order",
        |_| true,
        |s| {
            let len = s.shape(0)[0];
            s.edit_rows(0, |row, _| bytemuck::cast_slice_mut::<u8, f32>(row).reverse());
            s.compute().floats().chunks_mut(len).for_each(<[f32]>::reverse);
        },
    ),
];
