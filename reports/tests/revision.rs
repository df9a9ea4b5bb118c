//! A baseline or a report of revision 1, against a run of a later one.

mod support;

use conform_ops::{Op, Suite};
use conform_reports::{
    Baseline, Leniency, Outcome, Report, Target,
    Verdict::{self, Crash, Fail, Flaky, Hazard, Pass, Skipped, Unsupported},
    diff::{Diff, Strictness, Turn},
};
use support::{report, target};

/// A case of revision 1, and one that came later.
fn cases() -> [String; 2] {
    let all = Suite::Standard.cases(Op::FlashAttn);
    [&all[0], &all[all.len() - 1]].map(ToString::to_string)
}

fn checked(baseline: &str, mut report: Report) -> Report {
    Baseline::parse(baseline, "known.toml").unwrap().check(&mut report, Leniency::Strict);
    report
}

fn latest(baseline: &str) -> String {
    format!("revision = {}\n{baseline}", Suite::REVISION)
}

#[test]
fn a_later_case_is_reported_and_never_red() {
    let [old, later] = cases();
    let entry = format!("[[known]]\ncases = '{later}'\nverdict = 'hazard'\ncause = 'f16-stall'");
    for (verdict, cause, lines) in [(Fail, "unknown", 1), (Skipped, "", 1), (Unsupported, "", 0), (Pass, "", 0)] {
        let run = || report("ggml:GPU0", &[(&old, Pass, ""), (&later, verdict, cause)]);
        let gated = checked(&entry, run());
        assert_eq!((gated.outcome(), gated.later_results), (Outcome::Clean, Some(1)), "{verdict}");
        let said = gated.deviations.unwrap().into_iter().filter(|one| one.text.ends_with("not yet in the baseline"));
        assert_eq!(said.count(), lines);
        assert_eq!(checked(&latest(&entry), run()).outcome(), Outcome::Findings, "{verdict}");
    }
}

#[test]
fn a_later_case_counts_if_it_is_named_and_an_earlier_one_always_does() {
    let [old, later] = cases();
    let mut named = report("ggml:GPU0", &[(&later, Fail, "unknown")]);
    named.plan.as_mut().unwrap().named.push(later.clone());
    assert_eq!(checked("", named).outcome(), Outcome::Findings);
    assert_eq!(checked("", report("ggml:GPU0", &[(&old, Hazard, "f16-stall")])).outcome(), Outcome::Findings);
}

#[test]
fn what_conform_may_have_corrected_is_green_and_what_only_a_build_can_change_is_red() {
    let [old, _] = cases();
    let outcomes = |name: &str, (verdict, cause): (Verdict, &str), now: (Verdict, &str)| {
        let entry = format!("[[known]]\ncases = '{old}'\nverdict = '{verdict}'\ncause = '{cause}'");
        let run = || report(name, &[(&old, now.0, now.1), ("rope", Pass, "")]);
        [checked(&entry, run()).outcome(), checked(&latest(&entry), run()).outcome()]
    };
    for (name, then, now, expected) in [
        ("ggml:CUDA0", (Fail, "unknown"), (Pass, ""), Outcome::Clean),
        ("ggml:CUDA0", (Fail, "unknown"), (Fail, "low-precision"), Outcome::Clean),
        ("ggml:CUDA0", (Hazard, "block-sum-overflow"), (Hazard, "f16-overflow"), Outcome::Clean),
        ("ggml:CUDA0", (Crash, "abort"), (Skipped, ""), Outcome::Clean),
        ("ggml:CPU", (Fail, "unknown"), (Hazard, "f16-stall"), Outcome::Clean),
        ("ggml:CPU", (Fail, "unwritten-output"), (Pass, ""), Outcome::Clean),
        ("ggml:CPU", (Fail, "unknown"), (Pass, ""), Outcome::Findings),
        ("ggml:CUDA0", (Hazard, "f16-clamp"), (Fail, "unknown"), Outcome::Findings),
        ("ggml:CUDA0", (Fail, "unknown"), (Crash, "abort"), Outcome::Findings),
        ("ggml:CUDA0", (Fail, "unknown"), (Flaky, "unknown"), Outcome::Findings),
        ("ggml:CUDA0", (Fail, "unknown"), (Fail, "out-of-bounds-write"), Outcome::Findings),
        ("ggml:CUDA0", (Crash, "abort"), (Crash, "segfault"), Outcome::Findings),
        ("ggml:CUDA0", (Fail, "input-modified"), (Pass, ""), Outcome::Findings),
    ] {
        assert_eq!(outcomes(name, then, now), [expected, Outcome::Findings], "{name}: {then:?} to {now:?}");
    }
}

#[test]
fn a_diff_with_a_compact_report_of_revision_1_sees_what_broke_and_blames_nothing_else() {
    let ([old, later], others) = (cases(), Suite::Standard.cases(Op::FlashAttn)[1].to_string());
    let mut then = report("ggml:GPU0", &[(&others, Pass, ""), (&old, Pass, ""), ("rope", Crash, "abort")]);
    then.revision = None;
    then.compact();
    let mut now = report("ggml:GPU0", &[(&old, Fail, "unknown"), (&later, Fail, "unknown"), ("rope", Skipped, "")]);
    now.plan.as_mut().unwrap().digest = "another".to_owned();
    let diff = Diff::new(&then, &now, &[], Strictness::Hazard).unwrap();
    let turns: Vec<_> = diff.shifts.iter().map(|shift| (shift.turn, shift.regression)).collect();
    assert_eq!(turns, [(Turn::Broke, true), (Turn::NoLongerTested, false), (Turn::NewCase, false)]);
}

#[test]
fn a_baseline_that_lists_no_targets_misses_a_card_by_its_entries() {
    let entry = |name: &str, device: &str| {
        format!("[[known]]\ntarget = '{name}'\ndevice = '{device}'\ncases = 'gdn'\nverdict = 'unsupported'\n")
    };
    let outcome = |entries: &[String], more: &[Target]| {
        let mut run = report("ggml:CPU", &[("rope", Pass, "")]);
        run.targets[0].description = "Processor".to_owned();
        run.targets.extend_from_slice(more);
        checked(&entries.concat(), run).outcome()
    };
    let (first, second, other) = (entry("ggml:CUDA0", "Card"), entry("ggml:CUDA1", "Card"), entry("ggml:SYCL0", "Arc"));
    let renderer = Target { software: true, description: "llvmpipe".to_owned(), ..target("ggml:Vulkan0") };
    assert_eq!(outcome(&[first.clone(), second], &[target("ggml:CUDA0")]), Outcome::Untested);
    assert_eq!(outcome(&[entry("ggml:Vulkan0", "Card")], &[renderer]), Outcome::Untested);
    // These are for other machines of a fleet.
    assert_eq!(outcome(&[first, other], &[target("ggml:CUDA0")]), Outcome::Clean);
    assert_eq!(outcome(&[entry("ggml:CPU-haswell", "Another processor")], &[]), Outcome::Clean);
}
