//! The end of a triage: what was found, which flag avoids it, and what was and was not ruled out.

use std::collections::{BTreeMap, BTreeSet};

use conform_reports::{CaseResult, Finding, Report, Verdict, terminal::count};

use crate::{
    exec::run::OUT_OF_TIME,
    source::triage::{Flags, Plan, Setup},
};

/// The findings that are spelt out. The report has all.
const SHOWN: usize = 4;

/// How a plan and a conclusion end.
pub(super) const LAST_WORDS: &str = "Generated cases say nothing of a transfer, a race, the file or the model's own values. \
                                     For those, put this before the command that goes wrong:\n  conform diagnose -- COMMAND";

/// A key's value in an id, if it is spelt out. The id may have a type that only the library knows.
fn value<'a>(id: &'a str, key: &str) -> Option<&'a str> {
    id.split(['/', ',']).find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}

fn workarounds(finding: &Finding, report: &Report, flags: &Flags) -> Vec<String> {
    let (result, mut ways) = (&finding.smallest, Vec::new());
    let is_on = |start: &str| result.target.starts_with(&format!("ggml:{start}"));
    let all_have =
        |key: &str, is_it: &dyn Fn(Option<&str>) -> bool| finding.cases.iter().all(|id| is_it(value(id, key)));
    let passes = |is_it: &dyn Fn(&CaseResult) -> bool| {
        let mut own = report
            .results
            .iter()
            .filter(|one| one.target == result.target && one.verdict.is_tested() && is_it(one))
            .peekable();
        own.peek().is_some() && own.all(|one| one.verdict == Verdict::Pass)
    };
    let is_f16 = result.cause.as_deref().is_some_and(|cause| cause.starts_with("f16-"));
    let target = report.targets.iter().find(|target| target.name == result.target);
    let is_forced =
        flags.is_cublas_forced || target.is_some_and(|target| target.build_features.contains_key("FORCE_CUBLAS"));

    if is_forced && is_f16 && result.op != "flash_attn" && (is_on("CUDA") || is_on("ROCm")) {
        ways.push("build without -DGGML_CUDA_FORCE_CUBLAS=ON, which multiplies in f16".to_owned());
    }
    for edge in finding.boundaries.iter().filter(|edge| edge.from == Verdict::Pass) {
        match &edge.key[..] {
            "n" => ways.push(format!("-ub {}, or any smaller micro-batch", edge.last)),
            "kv" if edge.last >= 1024 => ways.push(format!("-c {}, or any smaller context", edge.last / 256 * 256)),
            _ => {}
        }
    }
    let is_f16_cache = |id: &str| [value(id, "type_k"), value(id, "type_v")] == [Some("f16"); 2];
    match &result.op[..] {
        "flash_attn" if passes(&|one| one.op == "flash_attn" && is_f16_cache(&one.case)) => {
            ways.push("-ctk f16 -ctv f16, which passed".to_owned())
        }
        "flash_attn" => ways.push("-fa off, with an f16 cache of values".to_owned()),
        "set_rows" if all_have("type", &|name| name != Some("f16")) => ways.push("-ctk f16 -ctv f16".to_owned()),
        "soft_max" => ways.push("-fa on".to_owned()),
        "copy" if all_have("path", &|path| path != Some("host")) => {
            ways.push("-sm none, to stay on one device".to_owned())
        }
        "mul_mat_id" | "moe_ffn" if all_have("place", &|place| place.is_some()) => {
            ways.push("--no-op-offload".to_owned())
        }
        "mul_mat_id" | "moe_ffn" if !is_on("CPU") => {
            ways.push("--cpu-moe --no-op-offload, to compute the experts on the CPU".to_owned())
        }
        _ => {}
    }
    if is_on("CPU_REPACK") || is_on("AMX") {
        ways.push("--no-repack".to_owned());
    } else if is_on("Vulkan") && is_f16 {
        ways.push("GGML_VK_DISABLE_F16=1".to_owned());
    }
    let own = value(&result.case, "type")
        .filter(|own| result.op.starts_with("mul_mat") && all_have("type", &|name| name == Some(own)));
    if let Some(own) = own.filter(|own| passes(&|one| one.op == result.op && value(&one.case, "type") != Some(own))) {
        ways.push(format!("a quantization without {own}: the other types passed"));
    }
    ways
}

fn describe(finding: &Finding) -> Vec<String> {
    let result = &finding.smallest;
    let cause = result.cause.as_deref().unwrap_or("unknown");
    let edge = |edge: &conform_reports::Boundary| {
        format!("{0} = {1} {2}, {0} = {3} {4}", edge.key, edge.last, edge.from, edge.first, edge.to)
    };
    let limits: Vec<String> =
        finding.conditions.iter().cloned().chain(finding.boundaries.iter().take(2).map(edge)).collect();
    let mut lines =
        vec![format!("{} {} on {}: {cause}", result.verdict.to_string().to_uppercase(), result.op, result.target)];
    lines.extend((!limits.is_empty()).then(|| format!("  when: {}", limits.join("; "))));
    lines.extend(finding.upstream.iter().map(|note| format!("  known upstream: {note}")));
    lines.extend(finding.workarounds.iter().take(2).map(|way| format!("  workaround: {way}")));
    lines.extend(finding.out_of_time.then(|| "  a larger --budget would narrow this down".to_owned()));
    lines.push(format!("  reproduce: {}", finding.reproduce));
    lines
}

