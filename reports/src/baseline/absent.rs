//! The targets that a baseline speaks of and a run did not find. Every case on the others may pass, and prove nothing.

use std::collections::BTreeSet;

use super::{Baseline, Entry, pattern::Glob};
use crate::{Plan, Report, Target, format::is_host};

/// Whether a run would have taken a target of this name, had it been there. A run that names its devices has them.
fn is_wanted(name: &str, plan: &Plan, report: &Report) -> bool {
    let name = name.to_lowercase();
    let family = name.split_once(':').map(|(family, _)| family).filter(|family| !family.contains(['*', '?']));
    let is_whole = |backend: &String| !backend.contains(':') && family.is_none_or(|family| family == backend);
    let is_selected = plan.backends.is_empty() || plan.backends.iter().any(is_whole);
    match family {
        Some("ggml") => is_selected && report.targets.iter().any(|target| target.name.starts_with("ggml:")),
        _ => is_selected && (plan.all_variants || !name.contains('-')),
    }
}

impl Entry {
    /// A software renderer takes the name of a GPU that is gone.
    fn finds(&self, target: &Target) -> bool {
        self.target.matches(&target.name) && (!target.software || self.device.matches(&target.description))
    }
}

impl Baseline {
    /// Whether an entry is for another machine. One baseline may serve several, each with its own processor and card.
    fn is_for_elsewhere(&self, entry: &Entry, report: &Report) -> bool {
        let is_its_device = |target: &Target| entry.device.matches(&target.description);
        if entry.target.alternatives().all(|name| is_host(&name)) {
            return entry.device.is_open() || !report.targets.iter().any(is_its_device);
        }
        let has_entries = |target: &Target| self.entries.iter().any(|other| other.applies_to(target));
        let mut cards = report.targets.iter().filter(|target| !is_host(&target.name) && !target.software);
        !cards.clone().any(is_its_device) && cards.any(has_entries)
    }

    /// A line for each target that is missing.
    pub(super) fn absent_targets(&self, report: &Report) -> Vec<String> {
        let Some(plan) = &report.plan else { return Vec::new() };
        let is_lacking = |name: &&Glob| !report.targets.iter().any(|target| name.matches(&target.name));
        let is_unmet = |entry: &&Entry| {
            !report.targets.iter().any(|target| entry.finds(target)) && !self.is_for_elsewhere(entry, report)
        };
        let of_entries = self.entries.iter().filter(is_unmet).map(|entry| &entry.target);
        let absent = self.targets.iter().filter(is_lacking).chain(of_entries);
        let absent = absent.filter(|names| names.alternatives().any(|name| is_wanted(&name, plan, report)));
        let names: BTreeSet<String> = absent.map(|names| Vec::from_iter(names.alternatives()).join(" or ")).collect();
        let line = |name| {
            format!(
                "{} speaks of {name}, which was not found; to go without it, name the others with --backend",
                self.name
            )
        };
        names.into_iter().map(line).collect()
    }
}
