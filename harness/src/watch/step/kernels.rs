//! Is a kernel wrong? Judges each node as the screen says, looks into the wrong ones, and corrects them.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    io,
    ops::Range,
};

use conform_reports::{CaseResult, Verdict};

use super::{
    data::Data,
    exact,
    fault::{Fault, Kernel, WrongNode, is_rounding},
    node::{Judged, Node, errors, right_answer},
    profile::Grid,
    sample::{Axes, Tokens},
    screen::{Leisure, Part, Peak, Screen, magnitude},
};
use crate::watch::{
    Ledger, Site,
    capture::Capture,
    gap::{Gap, unless_lost},
    graph::Graph,
    link::Link,
    pass::Stop,
    wire::{Order, Page},
};

/// What has become of a node in all graphs so far.
#[derive(Default)]
struct Record {
    is_judged: bool,
    /// Its op, and why it was not judged.
    gap: Option<(String, String)>,
    /// The last position at which it passed, with the tokens of that graph.
    passed: Option<(i32, usize)>,
    /// The first position at which it was wrong, until it passes at a later one.
    from_position: Option<i32>,
    is_subtle: bool,
}

pub(super) struct Kernels {
    pub screen: Screen,
    pub ledger: Ledger,
    pub grid: Grid,
    pub accused: HashMap<String, Kernel>,
    /// The weight that each of those reads, if any.
    pub weights_of: HashMap<String, String>,
    /// Weights that are wrong on their device and stay so. The nodes that read them are corrected instead.
    pub corrected_weights: HashSet<String>,
    /// Whether every wrong node could be corrected.
    pub is_mended: bool,
    /// Those that have done worse than a usual loss of precision.
    faulty: HashSet<Kernel>,
    records: HashMap<String, Record>,
    fatal: Vec<WrongNode>,
    /// The reference's answer for a node that its backend is kept from computing.
    substitute: Option<(Capture, Vec<u8>)>,
    /// Those of the present graph, counted over the run.
    tokens: Range<usize>,
    positions: Vec<i32>,
}

impl Kernels {
    pub fn new(tokens: usize, fatal: Vec<WrongNode>, ledger: Ledger) -> Kernels {
        Kernels {
            screen: Screen::default(),
            ledger,
            grid: Grid::new(tokens),
            accused: HashMap::new(),
            weights_of: HashMap::new(),
            corrected_weights: HashSet::new(),
            is_mended: true,
            faulty: HashSet::new(),
            records: HashMap::new(),
            fatal,
            substitute: None,
            tokens: 0..0,
            positions: Vec::new(),
        }
    }

    pub fn count(&mut self, stop: &Stop, is_watched: bool) {
        self.ledger.count_graph();
        self.ledger.count_tokens(stop.tokens as u64);
        if !is_watched {
            stop.graph.computing.iter().for_each(|site| self.ledger.unjudged(&site.op, &Gap::NotSampled));
        }
    }

    pub fn begin(&mut self, stop: &Stop) {
        self.tokens = stop.first_token..stop.first_token + stop.tokens;
        self.positions.clone_from(&stop.positions);
    }

