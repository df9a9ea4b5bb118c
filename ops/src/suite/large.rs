//! The layers of real models at their real sizes, and tensors whose offsets pass 2^31 and 2^32.

use super::cycle;
use crate::Op;

struct Model {
    hidden: usize,
    heads: usize,
    kv_heads: usize,
    delta_heads: usize,
    /// With the number that each token uses.
    experts: Option<(usize, usize)>,
    ff: usize,
    vocabulary: usize,
}

/// Qwen3.5 and 3.6 35B-A3B, Qwen3.6 27B, Qwen3.5 397B-A17B, and Qwen3-Next. All have attention heads of 256 with 64
/// rotary dimensions, and 16 DeltaNet key heads of 128.
const MODELS: [Model; 4] = [
    Model {
        hidden: 2048,
        heads: 16,
        kv_heads: 2,
        delta_heads: 32,
        experts: Some((256, 8)),
        ff: 512,
        vocabulary: 248320,
    },
    Model { hidden: 5120, heads: 24, kv_heads: 4, delta_heads: 48, experts: None, ff: 17408, vocabulary: 248320 },
    Model {
        hidden: 4096,
        heads: 32,
        kv_heads: 2,
        delta_heads: 64,
        experts: Some((512, 10)),
        ff: 1024,
        vocabulary: 248320,
    },
    Model {
        hidden: 2048,
        heads: 16,
        kv_heads: 2,
        delta_heads: 32,
        experts: Some((512, 10)),
        ff: 512,
        vocabulary: 151936,
    },
];

/// A model's calls of an op with `n` tokens. `dtype` is that of its weights.
fn layer_keys(op: Op, model: &Model, n: usize, dtype: &str) -> Vec<String> {
    let Model { hidden, heads, kv_heads, delta_heads, experts, ff, vocabulary } = *model;
    let channels = 128 * (2 * 16 + delta_heads);
    let routed = experts.map(|(experts, used)| format!("experts={experts},used={used}"));
    match op {
        Op::MulMat => {
            // Gated queries, keys, attention's output; DeltaNet's input and output; the dense or the shared FFN.
            let (queries, values) = (256 * heads, 128 * delta_heads);
            let attention = [(2 * queries, hidden), (256 * kv_heads, hidden), (hidden, queries)];
            let shapes =
                attention.into_iter().chain([(channels, hidden), (hidden, values), (ff, hidden), (hidden, ff)]);
            let logits = (n == 1).then(|| format!("type=q6_K,m={vocabulary},k={hidden}"));
            shapes.map(|(m, k)| format!("type={dtype},m={m},k={k},data=outliers")).chain(logits).collect()
        }
        Op::MulMatId => {
            let shapes = [format!("m={ff},k={hidden}"), format!("m={hidden},k={ff},x=each")];
            routed
                .iter()
                .flat_map(|routed| shapes.iter().map(move |shape| format!("type={dtype},{shape},{routed}")))
                .collect()
        }
        Op::FlashAttn => {
            let shape = format!("d=256,heads={heads},kv_heads={kv_heads},prec=f32,view_q=swap12,view_kv=cache");
            let contexts = if n == 1 {
                ["kv=32768", "type_k=q8_0,type_v=q8_0,kv=262144"]
            } else {
                ["kv=512", "type_k=q8_0,type_v=q8_0,kv=4096"]
            };
            contexts.map(|context| format!("{shape},{context}")).into()
        }
        Op::MoeRoute => routed.into_iter().collect(),
        Op::MoeFfn => {
            routed.iter().map(|routed| format!("type={dtype},k={hidden},ff={ff},{routed}")).filter(|_| n == 1).collect()
        }
        Op::Gdn => vec![format!("d=128,heads={delta_heads},kv_heads=16,view_v=pad1")],
        Op::SsmConv => vec![format!("d={channels},fuse=silu")],
        Op::RmsNorm => vec![format!("d={hidden},fuse=mul,data=outliers"), format!("d=256,heads={heads},fuse=mul")],
        Op::L2Norm => vec!["d=128,heads=16".to_owned()],
        Op::Rope => vec![format!("d=256,dims=64,heads={heads},mode=imrope,pos=261000,base=10000000")],
        Op::Glu => vec![format!("d={}", ff * experts.map_or(1, |(_, used)| used))],
        Op::GetRows => vec![format!("type={dtype},m={vocabulary},k={hidden}")],
        Op::SetRows => vec![format!("type=q8_0,d={},kv=8192", 256 * kv_heads)],
        Op::SoftMax => (n == 1).then(|| format!("kv={vocabulary}")).into_iter().collect(),
        Op::Copy => vec![format!("k={hidden},path=to,peer=1,mode=async")],
        Op::SsmScan | Op::Elementwise => Vec::new(),
    }
}

