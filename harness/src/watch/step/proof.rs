//! The pass that proves a kernel's fault: the accused nodes get the reference's values, and nothing else is touched.

use std::{
    collections::{HashMap, HashSet},
    io,
};

use super::{
    fault::Kernel,
    node::{Node, right_answer},
};
use crate::watch::{
    Site,
    gap::unless_lost,
    graph::Graph,
    pass::{Next, Observer, Stop},
    weights::Models,
    wire::{AFTER, BEFORE, Event, Order},
};

/// The nodes that are corrected.
pub(crate) enum Accused {
    /// Those with these labels.
    Nodes(HashSet<String>),
    /// All that run these kernels. A race within a kernel strikes other nodes in each run.
    Kernels(HashSet<Kernel>),
}

impl Accused {
    fn has(&self, graph: &Graph, site: &Site) -> bool {
        match self {
            Accused::Nodes(labels) => labels.contains(&site.label()),
            Accused::Kernels(kernels) => kernels.contains(&Kernel::of(graph, site)),
        }
    }
}

pub(crate) struct Corrector {
    accused: Accused,
    models: Models,
}

impl Corrector {
    pub fn new(accused: Accused) -> Corrector {
        Corrector { accused, models: Models::default() }
    }
}

impl Observer for Corrector {
    fn observe(&mut self, stop: &mut Stop) -> io::Result<Next> {
        self.models.open(&stop.graph.listing.models);
        let (mut marks, mut sites) = (vec![0; stop.graph.listing.nodes], HashMap::<usize, Site>::new());
        for (at, site) in
            stop.graph.computing.iter().enumerate().filter(|(_, site)| self.accused.has(&stop.graph, site))
        {
            // A node's inputs are there only once the graph is cut before it.
            at.checked_sub(1).into_iter().for_each(|earlier| marks[stop.graph.computing[earlier].index] |= AFTER);
            marks[site.index] |= BEFORE | AFTER;
            sites.insert(site.index, site.clone());
        }
        stop.link.order(&Order::Compute { marks })?;
        let mut taken = None;
        while let Event::Before { node } | Event::After { node } = stop.link.event()? {
            if let Some(site) = sites.get(&node) {
                let mut node = Node { link: stop.link, graph: &mut stop.graph, models: &self.models, site };
                match taken.take() {
                    None => taken = Some(unless_lost(node.capture())?),
                    Some(capture) => {
                        _ = unless_lost(capture.and_then(|capture| node.write(&capture, &right_answer(&capture)?)))?
                    }
                }
            }
            stop.link.order(&Order::Resume {})?;
        }
        Ok(Next::Continue)
    }
}
