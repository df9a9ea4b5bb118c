//! Proves that a fault is why the run is wrong: with it put right, the run must be sound.
//!
//! One bug often shows in several kernels: on each card, or for each type of weights. Then no one of them alone mends the
//! run. And the first fault that shows may be harmless beside a later one.

use conform_reports::Verdict;

use super::{Watched, reruns::Reruns, unwatched};
use crate::watch::step::{Accused, Corrector, Fault, WrongNode};

/// The shares of the time that is left for the first trial, and for each further one.
const SHARES: [f64; 2] = [0.5, 0.25];
const JOINTLY: &str = "with this kernel and the others below corrected";

pub(super) struct Proof<'a> {
    /// The fault that the answer names.
    pub fault: &'a Fault,
    /// The other kernels that were corrected with it.
    pub companions: Vec<&'a WrongNode>,
    /// Whether the run was sound, and what was done. `None` if that could not be tried.
    pub outcome: Option<(bool, &'static str)>,
}

fn is_fatal(wrong: &WrongNode) -> bool {
    matches!(wrong.result.verdict, Verdict::Crash | Verdict::Timeout)
}

/// A fault that the reference's values can be put in the place of.
#[derive(Clone, Copy)]
struct Suspect<'a> {
    fault: &'a Fault,
    wrong: &'a WrongNode,
}

impl<'a> Suspect<'a> {
    fn of(fault: &'a Fault) -> Option<Suspect<'a>> {
        let Fault::Kernel(wrong) = fault else { return None };
        (!is_fatal(wrong)).then_some(Suspect { fault, wrong })
    }

    fn alone(self, is_repaired: Option<bool>) -> Proof<'a> {
        let what =
            if self.wrong.others > 0 { "with only these nodes corrected" } else { "with only this node corrected" };
        Proof { fault: self.fault, companions: Vec::new(), outcome: is_repaired.map(|is_repaired| (is_repaired, what)) }
    }
}

struct Trials<'a, 'b> {
    watched: &'a Watched,
    reruns: &'a mut Reruns<'b>,
}

impl Trials<'_, '_> {
    /// Whether the run is sound with only these nodes corrected, which are those of the suspects.
    fn is_repaired(&mut self, accused: Accused, suspects: &[Suspect], share: f64) -> Option<bool> {
        let sound = &self.watched.recording;
        let run = self.reruns.run("proof", Some(&mut Corrector::new(accused)), sound, share);
        let (before, after) = (sound.compare(self.reruns.first).distances, sound.compare(&run).distances);
        // A run that ended before a fault showed says nothing of that one.
        let last = suspects.iter().map(|suspect| suspect.fault.graph()).max()?;
        let has_result = run.rows.iter().any(|row| row.graph >= last) || run.has_broken_down();
        has_result.then_some(!run.has_broken_down() && after.is_repair_of(&before))
    }

    /// The same for the nodes that were seen to be wrong.
    fn is_repaired_by(&mut self, suspects: &[Suspect], share: f64) -> Option<bool> {
        let labels = suspects.iter().flat_map(|suspect| self.watched.accused(suspect.wrong)).cloned().collect();
        self.is_repaired(Accused::Nodes(labels), suspects, share)
    }

    /// For suspects of which the first alone does not mend the run. `None` unless all of them together do.
    fn together<'c>(&mut self, mut suspects: &[Suspect<'c>]) -> Option<Proof<'c>> {
        let mut repairs = |suspects: &[Suspect]| self.is_repaired_by(suspects, SHARES[1]) == Some(true);
        (suspects.len() > 1 && repairs(suspects)).then_some(())?;
        while suspects.len() > 1 && repairs(&suspects[1..]) {
            suspects = &suspects[1..];
        }
        Some(match suspects {
            [only] => only.alone(Some(true)),
            _ => jointly(suspects, JOINTLY),
        })
    }

    /// For suspects whose known nodes do not mend the run. `None` unless all nodes of their kernels do, and not by their stops.
    fn everywhere<'c>(&mut self, suspects: &[Suspect<'c>]) -> Option<Proof<'c>> {
        let kernels = Accused::Kernels(suspects.iter().map(|suspect| suspect.wrong.kernel.clone()).collect());
        let is_proved = self.is_repaired(kernels, suspects, SHARES[1])?
            && !unwatched::is_cured_by_stops(self.reruns, self.watched)?;
        let what = match suspects {
            [_] => "with every node of this kernel corrected",
            _ => "with every node of this kernel and the others below corrected",
        };
        is_proved.then(|| jointly(suspects, what))
    }
}

/// The first of some suspects, which have mended the run.
fn jointly<'a>(suspects: &[Suspect<'a>], what: &'static str) -> Proof<'a> {
    let companions = suspects[1..].iter().map(|other| other.wrong).collect();
    Proof { fault: suspects[0].fault, companions, outcome: Some((true, what)) }
}

/// `fault` is the first of those that the pass found.
pub(super) fn prove<'a>(fault: &'a Fault, watched: &'a Watched, reruns: &mut Reruns) -> Proof<'a> {
    let (own, is_alone) = (&watched.recording, watched.faults().count() <= 1);
    let has_result = own.rows.iter().any(|row| row.graph >= fault.graph());
    let outcome = match fault {
        Fault::Kernel(wrong) if is_fatal(wrong) => {
            let what = if is_alone { "with the reference in this kernel's place" } else { JOINTLY };
            (has_result || own.has_broken_down()).then_some((!own.has_broken_down() && own.is_finite(), what))
        }
        _ if !(watched.observed.is_mended && has_result) => None,
        Fault::Kernel(wrong) => {
            let (first, mut trials) = (Suspect { fault, wrong }, Trials { watched, reruns });
            let is_repaired = trials.is_repaired_by(&[first], SHARES[0]);
            let all: Option<Vec<Suspect>> = watched.faults().map(Suspect::of).collect();
            let all = all.filter(|all| is_repaired == Some(false) && !all.is_empty());
            let joint = all.and_then(|all| trials.together(&all).or_else(|| trials.everywhere(&all)));
            return joint.unwrap_or_else(|| first.alone(is_repaired));
        }
        _ if is_alone => Some((own.is_finite(), "with only these bytes put right")),
        _ => Some((own.is_finite(), "with these bytes and the faults below put right")),
    };
    Proof { fault, companions: Vec::new(), outcome }
}