    pub fn holes(&self) -> Vec<(String, String)> {
        let unjudged = self.records.values().filter(|record| !record.is_judged);
        unjudged.filter_map(|record| record.gap.clone()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Gives a kernel's fault what only the whole pass shows.
    pub fn complete(&self, fault: &mut Fault) {
        if let Fault::Kernel(wrong) = fault {
            wrong.others = self.accused.values().filter(|kernel| **kernel == wrong.kernel).count().saturating_sub(1);
            wrong.from_position = self.records.get(&wrong.site.label()).and_then(|record| record.from_position);
        }
    }

    fn record(&mut self, site: &Site) -> &mut Record {
        self.records.entry(site.label()).or_default()
    }

    pub fn before(&mut self, node: &mut Node) -> io::Result<()> {
        let Some(fatal) = self.fatal.iter().find(|fatal| fatal.kernel == Kernel::of(node.graph, node.site)) else {
            return node.keep_sources();
        };
        let right = |capture: Capture| right_answer(&capture).map(|answer| (capture, answer));
        self.substitute = unless_lost(node.capture().and_then(right))?.ok();
        let Some((capture, _)) = &self.substitute else { return Ok(()) };
        if node.site.order() == fatal.site.order() {
            let result = CaseResult { case: capture.case.to_string(), ..fatal.result.clone() };
            self.ledger.judged(node.site, result, 0.0, || capture.whole());
        }
        node.link.order(&Order::Retype { node: node.site.index, op: 0 })
    }

    /// The run's tokens that some of a node's own stand for.
    fn run_tokens(&self, own: Range<usize>, all: usize) -> Range<usize> {
        let Range { start, end } = self.tokens;
        // A node with fewer, as in the last layer, has those that have an output.
        let first = if all <= end - start { end - all } else { return start..end };
        first + own.start..first + own.end
    }

    fn plot_peaks(&mut self, site: &Site, dtype: &str, pages: &[Page], tokens: usize) {
        for (at, page) in pages.iter().enumerate() {
            let own = at * tokens / pages.len()..((at + 1) * tokens).div_ceil(pages.len());
            let peak = magnitude(dtype, page);
            if peak.is_finite() {
                self.grid.peak(site.node.layer, self.run_tokens(own, tokens), peak);
            }
        }
    }

    /// Judges the parts of a node. If one is wrong, gives the whole node, and else the last part.
    fn judge(&mut self, node: &mut Node, axes: Option<&Axes>, parts: &[Part]) -> Result<Judged, Gap> {
        let (mut last, all) = (Err(Gap::NotSampled), axes.map_or(1, |axes| axes.tokens));
        for Part { tokens, rows } in parts {
            let judged = node.judge(axes.zip(*tokens), rows.as_deref())?;
            if judged.result.verdict.is_finding() {
                return if tokens.is_none() && rows.is_none() { Ok(judged) } else { node.judge(None, None) };
            }
            let error = judged.result.measurement.as_ref().map_or(0.0, |found| found.nmse.sqrt());
            match tokens.filter(|_| axes.is_some()) {
                Some(tokens) => tokens
                    .iter()
                    .for_each(|at| self.grid.error(node.site.node.layer, self.run_tokens(at..at + 1, all), error)),
                None => self.grid.error(node.site.node.layer, self.tokens.clone(), error),
            }
            last = Ok(judged);
        }
        last
    }

    /// The position from which a node that is wrong for the first time is so, if it is right before that.
    fn first_wrong_position(&mut self, node: &mut Node, axes: Option<&Axes>) -> Result<Option<i32>, Gap> {
        let Some(axes) = axes.filter(|axes| axes.tokens == self.positions.len()) else { return Ok(None) };
        let mut is_wrong =
            |tokens: Tokens| Ok::<_, Gap>(node.judge(Some((axes, tokens)), None)?.result.verdict.is_finding());
        let (mut right, mut wrong) = (0, axes.tokens);
        while wrong - right > 1 {
            let middle = right.midpoint(wrong);
            *if is_wrong(Tokens::all(middle))? { &mut wrong } else { &mut right } = middle;
        }
        let position = self.positions[right];
        let before =
            if right > 0 { Some((self.positions[right - 1], axes.tokens)) } else { self.record(node.site).passed };
        let lasts =
            node.judge(Some((axes, Tokens::pair(axes.tokens - 1, axes.tokens - 1))), None)?.result.verdict.is_finding();
        Ok((lasts && before == Some((position - 1, axes.tokens))).then_some(position))
    }

    /// Puts the reference's values in a node's place, and gives the largest of them.
    fn correct(&mut self, node: &mut Node, axes: Option<&Axes>, judged: &Judged) -> Result<f64, Gap> {
        let right = right_answer(&judged.capture).inspect_err(|_| self.is_mended = false)?;
        node.write(&judged.capture, &right)?;
        let (errors, largest) = errors(&judged.capture, axes, [&judged.answer, &right]);
        for (at, error) in errors.iter().enumerate() {
            let tokens = if axes.is_some() { self.run_tokens(at..at + 1, errors.len()) } else { self.tokens.clone() };
            self.grid.error(node.site.node.layer, tokens, *error);
        }
        Ok(largest)
    }

    /// Enters a wrong node. `exact` is the same on exact data, if only that shows the fault.
    fn accuse(
        &mut self,
        node: &mut Node,
        axes: Option<&Axes>,
        own: Judged,
        exact: Option<Judged>,
    ) -> io::Result<WrongNode> {
        let (site, kernel, is_subtle) = (node.site, Kernel::of(node.graph, node.site), exact.is_some());
        let is_rounding = !is_subtle && is_rounding(&own.result);
        // A usual loss of precision must not stand for a fault of the same kernel, nor be counted with it.
        let is_first_fault = !is_rounding && self.faulty.insert(kernel.clone());
        self.accused.retain(|_, accused| !(is_first_fault && *accused == kernel));
        if is_first_fault && !is_subtle {
            self.record(site).from_position = unless_lost(self.first_wrong_position(node, axes))?.unwrap_or_default();
        }
        let peak = unless_lost(self.correct(node, axes, &own))?.map_or(own.peak, |largest| largest.max(own.peak));
        let shown = exact.unwrap_or(own);
        self.record(site).is_subtle |= is_subtle;
        if !(is_rounding && self.faulty.contains(&kernel)) {
            self.accused.insert(site.label(), kernel.clone());
        }
        self.weights_of.extend(site.node.weight.clone().map(|weight| (site.label(), weight)));
        self.ledger.judged(site, shown.result.clone(), peak, || shown.capture.whole());
        Ok(WrongNode {
            site: site.clone(),
            kernel,
            result: shown.result,
            peak,
            from_position: None,
            is_subtle,
            others: 0,
        })
    }

    fn pass(&mut self, site: &Site, judged: Judged, peak: f64) {
        let (last, tokens) = (self.positions.last().copied(), self.positions.len());
        let record = self.record(site);
        record.passed = last.map(|position| (position, tokens));
        record.from_position.take_if(|first| last >= Some(*first));
        let peak = if peak.is_finite() { peak.max(judged.peak) } else { judged.peak };
        self.ledger.judged(site, judged.result, peak, || None);
    }

    /// Judges a node that has been computed, and gives it if its kernel is wrong.
    pub fn after(
        &mut self,
        link: &mut Link,
        graph: &mut Graph,
        data: &mut Data,
        site: &Site,
        leisure: Leisure,
    ) -> io::Result<Option<WrongNode>> {
        if let Some((capture, right)) = self.substitute.take() {
            link.order(&Order::Retype { node: site.index, op: graph.tensor(site.index).op_number })?;
            _ = unless_lost(Node { link, graph, models: &data.models, site }.write(&capture, &right))?;
            return data.take_in(link, graph, site).map(|_| None);
        }
        let (axes, kernel) = (Axes::of(graph, graph.tensor(site.index)), Kernel::of(graph, site));
        let (axes, mut peak) = (axes.as_ref(), Peak::default());
        if let Some((pages, page_len)) = data.take_in(link, graph, site)? {
            peak = Peak::find(link, graph, site.index, &pages, page_len)?;
            self.plot_peaks(
                site,
                &graph.tensor(site.index).dtype,
                &pages,
                axes.map_or(self.tokens.len(), |axes| axes.tokens),
            );
        }
        let has_wrong_weight = site.node.weight.as_ref().is_some_and(|weight| self.corrected_weights.contains(weight));
        let is_subtle = self.record(site).is_subtle;
        let is_suspect = self.accused.values().any(|accused| *accused == kernel);
        let (mut parts, tries_exact) =
            self.screen.parts(graph, site, axes, peak, if is_suspect { leisure.max(Leisure::Some) } else { leisure });
        if has_wrong_weight || self.accused.contains_key(&site.label()) {
            parts = vec![Part::default()];
        }

        let mut node = Node { link, graph, models: &data.models, site };
        let mut judged = match unless_lost(self.judge(&mut node, axes, &parts))? {
            Ok(judged) => judged,
            Err(gap) => {
                self.ledger.unjudged(&site.op, &gap);
                if !matches!(gap, Gap::NotSampled) {
                    self.record(site).gap = Some((site.op.clone(), gap.to_string()));
                }
                return Ok(None);
            }
        };
        self.record(site).is_judged = true;
        let mut exact = None;
        if let Some(axes) = axes.filter(|_| tries_exact && judged.result.verdict == Verdict::Pass && !has_wrong_weight)
        {
            exact = unless_lost(exact::try_product(&mut node, axes))?.unwrap_or_default();
        }
        if exact.is_some()
            && let Ok(whole) = unless_lost(node.judge(None, None))?
        {
            judged = whole;
        }
        if !(judged.result.verdict.is_finding() || exact.is_some() || is_subtle || has_wrong_weight) {
            self.pass(site, judged, peak.size);
            return Ok(None);
        }

        // It was judged by the file's weights, and may have been given others.
        let is_to_blame = !has_wrong_weight && data.has_right_weights(link, graph, site.index)?;
        let mut node = Node { link, graph, models: &data.models, site };
        let wrong = match is_to_blame && (judged.result.verdict.is_finding() || exact.is_some()) {
            true => Some(self.accuse(&mut node, axes, judged, exact)?),
            false => unless_lost(self.correct(&mut node, axes, &judged)).map(|_| None)?,
        };
        data.take_in(link, graph, site).map(|_| wrong)
    }
}
