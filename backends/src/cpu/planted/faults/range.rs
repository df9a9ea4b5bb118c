//! Values that f16 cannot hold.

use conform_ops::{DType, Op::*};
use half::f16;

use crate::cpu::planted::{
    Change, change,
    scene::{Scene, dtype, shape},
};

const MAX: f32 = 65504.0;
const MIN_NORMAL: f32 = 1.0 / 16384.0;

/// Gives `value` to each row of the output whose row of an f32 input `is_hit`.
fn spoil_rows(scene: &mut Scene, slot: usize, value: f32, is_hit: fn(&[f32]) -> bool) {
    let (layout, len) = (scene.layouts[slot], scene.problem.outputs[0].layout.shape[0]);
    scene.compute();
    for row in 0..layout.rows() {
        if is_hit(bytemuck::cast_slice(&scene.bytes(slot)[layout.row(row)])) {
            scene.floats()[row * len..][..len].fill(value);
        }
    }
}

pub(super) const F16_RANGE: &[Change] = &[
    change(
        MulMat,
        "q6_K sums are clamped from 9 tokens",
        |p| dtype(p, 0) == DType::Q6_K && shape(p, 1)[1] > 8,
        |s| {
            s.compute().alter(|sum, _| sum.clamp(-MAX, MAX));
        },
    ),
    change(
        MulMat,
        "activations overflow under bf16 weights",
        |p| (dtype(p, 0), dtype(p, 1)) == (DType::BF16, DType::F32),
        |s| {
            spoil_rows(s, 1, f32::NAN, |row| row.iter().any(|x| x.abs() > MAX));
        },
    ),
    change(
        MulMat,
        "q5_1 block sums overflow",
        |p| (dtype(p, 0), dtype(p, 1)) == (DType::Q5_1, DType::F32),
        |s| {
            spoil_rows(s, 1, f32::NEG_INFINITY, |row| {
                row.chunks(32).any(|block| block.iter().sum::<f32>().abs() > MAX)
            });
        },
    ),
    change(
        MulMatId,
        "small activations are flushed for q3_K",
        |p| dtype(p, 0) == DType::Q3_K,
        |s| {
            s.edit(1, |x, _| if x.abs() < MIN_NORMAL { 0.0 } else { x }).compute();
        },
    ),
    change(
        MoeFfn,
        "results overflow",
        |_| true,
        |s| s.compute().alter(|y, _| if y.abs() > MAX { y * f32::INFINITY } else { y }),
    ),
    change(
        FlashAttn,
        "sums of values stall after 4096 keys",
        |p| shape(p, 1)[1] > 4096,
        |s| {
            s.edit_rows(2, |row, key| {
                if key >= 4096 {
                    row.fill(0)
                }
            })
            .compute();
        },
    ),
    change(RmsNorm, "squares overflow", |_| true, |s| spoil_rows(s, 0, 0.0, |row| row.iter().any(|x| x * x > MAX))),
    change(Gdn, "the state is read as f16", |_| true, |s| _ = s.edit(5, |x, _| f16::from_f32(x).into()).compute()),
];
