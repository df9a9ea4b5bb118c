//! The watched pass of a diagnosis. It stops at every node, checks what that reads, and judges what it writes.
//!
//! Whatever is wrong is put right on the spot. So one fault does not hide the next, and the pass's results are those of a
//! sound run, which other runs can be held against.

mod arrival;
mod data;
mod exact;
mod fault;
mod kernels;
mod node;
mod pace;
mod profile;
mod proof;
mod sample;
mod screen;
mod shadow;
mod traits;

use std::{collections::HashMap, io};

use conform_reports::Profile;
pub(crate) use data::Compared;
use data::Data;
pub(crate) use fault::{Damage, Fault, Holds, Kernel, WrongNode};
use kernels::Kernels;
use node::Node;
pub(crate) use pace::Allowance;
use pace::Pace;
pub(crate) use proof::{Accused, Corrector};
pub(crate) use traits::Traits;

use super::{
    Ledger, Site,
    pass::{Download, Next, Observer, Recording, Stop},
    wire::{AFTER, BEFORE, Event, Order},
};

/// Once so many rows differ from the first run's, a fault's effect is plain and the pass ends.
const ENOUGH_FAR_ROWS: usize = 8;

/// What an earlier pass found and could not put right.
#[derive(Default, Clone)]
pub(crate) struct Leads {
    /// Damage whose writer is sought.
    pub guarded: Vec<Damage>,
    /// Nodes that end the program. The reference computes all nodes of their kernels.
    pub fatal: Vec<WrongNode>,
    /// From this graph on, none is passed over.
    pub from_graph: Option<usize>,
}

/// What a watched pass found.
pub(crate) struct Observed {
    /// In the order in which they first showed, but with the slight ones last.
    pub faults: Vec<Fault>,
    /// Whether all of them were put right.
    pub is_mended: bool,
    /// The labels of the wrong nodes, each with its kernel.
    pub accused: HashMap<String, Kernel>,
    /// The weight that each of those reads, if any.
    pub weights_of: HashMap<String, String>,
    /// The node that was being computed when the program went away.
    pub unfinished: Option<(Site, Kernel)>,
    /// The ops that have a node which was never judged, with the reason.
    pub holes: Vec<(String, String)>,
    pub ledger: Ledger,
    pub traits: Traits,
    pub weights: Compared,
    pub kinds: usize,
    pub watched_graphs: usize,
    /// If graphs were passed over just before the first fault showed, the first of them. It may have begun in any.
    pub blind_from: Option<usize>,
    pub profile: Option<Profile>,
}

pub(crate) struct Stepper<'a> {
    pace: Pace<'a>,
    data: Data,
    kernels: Kernels,
    traits: Traits,
    faults: Vec<Fault>,
    /// Whether it ends at the first fault.
    is_quick: bool,
    /// Whether a memory fault has shown whose writer only another pass can find.
    has_lead: bool,
    is_guarding: bool,
    from_graph: usize,
    blind_from: Option<usize>,
    /// The rows of results before the first fault.
    rows_before: Option<usize>,
    process: Option<usize>,
    unfinished: Option<(Site, Kernel)>,
    watched_graphs: usize,
}

impl<'a> Stepper<'a> {
    pub fn new(first: &'a Recording, allowance: Allowance, leads: Leads, ledger: Ledger) -> Stepper<'a> {
        Stepper {
            pace: Pace::new(first, allowance),
            is_guarding: !leads.guarded.is_empty(),
            data: Data::new(leads.guarded, allowance.wanted),
            faults: leads.fatal.iter().map(|fatal| Fault::Kernel(Box::new(fatal.clone()))).collect(),
            kernels: Kernels::new(first.tokens(), leads.fatal, ledger),
            traits: Traits::default(),
            from_graph: leads.from_graph.unwrap_or(usize::MAX),
            blind_from: None,
            is_quick: false,
            has_lead: false,
            rows_before: None,
            process: None,
            unfinished: None,
            watched_graphs: 0,
        }
    }

    /// The same, if all that is asked is whether there is still a fault. These nodes were wrong before.
    pub fn quick(mut self, accused: HashMap<String, Kernel>) -> Stepper<'a> {
        self.kernels.accused = accused;
        Stepper { is_quick: true, ..self }
    }

    pub fn finish(mut self) -> Observed {
        let is_mended = |fault: &Fault| match fault {
            Fault::Kernel(_) => self.kernels.is_mended,
            // A node that was wrong for its weights has been corrected itself.
            Fault::Transfer(damage) | Fault::Memory(damage) => {
                damage.is_mended
                    || (damage.holds == Holds::Weight && self.kernels.corrected_weights.contains(&damage.tensor))
            }
        };
        let is_mended = !self.has_lead && self.faults.iter().all(is_mended);
        for fault in &mut self.faults {
            self.kernels.complete(fault);
            if let Fault::Memory(damage) = fault {
                damage.writer.take_if(|_| self.data.has_many_writers());
            }
        }
        self.faults.sort_by_key(Fault::is_slight);
        Observed {
            faults: self.faults,
            is_mended,
            holes: self.kernels.holes(),
            kinds: self.kernels.screen.kinds(),
            profile: self.kernels.grid.profile(),
            accused: self.kernels.accused,
            weights_of: self.kernels.weights_of,
            unfinished: self.unfinished,
            ledger: self.kernels.ledger,
            traits: self.traits,
            weights: self.data.compared,
            watched_graphs: self.watched_graphs,
            blind_from: self.blind_from,
        }
    }

