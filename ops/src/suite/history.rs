//! Decoding, then a prompt, then decoding again, on weights that stay where they are.
//!
//! Weights do not depend on the token count, and a backend keeps them on the device from one case to the next if they
//! are the same. Some backends rearrange weights in place for the one-token kernel, which the other must then know.

use crate::{DType, Keys, Op, keys};

pub(super) fn keys(op: Op) -> Vec<Keys> {
    let (types, shape): (&[DType], Keys) = match op {
        Op::MulMat => (&DType::WEIGHTS, keys![m = 96, k = 512]),
        Op::MulMatId => (&DType::WEIGHTS, keys![m = 32, k = 256, experts = 3, used = 2]),
        Op::MoeFfn => (&[DType::Q4_0, DType::Q8_0, DType::Q4_K], keys![k = 256, ff = 256, experts = 3, used = 2]),
        _ => return Vec::new(),
    };
    // A suite holds an id once, so the second step of decoding has other activations.
    let turns =
        |dtype| [keys![n = 1], keys![n = 33], keys![n = 1, mag = 1]].map(|turn| keys![r#type = dtype, ..shape, ..turn]);
    types.iter().flat_map(turns).collect()
}
