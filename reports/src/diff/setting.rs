//! What differs between two runs, other than their results.

use std::{collections::BTreeMap, fmt};

use serde::Serialize;

use crate::{Report, Target, facts, text::gibibytes};

/// One fact in which two reports differ.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The fact's name.
    pub what: String,
    /// Its value in the first report, if it has one.
    pub a: Option<String>,
    /// In the second.
    pub b: Option<String>,
    /// Whether results from either side of it may not be put together. Runners of one pool differ in the rest.
    #[serde(skip)]
    pub is_decisive: bool,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b] = [&self.a, &self.b].map(|value| value.as_deref().unwrap_or("(none)"));
        write!(f, "{}: {a} | {b}", self.what)
    }
}

/// Facts by name, each with whether it is decisive.
#[derive(Default)]
struct Facts(BTreeMap<String, (String, bool)>);

impl Facts {
    fn add(&mut self, what: impl Into<String>, value: Option<impl ToString>, is_decisive: bool) {
        self.0.extend(value.map(|value| (what.into(), (value.to_string(), is_decisive))));
    }

    fn of_run(report: &Report) -> Facts {
        let mut facts = Facts::default();
        facts.add("conform", Some(&report.version), true);
        facts.add("seed", Some(report.seed), true);
        facts.add("required class", report.require.as_ref(), true);
        facts.add("suite", report.suite.as_ref(), true);
        facts.add("revision", Some(report.revision()), true);
        if let Some(plan) = &report.plan {
            facts.add("cases", Some(format!("{} (checksum {})", plan.total, plan.digest)), true);
            facts.add("repeats", Some(plan.repeat), false);
            facts.add("shard", plan.shard.map(|shard| format!("{}/{}", shard.index, shard.count)), false);
        }
        if let Some(machine) = &report.machine {
            facts.add("system", Some(format!("{}, kernel {}", machine.os, machine.kernel)), false);
            facts.add("processor", Some(format!("{}, {}", machine.cpu, machine.arch)), false);
            facts.add("threads", Some(machine.threads), false);
            facts.add("memory", Some(gibibytes(machine.memory_bytes)), false);
            machine.cpu_features.iter().for_each(|name| facts.add(format!("processor has {name}"), Some("yes"), false));
            machine
                .kernel_drivers
                .iter()
                .for_each(|(name, version)| facts.add(format!("driver {name}"), Some(version), true));
            for (name, value) in &machine.environment {
                // A scheduler hands each job a card of its choice.
                let picks_card = name.ends_with("VISIBLE_DEVICES") || name == "ZE_AFFINITY_MASK";
                facts.add(format!("variable {name}"), Some(value), !picks_card);
            }
        }
        if let Some(library) = &report.library {
            facts.add("library version", library.version.as_ref(), true);
            facts.add("library commit", library.commit.as_ref(), true);
            for (name, hash) in &library.files {
                facts.add(format!("library file {name}"), Some(hash.get(..16).unwrap_or(hash)), true);
            }
        }
        facts
    }

    fn add_target(&mut self, label: &str, target: &Target) {
        self.add(label, Some(facts::device(target)), true);
        self.add(format!("{label} memory"), target.memory_bytes.map(gibibytes), false);
        target.features.iter().for_each(|(name, has)| self.add(format!("{label} has {name}"), Some(has), true));
        target
            .build_features
            .iter()
            .for_each(|(name, value)| self.add(format!("{label} built with {name}"), Some(value), true));
    }
}

/// With the targets set against each other as given.
pub(super) fn between(a: &Report, b: &Report, pairs: &[(&Target, &Target)]) -> Vec<Difference> {
    let mut sides = [a, b].map(Facts::of_run);
    for (side, report) in [a, b].into_iter().enumerate() {
        for target in &report.targets {
            match pairs.iter().find(|pair| [pair.0, pair.1][side].name == target.name) {
                Some((first, _)) => sides[side].add_target(&first.name, target),
                None => sides[side].add(format!("target {}", target.name), Some(facts::device(target)), true),
            }
        }
    }
    let [Facts(a), Facts(b)] = sides;
    let all: BTreeMap<&String, bool> =
        a.iter().chain(&b).map(|(what, (_, is_decisive))| (what, *is_decisive)).collect();
    let difference = |(what, is_decisive): (&String, bool)| {
        let [a, b] = [&a, &b].map(|facts| facts.get(what).map(|(value, _)| value.clone()));
        (a != b).then(|| Difference { what: what.clone(), a, b, is_decisive })
    };
    all.into_iter().filter_map(difference).collect()
}

pub(super) fn namesakes<'a>(a: &'a Report, b: &'a Report) -> Vec<(&'a Target, &'a Target)> {
    a.targets.iter().filter_map(|one| Some((one, b.targets.iter().find(|other| other.name == one.name)?))).collect()
}

/// Every fact of the run, the machine, the library and the targets that differs.
pub fn differences(a: &Report, b: &Report) -> Vec<Difference> {
    between(a, b, &namesakes(a, b))
}
