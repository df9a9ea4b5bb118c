//! Computes a graph again and again from the same state, with other cuts.

use std::{
    collections::{HashMap, HashSet},
    io,
    ops::RangeInclusive,
};

use conform_ops::DType;
use conform_reference::{
    decode,
    unwatched::{Comparison, Stretch},
};

use super::{layer_ends, marks};
use crate::watch::{
    fusion,
    gap::{Gap, unless_lost},
    graph::Graph,
    link::{Link, MAX_BYTES, dtype},
    wire::{Event, Order},
};

/// The caches that a stretch writes are put back too, if they have no more bytes.
const CACHE_BYTES: usize = 256 << 20;
/// The ops of fused groups that neither quantize, nor choose, nor add up a product.
const LIGHT_OPS: &str = "add sub mul div scale norm rms_norm l2_norm rope glu silu gelu sigmoid softplus";

/// The bytes of tensors after their nodes, by place among the computing nodes.
pub(super) type Values = HashMap<usize, Vec<u8>>;

/// A graph that can be computed any number of times.
pub(super) struct Trial<'a> {
    link: &'a mut Link,
    graph: &'a Graph,
    places: HashMap<usize, usize>,
    /// What computing changes, as it was before.
    saved: Vec<(usize, Vec<u8>)>,
}

