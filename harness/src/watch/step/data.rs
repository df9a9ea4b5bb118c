//! Did the data arrive, and did it stay? Judging a node from the backend's own inputs sees neither.

use std::{
    collections::{HashMap, HashSet},
    io, iter,
    ops::Range,
    slice,
    time::{Duration, Instant},
};

use conform_reference::decode;

use super::{
    arrival,
    fault::{Damage, Fault, Holds},
    shadow::{Shadow, WEIGHT_PAGE, is_shadowed},
};
use crate::watch::{
    Site,
    gap::unless_lost,
    graph::{Graph, original},
    link::Link,
    weights::Models,
    wire::Page,
};

/// When time is short, one page in this many of a weight is compared.
const SPARSE: usize = 61;

/// How much of the weights on devices was compared with the file.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Compared {
    pub bytes: usize,
    pub of: usize,
    /// The weights that are kept in a layout that cannot be read back. Only their products vouch for them.
    pub unreadable: usize,
}

/// A tensor that owns its memory, and some of its bytes.
type Guard = (usize, Range<usize>);

pub(super) struct Data {
    shadow: Shadow,
    pub models: Models,
    /// Earlier damage whose writer is sought. These bytes are checked after every node.
    guarded: Vec<Damage>,
    /// Those of them that the present graph has, and are alive.
    guards: Vec<Guard>,
    /// For each node during which they have changed, whether it is what changes them.
    writers: HashMap<String, bool>,
    /// For each tensor that owns memory, the last node that reads it.
    last_readers: HashMap<usize, usize>,
    checked_copies: HashSet<usize>,
    /// The bytes of a state that the present node writes.
    written: Vec<Range<usize>>,
    /// What comparing weights may still take.
    time_left: Duration,
    unreadable: HashSet<String>,
    pub compared: Compared,
    /// Since they were last taken.
    pub faults: Vec<Fault>,
}

/// A name without its layer.
fn stem(name: &str) -> String {
    name.replace(|c: char| c.is_ascii_digit(), "")
}

fn owners(graph: &Graph, holds: Holds) -> Vec<usize> {
    let is_it = |index: &usize| {
        let tensor = graph.tensor(*index);
        tensor.owner == *index && Holds::of(tensor) == holds && original(&tensor.name).is_none()
    };
    (0..graph.listing.tensors.len()).filter(is_it).collect()
}

/// The bytes of its owner that a node writes. `ids` stands for the indices of `set_rows`.
fn written(link: &mut Link, graph: &Graph, index: usize, ids: usize) -> io::Result<Vec<Range<usize>>> {
    let node = graph.tensor(index);
    let row_len = node.known_type().map(|dtype| dtype.row_bytes(node.shape[0]));
    if node.op == "SET_ROWS"
        && ids != usize::MAX
        && node.shape[2..] == [1, 1]
        && let Ok(ids) = unless_lost(link.dense(graph, ids, "ids"))?
    {
        let starts = decode(ids.layout.dtype, ids.bytes(0)).into_iter().map(|id| id as usize);
        let starts = starts.filter(|id| *id < node.shape[1]).map(|id| node.offset + id * node.strides[1]);
        return Ok(starts.map(|start| start..start + row_len.unwrap_or(node.strides[1])).collect());
    }
    Ok(Vec::from_iter(iter::once(node.offset..node.offset + node.span)))
}

impl Data {
    pub fn new(guarded: Vec<Damage>, time_left: Duration) -> Data {
        let mut models = Models::default();
        models.is_trusted = true;
        Data {
            shadow: Shadow::new(),
            models,
            guarded,
            guards: Vec::new(),
            writers: HashMap::new(),
            last_readers: HashMap::new(),
            checked_copies: HashSet::new(),
            written: Vec::new(),
            time_left,
            unreadable: HashSet::new(),
            compared: Compared::default(),
            faults: Vec::new(),
        }
    }

    /// For another process, in which addresses mean something else.
    pub fn forget(&mut self) {
        self.shadow = Shadow::new();
    }

