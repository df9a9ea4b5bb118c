//! Copies. The processor is the only device, so it is its own only peer.

use conform_ops::{
    Case,
    copy::{Params, Path},
};
use rayon::prelude::*;

use super::Call;
use crate::Refusal;

/// Bytes in the pieces that pass through the staging buffer, in turn. They are odd, so that pieces start at every
/// alignment and end within values.
const STAGED: [usize; 4] = [1, 61, 4099, 65537];
/// Bytes in one task of a direct copy.
const DIRECT: usize = 1 << 16;

pub(super) fn check(case: &Case) -> Result<(), Refusal> {
    match Params::of(case).path {
        Path::From(peer @ 1..) | Path::To(peer @ 1..) => {
            Err(Refusal::Unsupported(format!("there is no device {peer}: the processor's only peer is itself")))
        }
        _ => Ok(()),
    }
}

pub(super) fn run(call: &Call, out: &mut [u8]) {
    let source = call.inputs[0].bytes;
    if Params::of(call.case()).path != Path::Host {
        return out
            .par_chunks_mut(DIRECT)
            .zip(source.par_chunks(DIRECT))
            .for_each(|(to, from)| to.copy_from_slice(from));
    }
    let (mut staging, mut start) = (Vec::new(), 0);
    for size in STAGED.into_iter().cycle() {
        let end = source.len().min(start + size);
        source[start..end].clone_into(&mut staging);
        out[start..end].copy_from_slice(&staging);
        start = end;
        if start == source.len() {
            break;
        }
    }
}
