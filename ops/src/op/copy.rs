//! `copy`: moves a tensor `[k, n]` between the host and the target, or between the target and another device.

use super::{Spec, require_blocks};
use crate::{
    Case, CaseError, Cost, DType, Key, Keys, Layout, Output, Problem, Role, Suite,
    data::{GRAPH_ROUNDS, Rng, Source},
    keys,
};

pub(crate) const SPEC: Spec = Spec { name: "copy", keys: KEYS, check, cost, generate, suite, ..Spec::BASE };

/// Devices that `standard` copies to and from: eight GPUs, an accelerator and the CPU.
const PEERS: usize = 10;

const KEYS: &[Key] = &[
    Key::dtype("type", DType::F32, &DType::WEIGHTS, "type of the tensor").printed(),
    Key::size("n", 1, "rows").with_role(Role::Tokens).printed(),
    Key::size("k", 4096, "length of a row").with_role(Role::Depth).printed(),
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

fn check(case: &Case) -> Result<(), CaseError> {
    require_blocks(case, "k", "type")
}

fn cost(case: &Case) -> Cost {
    Cost::elementwise([case.size("k"), case.size("n"), GRAPH_ROUNDS, 1], "none")
}

fn generate(case: &Case, rng: Rng) -> Problem {
    let layout = Layout::contiguous(case.dtype("type"), [case.size("k"), case.size("n"), 1, 1]);
    let input = Source::new(case, rng, GRAPH_ROUNDS).blocks("source", layout, "normal", 0);
    Problem { case: case.clone(), inputs: vec![input], outputs: vec![Output::new("out", layout)] }
}

fn suite(suite: Suite) -> Vec<Keys> {
    let mut keys = Vec::new();
    for mode in ["sync", "async"] {
        keys.push(keys![n = 3, k = 4096, mode]);
        if suite >= Suite::Standard {
            let sizes = [
                keys![n = 1, k = 1],
                keys![r#type = DType::F16, n = 3, k = 333],
                keys![r#type = DType::Q8_0, n = 7, k = 96],
                keys![n = 257, k = 4099],
            ];
            keys.extend(sizes.map(|size| keys![..size, mode]));
        }
        for (peer, path) in (0..PEERS).flat_map(|peer| [(peer, "from"), (peer, "to")]) {
            if suite >= Suite::Standard {
                keys.push(keys![n = 33, k = 2049, path, peer, mode]);
                keys.push(keys![r#type = DType::F16, n = 1, k = 333, path, peer, mode]);
            } else if peer < 2 {
                keys.push(keys![n = 33, k = 2049, path, peer, mode]);
            }
        }
    }
    keys
}