    fn is_kept(&self, graph: &Graph, index: usize) -> bool {
        let tensor = graph.tensor(index);
        Holds::of(tensor) == Holds::State
            || self.guarded.iter().any(|damage| stem(&damage.tensor) == stem(&tensor.name))
    }

    fn learn(&mut self, link: &mut Link, graph: &Graph, index: usize) -> io::Result<Vec<Page>> {
        self.guard(graph, index);
        self.shadow.learn(link, graph, index, self.is_kept(graph, index))
    }

    fn guard(&mut self, graph: &Graph, index: usize) {
        let damage = self.guarded.iter().find(|damage| damage.tensor == graph.tensor(index).name);
        if let Some(damage) = damage.filter(|_| self.guards.iter().all(|(other, _)| *other != index)) {
            self.guards.push((index, damage.bytes.clone()));
        }
    }

    /// What is wrong with some bytes of a tensor that owns its memory. They are mended.
    fn inspect(
        &mut self,
        link: &mut Link,
        graph: &Graph,
        index: usize,
        bytes: &[Range<usize>],
    ) -> io::Result<Option<Fault>> {
        let tensor = graph.tensor(index);
        if !is_shadowed(tensor) || !self.shadow.knows(graph, index) {
            Ok(None)
        } else if Holds::of(tensor) == Holds::Weight {
            let holds = |page: usize| {
                bytes.iter().any(|range| range.start / WEIGHT_PAGE <= page && page * WEIGHT_PAGE < range.end)
            };
            arrival::check_weight(link, graph, (&mut self.shadow, &self.models), index, holds)
        } else {
            Ok(self.shadow.check(link, graph, index, bytes)?.map(Fault::Memory))
        }
    }

    /// Notes that, and says whether they were right.
    fn check(&mut self, link: &mut Link, graph: &Graph, index: usize, bytes: &[Range<usize>]) -> io::Result<bool> {
        let fault = self.inspect(link, graph, index, bytes)?;
        let is_right = fault.is_none();
        self.faults.extend(fault);
        Ok(is_right)
    }

    /// Compares the weights that are new, or with `again` all of them.
    pub fn check_weights(&mut self, link: &mut Link, graph: &Graph, again: bool) -> io::Result<()> {
        for index in owners(graph, Holds::Weight) {
            let (tensor, is_new) = (graph.tensor(index), !self.shadow.knows(graph, index));
            if !is_shadowed(tensor) {
                let is_unreadable = !tensor.buffer.contains("Mapped") && self.unreadable.insert(tensor.name.clone());
                self.compared.unreadable += usize::from(is_unreadable);
                continue;
            }
            self.guard(graph, index);
            if is_new || again {
                let (start, last, is_hurried) =
                    (Instant::now(), (tensor.span - 1) / WEIGHT_PAGE, self.time_left.is_zero());
                // A transfer that is cut short loses the end.
                let wanted = |page: usize| !is_hurried || page.is_multiple_of(SPARSE) || page == last;
                self.faults.extend(arrival::check_weight(
                    link,
                    graph,
                    (&mut self.shadow, &self.models),
                    index,
                    wanted,
                )?);
                self.time_left = self.time_left.saturating_sub(start.elapsed());
                if is_new && !self.models.namesakes(graph, index).is_empty() {
                    self.compared.of += tensor.span;
                    self.compared.bytes +=
                        tensor.span.min((0..=last).filter(|page| wanted(*page)).count() * WEIGHT_PAGE);
                }
            }
        }
        Ok(())
    }

    /// Checks all of the weights that a node reads, and says whether they are right.
    pub fn has_right_weights(&mut self, link: &mut Link, graph: &Graph, index: usize) -> io::Result<bool> {
        let mut is_right = true;
        for owner in graph.reads(graph.tensor(index)).map(|source| graph.tensor(source).owner) {
            if Holds::of(graph.tensor(owner)) == Holds::Weight {
                is_right &= self.check(link, graph, owner, slice::from_ref(&(0..graph.tensor(owner).span)))?;
            }
        }
        Ok(is_right)
    }