impl<'a> Trial<'a> {
    pub fn new(link: &'a mut Link, graph: &'a Graph) -> Result<Trial<'a>, Gap> {
        let mut state = fusion::state(graph);
        let bytes = |tensors: &[usize]| tensors.iter().map(|&index| graph.tensor(index).span).sum::<usize>();
        if !graph.listing.has_leaves || bytes(&state) > MAX_BYTES {
            return Err(Gap::State);
        }
        // Else a group that fails to write its rows finds those of the last trial there.
        let writers =
            graph.computing.iter().map(|site| site.index).filter(|&index| graph.tensor(index).op == "SET_ROWS");
        let caches: Vec<usize> = writers.filter(|&index| !graph.tensor(index).is_scratch).collect();
        state.extend(caches.iter().filter(|_| bytes(&caches) <= CACHE_BYTES));
        let saved = state.into_iter().map(|index| Ok((index, link.span(graph, index)?))).collect::<Result<_, Gap>>()?;
        let places = graph.computing.iter().enumerate().map(|(at, site)| (site.index, at)).collect();
        Ok(Trial { link, graph, places, saved })
    }

    fn restore(&mut self) -> io::Result<()> {
        self.saved.iter().try_for_each(|(index, bytes)| self.link.write(*index, 0, bytes))
    }

    fn read(&mut self, at: usize) -> Result<Vec<u8>, Gap> {
        let index = self.graph.computing[at].index;
        Ok(self.link.elements(self.graph, index, self.graph.tensor(index).shape)?.1)
    }

    /// Computes the graph. At each cut, reads the nodes that `wanted` lists for it, and then gives the node there what
    /// `given` has for it.
    fn compute(
        &mut self,
        cuts: Vec<usize>,
        wanted: impl Fn(usize) -> Vec<usize>,
        given: &Values,
    ) -> io::Result<Values> {
        let mut values = Values::new();
        self.link.order(&Order::Compute { marks: marks(self.graph, cuts) })?;
        while let Event::After { node } = self.link.event()? {
            let at = self.places[&node];
            for at in wanted(at) {
                values.extend(unless_lost(self.read(at))?.ok().map(|bytes| (at, bytes)));
            }
            if let Some(bytes) = given.get(&at).filter(|bytes| bytes.len() == self.graph.tensor(node).span) {
                self.link.write(node, 0, bytes)?;
            }
            self.link.order(&Order::Resume {})?;
        }
        self.restore().map(|()| values)
    }

    /// Node by node, but for one run of them.
    fn cuts_outside(&self, uncut: &RangeInclusive<usize>) -> Vec<usize> {
        (0..self.graph.computing.len()).filter(|at| !(*uncut.start()..*uncut.end()).contains(at)).collect()
    }

    fn compare(&self, at: usize, fused: &Values, stepwise: &Values) -> Option<Comparison> {
        let node = self.graph.tensor(self.graph.computing[at].index);
        let dtype = dtype(node).ok().filter(|dtype| !matches!(dtype, DType::I32 | DType::I64))?;
        let [fused, stepwise] = [fused.get(&at)?, stepwise.get(&at)?].map(|bytes| decode(dtype, bytes));
        // A transposed cache is written as rows of one value.
        let row_len = if node.shape[0] > 1 { node.shape[0] } else { node.shape[1].min(4096) };
        Stretch { is_short: true, is_routed: false }.compare(&fused, &stepwise, row_len)
    }

    fn differs(&self, at: usize, fused: &Values, stepwise: &Values) -> bool {
        self.compare(at, fused, stepwise).is_some_and(|comparison| comparison.far > 0)
    }

    /// The smallest run within a stretch that makes its end differ, if the whole stretch does so again.
    pub fn narrow(
        &mut self,
        stretch: RangeInclusive<usize>,
        stepwise: &Values,
    ) -> io::Result<Option<RangeInclusive<usize>>> {
        let (start, end) = stretch.into_inner();
        let mut is_wrong = |uncut: RangeInclusive<usize>| {
            let fused = self.compute(
                self.cuts_outside(&uncut),
                |at| Vec::from_iter((at == end).then_some(at)),
                &Values::new(),
            )?;
            Ok::<_, io::Error>(self.differs(end, &fused, stepwise))
        };
        if !is_wrong(start..=end)? {
            return Ok(None);
        }
        let (mut right, mut last) = (start, end);
        while last - right > 1 {
            let middle = right.midpoint(last);
            *if is_wrong(start..=middle)? { &mut last } else { &mut right } = middle;
        }
        let (mut first, mut right) = (start, last);
        while right - first > 1 {
            let middle = first.midpoint(right);
            *if is_wrong(middle..=last)? { &mut first } else { &mut right } = middle;
        }
        Ok(Some(first..=last))
    }

    /// The parts of a run of nodes that its backend fuses. A cut between two of them changes no bit of a later node, `end`.
    pub fn units(&mut self, run: RangeInclusive<usize>, end: usize) -> io::Result<Vec<RangeInclusive<usize>>> {
        let (mut start, last) = run.clone().into_inner();
        let mut end_with = |cut: Option<usize>| {
            let cuts = self.cuts_outside(&run).into_iter().chain(cut).collect();
            self.compute(cuts, |at| Vec::from_iter((at == end).then_some(at)), &Values::new())
        };
        let (whole, mut units) = (end_with(None)?, Vec::new());
        for at in run.clone() {
            if at == last || end_with(Some(at))? == whole {
                units.extend((start < at).then_some(start..=at));
                start = at + 1;
            }
        }
        Ok(units)
    }

    /// How a group's own results differ, if they do and do so twice alike. Its other nodes may never be written.
    pub fn confirm(&mut self, group: &RangeInclusive<usize>) -> io::Result<Option<Comparison>> {
        let (graph, last) = (self.graph, *group.end());
        let later = graph.computing[last + 1..].iter().flat_map(|site| graph.reads(graph.tensor(site.index)));
        let needed: HashSet<usize> = later.map(|source| graph.tensor(source).owner).collect();
        let is_result = |at: &usize| *at == last || needed.contains(&graph.tensor(graph.computing[*at].index).owner);
        let results: Vec<usize> = group.clone().filter(is_result).collect();
        let mut trial = |uncut: RangeInclusive<usize>| {
            let wanted = |at: usize| if at == last { results.clone() } else { Vec::new() };
            self.compute(self.cuts_outside(&uncut), wanted, &Values::new())
        };
        let (fused, again, stepwise) = (trial(group.clone())?, trial(group.clone())?, trial(last..=last)?);
        let is_light = graph.computing[group.clone()].iter().all(|site| LIGHT_OPS.split(' ').any(|op| op == site.op));
        let worst = |fused: &Values| {
            let comparisons = results.iter().filter_map(|&at| self.compare(at, fused, &stepwise));
            comparisons.max_by(|a, b| a.error.total_cmp(&b.error)).filter(|worst| worst.is_beyond_a_group(is_light))
        };
        Ok(worst(&again).and(worst(&fused)))
    }

    /// The stretches that differ when they are computed in one piece, each with the right values of its end.
    pub fn suspects(&mut self) -> io::Result<(Vec<RangeInclusive<usize>>, Values)> {
        let (layers, last) = (layer_ends(self.graph), self.graph.computing.len() - 1);
        let is_end = |at: usize| Vec::from_iter((at == last || layers.contains(&at)).then_some(at));
        let stepwise = self.compute(self.cuts_outside(&(0..=0)), is_end, &Values::new())?;
        let mut suspects = Vec::new();
        // Backends fuse a layer's last addition with the next one's norm, so each end is left uncut once.
        for parity in 0..layers.len().clamp(1, 2) {
            let mut ends: Vec<usize> = layers.iter().copied().skip(parity).step_by(2).chain([last]).collect();
            ends.dedup();
            let fused = self.compute(ends.clone(), is_end, &stepwise)?;
            let starts = [0].into_iter().chain(ends.iter().map(|end| end + 1));
            suspects.extend(
                starts
                    .zip(&ends)
                    .filter(|(_, end)| self.differs(**end, &fused, &stepwise))
                    .map(|(start, end)| start..=*end),
            );
        }
        suspects.sort_by_key(|stretch| *stretch.end());
        Ok((suspects, stepwise))
    }
}
