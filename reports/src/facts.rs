//! What the renderers say of a finding and of a run, as labelled lines. None of it is escaped yet.

use std::collections::BTreeMap;

use crate::{
    Boundary, Change, Control, Deviation, Element, Finding, Node, Precision, Report, Target, Verdict,
    text::{count, gibibytes},
};

/// Other cases that are named besides the smallest. The JSON has them all.
const MORE_CASES: usize = 2;
/// Types that are named in a line before the rest are counted.
const NAMED_TYPES: usize = 6;

/// Lines, of which those with an empty label go on from the one before.
#[derive(Default)]
pub(crate) struct Lines(pub Vec<(&'static str, String)>);

impl Lines {
    pub fn add(&mut self, label: &'static str, texts: impl IntoIterator<Item = impl Into<String>>) {
        let labels = [label].into_iter().chain(std::iter::repeat(""));
        self.0.extend(labels.zip(texts.into_iter().map(Into::into)));
    }
}

fn number(value: f64) -> String {
    match value.abs() {
        size if size == 0.0 || !size.is_finite() || (1e-4..1e7).contains(&size) => format!("{}", value as f32),
        _ => format!("{:e}", value as f32),
    }
}

fn control(Control { target, verdict }: &Control) -> String {
    match verdict {
        Verdict::Pass => format!("our kernels pass it on the same device ({target}), which points at these kernels"),
        _ if target.starts_with("cpu") => format!(
            "our kernels get {verdict} on the processor ({target}), so conform's own limit may be wrong; please report it"
        ),
        _ => format!(
            "our kernels get {verdict} on the same device ({target}) and not on the processor, which points at the \
             driver or the card"
        ),
    }
}

/// A verdict with its cause or class, such as `hazard (f16-clamp)`.
pub(crate) fn qualified(verdict: Verdict, word: Option<&str>) -> String {
    word.map_or_else(|| verdict.to_string(), |word| format!("{verdict} ({word})"))
}

/// A boundary in one line, such as `n: 8 | 9  pass (f32) | hazard (f16-clamp)`.
pub(crate) fn boundary(boundary: &Boundary) -> String {
    let Boundary { key, last, first, from, to, from_class, to_class, from_cause, to_cause, .. } = boundary;
    let from = qualified(*from, from_cause.as_deref().or(from_class.as_deref()));
    format!("{key}: {last} | {first}  {from} | {}", qualified(*to, to_cause.as_deref().or(to_class.as_deref())))
}

/// Such as `ffn_out-11, layer 11, weight blk.11.ffn_down.weight`.
pub(crate) fn node(node: &Node) -> String {
    let layer = node.layer.map(|layer| format!(", layer {layer}")).unwrap_or_default();
    let weight = node.weight.as_ref().map(|weight| format!(", weight {weight}")).unwrap_or_default();
    format!("{}{layer}{weight}", node.name)
}

/// What a trace saw, and what a diagnosis or a triage concludes.
pub(crate) fn conclusion(report: &Report) -> Lines {
    let mut lines = report.diagnosed.as_ref().map(crate::Diagnosis::lines).unwrap_or_default();
    lines.add("diagnosis", &report.diagnosis);
    report.hunt.iter().flat_map(|hunt| &hunt.coverage).for_each(|coverage| lines.add("covered", coverage.lines()));
    let Some(trace) = &report.trace else { return lines };
    let when = |one: &Node| format!("{}, in graph {}", node(one), one.graph);
    let first = report.findings.first().map(|finding| &finding.smallest);
    lines.add(
        "first wrong",
        first.and_then(|one| Some(format!("{} on {}: {}", one.op, one.target, when(one.node.as_ref()?)))),
    );
    lines.add("not finite", trace.first_non_finite.iter().map(|one| format!("first at {}", when(one))));
    let all = trace.unjudged.iter().fold(trace.judged, |all, one| all.saturating_add(one.nodes));
    let share = (1000.0 * trace.judged as f64 / all.max(1) as f64).floor() / 10.0;
    let (graphs, tokens) = (count(trace.graphs as usize, "graph"), count(trace.tokens as usize, "token"));
    lines.add("judged", [format!("{} of {all} computing nodes ({share}%), in {graphs} with {tokens}", trace.judged)]);
    let mut by_reason = BTreeMap::<&str, Vec<String>>::new();
    for one in trace.unjudged.iter().take(40) {
        by_reason.entry(&one.reason).or_default().push(format!("{} {}", one.nodes, one.op));
    }
    lines.add("not judged", by_reason.iter().map(|(reason, ops)| format!("{}: {reason}", ops.join(", "))));
    // An addition only passes on what a product made.
    let may_use_f16 =
        report.results.iter().filter(|result| !result.case.starts_with("elementwise/") && !result.op.ends_with("norm"));
    let mut tight: Vec<(f64, &Node)> =
        may_use_f16.filter_map(|one| Some((one.node.as_ref()?.headroom?, one.node.as_ref()?))).collect();
    tight.sort_by(|a, b| a.0.total_cmp(&b.0));
    lines.add(
        "headroom",
        tight.iter().take(3).map(|(room, one)| format!("{room:.1}x to f16 overflow at {}", node(one))),
    );
    let is_unfused = trace.watch == "nodes" && report.findings.is_empty();
    lines.add(
        "note",
        is_unfused.then_some("watching switches fusion off; if the output was fine this time, try --watch layers"),
    );
    lines
}

/// Such as `mul_mat on ggml:Vulkan0: f16-clamp`.
pub(crate) fn title(finding: &Finding) -> String {
    let result = &finding.smallest;
    format!("{} on {}: {}", result.op, result.target, result.cause.as_deref().unwrap_or("unknown"))
}

/// Why a finding is no news, if so.
pub(crate) fn familiarity(finding: &Finding) -> Option<&'static str> {
    finding.baseline.as_ref().map(|_| "in the baseline").or(finding.upstream.as_ref().map(|_| "known upstream"))
}

pub(crate) fn finding(finding: &Finding) -> Lines {
    let (mut lines, result) = (Lines::default(), &finding.smallest);
    lines.add("baseline", &finding.baseline);
    lines.add("upstream", &finding.upstream);
    if let Some(first) = finding.new_cases.first() {
        let (new, all) = (finding.new_cases.len(), count(finding.cases.len(), "case"));
        lines.add("new", [format!("{new} of its {all} are not known upstream, such as {first}")]);
    }
    lines.add("only with", (!finding.conditions.is_empty()).then(|| finding.conditions.join("; ")));
    lines.add("boundary", finding.boundaries.iter().map(boundary));
    lines.add("after", &result.after);
    lines.add("node", result.node.iter().map(node));
    lines.add(if result.node.is_some() { "shape" } else { "smallest" }, [&result.case]);
    lines.add("what", &result.detail);
    lines.add("pattern", result.pattern.iter().map(|pattern| &pattern.text));
    if let Some(Element { tensor, round, index, got, want, allowed }) = &result.worst {
        let round = if *round > 0 { format!(" in round {round}") } else { String::new() };
        let (got, want) = (number(*got), number(*want));
        lines.add("worst", [format!("{tensor}{index:?}{round}: got {got}, want {want}, allowed ±{allowed:.1e}")]);
        let class = result.class.as_ref().map(|class| format!("; the errors are those of {class}")).unwrap_or_default();
        let error = result.measurement.as_ref().map(|found| {
            let (check, error, limit, nmse) = (&found.check, found.error, found.limit, found.nmse);
            format!("{error:.1e} against a limit of {limit:.1e} ({check} check); NMSE {nmse:.1e}{class}")
        });
        lines.add("error", error);
    }
    lines.add("experiment", &finding.experiments);
    lines.add("control", finding.control.iter().map(control));
    let cut_short = finding.out_of_time.then_some("the search ran out of time; --budget gives it more");
    lines.add("note", result.note.as_deref().into_iter().chain(cut_short));
    lines.add("stderr", result.stderr.iter().flat_map(|stderr| stderr.lines()));
    lines.add(
        "also",
        finding.cases.iter().filter(|case| **case != result.case && result.node.is_none()).take(MORE_CASES),
    );
    lines.add("workaround", &finding.workarounds);
    lines.add("tensors", &finding.dump);
    lines.add("C file", &finding.c_file);
    lines.add("reproduce", [&finding.reproduce]);
    lines
}

/// A deviation's word, and the rest of its line.
pub(crate) fn deviation(deviation: &Deviation) -> (&'static str, String) {
    let word = match deviation.change {
        Change::New => "new",
        Change::Changed => "changed",
        Change::Untested => "untested",
        Change::Fixed => "fixed",
    };
    let Deviation { op, target, text, cases, allowed, .. } = deviation;
    let allowed = if *allowed { ", allowed" } else { "" };
    (word, format!("{op} on {target}, {}{allowed}: {text}", count(cases.len(), "case")))
}

/// The hardware and its drivers, in one line.
pub(crate) fn device(target: &Target) -> String {
    let software = if target.software { ", a software renderer" } else { "" };
    let system = target.system_driver.as_ref().map(|driver| format!(" on {driver}")).unwrap_or_default();
    format!("{}{software}; {}{system}", target.description, target.driver)
}

/// What a device has, and what its backend was built with.
pub(crate) fn equipment(target: &Target) -> Option<String> {
    let feature =
        |(name, has): (&String, &bool)| format!("{}: {}", name.replace('_', " "), if *has { "yes" } else { "no" });
    let built = |(name, value): (&String, &String)| if value == "1" { name.clone() } else { format!("{name}={value}") };
    let built: Vec<String> = target.build_features.iter().map(built).collect();
    let built = (!built.is_empty()).then(|| format!("built with {}", built.join(" ")));
    let facts = target.memory_bytes.map(gibibytes).into_iter().chain(target.features.iter().map(feature)).chain(built);
    Some(facts.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
}

pub(crate) fn precision(Precision { types, classes, .. }: &Precision) -> String {
    let mut names = types[..types.len().min(NAMED_TYPES)].join(" ");
    if types.len() > NAMED_TYPES {
        names += &format!(" and {} more", types.len() - NAMED_TYPES);
    }
    let class = |(class, counts): &(String, Vec<u64>)| match counts[..] {
        [n] => format!("{class} at n = {n}"),
        [first, .., last] => format!("{class} at n = {first} to {last}"),
        [] => class.clone(),
    };
    format!("{names}: {}", classes.iter().map(class).collect::<Vec<_>>().join(", "))
}

/// Which cases ran, such as `standard, only mul_mat, shard 1/4`.
pub(crate) fn scope(report: &Report) -> String {
    let mut parts: Vec<String> = report.suite.iter().cloned().collect();
    if let Some(plan) = &report.plan {
        parts.extend((!plan.named.is_empty()).then(|| count(plan.named.len(), "named case")));
        let filters = [&plan.ops, &plan.types].into_iter().filter(|names| !names.is_empty());
        parts.extend(filters.map(|names| format!("only {}", names.join(" "))));
        parts.extend(plan.shard.map(|shard| format!("shard {}/{}", shard.index, shard.count)));
    }
    if let Some(hunt) = &report.hunt {
        parts.push(format!("a hunt of {} s", hunt.budget));
        let filters = [&hunt.ops, &hunt.types].into_iter().filter(|names| !names.is_empty());
        parts.extend(filters.map(|names| format!("only {}", names.join(" "))));
    }
    let traced = report.trace.as_ref().map(|trace| format!("a trace of {}", trace.watch));
    parts.extend(report.diagnosed.as_ref().map(|_| "a diagnosis".to_owned()).or(traced));
    parts.extend((!report.diagnosis.is_empty()).then(|| "triage".to_owned()));
    if parts.is_empty() { "named cases".to_owned() } else { parts.join(", ") }
}

/// The run, the machine and the library.
pub(crate) fn setting(report: &Report) -> Lines {
    let mut lines = Lines::default();
    let pair = |(name, value): (&String, &String)| format!("{name}={value}");
    let date = report.date.as_ref().map(|date| format!(", on {date}")).unwrap_or_default();
    lines.add("run", [format!("{}; seed {}; conform {}{date}", scope(report), report.seed, report.version)]);
    lines.add("required", &report.require);
    if let Some(machine) = &report.machine {
        lines.add("system", [format!("{}, kernel {}, {}", machine.os, machine.kernel, machine.arch)]);
        let size =
            format!("{}, {}, {}", machine.cpu, count(machine.threads, "thread"), gibibytes(machine.memory_bytes));
        lines.add("processor", [size, machine.cpu_features.join(" ")]);
        lines.add("drivers", machine.kernel_drivers.iter().map(|(name, version)| format!("{name} {version}")));
        lines.add("variables", machine.environment.iter().map(pair));
    }
    if let Some(library) = &report.library {
        let [version, commit] = [&library.version, &library.commit].map(|text| text.as_deref().unwrap_or("unknown"));
        lines.add("library", [format!("ggml {version}, commit {commit}")]);
        lines.add("sha256", library.files.iter().map(|(name, hash)| format!("{hash} {name}")));
    }
    lines.add("warning", &report.warnings);
    lines
}