    /// Begins a graph, be it watched or not.
    pub fn begin(&mut self, link: &mut Link, graph: &Graph) -> io::Result<()> {
        self.models.open(&graph.listing.models);
        self.shadow.begin(graph);
        (self.guards, self.checked_copies) = Default::default();
        self.check_weights(link, graph, false)?;
        for index in owners(graph, Holds::State).into_iter().filter(|index| is_shadowed(graph.tensor(*index))) {
            match self.shadow.knows(graph, index) {
                true => self.guard(graph, index),
                false => _ = self.learn(link, graph, index)?,
            }
        }
        Ok(())
    }

    /// For a graph that is computed unwatched: forgets the parts of states that it writes.
    pub fn pass_over(&mut self, link: &mut Link, graph: &Graph) -> io::Result<()> {
        for site in &graph.computing {
            let node = graph.tensor(site.index);
            if Holds::of(graph.tensor(node.owner)) != Holds::State || !self.shadow.knows(graph, node.owner) {
                continue;
            }
            // Nothing has been computed or copied yet, so only an input tells which rows.
            let ids =
                graph.source(node, 1).map(|_| [&graph.originals(node.sources[1], 0)[..], &node.sources[1..2]].concat());
            let input = ids.map(|ids| ids[0]).filter(|ids| Holds::of(graph.tensor(*ids)) == Holds::Input);
            let input = input.filter(|ids| original(&graph.tensor(*ids).name).is_none());
            self.shadow.lose(graph, node.owner, &written(link, graph, site.index, input.unwrap_or(usize::MAX))?);
        }
        Ok(())
    }

    /// For a graph that is watched: takes in its inputs.
    pub fn watch(&mut self, link: &mut Link, graph: &Graph) -> io::Result<()> {
        self.last_readers.clear();
        for site in &graph.computing {
            for source in graph.reads(graph.tensor(site.index)) {
                self.last_readers.insert(graph.tensor(source).owner, site.index);
            }
        }
        self.check_guards(link, graph, None)?;
        let inputs = owners(graph, Holds::Input).into_iter().filter(|index| is_shadowed(graph.tensor(*index)));
        inputs.map(|index| self.learn(link, graph, index)).try_for_each(|learnt| learnt.map(drop))?;
        self.guards.retain(|(index, _)| {
            Holds::of(graph.tensor(*index)) != Holds::Input || self.last_readers.contains_key(index)
        });
        Ok(())
    }

    /// Whether computing a node once more changes some guarded bytes once more. Memory that fails does so during any node.
    fn is_writer(&mut self, link: &mut Link, graph: &Graph, site: &Site, guard: &Guard) -> io::Result<bool> {
        if let Some(known) = self.writers.get(&site.label()) {
            return Ok(*known);
        }
        // A node that works in place would apply itself twice. Those that write to a state only copy.
        let is_result = Holds::of(graph.tensor(graph.tensor(site.index).owner)) != Holds::State;
        let result = if is_result { unless_lost(link.span(graph, site.index))?.ok() } else { None };
        let is_repeated = link.repeat(site.index)?;
        result.iter().try_for_each(|bytes| link.write(site.index, 0, bytes))?;
        let is_writer = self.inspect(link, graph, guard.0, slice::from_ref(&guard.1))?.is_some() && is_repeated;
        self.writers.insert(site.label(), is_writer);
        Ok(is_writer)
    }

    /// Whether nodes of many ops change the guarded bytes. Then it is their device that does, whatever it computes.
    pub fn has_many_writers(&self) -> bool {
        let writers = self.writers.iter().filter(|(_, is_writer)| **is_writer);
        writers.filter_map(|(label, _)| label.split(' ').next()).collect::<HashSet<_>>().len() > 2
    }

