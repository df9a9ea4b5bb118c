//! Is a group wrong though its nodes are right? Computes a graph again and again from the same state, with other cuts.
//!
//! First each two layers are computed in one piece and held against the same node by node. In a stretch that differs, the part
//! that is left uncut is halved from each end, until the smallest wrong group is left.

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
    Site, fusion,
    gap::{Gap, unless_lost},
    graph::Graph,
    link::{Link, MAX_BYTES, dtype},
    pass::{Next, Observer, Stop},
    wire::{Event, Order},
};

/// No backend fuses more computing nodes. What needs more of them in one piece is a matter of timing.
pub(crate) const MAX_GROUP: usize = 24;
/// How many stretches of one graph are looked into. A near tie among experts makes one differ by chance.
const MAX_STRETCHES: usize = 6;
/// The caches that a stretch writes are put back too, if they have no more bytes.
const CACHE_BYTES: usize = 256 << 20;

/// Nodes that are right one by one, and wrong when their backend gets them together.
#[derive(Debug, Clone)]
pub(crate) struct Group {
    pub sites: Vec<Site>,
    /// Those of its graph.
    pub tokens: usize,
    /// The largest distance of a row of its result from the right one, over that row's length.
    pub error: f64,
}

/// The bytes of tensors after their nodes, by place among the computing nodes.
type Values = HashMap<usize, Vec<u8>>;

/// A graph that can be computed any number of times.
struct Trial<'a> {
    link: &'a mut Link,
    graph: &'a Graph,
    places: HashMap<usize, usize>,
    /// What computing changes, as it was before.
    saved: Vec<(usize, Vec<u8>)>,
}

impl<'a> Trial<'a> {
    fn new(link: &'a mut Link, graph: &'a Graph) -> Result<Trial<'a>, Gap> {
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
    fn narrow(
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

    /// How a group's own results differ, if they do and do so twice alike. Its other nodes may never be written.
    fn confirm(&mut self, group: &RangeInclusive<usize>) -> io::Result<Option<Comparison>> {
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
        let is_steady =
            results.iter().all(|&at| self.differs(at, &fused, &stepwise) == self.differs(at, &again, &stepwise));
        let worst = results
            .iter()
            .filter_map(|&at| self.compare(at, &fused, &stepwise))
            .max_by(|a, b| a.error.total_cmp(&b.error));
        Ok(worst.filter(|worst| worst.far > 0 && is_steady))
    }

    /// The stretches that differ when they are computed in one piece, each with the right values of its end.
    fn suspects(&mut self) -> io::Result<(Vec<RangeInclusive<usize>>, Values)> {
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

/// The pass that looks for a wrong group.
pub(crate) struct Search {
    /// The first graph of each form is tried, and this one too.
    suspect: Option<usize>,
    forms: HashSet<u64>,
    /// The pass ends after so many tokens.
    tokens: usize,
    pub group: Option<Group>,
    /// Why a graph could not be tried, if so.
    pub gap: Option<String>,
    /// The groups with a choice of experts that have differed in one token, which is chance unless it recurs.
    ties: Vec<Vec<String>>,
}

impl Search {
    /// Within the first so many tokens.
    pub fn of_new_forms(tokens: usize) -> Search {
        Search { suspect: None, forms: HashSet::new(), tokens, group: None, gap: None, ties: Vec::new() }
    }

    pub fn with_suspect(self, suspect: Option<usize>) -> Search {
        Search { suspect, ..self }
    }

    fn is_chance(&mut self, sites: &[Site], comparison: &Comparison) -> bool {
        let ops: Vec<String> = sites.iter().map(|site| site.op.clone()).collect();
        if !ops.iter().any(|op| ["argsort", "top_k"].contains(&&op[..])) {
            return false;
        }
        self.ties.push(ops);
        let streak = self.ties.iter().filter(|other| Some(*other) == self.ties.last()).count();
        !comparison.is_beyond_a_tie(streak as u32 - 1)
    }

    fn try_graph(&mut self, stop: &mut Stop) -> Result<(), Gap> {
        let mut trial = Trial::new(stop.link, &stop.graph)?;
        let (suspects, stepwise) = trial.suspects()?;
        let mut seen = HashSet::new();
        for stretch in suspects.into_iter().take(MAX_STRETCHES) {
            let Some(group) = trial.narrow(stretch, &stepwise)?.filter(|group| group.clone().count() <= MAX_GROUP)
            else {
                continue;
            };
            let sites = stop.graph.computing[group.clone()].to_vec();
            if seen.insert(group.clone())
                && let Some(comparison) = trial.confirm(&group)?
                && !self.is_chance(&sites, &comparison)
            {
                self.group = Some(Group { sites, tokens: stop.tokens, error: comparison.error });
                break;
            }
        }
        Ok(())
    }
}

impl Observer for Search {
    fn observe(&mut self, stop: &mut Stop) -> io::Result<Next> {
        let is_due = self.forms.insert(stop.form) || self.suspect == Some(stop.number);
        if !is_due || stop.graph.computing.is_empty() {
            return Ok(Next::Continue);
        }
        self.gap = self.gap.take().or(unless_lost(self.try_graph(stop))?.err().map(|gap| gap.to_string()));
        if self.group.is_some() || (stop.tokens > 0 && stop.first_token + stop.tokens >= self.tokens) {
            return Ok(Next::Stop);
        }
        // The trials have been undone. This one stands, and is right, so that later graphs start from a sound state.
        stop.link.order(&Order::Compute { marks: marks(&stop.graph, 0..stop.graph.computing.len()) })?;
        while let Event::After { .. } = stop.link.event()? {
            stop.link.order(&Order::Resume {})?;
        }
        Ok(Next::Continue)
    }
}
