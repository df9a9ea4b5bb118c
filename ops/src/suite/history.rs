//! Decoding, then a prompt, then decoding again, on weights that stay where they are.
//!
//! Weights do not depend on the token count, and a backend keeps them on the device from one case to the next if they
//! are the same. Some backends rearrange weights in place for the one-token kernel, which the other must then know.

use crate::{DType, Op};

pub(super) fn keys(op: Op) -> Vec<String> {
    let (types, shape): (&[DType], &str) = match op {
        Op::MulMat => (&DType::WEIGHTS, "m=96,k=512"),
        Op::MulMatId => (&DType::WEIGHTS, "m=32,k=256,experts=3,used=2"),
        Op::MoeFfn => (&[DType::Q4_0, DType::Q8_0, DType::Q4_K], "k=256,ff=256,experts=3,used=2"),
        _ => return Vec::new(),
    };
    // A suite holds an id once, so the second step of decoding has other activations.
    let turns = |dtype| ["n=1", "n=33", "n=1,mag=1"].map(|turn| format!("type={dtype},{shape},{turn}"));
    types.iter().flat_map(turns).collect()
}
