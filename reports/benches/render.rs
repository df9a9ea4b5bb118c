//! Opens and renders reports of 10,000 and 100,000 results, against the budget of 5 s and 1 GiB for the larger.

use std::time::Instant;

use conform_ops::{Op, Suite};
use conform_reports::{
    Baseline, CaseResult, Leniency, Report, Target, Verdict, html, junit, markdown, terminal, to_json,
};

/// The fixture's results over and over, under the suite's ids and on as many targets as it takes. One in ten is wrong.
fn text(count: usize) -> String {
    let mut report = Report::parse(include_str!("../tests/fixtures/format-1-full.json"), "fixture").expect("it opens");
    let ids: Vec<String> = Op::all().flat_map(|op| Suite::Standard.cases(op)).map(|case| case.to_string()).collect();
    let like = |verdict| report.results.iter().find(|result| result.verdict == verdict).expect("it has one").clone();
    let (right, wrong) = (like(Verdict::Pass), like(Verdict::Fail));
    let name = |index: usize| format!("ggml:Vulkan{index}");
    let result = |index: usize| {
        let CaseResult { target, case, op, .. } =
            CaseResult::new(&name(index / ids.len()), &ids[index % ids.len()], Verdict::Pass);
        CaseResult { target, case, op, ..if index.is_multiple_of(10) { &wrong } else { &right }.clone() }
    };
    report.results = (0..count).map(result).collect();
    report.targets =
        (0..count.div_ceil(ids.len())).map(|index| Target { name: name(index), ..report.targets[0].clone() }).collect();
    to_json(&report)
}

fn main() {
    let baseline = Baseline::parse(include_str!("../tests/fixtures/baseline-1.toml"), "fixture").expect("it opens");
    let [small, large] = [10_000, 100_000].map(|count| {
        let (text, start) = (text(count), Instant::now());
        let mut report = Report::parse(&text, "made").expect("it opens");
        baseline.check(&mut report, Leniency::Strict);
        report.rank_findings();
        let bytes: usize = [terminal::report, markdown::report, junit::report, html::report]
            .map(|render| render(&report).len())
            .iter()
            .sum();
        let seconds = start.elapsed().as_secs_f64();
        println!("{count} results: {seconds:.2} s to open, gate and render all four forms, {} MiB", bytes >> 20);
        seconds
    });
    println!(
        "ten times the results take {:.1} times as long, and {:.0}% of the budget's time",
        large / small,
        large / 0.05
    );
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<u64>().ok());
    peak.iter().for_each(|kib| println!("peak memory {} MiB, {}% of the budget", kib >> 10, (100 * kib) >> 20));
}
