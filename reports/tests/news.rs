//! Which findings count under `--fail-on new`, which come first, and how much room the others take.

mod support;

use conform_reports::{
    Outcome, Report,
    Verdict::{Crash, Fail, Hazard, Pass},
    html, junit, markdown, terminal,
};
use support::{Row, report};

const KNOWN: Row = ("mul_mat/type=q4_1,mag=12", Hazard, "block-sum-overflow");

fn for_news(report: Report) -> Report {
    Report { fail_on: Some("new".to_owned()), ..report }
}

#[test]
fn one_unknown_case_makes_a_finding_count() {
    assert_eq!(for_news(report("ggml:CPU", &[KNOWN])).outcome(), Outcome::Clean);
    assert_eq!(for_news(report("cpu:avx2", &[KNOWN])).outcome(), Outcome::Findings);
    assert_eq!(for_news(report("ggml:RPC0", &[KNOWN])).outcome(), Outcome::Findings);

    let mixed = for_news(report("ggml:CPU", &[KNOWN, ("mul_mat/type=q6_K,mag=12", Hazard, "block-sum-overflow")]));
    let [finding] = &mixed.findings[..] else { panic!("{:?}", mixed.findings) };
    assert_eq!((mixed.outcome(), &finding.upstream), (Outcome::Findings, &None));
    assert_eq!(finding.new_cases, ["mul_mat/type=q6_K,mag=12"]);
    assert!(junit::report(&mixed).contains("tests=\"2\" failures=\"1\""));
}

#[test]
fn findings_are_ordered_by_harm() {
    let rows = [
        ("rope/mode=neox", Fail, "unknown"),
        ("soft_max/kv=513", Crash, "abort"),
        ("mul_mat/type=q4_K,n=9,mag=6,mag_w=7", Hazard, "f16-overflow"),
        ("mul_mat/type=f16,n=9,k=16384", Hazard, "f16-stall"),
        ("rms_norm/view=window", Fail, "unknown"),
        ("gdn/d=2", Crash, "abort"),
        ("mul_mat_id/type=f16,mag=20", Hazard, "f16-overflow"),
        ("mul_mat/type=f16,mag=-20", Hazard, "f16-underflow"),
    ];
    let findings = report("ggml:GPU0", &rows).findings;
    assert_eq!(Vec::from_iter(findings.iter().map(|one| &one.smallest.case)), rows.map(|(case, ..)| case));

    let findings = report("ggml:CPU", &[KNOWN, ("gdn/d=2", Crash, "abort")]).findings;
    assert_eq!(Vec::from_iter(findings.iter().map(|one| &one.smallest.op)), ["gdn", "mul_mat"]);
}

#[test]
fn one_cause_in_several_ops_is_one_entry_and_an_unknown_one_is_not() {
    let made = report(
        "ggml:GPU0",
        &[
            ("mul_mat/mag=10", Hazard, "f16-overflow"),
            ("moe_ffn/mag=10", Hazard, "f16-overflow"),
            ("moe_ffn/mag=1", Pass, ""),
            ("rope/n=2", Fail, "unknown"),
            ("glu/n=2", Fail, "unknown"),
        ],
    );
    assert_eq!(made.findings.len(), 4);
    for text in [terminal::report(&made), markdown::report(&made), html::report(&made)] {
        for title in ["mul_mat, moe_ffn on ggml:GPU0: f16-overflow", "rope on ggml:GPU0", "glu on ggml:GPU0"] {
            assert!(text.contains(title), "{title}: {text}");
        }
        assert!(text.contains("moe_ffn/mag=10"), "{text}");
    }
}

#[test]
fn a_healthy_build_fits_a_screen_and_what_is_new_stays_whole() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/hardware/xeon-b9222.json");
    let mut healthy = Report::open(path.as_ref()).unwrap();
    // Every cause of 20 on a line of its own is the most that a healthy build has.
    let template = healthy.findings[0].clone();
    healthy.findings.resize(20, template);
    for (index, finding) in healthy.findings.iter_mut().enumerate() {
        finding.upstream = Some(format!("Note {index}{}", " that goes on".repeat(20)));
        finding.smallest.cause = Some(format!("cause-{index}"));
    }
    let unstyled = |text: String| {
        text.split('\x1B')
            .map(|part| part.split_once('m').map_or(part, |(_, rest)| rest).to_owned())
            .collect::<String>()
    };
    let text = unstyled(terminal::brief(&healthy));
    assert!(text.lines().count() <= 40 && text.lines().all(|line| line.chars().count() <= 120), "{text}");
    assert!(text.contains("Note 19") && !text.contains("reproduce"), "{text}");

    healthy.findings[0].upstream = None;
    assert_eq!(terminal::brief(&healthy).matches("reproduce").count(), 1);
}
