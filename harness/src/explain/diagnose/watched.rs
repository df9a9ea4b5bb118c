//! The watched pass, repeated where the first leaves a lead, and what it found as a diagnosis.

use conform_reference::unwatched::Distances;
use conform_reports::{CaseResult, Diagnosis, Finding, Threshold, Verdict};

use super::{proof::Proof, remedies::Circumstances, reruns::Reruns, words};
use crate::watch::{
    Ledger,
    pass::{End, Recording},
    step::{Fault, Holds, Leads, Observed, WrongNode},
};

/// The watched pass may take this much of the time that is left.
const SHARE: f64 = 0.75;
/// Each kernel that ends the program costs a pass.
const MAX_FATAL: usize = 4;

pub(super) struct Watched {
    pub recording: Recording,
    pub observed: Observed,
}

impl Watched {
    fn once(reruns: &mut Reruns, name: &str, leads: Leads) -> Watched {
        let mut stepper = reruns.stepper(leads, Ledger::new(reruns.folder, |_| {}));
        let recording = reruns.run(name, Some(&mut stepper), reruns.first, SHARE);
        Watched { recording, observed: stepper.finish() }
    }

    /// The node at which it broke down as the undisturbed run did. A device may report its death a graph late.
    fn fatal_node(&self, first: &Recording) -> Option<WrongNode> {
        let (site, kernel) = self.observed.unfinished.clone()?;
        let (verdict, cause, how) = match (&self.recording.end, &first.end) {
            (End::Crashed(cause, how), End::Crashed(..)) => (Verdict::Crash, *cause, how.clone()),
            (End::Hung, End::Hung) => (Verdict::Timeout, "hang", "it never returns".to_owned()),
            _ if self.recording.has_failed_graph && first.has_failed_graph => {
                (Verdict::Crash, "error", "its backend gives up".to_owned())
            }
            _ => return None,
        };
        let result = CaseResult {
            cause: Some(cause.to_owned()),
            detail: Some(how),
            ..CaseResult::new(&site.target, &site.op, verdict)
        };
        let is_there = (site.node.graph as usize).abs_diff(first.graphs.len() - 1) <= 1;
        is_there.then_some(WrongNode {
            site,
            kernel,
            result,
            peak: 0.0,
            from_position: None,
            is_subtle: false,
            others: 0,
        })
    }

    /// Repeats a pass that broke down in a node, until it gets through. The same bug may wait on the next card.
    fn without_fatal_kernels(mut self, reruns: &mut Reruns) -> Watched {
        let mut fatal: Vec<WrongNode> = Vec::new();
        while let Some(next) = self.fatal_node(reruns.first) {
            if fatal.len() == MAX_FATAL || fatal.iter().any(|known| known.kernel == next.kernel) {
                break;
            }
            fatal.push(next);
            self =
                Watched::once(reruns, "without the fatal kernel", Leads { fatal: fatal.clone(), ..Leads::default() });
        }
        self
    }

    pub fn run(reruns: &mut Reruns) -> Watched {
        let mut watched = Watched::once(reruns, "watched", Leads::default());
        if let Some(graph) = watched.observed.blind_from.filter(|_| watched.fault().is_some()) {
            let again = Watched::once(
                reruns,
                "watched from before the fault",
                Leads { from_graph: Some(graph.saturating_sub(1)), ..Leads::default() },
            );
            watched.observed.is_mended = false;
            watched = if again.fault().is_some() { again } else { watched };
        }
        match watched.fault() {
            Some(Fault::Memory(damage)) if damage.writer.is_none() => {
                let again =
                    Watched::once(reruns, "guarded", Leads { guarded: vec![damage.clone()], ..Leads::default() });
                if matches!(again.fault(), Some(Fault::Memory(_))) { again } else { watched }
            }
            // Wrong values that were not put right can be why a later node breaks down.
            Some(_) if !watched.observed.is_mended => watched,
            _ => {
                watched.observed.is_mended &= watched.fault().is_none() || !watched.recording.has_broken_down();
                watched.without_fatal_kernels(reruns)
            }
        }
    }

    /// The faults that a healthy build does not have.
    pub fn faults(&self) -> impl Iterator<Item = &Fault> {
        self.observed.faults.iter().filter(|fault| !fault.is_rounding())
    }

    /// The first of those.
    pub fn fault(&self) -> Option<&Fault> {
        self.faults().next()
    }

