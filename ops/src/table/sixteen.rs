//! The signatures of the ops that have modules of their own. They have constructors here only if a fused group uses them.

use super::{
    Argument::{FourInts, Int as IntAt, Real as RealAt, Source},
    Call,
    Param::{self, Choice, Int, Real, Selector, Unused},
    Signature,
};
use crate::Op;

/// ggml's precisions, which an op's parameters name as the least that it may use.
pub const PREC_F32: i32 = 10;
const PREC_BF16: i32 = 15;
const PREC_F16: i32 = 20;
const PREC_Q8: i32 = 30;
/// The contract has it only with 4-bit float weights.
pub const PREC_Q4: i32 = 40;

const SUMS: Param = Choice("precision of the sums", &[0, PREC_F32, PREC_F16]);
const ACTIVATIONS: Param =
    Choice("precision of the activations", &[0, PREC_F32, PREC_BF16, PREC_F16, PREC_Q8, PREC_Q4]);

/// The gated linear units that `glu` has. In a graph of ours, its first parameter is a place in this list.
pub const GLUS: [&str; 6] = ["reglu", "geglu", "swiglu", "swiglu_oai", "geglu_erf", "geglu_quick"];

/// `rope`'s modes, with ggml's number for each.
pub const ROPE_MODES: [(&str, i32); 5] = [("normal", 0), ("neox", 2), ("mrope", 8), ("imrope", 40), ("vision", 24)];

const TWO: &[super::Argument] = &[Source(0), Source(1)];

const GLU: Signature = Signature {
    sources: 2,
    params: &[Selector, Int("swapped"), Real("alpha"), Real("limit")],
    calls: &[
        Call::named("reglu_split", TWO),
        Call::named("geglu_split", TWO).implying(&[(0, 1)]),
        Call::named("swiglu_split", TWO).implying(&[(0, 2)]),
        Call::named("swiglu_oai", &[Source(0), Source(1), RealAt(2), RealAt(3)]).implying(&[(0, 3)]),
    ],
};

#[rustfmt::skip]
const ROPE: Signature = Signature {
    sources: 3,
    params: &[
        Unused, Int("dims"), Choice("mode", &[0, 2, 8, 40, 24]), Unused, Int("original context"),
        Real("freq_base"), Real("freq_scale"), Real("ext_factor"), Real("attn_factor"), Real("beta_fast"), Real("beta_slow"),
        Int("section 0"), Int("section 1"), Int("section 2"), Int("section 3"), Int("offset"),
    ],
    calls: &[
        Call::named("rope_ext", &[
            Source(0), Source(1), Source(2), IntAt(1), IntAt(2), IntAt(4),
            RealAt(5), RealAt(6), RealAt(7), RealAt(8), RealAt(9), RealAt(10),
        ]),
        Call::named("rope_multi", &[
            Source(0), Source(1), Source(2), IntAt(1), FourInts(11), IntAt(2), IntAt(4),
            RealAt(5), RealAt(6), RealAt(7), RealAt(8), RealAt(9), RealAt(10),
        ]),
    ],
};

pub(super) fn signature(op: Op) -> Option<Signature> {
    let (sources, params, calls): (usize, &[Param], &[Call]) = match op {
        // The hint is that the weights are a Hadamard matrix, which they then are.
        Op::MulMat => (2, &[SUMS, Choice("hint", &[0, 1]), Unused, ACTIVATIONS], const { &[Call::new(TWO)] }),
        Op::MulMatId => {
            (3, &[SUMS, Unused, Unused, ACTIVATIONS], const { &[Call::new(&[Source(0), Source(1), Source(2)])] })
        }
        // The last changes no result.
        Op::FlashAttn => (5, &[Real("scale"), Real("max_bias"), Real("softcap"), SUMS, Int("most keys in view")], &[]),
        Op::Gdn => (6, &[Int("snapshots")], const { &[Call::named("gated_delta_net", GDN)] }),
        Op::SsmScan => (7, &[Int("snapshots")], &[]),
        Op::SsmConv => (2, &[], &[]),
        Op::RmsNorm | Op::L2Norm => (1, &[Real("eps")], const { &[Call::new(&[Source(0), RealAt(0)])] }),
        Op::SoftMax => (3, &[Real("scale"), Real("max_bias")], &[]),
        Op::Rope | Op::RopeBack => return Some(ROPE),
        Op::Glu => return Some(GLU),
        Op::GetRows => (2, &[], const { &[Call::new(TWO)] }),
        Op::SetRows => (3, &[], const { &[Call::new(&[Source(2), Source(0), Source(1)])] }),
        _ => return None,
    };
    Some(Signature { sources, params, calls })
}

const GDN: &[super::Argument] =
    &[Source(0), Source(1), Source(2), Source(3), Source(4), Source(5), super::Argument::Long(0)];