    /// `site` is the node that has just been computed.
    fn check_guards(&mut self, link: &mut Link, graph: &Graph, site: Option<&Site>) -> io::Result<()> {
        for guard in self.guards.clone() {
            let mut fault = self.inspect(link, graph, guard.0, slice::from_ref(&guard.1))?;
            if let (Some(Fault::Memory(damage)), Some(site)) = (&mut fault, site) {
                damage.writer = self.is_writer(link, graph, site, &guard)?.then(|| site.clone());
            }
            self.faults.extend(fault);
        }
        Ok(())
    }

    fn check_view(&mut self, link: &mut Link, graph: &Graph, index: usize) -> io::Result<bool> {
        let view = graph.tensor(index);
        self.check(link, graph, view.owner, slice::from_ref(&(view.offset..view.offset + view.span)))
    }

    /// Checks what a node is about to read.
    pub fn before(&mut self, link: &mut Link, graph: &Graph, site: &Site) -> io::Result<()> {
        let node = graph.tensor(site.index);
        // The indices of experts come first, since they say which of those were sent.
        for source in graph.reads(node).collect::<Vec<_>>().into_iter().rev() {
            let owner = graph.tensor(source).owner;
            let is_weight = graph.weight_name(graph.tensor(owner)).is_some();
            if original(&graph.tensor(owner).name).is_some()
                && graph.tensor(owner).op == "NONE"
                && self.checked_copies.insert(owner)
            {
                let originals = graph.originals(owner, site.index);
                if let ([only], false) = (&originals[..], is_weight) {
                    self.check_view(link, graph, *only)?;
                }
                self.faults.extend(arrival::check_copy(link, graph, site, owner, &originals)?.map(Fault::Transfer));
                if !is_weight && is_shadowed(graph.tensor(owner)) {
                    self.learn(link, graph, owner)?;
                }
            } else if !is_weight
                || node.sources[0] != source
                || !["MUL_MAT", "MUL_MAT_ID", "GET_ROWS"].contains(&&node.op[..])
            {
                // A matrix of weights is too large to be read for every node.
                self.check_view(link, graph, source)?;
            }
        }
        if Holds::of(graph.tensor(node.owner)) == Holds::State {
            self.written = written(link, graph, site.index, node.sources[1])?;
            self.check(link, graph, node.owner, &self.written.clone())?;
        }
        Ok(())
    }

    /// Takes in what a node has written. Gives the pages of its result, and their length, if that is a tensor of its own.
    pub fn take_in(&mut self, link: &mut Link, graph: &Graph, site: &Site) -> io::Result<Option<(Vec<Page>, usize)>> {
        let (node, index) = (graph.tensor(site.index), graph.tensor(site.index).owner);
        let owner = graph.tensor(index);
        if !is_shadowed(owner) {
            return Ok(None);
        }
        if Holds::of(owner) == Holds::State {
            let stray = self.shadow.update(link, graph, index, &self.written)?;
            let damage = stray.map(|bytes| Damage::to(owner, bytes, site.node.graph as usize));
            self.faults.extend(
                damage.map(|damage| Fault::Memory(Damage { writer: Some(site.clone()), is_mended: true, ..damage })),
            );
            return Ok(None);
        }
        let pages = self.learn(link, graph, index)?;
        let is_own = (node.span, &node.dtype) == (owner.span, &owner.dtype);
        Ok(is_own.then(|| (pages, self.shadow.pages(graph, index).len)))
    }

    /// Ends a node: lets go of what it was the last to read, and sees whether it wrote what is guarded.
    pub fn after(&mut self, link: &mut Link, graph: &Graph, site: &Site) -> io::Result<()> {
        let is_resident = |index: usize| matches!(Holds::of(graph.tensor(index)), Holds::Weight | Holds::State);
        let is_alive =
            |index: usize| is_resident(index) || self.last_readers.get(&index).is_some_and(|last| *last > site.index);
        self.guards.retain(|(index, _)| is_alive(*index));
        let sources = graph.reads(graph.tensor(site.index)).map(|source| graph.tensor(source).owner);
        sources.filter(|owner| !is_alive(*owner)).for_each(|owner| self.shadow.release(owner));
        self.check_guards(link, graph, Some(site))
    }
}
