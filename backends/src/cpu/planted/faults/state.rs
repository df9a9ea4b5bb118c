//! Faults that depend on what memory held, or on what ran before.

use conform_ops::{
    DType,
    Op::*,
    copy::{Params, Path},
};

use crate::{
    Part,
    cpu::planted::{
        Change, change,
        scene::{Scene, UNWRITTEN, dtype, shape},
    },
};

pub(super) const RACES: &[Change] = &[
    change(
        MulMat,
        "one q8_0 call in 500 loses a sum",
        |p| dtype(p, 0) == DType::Q8_0,
        |s| {
            let is_hit = s.memory.calls.is_multiple_of(500);
            s.compute().spoil(0.0, |[row, token, ..]| is_hit && row == 0 && token == 0);
        },
    ),
    change(
        FlashAttn,
        "one call in 100 reads a head too early",
        |_| true,
        |s| {
            let is_hit = s.memory.calls.is_multiple_of(100);
            s.compute().alter(|x, [_, head, ..]| if is_hit && head == 0 { x / 2.0 } else { x });
        },
    ),
    change(
        Copy,
        "one queued copy in 10 is not waited for",
        |p| Params::of(&p.case).is_async && Params::of(&p.case).path == Path::Host,
        |s| {
            if !s.memory.calls.is_multiple_of(10) {
                s.compute();
            }
        },
    ),
];

/// Adds zero times the float that follows the last row of an input.
fn overread(scene: &mut Scene, slot: usize) {
    let past = bytemuck::pod_read_unaligned::<f32>(&scene.device(slot, Part::After)[..4]);
    let last = scene.floats().len() - 1;
    scene.compute().floats()[last] += 0.0 * past;
}

pub(super) const STALE: &[Change] = &[
    change(
        MulMat,
        "a ragged row is padded with zero times what follows",
        |p| !shape(p, 1)[0].is_multiple_of(16),
        |s| overread(s, 1),
    ),
    change(
        MulMatId,
        "the output is scaled by zero and not cleared",
        |p| shape(p, 1)[2] > 64,
        |s| {
            let before = s.floats().to_vec();
            s.compute().floats().iter_mut().zip(before).for_each(|(sum, before)| *sum += 0.0 * before);
        },
    ),
    change(SsmConv, "nine taps read a tenth, times zero", |p| shape(p, 1)[0] == 9, |s| overread(s, 0)),
];

/// Goes on reading what an input held in the first round.
fn captured(scene: &mut Scene, name: &str) {
    let slot = scene.slot(name);
    if scene.round == 0 {
        scene.memory.scratch = scene.bytes(slot).to_vec();
    }
    let first = scene.memory.scratch.clone();
    scene.bytes(slot).copy_from_slice(&first);
    scene.compute();
}

pub(super) const FUSION: &[Change] = &[
    change(
        MulMat,
        "a fused bias is lost under broadcast",
        |p| p.input("bias").is_some() && shape(p, 1)[2] > shape(p, 0)[2],
        |s| {
            s.edit(2, |_, _| 0.0).compute();
        },
    ),
    change(
        RmsNorm,
        "a captured graph keeps its first addend",
        |p| p.input("addend").is_some(),
        |s| captured(s, "addend"),
    ),
    change(MoeFfn, "a captured graph keeps its first routing", |_| true, |s| captured(s, "logits")),
    change(
        SsmConv,
        "the fused kernel works in its input",
        |p| p.input("bias").is_some(),
        |s| {
            let first = s.compute().floats()[0].to_le_bytes();
            s.device(0, Part::Tensor)[..4].copy_from_slice(&first);
        },
    ),
];

pub(super) const HISTORY: &[Change] = &[
    change(
        MulMat,
        "decoding reorders q4_0 weights under the next prompt",
        |p| dtype(p, 0) == DType::Q4_0,
        |s| {
            let weights = s.bytes(0).to_vec();
            if s.shape(1)[1] > 8 && weights == s.memory.scratch {
                s.edit_rows(0, |row, _| row.rotate_left(DType::Q4_0.block_bytes()));
            }
            s.memory.scratch = if s.shape(1)[1] == 1 || weights == s.memory.scratch { weights } else { Vec::new() };
            s.compute();
        },
    ),
    change(
        MulMat,
        "iq4_xs decodes wrongly after a prompt of 8325 tokens",
        |p| dtype(p, 0) == DType::IQ4_XS,
        |s| {
            let n = s.shape(1)[1];
            s.memory.scratch.extend((n >= 8325).then_some(1));
            let is_hit = n == 1 && !s.memory.scratch.is_empty();
            s.compute().spoil(UNWRITTEN, |[row, ..]| is_hit && row % 2 == 1);
        },
    ),
    change(
        FlashAttn,
        "a context past 65536 overwrites another tensor",
        |p| shape(p, 1)[1] > 1 << 16,
        |s| {
            if let Some(resident) = s.compute().memory.residents.last_mut() {
                resident[1 << 20] = 0;
            }
        },
    ),
];
