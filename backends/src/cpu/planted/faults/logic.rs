//! Kernels that compute the wrong thing.

use conform_ops::{
    DType,
    Op::*,
    Problem,
    copy::{self, Path},
    glu::{self, Kind},
    rope,
};

use crate::cpu::planted::{
    Change, change,
    scene::{Scene, dtype, shape},
};

/// Whether `ratio` of one input's heads share each of another's several. Both count them in this dimension.
fn has_ratio(problem: &Problem, [many, few]: [usize; 2], dimension: usize, ratio: usize) -> bool {
    shape(problem, few)[dimension] > 1 && shape(problem, many)[dimension] == ratio * shape(problem, few)[dimension]
}

/// Has every head read the first that an input has in a dimension.
fn first_head(scene: &mut Scene, slot: usize, dimension: usize) {
    scene.layouts[slot].strides[dimension] = 0;
    scene.compute();
}

pub(super) const HEADS: &[Change] = &[
    change(
        FlashAttn,
        "at a ratio of 6, one head reads its neighbour's keys",
        |p| has_ratio(p, [0, 1], 2, 6),
        |s| {
            let mut right = s.compute().floats().to_vec().into_iter();
            first_head(s, 1, 2);
            s.alter(|wrong, [_, head, ..]| right.next().filter(|_| head != 6).unwrap_or(wrong));
        },
    ),
    change(Gdn, "at a ratio of 12, all heads read one key", |p| has_ratio(p, [2, 1], 1, 12), |s| first_head(s, 1, 1)),
    change(SsmScan, "at a ratio of 3, groups are ignored", |p| has_ratio(p, [1, 4], 1, 3), |s| first_head(s, 4, 1)),
    change(
        MulMat,
        "a broadcast of 6 reads one matrix",
        |p| shape(p, 1)[2] == 6 * shape(p, 0)[2] && shape(p, 0)[3] > 1,
        |s| first_head(s, 0, 3),
    ),
];

pub(super) const TIES: &[Change] = &[
    change(
        MoeRoute,
        "of two experts that tie, one is taken twice",
        |p| p.outputs[0].layout.shape[0] > 1,
        |s| {
            let used = s.problem.outputs[0].layout.shape[0];
            let weights: Vec<f32> = bytemuck::pod_collect_to_vec(s.compute().output(1));
            let ids: &mut [i32] = bytemuck::cast_slice_mut(s.output(0));
            for (ids, weights) in ids.chunks_mut(used).zip(weights.chunks(used)) {
                ids[1] = ids[usize::from(weights[0] != weights[1])];
            }
        },
    ),
    change(
        MulMatId,
        "an expert takes at most 512 tokens",
        |p| shape(p, 1)[2] > 512,
        |s| {
            let (ids, mut taken) = (s.layouts[2], vec![0; s.shape(0)[2]]);
            let bytes = s.bytes(2).to_vec();
            s.compute().alter(|sum, [row, place, token, _]| {
                let expert = bytemuck::pod_read_unaligned::<u32>(&bytes[ids.row(token)][4 * place..][..4]) as usize;
                taken[expert] += usize::from(row == 0);
                if taken[expert] > 512 { 0.0 } else { sum }
            });
        },
    ),
    change(
        MulMatId,
        "expert ids have 8 bits",
        |p| shape(p, 0)[2] > 256,
        |s| _ = s.edit_ints(2, |id| id & 0xFF).compute(),
    ),
];

pub(super) const FORMULAS: &[Change] = &[
    change(
        MulMat,
        "q2_K has a gain of 1.0001",
        |p| dtype(p, 0) == DType::Q2_K,
        |s| s.compute().alter(|sum, _| sum * 1.0001),
    ),
    change(
        FlashAttn,
        "a fully masked query gives NaN",
        |p| p.input("mask").is_some() && dtype(p, 2) == DType::F16,
        |s| {
            let (mask, d_v, heads) = (s.layouts[3], s.shape(2)[0], s.shape(0)[2]);
            s.compute();
            for query in 0..mask.rows() {
                if s.bytes(3)[mask.row(query)].chunks(2).all(|bits| bits == [0x00, 0xFC]) {
                    s.floats()[query * heads * d_v..][..heads * d_v].fill(f32::NAN);
                }
            }
        },
    ),
    change(
        FlashAttn,
        "sinks are ignored from 9 tokens",
        |p| p.input("sinks").is_some() && shape(p, 0)[1] > 8,
        |s| {
            s.edit(s.slot("sinks"), |_, _| -1e30).compute();
        },
    ),
    change(SoftMax, "logits are held within 300", |_| true, |s| _ = s.edit(0, |x, _| x.clamp(-300.0, 300.0)).compute()),
    change(
        Gdn,
        "decays under 2^-10 are taken for none",
        |_| true,
        |s| _ = s.edit(3, |g, _| if g > -1e-3 { 0.0 } else { g }).compute(),
    ),
    change(SsmScan, "softplus saturates at 20", |_| true, |s| _ = s.edit(2, |dt, _| dt.min(20.0)).compute()),
    change(L2Norm, "epsilon is ignored", |_| true, |s| _ = s.edit(0, |x, _| x * 65536.0).compute()),
    change(
        Glu,
        "swiglu_oai also clamps its gate from below",
        |p| glu::Params::of(&p.case).kind == Kind::SwigluOai,
        |s| {
            s.edit(0, |gate, _| gate.max(-glu::LIMIT)).compute();
        },
    ),
    change(
        Rope,
        "YaRN's amplitude is 1% low",
        |p| rope::Params::of(&p.case).ext_factor != 0.0,
        |s| s.compute().alter(|x, _| x * 0.99),
    ),
];

pub(super) const SELECTION: &[Change] = &[
    change(
        FlashAttn,
        "q4_0 keys with q5_1 values at head size 256 swap nibbles",
        |p| (dtype(p, 1), dtype(p, 2), shape(p, 0)[0]) == (DType::Q4_0, DType::Q5_1, 256),
        |s| _ = s.edit_rows(2, |row, _| row[8] = row[8].rotate_left(4)).compute(),
    ),
    change(
        MulMat,
        "one sign bit of iq3_xxs is lost in batches",
        |p| dtype(p, 0) == DType::IQ3_XXS && shape(p, 1)[1] > 1,
        |s| {
            s.edit_rows(0, |row, _| row[94] &= !1).compute();
        },
    ),
    change(
        MulMatId,
        "iq1_m aborts from 9 tokens",
        |p| dtype(p, 0) == DType::IQ1_M && shape(p, 1)[2] > 8,
        |_| std::process::exit(134),
    ),
    change(
        SetRows,
        "q5_0 loses its last fifth bit",
        |p| p.outputs[0].layout.dtype == DType::Q5_0,
        |s| {
            // Blocks that hold poison were not written.
            let before = s.output(0).to_vec();
            let blocks = s.compute().output(0).chunks_mut(22).zip(before.chunks(22));
            blocks.filter(|(block, before)| block != before).for_each(|(block, _)| block[5] &= 0x7F);
        },
    ),
    change(
        Copy,
        "a copy between buffers moves whole words",
        |p| copy::Params::of(&p.case).path == Path::To(0),
        |s| {
            let before = s.output(0).to_vec();
            let whole = before.len() / 4 * 4;
            s.compute().output(0)[whole..].copy_from_slice(&before[whole..]);
        },
    ),
];