/// A case whose largest tensor is a little over `gibibytes`. Gaps and unused rows keep the work small where they can.
fn offset_keys(op: Op, gibibytes: usize) -> Vec<String> {
    // How many things of this many bytes that takes.
    let count = |bytes: usize| (gibibytes << 30) / bytes + 3;
    let rows = count(16384);
    match op {
        Op::MulMat => vec![
            format!("type=q8_0,m={},n=1,k=8192", count(8704)),
            format!("type=f16,m=8,n={},k=4096,batch=64,view_x=pad1", count(16384 * 127)),
            format!("type=q4_0,m=32768,n={},k=32", count(4 * 32768)),
        ],
        Op::MulMatId => vec![format!("type=f16,m=2048,n=9,k=2048,experts={},used=2,routing=same", count(8 << 20))],
        Op::FlashAttn => vec![
            format!("d=256,heads=8,n=1,kv={},view_kv=pad1,data=exact", count(512 * 15).next_multiple_of(256)),
            // The mask of a long prompt in a full context.
            format!("d=64,heads=1,n={},kv=262144,window=4096,data=exact", count(2 * 262144)),
        ],
        Op::GetRows => {
            vec![format!("type=f32,m={rows},n=33,k=4096"), format!("type=q8_0,m={},n=33,k=4096", count(4352))]
        }
        Op::SetRows => vec![format!("type=f32,d=4096,n=33,kv={rows}")],
        Op::SsmScan => vec![format!("mamba=2,d=128,heads=32,n=2,seqs=2,slots={}", count(1 << 20))],
        Op::Gdn => vec![format!("d=128,heads=32,kv_heads=16,n={},view_v=pad1", count(32768))],
        Op::RmsNorm | Op::L2Norm => vec![format!("d=4096,heads=64,n={},view=pad1", count(128 * 16384))],
        Op::Rope => vec![format!("d=256,dims=64,heads=16,n={},view=pad1", count(32768))],
        Op::SoftMax => vec![format!("n={rows},kv=4096")],
        Op::Glu => vec![format!("d=2048,n={rows},split=no")],
        Op::SsmConv => vec![format!("d=4096,n={rows}")],
        Op::Copy => vec![format!("n={rows},k=4096,path=to")],
        // Their large tensors are those of `mul_mat_id`.
        Op::MoeRoute | Op::MoeFfn | Op::Elementwise => Vec::new(),
    }
}

pub(super) fn keys(op: Op) -> Vec<String> {
    let mut keys = Vec::new();
    for (index, model) in MODELS.iter().enumerate() {
        for n in [1, 512] {
            // The types of the reports that these models appear in.
            let dtype = cycle(&["q5_K", "q4_K", "mxfp4", "iq3_xxs"], index);
            keys.extend(layer_keys(op, model, n, dtype).into_iter().map(|own| format!("{own},n={n}")));
        }
    }
    keys.extend([2, 4].into_iter().flat_map(|gibibytes| offset_keys(op, gibibytes)));
    // Something small, to show what the large ones left behind.
    keys.push("n=6".to_owned());
    keys
}
