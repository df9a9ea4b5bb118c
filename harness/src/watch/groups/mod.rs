//! Passes that cut graphs in fewer places than after every node. A cut keeps a backend from fusing across it, and waits.

mod search;
mod trial;

use std::{io, ops::RangeInclusive};

pub(crate) use search::{Group, MAX_GROUP, Search};

use super::{
    Site,
    graph::Graph,
    pass::{Next, Observer, Stop},
    wire::{AFTER, Event, Order, WAIT},
};

/// The places, among a graph's computing nodes, at which its layers end.
fn layer_ends(graph: &Graph) -> Vec<usize> {
    let is_end = |at: &usize| graph.tensor(graph.computing[*at].index).name.starts_with("l_out");
    (0..graph.computing.len()).filter(is_end).collect()
}

/// A mark for each node, with a cut after the computing nodes at these places.
fn marks(graph: &Graph, cuts: impl IntoIterator<Item = usize>) -> Vec<u8> {
    let mut marks = vec![WAIT; graph.listing.nodes];
    cuts.into_iter().for_each(|at| marks[graph.computing[at].index] = AFTER);
    marks
}

/// Where every graph of a pass is cut.
#[derive(Clone)]
pub(crate) enum Cuts {
    /// Nowhere. The scheduler still waits for each of its splits, and for each graph.
    None,
    /// After every node.
    Nodes,
    /// At the ends of its layers.
    Layers,
    /// Within every run of these ops, on any target: a second card fuses as the first does.
    Within { ops: Vec<String> },
    /// After every node, but for one run of them in one graph, with which the pass ends. It notes that graph's nodes.
    Outside { graph: usize, uncut: RangeInclusive<usize>, sites: Vec<Site> },
}

impl Observer for Cuts {
    fn observe(&mut self, stop: &mut Stop) -> io::Result<Next> {
        let graph = &stop.graph;
        let (all, mut next) = (0..graph.computing.len(), Next::Continue);
        let cuts = match self {
            Cuts::Outside { graph: number, uncut, sites } if *number == stop.number => {
                sites.clone_from(&graph.computing);
                next = Next::Stop;
                all.filter(|at| !(*uncut.start()..*uncut.end()).contains(at)).collect()
            }
            Cuts::Nodes | Cuts::Outside { .. } => all.collect(),
            Cuts::None => Vec::new(),
            Cuts::Layers => layer_ends(graph),
            Cuts::Within { ops } => {
                let runs = graph.computing.windows(ops.len()).enumerate();
                let alike = runs.filter(|(_, run)| run.iter().zip(&*ops).all(|(site, op)| site.op == *op));
                alike.flat_map(|(at, run)| at..at + run.len() - 1).collect()
            }
        };
        stop.link.order(&Order::Compute { marks: marks(graph, cuts) })?;
        while let Event::After { .. } = stop.link.event()? {
            stop.link.order(&Order::Resume {})?;
        }
        Ok(next)
    }
}
