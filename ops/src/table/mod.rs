//! The table of ggml's ops: for each, its sources, what its parameters mean, and the constructors that make it.
//!
//! Cases, `trace`, `--import` and the ggml backend all read it. An op that has no module of its own is one [`Entry`], from
//! which its keys, data, graph and suite follow. So is a group of ops that backends fuse.

pub(crate) mod arithmetic;
pub(crate) mod copies;
mod describe;
mod entry;
pub(crate) mod functions;
pub(crate) mod fused;
pub(crate) mod images;
pub(crate) mod mixing;
pub(crate) mod patterns;
pub(crate) mod rows;
pub(crate) mod scans;
mod signature;
mod sixteen;

pub use describe::{Outline, Undescribed};
pub(crate) use entry::Entry;
use entry::{exceeds, newer};
pub use signature::{Argument, Call, Param, Signature, Unknown};
pub use sixteen::{GLUS, PREC_F32, PREC_Q4, ROPE_MODES};

use crate::{
    DType, Key, Role,
    operand::{
        Freedom, Operand,
        Size::{self, Of, Or},
        TYPE,
    },
};

// What most entries share.

const FLOATS: Key = Key::dtype("type", DType::F32, &[DType::F32, DType::F16], "type of x").printed();
const D: Key = Key::size("d", 40, "length of a row").with_role(Role::Depth).printed();
const N: Key = Key::N;
const BATCH: Key = Key::size("batch", 1, "size of the third dimension").with_role(Role::Batch);
const OUTER: Key = Key::size("outer", 1, "size of the fourth dimension").with_role(Role::Batch);
const IN_PLACE: Key = Key::choice("inplace", &["no", "yes"], "the result overwrites x");

const SIZES: [Size; 4] = [Of("d"), Of("n"), Of("batch"), Of("outer")];

/// The sizes of a second operand, which is repeated to those of the first.
const Y_KEYS: [Key; 4] =
    [repeated("d_y", "d"), repeated("n_y", "n"), repeated("batch_y", "batch"), repeated("outer_y", "outer")];
const Y_SIZES: [Size; 4] = [Or("d_y", "d"), Or("n_y", "n"), Or("batch_y", "batch"), Or("outer_y", "outer")];

const fn repeated(name: &'static str, whole: &'static str) -> Key {
    Key::count(name, 0, "the operand's own size, which is repeated; 0 is the whole").with_role(Role::Broadcast(whole))
}

/// The usual first operand, of the type that the key `type` gives.
const fn x(freedom: Freedom) -> Operand {
    Operand::new("x", TYPE, SIZES, freedom)
}

/// The same in f32.
const fn x_f32(freedom: Freedom) -> Operand {
    Operand::new("x", crate::operand::F32, SIZES, freedom)
}