    /// Adds a fault, unless it is more of one that is known.
    fn add(&mut self, fault: Fault) {
        if let Fault::Transfer(damage) | Fault::Memory(damage) = &fault {
            let is_first = !self.faults.iter().any(|known| matches!(known, Fault::Memory(_)));
            self.has_lead |=
                matches!(fault, Fault::Memory(_)) && damage.writer.is_none() && is_first && !self.is_guarding;
            if damage.holds == Holds::Weight && !damage.is_mended {
                self.kernels.corrected_weights.insert(damage.tensor.clone());
            }
        }
        if let (Fault::Kernel(new), false) = (&fault, fault.is_rounding()) {
            let is_alike = |known: &Fault| matches!(known, Fault::Kernel(known) if known.kernel == new.kernel);
            self.faults.retain(|known| !(known.is_rounding() && is_alike(known)));
        }
        for known in &mut self.faults {
            match (known, &fault) {
                (Fault::Kernel(known), Fault::Kernel(new)) if known.kernel == new.kernel => return,
                (Fault::Transfer(known), Fault::Transfer(new)) | (Fault::Memory(known), Fault::Memory(new)) => {
                    known.is_mended &= new.is_mended;
                    if known.tensor != new.tensor && !known.others.contains(&new.tensor) {
                        known.others.push(new.tensor.clone());
                    }
                    return;
                }
                _ => {}
            }
        }
        self.faults.push(fault);
    }

    fn collect(&mut self) {
        std::mem::take(&mut self.data.faults).into_iter().for_each(|fault| self.add(fault));
    }

    fn has_fault(&self) -> bool {
        self.faults.iter().any(|fault| !fault.is_rounding())
    }

    fn follow(&mut self, stop: &mut Stop) -> io::Result<Next> {
        let sites: HashMap<usize, (usize, Site)> =
            stop.graph.computing.iter().enumerate().map(|(at, site)| (site.index, (at, site.clone()))).collect();
        let marks =
            (0..stop.graph.listing.nodes).map(|node| if sites.contains_key(&node) { BEFORE | AFTER } else { 0 });
        self.data.watch(stop.link, &stop.graph)?;
        self.kernels.begin(stop);
        stop.link.order(&Order::Compute { marks: marks.collect() })?;
        loop {
            match stop.link.event()? {
                Event::Before { node } => {
                    let (_, site) = &sites[&node];
                    self.data.before(stop.link, &stop.graph, site)?;
                    self.kernels.before(&mut Node {
                        link: stop.link,
                        graph: &mut stop.graph,
                        models: &self.data.models,
                        site,
                    })?;
                    self.unfinished = Some((site.clone(), Kernel::of(&stop.graph, site)));
                }
                Event::After { node } => {
                    let (at, site) = &sites[&node];
                    self.unfinished = None;
                    let leisure = self.pace.leisure(*at as f64 / sites.len() as f64);
                    let wrong = self.kernels.after(stop.link, &mut stop.graph, &mut self.data, site, leisure)?;
                    self.data.after(stop.link, &stop.graph, site)?;
                    self.collect();
                    wrong.into_iter().for_each(|wrong| self.add(Fault::Kernel(Box::new(wrong))));
                }
                _ => return Ok(Next::Continue),
            }
            self.collect();
            if self.has_lead || (self.is_quick && self.has_fault()) {
                return Ok(Next::Stop);
            }
            stop.link.order(&Order::Resume {})?;
        }
    }
}

impl Observer for Stepper<'_> {
    fn misdelivered(&mut self, Download { tensor, buffer, bytes, span, graph }: Download) {
        self.add(Fault::Transfer(Damage {
            tensor,
            holds: Holds::Result,
            buffer: "CPU".to_owned(),
            bytes,
            span,
            graph,
            origin: Some(buffer),
            reader: None,
            writer: None,
            is_mended: true,
            others: Vec::new(),
        }));
    }

    fn observe(&mut self, stop: &mut Stop) -> io::Result<Next> {
        let has_shown = self.rows_before.is_some_and(|before| stop.rows > before);
        if has_shown && (stop.far_rows >= ENOUGH_FAR_ROWS || self.pace.is_overdue()) {
            return Ok(Next::Stop);
        }
        if self.process.replace(stop.process).is_some_and(|earlier| earlier != stop.process) {
            self.data.forget();
        }
        let is_needed = self.has_fault() || self.is_guarding || self.is_quick || stop.number >= self.from_graph;
        let is_watched = self.pace.admits(stop) || is_needed;
        self.kernels.count(stop, is_watched);
        self.data.begin(stop.link, &stop.graph)?;
        let mut next = Next::Continue;
        if is_watched {
            self.watched_graphs += 1;
            self.traits.add(&stop.graph);
            // Weights are large, so they are compared again only now and then.
            let is_power_of_8 = stop.number.is_power_of_two() && stop.number.ilog2().is_multiple_of(3);
            if stop.number > 0 && (self.pace.is_last(stop) || is_power_of_8) {
                self.data.check_weights(stop.link, &stop.graph, true)?;
            }
            next = self.follow(stop)?;
        } else {
            self.data.pass_over(stop.link, &stop.graph)?;
            stop.link.order(&Order::Compute { marks: Vec::new() })?;
            stop.link.event()?;
        }
        self.collect();
        self.pace.end_graph();
        if !self.has_fault() {
            self.blind_from = if is_watched { None } else { self.blind_from.or(Some(stop.number)) };
        } else if self.blind_from.is_some() && self.from_graph == usize::MAX {
            // What those graphs left in the caches cannot be put right.
            return Ok(Next::Stop);
        }
        if self.faults.iter().any(|fault| !fault.is_rounding() && fault.graph() <= stop.number) {
            self.rows_before.get_or_insert(stop.rows);
        }
        Ok(next)
    }
}
