//! What a run's graphs show of its settings.

use std::collections::BTreeSet;

use super::fault::Holds;
use crate::watch::graph::Graph;

#[derive(Debug, Clone, Default)]
pub(crate) struct Traits {
    /// Such as `ggml:CUDA0`.
    pub targets: BTreeSet<String>,
    /// By ggml's names.
    pub ops: BTreeSet<String>,
    pub cache_types: BTreeSet<String>,
    /// The base and the scale of each rope.
    pub ropes: Vec<[f32; 2]>,
    /// Whether weights in the host's memory are sent to a device for each graph.
    pub offloads_weights: bool,
    /// Whether single weights are divided among devices.
    pub splits_weights: bool,
}

impl Traits {
    pub(super) fn add(&mut self, graph: &Graph) {
        for site in &graph.computing {
            let node = graph.tensor(site.index);
            if !self.targets.contains(&site.target) {
                self.targets.insert(site.target.clone());
            }
            self.ops.insert(node.op.clone());
            let owner = graph.tensor(node.owner);
            if Holds::of(owner) == Holds::State
                && ["cache_k", "cache_v"].iter().any(|name| owner.name.starts_with(name))
            {
                self.cache_types.insert(owner.dtype.clone());
            }
            let rope = [node.float(5), node.float(6)];
            if node.op == "ROPE" && !self.ropes.contains(&rope) {
                self.ropes.push(rope);
            }
            let first = graph.source(node, 0);
            self.splits_weights |= first.is_some_and(|first| first.buffer.contains("_Split"));
            self.offloads_weights |= first.is_some_and(|first| !first.is_weight && graph.weight_name(first).is_some());
        }
    }

    /// Those besides the processor's own.
    pub fn devices(&self) -> Vec<&str> {
        let names = self.targets.iter().map(|target| target.trim_start_matches("ggml:"));
        names.filter(|name| !["CPU", "BLAS", "AMX"].iter().any(|host| name.starts_with(host))).collect()
    }
}
