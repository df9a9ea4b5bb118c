//! `copy`: moves a tensor `[k, n]` between the host and the target, or between the target and another device.

use super::{Spec, require_blocks};
use crate::{
    Case, Cost, DType, Key, Layout, Output, Problem, Suite,
    data::{GRAPH_ROUNDS, Rng, Source},
};

pub(super) const SPEC: Spec =
    Spec { name: "copy", aliases: &["cpy"], keys: KEYS, check, cost, generate, suite, ..Spec::BASE };

/// Devices that `standard` copies to and from: eight GPUs, an accelerator and the CPU.
const PEERS: usize = 10;

const KEYS: &[Key] = &[
    Key::dtype("type", DType::F32, &DType::WEIGHTS, "type of the tensor").printed(),
    Key::size("n", 1, "rows").printed(),
    Key::size("k", 4096, "length of a row").printed(),
    Key::choice("path", &["host", "from", "to"], "to the host and back in pieces, or from or to the peer").printed(),
    Key::int("peer", 0, 0, 255, "the other device, counted from 0 in the build's order; it may be the target"),
    Key::choice("mode", &["sync", "async"], "which of ggml's calls are used").printed(),
];

/// Where a copy goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Path {
    /// From the target to the host, and back to another tensor.
    Host,
    /// From this device to the target.
    From(usize),
    /// From the target to this device.
    To(usize),
}

/// The parameters of a `copy` case.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Params {
    /// Where it goes.
    pub path: Path,
    /// Whether it is queued and then waited for.
    pub is_async: bool,
}

impl Params {
    /// Reads them from a `copy` case.
    pub fn of(case: &Case) -> Params {
        let path = match case.choice("path") {
            "host" => Path::Host,
            "from" => Path::From(case.size("peer")),
            _ => Path::To(case.size("peer")),
        };
        Params { path, is_async: case.choice("mode") == "async" }
    }
}

fn check(case: &Case) -> Result<(), String> {
    require_blocks(case, "k", "type")
}

fn cost(case: &Case) -> Cost {
    Cost::elementwise([case.size("k"), case.size("n"), GRAPH_ROUNDS, 1], "none")
}

fn generate(case: &Case, rng: Rng) -> Problem {
    let layout = Layout::contiguous(case.dtype("type"), [case.size("k"), case.size("n"), 1, 1]);
    let input = Source::new(rng, GRAPH_ROUNDS).blocks("source", layout, "normal", 0);
    Problem { case: case.clone(), inputs: vec![input], outputs: vec![Output::new("out", layout)] }
}

fn suite(suite: Suite) -> Vec<String> {
    let mut keys = Vec::new();
    for mode in ["sync", "async"] {
        keys.push(format!("n=3,k=4096,mode={mode}"));
        if suite >= Suite::Standard {
            let sizes = ["n=1,k=1", "type=f16,n=3,k=333", "type=q8_0,n=7,k=96", "n=257,k=4099"];
            keys.extend(sizes.map(|size| format!("{size},mode={mode}")));
        }
        for (peer, path) in (0..PEERS).flat_map(|peer| [(peer, "from"), (peer, "to")]) {
            if suite >= Suite::Standard {
                keys.push(format!("n=33,k=2049,path={path},peer={peer},mode={mode}"));
                keys.push(format!("type=f16,n=1,k=333,path={path},peer={peer},mode={mode}"));
            } else if peer < 2 {
                keys.push(format!("n=33,k=2049,path={path},peer={peer},mode={mode}"));
            }
        }
    }
    keys
}
