//! Every node is right when it is watched. Is the undisturbed run wrong all the same, and what makes that go away?

use std::ops::RangeInclusive;

use conform_reports::{Answer, Diagnosis, Workaround};

use super::{
    Watched,
    remedies::{Circumstances, by_layers},
    reruns::Reruns,
    undecided, words,
};
use crate::watch::{
    groups::{Cuts, Group, MAX_GROUP, Search},
    pass::{End, Recording},
};

/// How often the undisturbed run is repeated to see a race again.
const REPEATS: usize = 5;
const MORE_TIME: &str = "run it again with a larger --budget, or with a shorter prompt";

struct Inquiry<'a, 'b> {
    reruns: &'a mut Reruns<'b>,
    watched: &'a Watched,
}

/// Functions that give an `Option<bool>` give `None` if time ran out.
impl Inquiry<'_, '_> {
    /// Whether a run with these cuts, or an undisturbed one, is as the watched one.
    fn is_sound(&mut self, name: &str, mut cuts: Option<Cuts>) -> Option<bool> {
        let (first, sound) = (self.reruns.first, &self.watched.recording);
        let horizon = if first.has_broken_down() { first } else { sound };
        let run = self.reruns.run(name, cuts.as_mut().map(|cuts| cuts as _), horizon, 0.5);
        if run.has_broken_down() || first.has_broken_down() {
            return (run.end != End::OutOfTime).then(|| !run.has_broken_down() && run.is_finite());
        }
        let after = sound.compare(&run);
        let is_rid = after.distances.is_rid_of(&sound.compare(first).distances);
        // A first run that is only a little off may be so by its arithmetic, and then so is a run that is the same.
        let has_changed = run.compare(first).distances.is_noticeable();
        (after.missing == 0 || !is_rid).then_some(is_rid && has_changed).filter(|_| after.distances.count() > 0)
    }

    fn fusion(&mut self, group: &Group) -> (Diagnosis, Circumstances) {
        let mut diagnosis = words::group(group);
        let cuts = Cuts::Within { ops: diagnosis.ops.clone() };
        let (first, sound) = (self.reruns.first, &self.watched.recording);
        let run =
            self.reruns.run("proof", Some(&mut { cuts }), if first.has_broken_down() { first } else { sound }, 0.5);
        let (before, after) = (self.watched.harm(first), sound.compare(&run));
        diagnosis.repaired = match run.end {
            _ if run.has_broken_down() => Some(false),
            End::Well if first.has_broken_down() => Some(run.is_finite()),
            _ => (after.distances.count() > 0).then(|| after.distances.is_repair_of(&before)),
        };
        diagnosis.proof = diagnosis
            .repaired
            .map(|is_repaired| words::proof("with only such groups computed apart", is_repaired, &before));
        (diagnosis, Circumstances { tokens: group.tokens, ..Circumstances::default() })
    }

    /// The smallest group that ends the program. Each trial is a run of its own.
    fn fatal_group(&mut self) -> Option<Group> {
        let (first, mut nodes) = (self.reruns.first, Vec::new());
        let graph = first.graphs.len() - 1;
        let mut is_fatal = |uncut: RangeInclusive<usize>| {
            let mut cuts = Cuts::Outside { graph, uncut, sites: Vec::new() };
            let run = self.reruns.run("groups", Some(&mut cuts), first, 0.5);
            let Cuts::Outside { sites, .. } = cuts else { return None };
            nodes = Some(sites).filter(|sites| !sites.is_empty() && run.end != End::OutOfTime)?;
            Some((run.has_broken_down(), nodes.len()))
        };
        let (true, count) = is_fatal(0..=usize::MAX)? else { return None };
        let (mut right, mut last) = (0, count - 1);
        while last - right > 1 {
            let middle = right.midpoint(last);
            *if is_fatal(0..=middle)?.0 { &mut last } else { &mut right } = middle;
        }
        let mut starts = (last.saturating_sub(MAX_GROUP - 1)..last).rev();
        let start = starts.find_map(|start| {
            is_fatal(start..=last).map_or(Some(None), |(is_fatal, _)| is_fatal.then_some(Some(start)))
        })??;
        Some(Group { sites: nodes[start..=last].to_vec(), tokens: first.graphs[graph].tokens.len(), error: f64::NAN })
    }

    /// For a run with `-sm tensor` that is garbage, while its twin is right under watch.
    fn divided(&mut self, symptom: &str) -> Diagnosis {
        let summary =
            format!("{symptom}; the fault may lie in a device's part of a node, or in the sums between devices");
        Diagnosis {
            workarounds: vec![Workaround { change: by_layers().to_string(), cured: self.is_sound("-sm layer", None) }],
            ..undecided(summary, "run it again with -sm layer, if that is garbage too")
        }
    }

