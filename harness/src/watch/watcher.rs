//! Follows one process through its graphs.

use std::{collections::HashMap, io, ops::RangeInclusive, sync::Mutex, time::Duration};

use conform_ops::Op;
use conform_reports::Node;

use super::{
    Ledger, Scope,
    capture::{Capture, capture},
    fusion::{Fused, Streaks},
    gap::{Gap, unless_lost},
    graph::{Graph, Site, op_name},
    judge::{Job, Queue, Survey, takes_masks},
    link::Link,
    weights::Models,
    wire::{AFTER, BEFORE, Event, Order},
};

/// When a program is silent for this long, what waits is judged.
const IDLE: Duration = Duration::from_secs(2);

struct Watcher<'a> {
    link: Link,
    scope: &'a Scope<'a>,
    queue: Queue<'a>,
    models: Models,
    streaks: Streaks,
    /// What the program is computing while we wait, with an id that describes it.
    running: Option<(Site, String)>,
}

impl Watcher<'_> {
    fn is_chosen(&self, site: &Site) -> bool {
        let Scope { layers, ops, .. } = self.scope;
        (layers.is_empty() || layers.iter().any(|span| site.node.layer.is_some_and(|layer| span.contains(&layer))))
            && (ops.is_empty() || ops.iter().any(|op| op_name(op) == site.op))
    }

    /// Compares what has been copied to a node's device with its original, which no later node has yet overwritten.
    fn check_copy(&mut self, graph: &Graph, site: &Site, (copy, original): (usize, usize)) -> Result<(), Gap> {
        let capture = Capture::of_copy(self.link.dense(graph, original, "x")?)?;
        let (_, answer) = self.link.elements(graph, copy, capture.output.shape)?;
        let node = Node { name: graph.tensor(copy).name.clone(), weight: None, ..site.node.clone() };
        let site = Site {
            node,
            op: Op::Copy.to_string(),
            target: format!("ggml:{}", graph.tensor(site.index).backend),
            ..*site
        };
        if !Survey::of(&capture.output, capture.inputs[0].bytes(0)).is_spoilt() {
            self.queue.submit(Job { site, capture, answer, peak: 0.0 });
        }
        Ok(())
    }

    /// Reads what a node wrote. Even one that cannot be judged may be the first that is not finite.
    fn finish(&mut self, graph: &Graph, site: &Site, capture: Result<Capture, Gap>) -> Result<(), Gap> {
        let node = graph.tensor(site.index);
        let (layout, answer) = match &capture {
            Ok(Capture { written: Some(rows), output, .. }) => {
                (*output, self.link.pieces(graph, site.index, &rows.offsets, rows.len)?)
            }
            // Which rows of the cache it wrote is not known.
            Err(_) if node.op == "SET_ROWS" => return capture.map(drop),
            _ => self.link.elements(graph, site.index, node.shape)?,
        };
        let case = capture.as_ref().ok().map(|capture| &capture.case);
        // A scan of few tokens leaves its older snapshots as they were.
        let has_holes = case.is_some_and(|case| case.get("snapshots").is_some_and(|count| Some(count) > case.get("n")));
        let written = if has_holes { Survey::default() } else { Survey::of(&layout, &answer) };
        let takes_masks = case.is_none_or(takes_masks);
        if written.is_spoilt() || !(takes_masks || written.is_finite()) {
            self.queue.ledger().non_finite(site);
        }
        let capture = capture?;
        let peak = capture.largest_input()?.max(written.largest);
        self.queue.submit(Job { site: site.clone(), capture, answer, peak });
        Ok(())
    }

    fn follow(&mut self, graph: &Graph, fused: &Fused) -> io::Result<()> {
        let mut marks = vec![0; graph.listing.nodes];
        for (at, site) in graph.computing.iter().enumerate() {
            // A node's inputs are there only once the graph is cut before it.
            let is_next_chosen = graph.computing.get(at + 1).is_some_and(|next| self.is_chosen(next));
            marks[site.index] = match self.is_chosen(site) {
                true => BEFORE | AFTER,
                false if is_next_chosen || self.scope.unwatched.is_some() => AFTER,
                false => 0,
            };
        }
        let sites: HashMap<usize, &Site> = graph.computing.iter().map(|site| (site.index, site)).collect();
        let (copies, mut taken) = (graph.copies(), None);
        graph
            .computing
            .iter()
            .filter(|site| !self.is_chosen(site))
            .for_each(|site| self.queue.ledger().unjudged(&site.op, &Gap::LeftOut));
        self.link.order(&Order::Compute { marks })?;
        loop {
            let event = self.link.event()?;
            self.running = None;
            match event {
                Event::Before { node } => {
                    for pair in copies.get(&node).into_iter().flatten() {
                        _ = unless_lost(self.check_copy(graph, sites[&node], *pair))?;
                    }
                    let capture = unless_lost(capture(&mut self.link, graph, &self.models, node))?;
                    let id =
                        capture.as_ref().map_or_else(|_| sites[&node].op.clone(), |capture| capture.case.to_string());
                    (self.running, taken) = (Some((sites[&node].clone(), id)), Some(capture));
                }
                Event::After { node } => {
                    if let Some(Err(reason)) = taken
                        .take()
                        .map(|capture| unless_lost(self.finish(graph, sites[&node], capture)))
                        .transpose()?
                    {
                        self.queue.ledger().unjudged(&sites[&node].op, &reason);
                    }
                    _ = unless_lost(fused.compare(
                        &mut self.link,
                        graph,
                        sites[&node],
                        &mut self.streaks,
                        &mut self.queue.ledger(),
                    ))?;
                }
                _ => return Ok(()),
            }
            self.link.order(&Order::Resume {})?;
        }
    }

    fn next_graph(&mut self) -> io::Result<()> {
        while self.link.is_idle(IDLE)? {
            self.queue.flush();
        }
        let Event::Start { graph: listing } = self.link.event()? else { return Err(io::ErrorKind::InvalidData.into()) };
        self.models.open(&listing.models);
        let mut ledger = self.queue.ledger();
        ledger
            .library
            .get_or_insert_with(|| (super::wire::os_string(&listing.library).into(), listing.version.clone()));
        let graph = Graph::new(listing, ledger.count_graph());
        let tokens = ledger.count_tokens(graph.tokens());
        let holds = |span: &RangeInclusive<u64>| *span.start() < tokens.end && tokens.start <= *span.end();
        let is_wanted = self.scope.tokens.is_empty() || self.scope.tokens.iter().any(holds);
        let Some(last) = graph.computing.last().filter(|_| is_wanted && !graph.is_divided()) else {
            let reason = if is_wanted { Gap::Divided } else { Gap::LeftOut };
            graph.computing.iter().for_each(|site| ledger.unjudged(&site.op, &reason));
            return self.link.order(&Order::Resume {});
        };
        drop(ledger);

        let mut fused = Fused::default();
        if let Some(unwatched) = self.scope.unwatched {
            self.running = Some((Site { op: "graph".to_owned(), ..last.clone() }, "graph".to_owned()));
            match unless_lost(Fused::run(&mut self.link, &graph, unwatched))? {
                Ok(run) => fused = run,
                Err(reason) => self.queue.ledger().warn(format!("a graph was not computed unwatched: {reason}")),
            }
            self.running = None;
        }
        self.follow(&graph, &fused)?;
        self.link.order(&Order::Resume {})
    }
}

/// Returns when the process is gone, and all that it computed has been judged.
pub(super) fn serve(link: Link, scope: &Scope, ledger: &Mutex<Ledger>) {
    let (models, streaks) = Default::default();
    let mut watcher = Watcher { link, scope, queue: Queue::new(ledger), models, streaks, running: None };
    while watcher.next_graph().is_ok() {}
    watcher.queue.flush();
    let mut ledger = watcher.queue.ledger();
    ledger.last = ledger.last.take().or(watcher.running);
}