    /// That, or else a usual loss of precision that spoils this run.
    pub fn cause(&self, first: &Recording) -> Option<&Fault> {
        let is_spoilt = || self.recording.compare(first).distances.is_garbled();
        self.fault().or_else(|| self.observed.faults.first().filter(|_| is_spoilt()))
    }

    /// How far the undisturbed run is from this one. Rows that are right say nothing of one that broke down after them.
    pub fn harm(&self, first: &Recording) -> Distances {
        let distances = self.recording.compare(first).distances;
        if first.has_broken_down() && distances.far() == 0 { Distances::default() } else { distances }
    }

    /// The labels of the wrong nodes that run the same kernel.
    pub fn accused(&self, wrong: &WrongNode) -> impl Iterator<Item = &String> {
        self.observed.accused.iter().filter(|(_, kernel)| **kernel == wrong.kernel).map(|(name, _)| name)
    }

    /// Gives a fault and its proof in words.
    pub fn diagnosis(&self, first: &Recording, proof: &Proof) -> (Diagnosis, Circumstances) {
        let Proof { fault, outcome: repair, .. } = *proof;
        let mut diagnosis = words::fault(fault);
        let before = self.harm(first);
        let why_not =
            if self.observed.is_mended { "time ran out" } else { "the right values could not be put in their place" };
        diagnosis.repaired = repair.map(|(is_repaired, _)| is_repaired);
        diagnosis.proof =
            Some(repair.map_or(format!("not tried: {why_not}"), |(is_repaired, what)| {
                words::proof(what, is_repaired, &before)
            }));
        let mut faults = self.faults();
        // The proof passes over a fault only if the run is sound with that one left in.
        let passed_over: Vec<_> = faults.by_ref().take_while(|other| !std::ptr::eq(*other, fault)).collect();
        let others = faults.map(|other| words::fault(other).summary);
        diagnosis.also = others.chain(passed_over.into_iter().map(words::harmless)).take(3).collect();

        let tokens = self.recording.graphs.get(fault.graph()).map_or(0, |graph| graph.tokens.len());
        let known = match fault {
            Fault::Kernel(wrong) => {
                let kernels = proof.companions.iter().copied().chain([&**wrong]);
                let labels: Vec<&String> = kernels.flat_map(|wrong| self.accused(wrong)).collect();
                let nodes = self.observed.weights_of.iter().filter(|(name, _)| labels.contains(name));
                let mut weights: Vec<String> = nodes.map(|(_, weight)| weight.clone()).collect();
                weights.extend(wrong.site.node.weight.clone().filter(|_| weights.is_empty()));
                Circumstances { tokens, weights, ..Circumstances::default() }
            }
            Fault::Transfer(damage) | Fault::Memory(damage) => {
                let weights =
                    [&damage.tensor].into_iter().chain(&damage.others).filter(|_| damage.holds == Holds::Weight);
                Circumstances {
                    tokens,
                    weights: weights.cloned().collect(),
                    holds: Some(damage.holds),
                    forces_cublas: false,
                }
            }
        };
        (diagnosis, known)
    }
}

/// Adds where a kernel's fault starts: in the run itself, and in replays of its node.
pub(super) fn add_boundaries(diagnosis: &mut Diagnosis, wrong: &WrongNode, finding: Option<&Finding>) {
    for edge in finding.iter().flat_map(|finding| &finding.boundaries) {
        // Magnitudes are exponents of the replay. Where a node overflows, its sizes only say where its large values lie.
        let is_of_data = edge.key.starts_with("mag") || (wrong.result.verdict == Verdict::Hazard && edge.key != "n");
        if is_of_data || (edge.from == Verdict::Pass) == (edge.to == Verdict::Pass) {
            continue;
        }
        let (side, value) = if edge.from == Verdict::Pass { ("from", edge.first) } else { ("up to", edge.last) };
        diagnosis.when.push(match &edge.key[..] {
            "n" => format!("{side} {value} tokens in a batch"),
            "kv" => format!("{side} {value} tokens of context"),
            key => format!("{side} {key} = {value}"),
        });
        diagnosis.boundaries.push(Threshold { key: edge.key.clone(), last: edge.last, first: edge.first });
    }
    // In a run's first batch, a token's place in the batch is its position too.
    let is_new = |position: &i64| diagnosis.boundaries.iter().all(|edge| edge.key != "n" || edge.last != *position);
    if let Some(position) = wrong.from_position.map(i64::from).filter(is_new) {
        diagnosis.when.insert(0, format!("from position {position} on"));
        diagnosis.boundaries.insert(0, Threshold { key: "position".to_owned(), last: position - 1, first: position });
    }
}
