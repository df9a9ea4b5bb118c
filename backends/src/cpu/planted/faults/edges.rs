//! Mistakes about where things are.

use conform_ops::{DType, Op::*};

use crate::{
    Part,
    cpu::planted::{
        Change, change,
        scene::{UNWRITTEN, dtype, layout, shape},
    },
};

pub(super) const TAILS: &[Change] = &[
    change(
        MulMat,
        "the last of 15 spare rows is unwritten from 33 tokens",
        |p| shape(p, 0)[1] % 16 == 15 && shape(p, 1)[1] > 32,
        |s| {
            let last = s.shape(0)[1] - 1;
            s.compute().spoil(UNWRITTEN, |[row, ..]| row == last);
        },
    ),
    change(
        MulMat,
        "an odd last block of q5_0 is dropped",
        |p| dtype(p, 0) == DType::Q5_0 && shape(p, 0)[0] % 64 == 32,
        |s| {
            let first = s.shape(1)[0] - 32;
            s.edit(1, |x, [i, ..]| if i >= first && first > 0 { 0.0 } else { x }).compute();
        },
    ),
    change(
        MulMatId,
        "one token past a tile of 64 is zero",
        |p| shape(p, 1)[2] % 64 == 1,
        |s| {
            let last = s.shape(1)[2] - 1;
            s.compute().spoil(0.0, |[_, _, token, _]| token == last && last > 0);
        },
    ),
    change(
        FlashAttn,
        "one key past a tile is lost, with sinks",
        |p| shape(p, 1)[1] % 32 == 1 && p.input("sinks").is_some(),
        |s| {
            let last = s.shape(1)[1] - 1;
            s.edit_rows(2, |row, key| {
                if key == last {
                    row.fill(0)
                }
            })
            .compute();
        },
    ),
    change(
        Gdn,
        "one token past a chunk does not update the state",
        |p| shape(p, 2)[2] % 64 == 1,
        |s| {
            let last = s.shape(2)[2] - 1;
            s.edit(4, |beta, [_, _, token, _]| if token == last && last > 0 { 0.0 } else { beta }).compute();
        },
    ),
    change(
        SoftMax,
        "one logit past 1024 is left out",
        |p| shape(p, 0)[0] == 1025,
        |s| {
            s.edit(0, |x, [key, ..]| if key == 1024 { -1e30 } else { x }).compute();
        },
    ),
    change(
        L2Norm,
        "three threads skip the spare rows",
        |p| p.case.threads() == Some(3),
        |s| {
            let (len, rows) = (s.shape(0)[0], s.layouts[0].rows());
            s.compute().floats()[rows / 3 * 3 * len..].fill(UNWRITTEN);
        },
    ),
    change(
        Glu,
        "f16 rows are written in whole vectors",
        |p| dtype(p, 0) == DType::F16 && shape(p, 0)[0] % 16 == 15,
        |s| {
            let out = s.layouts.len();
            s.compute().device(out, Part::After)[..2].fill(0);
        },
    ),
];

pub(super) const STRIDES: &[Change] = &[
    change(
        MulMat,
        "a gap between q4_K matrices is ignored",
        |p| dtype(p, 0) == DType::Q4_K && !layout(p, 0).is_contiguous(),
        |s| {
            s.ignore_stride(0, 2).compute();
        },
    ),
    change(
        MulMat,
        "a gap in dimension 3 of x is ignored from 9 tokens",
        |p| !layout(p, 1).is_contiguous() && shape(p, 1)[1] > 8,
        |s| {
            s.ignore_stride(1, 3).compute();
        },
    ),
    change(
        MulMatId,
        "a gap between tokens is ignored",
        |p| !layout(p, 1).is_contiguous(),
        |s| _ = s.ignore_stride(1, 2).compute(),
    ),
    change(
        FlashAttn,
        "the cache's length is taken for the context's",
        |p| !layout(p, 2).is_contiguous() && shape(p, 2)[3] > 1,
        |s| {
            s.ignore_stride(2, 3).compute();
        },
    ),
    change(
        Rope,
        "the offset of a view is ignored",
        |p| layout(p, 0).offset > 0,
        |s| {
            s.layouts[0].offset = 0;
            s.compute();
        },
    ),
    change(
        GetRows,
        "a gap between tables is ignored",
        |p| !layout(p, 0).is_contiguous(),
        |s| _ = s.ignore_stride(0, 2).compute(),
    ),
    change(
        SsmScan,
        "C is taken to be contiguous",
        |p| !layout(p, 5).is_contiguous(),
        |s| _ = s.ignore_stride(5, 2).compute(),
    ),
];

pub(super) const INDICES: &[Change] = &[
    change(
        MulMat,
        "q5_K is wrong from 8325 tokens",
        |p| dtype(p, 0) == DType::Q5_K && shape(p, 1)[1] >= 8325,
        |s| {
            s.compute().spoil(0.0, |[_, token, ..]| token >= 8324);
        },
    ),
    change(
        MulMat,
        "rows wrap at 2^17",
        |p| shape(p, 0)[1] > 1 << 17,
        |s| {
            let m = s.shape(0)[1];
            s.compute().floats().chunks_mut(m).for_each(|token| token.copy_within(..m - (1 << 17), 1 << 17));
        },
    ),
    change(
        FlashAttn,
        "keys past 2^17 are lost",
        |p| shape(p, 1)[1] > 1 << 17,
        |s| {
            s.edit_rows(2, |row, key| {
                if key >= 1 << 17 {
                    row.fill(0)
                }
            })
            .compute();
        },
    ),
    change(
        GetRows,
        "ids have 16 bits",
        |p| shape(p, 0)[1] > 1 << 16,
        |s| _ = s.edit_ints(1, |id| id & 0xFFFF).compute(),
    ),
    change(
        SetRows,
        "ids have 16 bits",
        |p| p.outputs[0].layout.shape[1] > 1 << 16,
        |s| _ = s.edit_ints(1, |id| id & 0xFFFF).compute(),
    ),
    change(
        RmsNorm,
        "the grid ends at 65535 sequences",
        |p| shape(p, 0)[3] > 65535,
        |s| {
            s.compute().spoil(UNWRITTEN, |[.., seq]| seq >= 65535);
        },
    ),
    change(
        SoftMax,
        "heads times tokens has 16 bits",
        |p| shape(p, 0)[1] > 1 && shape(p, 0)[2] > 1,
        |s| {
            let n = s.shape(0)[1];
            s.compute().spoil(UNWRITTEN, |[_, token, head, _]| head * n + token > 65535);
        },
    ),
    change(Rope, "positions have 16 bits", |_| true, |s| _ = s.edit_ints(1, |position| position & 0xFFFF).compute()),
];
