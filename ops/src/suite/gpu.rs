//! Revision 2: the kernels that GPU backends keep for the shapes of real models.

use crate::Op;

pub(super) fn keys(op: Op) -> Vec<String> {
    let listed: &[&str] = match op {
        Op::FlashAttn => &["d=128,heads=4,kv_heads=2,n=33,kv=1024,seqs=2"],
        Op::MulMatId => &["type=q4_K,m=16,n=1,k=256,place=host"],
        _ => &[],
    };
    listed.iter().map(|keys| (*keys).to_owned()).collect()
}