/// Two lines for the ops in which nothing was wrong: those of which every planned case passed, each with the largest token
/// count and context, and those of which only some ran.
fn passed(report: &Report, plan: &Plan, target: &str) -> Vec<String> {
    let mut ops = BTreeMap::<&str, Vec<&CaseResult>>::new();
    report.results.iter().filter(|one| one.target == target).for_each(|one| ops.entry(&one.op).or_default().push(one));
    let (mut whole, mut partial) = (Vec::new(), Vec::new());
    for (op, results) in ops.iter().filter(|(_, results)| results.iter().all(|one| !one.verdict.is_finding())) {
        let planned = results.len() + plan.left_out.iter().filter(|case| case.op().name() == *op).count();
        let passes: Vec<_> = results.iter().filter(|one| one.verdict == Verdict::Pass).collect();
        let largest = |key: &str| {
            let sizes = passes.iter().filter_map(|one| value(&one.case, key)?.parse::<u64>().ok());
            Some(format!("{key} <= {}", sizes.max()?))
        };
        let sizes = ["n", "kv"].into_iter().filter(|key| *key == "n" || *op == "flash_attn").filter_map(largest);
        match passes.len() {
            0 => {}
            // A copy that is made alone says little of those between the splits of a model.
            all if all == planned && *op != "copy" => {
                whole.push(format!("{op} ({})", Vec::from_iter(sizes).join(", ")))
            }
            some => partial.push(format!("{op} ({some} of {})", count(planned, "case"))),
        }
    }
    let lists = [("Ruled out", whole, ", on generated data"), ("Passed as far as it was tested", partial, "")];
    let lists = lists.into_iter().filter(|(_, ops, _)| !ops.is_empty());
    lists.map(|(start, ops, end)| format!("{start} on {target}: {}{end}", ops.join(", "))).collect()
}

fn not_ruled_out(report: &Report, plan: &Plan, flags: &Flags) -> Vec<String> {
    let ran: BTreeSet<&String> =
        report.results.iter().filter(|one| one.verdict.is_tested()).map(|one| &one.case).collect();
    let mut groups = BTreeMap::<&str, (BTreeSet<String>, BTreeSet<&str>)>::new();
    let mut add = |why, id: String, op| {
        (groups.entry(why).or_default().0.insert(id), groups.entry(why).or_default().1.insert(op))
    };
    for result in report.results.iter().filter(|one| !ran.contains(&one.case)) {
        let why = match result.detail.as_deref() {
            Some(OUT_OF_TIME) => "beyond the budget",
            _ if result.verdict == Verdict::Skipped => "skipped",
            _ => "that no device ran",
        };
        add(why, result.case.clone(), &result.op[..]);
    }
    plan.left_out.iter().for_each(|case| _ = add("beyond the budget", case.to_string(), case.op().name()));
    let describe = |(why, (ids, ops)): (&str, (BTreeSet<String>, BTreeSet<&str>))| {
        format!("  {} {why} ({})", count(ids.len(), "case"), Vec::from_iter(ops).join(", "))
    };
    let mut lines: Vec<String> =
        ["Not ruled out:".to_owned()].into_iter().chain(groups.into_iter().map(describe)).collect();
    // Skipped cases have been counted above.
    let untested = report.untested.iter().filter(|reason| **reason != report.left_out.join("\n"));
    lines.extend(report.warnings.iter().chain(untested).map(|warning| format!("  {warning}")));
    lines.extend(Some(flags.untested_text()).filter(|text| !text.is_empty()).map(|text| format!("  {text}")));
    lines.extend(LAST_WORDS.lines().map(str::to_owned));
    lines
}

pub(super) fn write(report: &mut Report, setup: &Setup, plan: &Plan) {
    for index in 0..report.findings.len() {
        report.findings[index].workarounds = workarounds(&report.findings[index], report, &setup.flags);
    }
    let said = setup
        .understood()
        .into_iter()
        .filter(|(label, _)| !["shapes", "untested"].contains(label))
        .map(|(_, text)| text);
    let mut lines = vec![format!("conform {} triage of {}", report.version, said.collect::<Vec<_>>().join("; "))];
    let devices: BTreeSet<String> =
        report.targets.iter().map(|target| format!("{}, {}", target.description, target.driver)).collect();
    lines.extend(devices.into_iter().map(|device| format!("On {device}")));

    let is_usual = |finding: &&Finding| finding.upstream.is_some() && finding.smallest.verdict == Verdict::Hazard;
    let (usual, unusual): (Vec<&Finding>, Vec<&Finding>) = report.findings.iter().partition(is_usual);
    lines.push(match unusual.len() {
        0 if !report.results.iter().any(|one| one.verdict.is_tested()) => "Nothing was tested.".to_owned(),
        0 if usual.is_empty() => "Nothing was found.".to_owned(),
        0 => "Nothing unusual was found.".to_owned(),
        found if found > SHOWN => format!("Found {found}, of which the first {SHOWN} are:"),
        _ => "Found:".to_owned(),
    });
    lines.extend(unusual.iter().take(SHOWN).flat_map(|finding| describe(finding)));
    if !usual.is_empty() {
        lines.push("Hazards that other builds have too. They matter only if the model's values get there, which `conform diagnose` tells:".to_owned());
    }
    lines.extend(usual.iter().take(SHOWN).map(|finding| {
        let way = finding.workarounds.first().map(|way| format!("; workaround: {way}")).unwrap_or_default();
        format!("  {}{way}", describe(finding)[0])
    }));
    lines.extend(report.targets.iter().flat_map(|target| passed(report, plan, &target.name)));
    lines.extend(not_ruled_out(report, plan, &setup.flags));
    report.diagnosis = lines;
}
