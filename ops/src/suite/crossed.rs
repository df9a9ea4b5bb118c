//! Tails, kernel switches, views, head ratios, fusions and degenerate data, crossed pairwise in every op.
//!
//! A factor is written `key=a|b|c`; one over several keys has `;` between its choices. The first choice of each goes
//! with all the others.

use super::pairwise::pairwise;
use crate::{Case, DType, Op};

const VIEWS: &str = "none|pad0|pad1|pad2|swap12|swap23|window";
const THREADS: &str = "threads=0|1|3";
/// Both sides of each token count at which a backend changes kernel.
const TOKENS: &str = "n=1|2|4|8|9|16|17|32|33|64|65";
/// With two KV heads, ratios of 3, 6 and 12 tell `h / ratio` from `h mod kv_heads` and from a shift.
const RATIOS: &str = "heads=2;heads=4,KEY=2;heads=6,KEY=2;heads=12,KEY=2;heads=24,KEY=2";

fn factors(op: Op) -> Vec<String> {
    let types = |types: &[DType]| format!("type={}", types.iter().map(DType::name).collect::<Vec<_>>().join("|"));
    let views = |key: &str| format!("{key}={VIEWS}");
    let (weights, kv_ratios) = (types(&DType::WEIGHTS), RATIOS.replace("KEY", "kv_heads"));
    let norm = ["d=32|31|33|127|129|255|257|1023|1025", "n=1|2|9|33", "heads=1|3", "seqs=1|2", &views("view"), THREADS];
    let norm = [&norm[..], &["eps=1e-6|1e-12|1e-1", "data=normal|outliers|spread"]].concat();
    let factors: &[&str] = match op {
        Op::MulMat => &[
            &weights,
            "n=1|2|8|9|17|33|65",
            "m=16|15|17|31|33|63|65",
            "k=256|768|96|160|31|257",
            &views("view_w"),
            &views("view_x"),
            "batch=1;batch=2;batch=2,broadcast=3;outer=2,broadcast=6;batch=2,outer=2,broadcast_outer=3",
            "prec=default|f32",
            "fuse=none|bias|bias_add",
            THREADS,
            "data=exact",
        ],
        Op::MulMatId => &[
            "type=f32|f16|q8_0|q4_0|q4_K|q6_K|iq3_xxs|mxfp4",
            TOKENS,
            "m=16|15|17|33|65",
            "k=256|768|96|33",
            "experts=4,used=2;experts=3,used=3;experts=33,used=1;experts=65,used=6",
            "x=shared|each",
            "routing=even|skewed|same",
            "view_x=none|pad0|pad1",
            "view_ids=pad0|none",
            THREADS,
            "data=exact",
        ],
        Op::FlashAttn => &[
            TOKENS,
            "kv=256|31|33|63|65|255|257|512",
            "type_k=f16;type_k=q8_0,type_v=q8_0;type_k=q4_0,type_v=q4_0;type_k=bf16,type_v=bf16",
            "d=64|128|256|80",
            &kv_ratios,
            "mask=causal;mask=none;mask=random;mask=blank;window=33;alibi=8",
            "sinks=no|yes",
            "softcap=0|10",
            "seqs=1|2",
            "prec=default|f32",
            "view_q=none|swap12|pad0",
            "view_kv=none|cache|pad0|pad1",
            THREADS,
            "data=exact|normal|peaked",
        ],
        Op::Gdn => &[
            "n=2|1|8|9|17|33|63|64|65|129",
            "d=32|16|64",
            &kv_ratios,
            "seqs=1|2",
            "parts=1;parts=2;snapshots=3",
            "gate=scalar|channel",
            "decay=mixed|slow|fast",
            "view_qk=none|pad0|pad1|swap12|window",
            "view_v=none|pad0|pad1|swap12|window",
            THREADS,
            "data=normal|exact|outliers",
        ],
        Op::SsmScan => &[
            "n=2|1|8|9|33|127|128|129",
            "d=128,channels=4;d=256,channels=4;d=128,channels=16",
            &RATIOS.replace("KEY", "groups"),
            "seqs=1;seqs=2;seqs=2,slots=5",
            "parts=1;parts=2;snapshots=3",
            "decay=mixed|slow|fast",
            "view=none|pad1",
            THREADS,
            "data=normal|outliers|spread",
        ],
        Op::SsmConv => &[
            "n=1|2|4|31|32|33|65",
            "d=128|384|127|129",
            "width=4|3|9",
            "seqs=1|3",
            "fuse=none|silu|bias_silu",
            THREADS,
            "data=normal|outliers",
        ],
        Op::MoeRoute => &[
            "experts=32|31|33|64|255|257|512",
            "n=1|3|4|5|33",
            "used=1|2|8|10",
            "gating=softmax|sigmoid|late_softmax|sqrt_softplus",
            "bias=no|yes",
            "norm=yes|no",
            "scale=1|2.5",
            "data=normal|ties|flat|peaked|tiny",
        ],
        Op::MoeFfn => &[
            "type=f32|f16|q8_0|mxfp4",
            "n=1|2|8|9|33",
            "k=64|96",
            "ff=32|160",
            "experts=4,used=2;experts=33,used=3;experts=8,used=8",
            "gating=softmax|sigmoid|late_softmax",
            "norm=yes|no",
            "routing=even|skewed|same",
            THREADS,
        ],
        Op::RmsNorm => &[&norm[..], &["fuse=none|mul|mul_add"]].concat(),
        Op::L2Norm => &norm,
        Op::SoftMax => &[
            "kv=32|31|33|255|257|1023|1025",
            "n=1|2|9",
            "heads=1|3|12",
            "mask=causal;mask=none;mask=random;window=17;alibi=8",
            "type_mask=f32|f16",
            "sinks=no|yes",
            "seqs=1|2",
            THREADS,
            "data=normal|peaked|shifted",
        ],
        Op::Rope => &[
            "d=64;d=66;d=128,dims=62;d=256,dims=64;d=514",
            "mode=normal|neox|mrope|imrope",
            "type=f32|f16",
            "n=1|2|9|33",
            "heads=1|3|8",
            "seqs=1|2",
            "pos=1|0|32767|262100",
            "yarn=1|4",
            "factors=no|yes",
            &views("view"),
            THREADS,
        ],
        Op::Glu => &[
            "kind=swiglu|reglu|swiglu_oai|geglu|geglu_erf|geglu_quick",
            "d=32|15|17|63|65|255|257",
            "type=f32|f16",
            "split=yes|no|swapped",
            "n=1|2|9",
            "seqs=1|2",
            "view=none|pad0",
            THREADS,
            "data=normal|spread",
        ],
        Op::GetRows => &[
            "type=f32|f16|bf16|q8_0|q4_0|q6_K",
            "k=256|768|96|31|257",
            "n=1|2|9|33",
            "m=1|9",
            "batch=1|3",
            "view=none|pad0|pad1",
            "view_ids=none|pad0",
            THREADS,
        ],
        Op::SetRows => &[
            &types(&DType::CACHE),
            "d=32|96|288|31|257",
            "n=1|2|9|33",
            "kv=33|70",
            "seqs=1|3",
            "ids=i64|i32",
            "view=none|pad0|pad1",
            THREADS,
            "data=normal|outliers|spread",
        ],
        Op::Elementwise => return Vec::new(),
        Op::Copy => &[
            "type=f32|f16|q8_0|mxfp4",
            "k=32|96|1023|1025",
            "n=1|3|65",
            "path=host;path=from;path=to;path=from,peer=1;path=to,peer=1",
            "mode=sync|async",
        ],
    };
    factors.iter().map(|factor| (*factor).to_owned()).collect()
}

fn choices(factor: &str) -> Vec<String> {
    match factor.split_once('=') {
        Some((key, values)) if !factor.contains(';') => {
            values.split('|').map(|value| format!("{key}={value}")).collect()
        }
        _ => factor.split(';').map(str::to_owned).collect(),
    }
}

pub(super) fn keys(op: Op) -> Vec<String> {
    let factors: Vec<Vec<String>> = factors(op).iter().map(|factor| choices(factor)).collect();
    pairwise(&factors, |keys| format!("{op}/{keys}").parse::<Case>().is_ok())
}