    /// `is_garbled` says that no arithmetic explains the difference.
    fn timing(&mut self, is_garbled: bool, symptom: &str) -> Option<Diagnosis> {
        let out_of_time =
            || Some(undecided(format!("{symptom}, and time ran out before the reason was found"), MORE_TIME));
        let mut repeats = (0..REPEATS).map_while(|_| self.is_sound("undisturbed again", None)).enumerate();
        let Some((clean_runs, _)) = repeats.find(|(_, is_sound)| !is_sound) else {
            let summary = format!(
                "{symptom}, and that did not recur in undisturbed reruns; every node is right when it is watched"
            );
            return Some(undecided(
                summary,
                "run it again until it recurs: a rare race, or failing hardware, can do this",
            ));
        };
        let steps = [
            (
                "waiting",
                Cuts::None,
                "with a wait after each split of each graph",
                "a race between devices, or between graphs",
            ),
            (
                "cut into layers",
                Cuts::Layers,
                "with each graph cut into its layers",
                "a captured graph that is replayed with stale values, or a race between streams",
            ),
        ];
        let before = self.watched.harm(self.reruns.first);
        let has_far_row = before.far() > 0;
        let mut cure = is_garbled.then_some((
            "with a stop after every node",
            "a race, or a captured graph that is replayed with stale values",
        ));
        for (name, cuts, how, suspect) in steps {
            // A cut changes what is fused, and so the noise. Only garbage is past what that can do.
            let is_proof = is_garbled || matches!(cuts, Cuts::None);
            if !is_proof && !has_far_row {
                break;
            }
            // A race that is sometimes won needs as many clean runs again.
            let clean: Option<Vec<bool>> = (0..=clean_runs).map(|_| self.is_sound(name, Some(cuts.clone()))).collect();
            match clean {
                None => return out_of_time(),
                Some(clean) if clean.contains(&false) => {}
                Some(_) if is_proof => {
                    cure = Some((how, suspect));
                    break;
                }
                Some(_) => {
                    let summary = format!("{symptom}, and right {how}; so few tokens can differ by chance");
                    return Some(undecided(summary, "run it again with a longer text"));
                }
            }
        }
        let (how, suspect) = cure?;
        Some(Diagnosis {
            answer: Answer::Timing,
            summary: format!("every node is right, and the run is right {how}; that points at {suspect}"),
            target: match self.watched.observed.traits.devices()[..] {
                [only] => Some(format!("ggml:{only}")),
                _ => None,
            },
            when: vec![format!("{symptom}{}", if clean_runs > 0 { ", in some runs and not in others" } else { "" })],
            repaired: Some(true),
            proof: Some(words::proof(how, true, &before)),
            ..Diagnosis::default()
        })
    }
}

fn symptom(first: &Recording, graph: Option<usize>) -> String {
    match (&first.end, graph.map(|graph| first.graphs[graph].tokens.end)) {
        (End::Crashed(_, how), _) => format!("undisturbed, {how}"),
        _ if first.has_broken_down() => "undisturbed, the program hangs or a graph fails".to_owned(),
        (_, tokens) => {
            format!("undisturbed, the results are wrong after {} tokens", words::number(tokens.unwrap_or(0)))
        }
    }
}

/// Whether the run is sound with a stop after every node, and nothing corrected.
pub(super) fn is_cured_by_stops(reruns: &mut Reruns, watched: &Watched) -> Option<bool> {
    Inquiry { reruns, watched }.is_sound("stopped and not corrected", Some(Cuts::Nodes))
}

/// Whether the watched pass found only slight faults or lost precision, and the garbage goes with its stops alone.
/// Correcting a node stops the run too, so a proof would then confirm what is not the cause.
pub(super) fn has_another_cause(reruns: &mut Reruns, watched: &Watched) -> bool {
    let first = reruns.first;
    let is_spoilt = first.has_broken_down() || watched.harm(first).is_garbled();
    let is_in_doubt = is_spoilt
        && !first.is_divided
        && watched.cause(first).is_some_and(|fault| fault.is_slight() || fault.is_rounding());
    is_in_doubt && is_cured_by_stops(reruns, watched) == Some(true)
}

/// `None` if the undisturbed run is right too.
pub(super) fn check(reruns: &mut Reruns, watched: &Watched) -> Option<(Diagnosis, Circumstances)> {
    let first = reruns.first;
    let compared = first.compare(&watched.recording);
    let (distances, suspect) = (&compared.distances, compared.distances.first().map(|row| compared.graphs[row]));
    if !first.has_broken_down() && distances.largest() == 0.0 {
        return None;
    }
    let mut inquiry = Inquiry { reruns, watched };
    let (is_garbled, symptom) = (first.has_broken_down() || distances.is_garbled(), symptom(first, suspect));
    let tokens =
        suspect.map_or(0, |graph| first.graphs[..=graph].iter().map(|graph| graph.tokens.len()).max().unwrap_or(0));
    let known = Circumstances { tokens, ..Circumstances::default() };

    if first.is_divided {
        return is_garbled.then(|| (inquiry.divided(&symptom), known));
    }

    let group = if first.has_broken_down() {
        inquiry.fatal_group()
    } else {
        // Beyond the last new form there is nothing to try.
        let is_new = |at: &usize| first.graphs[..*at].iter().all(|earlier| earlier.form != first.graphs[*at].form);
        let last = suspect.filter(|_| is_garbled).or((0..first.graphs.len()).rfind(is_new).max(suspect)).unwrap_or(0);
        let mut search = Search::of_new_forms(first.graphs[last].tokens.end).with_suspect(suspect);
        let run = inquiry.reruns.run("groups", Some(&mut search), first, 0.6);
        let gap = search.gap.or((run.end != End::Well).then(|| "the search did not get to its end".to_owned()));
        if let Some(gap) = gap.filter(|_| search.group.is_none() && distances.is_noticeable()) {
            return Some((
                undecided(format!("{symptom}, and groups of nodes could not be tried: {gap}"), MORE_TIME),
                known,
            ));
        }
        search.group
    };
    match group {
        Some(group) => Some(inquiry.fusion(&group)),
        None if is_garbled || distances.is_noticeable() => {
            inquiry.timing(is_garbled, &symptom).map(|diagnosis| (diagnosis, known))
        }
        None => None,
    }
}
