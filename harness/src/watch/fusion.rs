//! Finds faults that vanish under watch. Stopping after a node keeps a backend from fusing it with the next.
//!
//! A graph is computed twice from the same state: with stops only at the ends of its layers, or with none, and then
//! node by node. The second run is judged, and the first is compared with it. Each end then gets the first run's values
//! back, so differences do not add up over layers, and the program goes on with what it would have computed unwatched.

use std::collections::HashMap;

use conform_ops::DType;
use conform_reference::{
    decode,
    unwatched::{Comparison, Stretch},
};
use conform_reports::{CaseResult, Measurement, Node, Verdict};

use super::{
    Ledger, Unwatched,
    gap::Gap,
    graph::{Graph, INPUT, OUTPUT, Site},
    link::{Link, MAX_BYTES, is_dense},
    wire::{AFTER, Event, Order},
};

/// An end of a layer or an output, as the first run left it.
struct End {
    bytes: Vec<u8>,
    stretch: Stretch,
}

/// The first run of one graph.
#[derive(Default)]
pub(super) struct Fused(HashMap<usize, End>);

/// For each end, in how many graphs in a row a token was far off.
pub(super) type Streaks = HashMap<String, u32>;

/// What computing a graph changes, and computing it again would read: its inputs, whose memory is reused, and recurrent
/// states. Writing the same rows of the KV cache again changes nothing.
pub(super) fn state(graph: &Graph) -> Vec<usize> {
    let inputs =
        (graph.listing.nodes..graph.listing.tensors.len()).filter(|&index| graph.tensor(index).flags & INPUT != 0);
    let overwrites = |index: &usize| {
        let (node, owner) = (graph.tensor(*index), graph.tensor(graph.tensor(*index).owner));
        owner.op == "NONE"
            && !(node.op == "SET_ROWS" && ["cache_k", "cache_v"].iter().any(|name| owner.name.starts_with(name)))
    };
    let all = inputs.chain(graph.computing.iter().map(|site| site.index).filter(overwrites));
    all.filter(|&index| graph.tensor(index).span > 0 && !graph.tensor(index).buffer.is_empty()).collect()
}

impl Fused {
    /// Computes the graph, and puts back what that changed.
    pub fn run(link: &mut Link, graph: &Graph, unwatched: Unwatched) -> Result<Fused, Gap> {
        let state = state(graph);
        if !graph.listing.has_leaves || state.iter().map(|&index| graph.tensor(index).span).sum::<usize>() > MAX_BYTES {
            return Err(Gap::State);
        }
        let saved = state.iter().map(|&index| link.span(graph, index)).collect::<Result<Vec<_>, _>>()?;

        let (mut ends, mut marks, mut is_routed) = (HashMap::new(), vec![0; graph.listing.nodes], false);
        let mut has_layers = false;
        for site in &graph.computing {
            let node = graph.tensor(site.index);
            let is_layer = unwatched == Unwatched::Layers && node.name.starts_with("l_out");
            let is_output =
                node.flags & OUTPUT != 0 || graph.computing.last().is_some_and(|last| last.index == site.index);
            is_routed |= node.op == "MUL_MAT_ID";
            if (is_layer || is_output) && node.known_type() == Some(DType::F32) && is_dense(node, DType::F32) {
                has_layers |= is_layer;
                ends.insert(
                    site.index,
                    End { bytes: Vec::new(), stretch: Stretch { is_short: has_layers, is_routed } },
                );
                marks[site.index] = if is_layer { AFTER } else { 0 };
                is_routed &= !is_layer;
            }
        }
        link.order(&Order::Compute { marks })?;
        while let Event::After { node } = link.event()? {
            ends.get_mut(&node).expect("only ends are marked").bytes = link.span(graph, node).unwrap_or_default();
            link.order(&Order::Resume {})?;
        }
        for (index, end) in ends.iter_mut().filter(|(_, end)| end.bytes.is_empty()) {
            end.bytes = link.span(graph, *index).unwrap_or_default();
        }
        state.iter().zip(&saved).try_for_each(|(&index, bytes)| link.write(index, 0, bytes))?;
        ends.retain(|_, end| !end.bytes.is_empty());
        Ok(Fused(ends))
    }

    /// If a node that has just been computed again is an end, compares it and gives it its first values back.
    pub fn compare(
        &self,
        link: &mut Link,
        graph: &Graph,
        site: &Site,
        streaks: &mut Streaks,
        ledger: &mut Ledger,
    ) -> Result<(), Gap> {
        let (Some(end), [len, ..]) = (self.0.get(&site.index), graph.tensor(site.index).shape) else { return Ok(()) };
        let (first, second) = (decode(DType::F32, &end.bytes), decode(DType::F32, &link.span(graph, site.index)?));
        link.write(site.index, 0, &end.bytes)?;
        let Some(comparison) = end.stretch.compare(&first, &second, len) else { return Ok(()) };
        let Comparison { error, limit, far, rows, .. } = comparison;
        let streak = streaks.entry(site.node.name.clone()).or_default();
        *streak = if far > 0 { *streak + 1 } else { 0 };

        let site = Site { op: "graph".to_owned(), node: Node { weight: None, ..site.node.clone() }, ..site.clone() };
        let mut result = CaseResult::new(&site.target, &format!("graph/d={len},n={rows}"), Verdict::Pass);
        result.measurement = Some(Measurement { check: "row".to_owned(), error, limit, nmse: error * error });
        if comparison.is_wrong(*streak) {
            let how = if error.is_finite() {
                format!("differ by up to {:.0}%", 100.0 * error)
            } else {
                "are not finite".to_owned()
            };
            let detail = format!(
                "unwatched, {far} of {rows} rows {how}; node by node the fault vanishes, which points at fusion or a race"
            );
            (result.verdict, result.cause, result.detail) =
                (Verdict::Fail, Some("vanishes-under-watch".to_owned()), Some(detail));
        }
        if error.is_infinite() {
            ledger.non_finite(&site);
        }
        ledger.enter(&site, result, 0.0);
        Ok(())
    }
}
