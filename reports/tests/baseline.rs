//! What a baseline passes, and what it does not.

use conform_ops::{Op, Suite};
use conform_reports::{Baseline, CaseResult, Change, Leniency, Outcome, Plan, Report, Target, Verdict};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

fn full() -> Report {
    Report::parse(include_str!("fixtures/format-1-full.json"), "fixture").unwrap()
}

fn result(case: &str, verdict: Verdict) -> CaseResult {
    CaseResult {
        cause: verdict.is_finding().then(|| "unknown".to_owned()),
        ..CaseResult::new("ggml:GPU0", case, verdict)
    }
}

/// `standard` for one op.
fn report(op: Op, verdict: impl Fn(usize, &str) -> Verdict) -> Report {
    let ids = Suite::Standard.cases(op).into_iter().map(|case| case.to_string());
    let target = Target {
        name: "ggml:GPU0".to_owned(),
        description: "Card".to_owned(),
        driver: "ggml 1".to_owned(),
        ..Target::default()
    };
    let results = ids.enumerate().map(|(index, id)| result(&id, verdict(index, &id))).collect();
    Report {
        complete: true,
        suite: Some("standard".to_owned()),
        plan: Some(Plan::default()),
        targets: vec![target],
        results,
        ..Report::default()
    }
}

fn changes(baseline: &str, mut report: Report) -> Vec<Change> {
    Baseline::parse(baseline, "known.toml").unwrap().check(&mut report, Leniency::Strict);
    report.deviations.unwrap().iter().filter(|deviation| !deviation.allowed).map(|deviation| deviation.change).collect()
}

#[test]
fn the_stored_baseline_passes_the_stored_report() {
    let mut report = full();
    Baseline::parse(include_str!("fixtures/baseline-1.toml"), "fixture").unwrap().check(&mut report, Leniency::Strict);
    assert!(report.outcome() == Outcome::Clean && report.findings.iter().all(|finding| finding.baseline.is_some()));
    insta::assert_snapshot!(Baseline::describe(&[full()]));
}

#[test]
fn hundreds_of_cases_with_one_cause_are_one_pattern() {
    let is_wrong =
        |id: &str| (id.contains("q4_K") || id.contains("q6_K")) && !(1..=8).any(|n| id.contains(&format!(",n={n},")));
    let text =
        Baseline::describe(&[report(Op::MulMat, |_, id| if is_wrong(id) { Verdict::Fail } else { Verdict::Pass })]);
    assert!(text.contains("type=q4_K|q6_K,") && text.contains("n=9..") && text.lines().count() < 25, "{text}");
}

#[test]
fn an_entry_is_stale_only_if_it_had_its_chance() {
    let clean = || report(Op::Rope, |_, _| Verdict::Pass);
    let entry = |more: &str| format!("[[known]]\ncases = 'rope/mode=neox,*'\ncause = 'unknown'\n{more}");
    let (all, some, flaky) =
        (entry("verdict = 'fail'"), entry("verdict = 'fail'\nexpect = 'some'"), entry("verdict = 'flaky'"));
    assert_eq!(
        [&all, &some, &flaky].map(|text| changes(text, clean())),
        [vec![Change::Fixed], vec![Change::Fixed], vec![]]
    );

    let first = clean().results.iter().position(|result| result.case.contains("neox")).unwrap();
    let with = |verdict| report(Op::Rope, |index, _| if index == first { verdict } else { Verdict::Pass });
    let mut filtered = clean();
    filtered.results.remove(first);
    assert_eq!(
        [changes(&some, filtered), changes(&some, with(Verdict::Fail)), changes(&flaky, with(Verdict::Flaky))],
        [[]; 3]
    );
    assert_eq!(changes(&flaky, with(Verdict::Fail)), [Change::New]);
    assert_eq!(changes(&format!("seed = 7\n{all}"), with(Verdict::Fail)), []);
    assert_eq!(changes(&format!("{some}\ndevice = 'another*'"), with(Verdict::Fail)), [Change::New]);
    assert_eq!(changes("", Report { fail_on: Some("fail".to_owned()), ..with(Verdict::Hazard) }), []);
}

#[test]
fn mistakes_are_named_with_their_line() {
    let entry = |cases: &str, rest: &str| format!("# mine\n[[known]]\ncases = [\n  '{cases}',\n]\n{rest}");
    for (text, expected) in [
        (entry("mulmat/*", "verdict = 'skipped'"), ":4: unknown op `mulmat`"),
        (entry("mul_mat/tpye=f16", "verdict = 'skipped'"), ":4: unknown mul_mat key `tpye`"),
        (entry("mul_mat/data=exakt", "verdict = 'skipped'"), ":4: unknown `data` value `exakt`"),
        (entry("mul_mat/n=9..2", "verdict = 'skipped'"), ":4: `9..2` is no range"),
        (entry("*", "verdict = 'fail'"), ":6: a fail needs its `cause`"),
        (entry("*", "verdict = 'flaky'\nnotes = ''"), ":7: unknown key `notes`"),
        (entry("*", "verdict = fail"), ":6: "),
        (entry("*", ""), ":2: this entry has no `verdict`"),
        ("rules = 1\nformat = 2".to_owned(), ":2: it has format 2, which is newer"),
    ] {
        let error = Baseline::parse(&text, "known.toml").unwrap_err().to_string();
        assert!(error.starts_with(&format!("known.toml{expected}")), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_report_meets_its_own_baseline_until_one_result_changes(
        op in prop::sample::select(vec![Op::Rope, Op::Glu, Op::SetRows]),
        verdicts in prop::collection::vec(prop::sample::select(vec![Verdict::Pass, Verdict::Fail, Verdict::Hazard, Verdict::Unsupported]), 1..12),
        place: Index,
    ) {
        let mut report = report(op, |_, id| verdicts[id.len() / 3 % verdicts.len()]);
        let baseline = Baseline::describe(std::slice::from_ref(&report));
        prop_assert_eq!(changes(&baseline, report.clone()), []);
        let changed = place.get_mut(&mut report.results);
        let (verdict, change) = match changed.verdict {
            Verdict::Pass => (Verdict::Unsupported, Change::Untested),
            Verdict::Fail => (Verdict::Pass, Change::Fixed),
            Verdict::Hazard => (Verdict::Fail, Change::Changed),
            _ => (Verdict::Hazard, Change::New),
        };
        *changed = result(&changed.case, verdict);
        prop_assert_eq!(changes(&baseline, report), [change]);
    }
}

#[test]
fn an_op_that_no_suite_has_can_be_in_a_baseline() {
    let with = |verdict| Report {
        results: vec![result("elementwise/kind=exp,d=64,n=1", verdict)],
        ..report(Op::L2Norm, |_, _| Verdict::Pass)
    };
    let baseline = Baseline::describe(&[with(Verdict::Fail)]);
    assert_eq!(changes(&baseline, with(Verdict::Fail)), []);
    assert_eq!(changes(&baseline, with(Verdict::Pass)), [Change::Fixed]);
}
