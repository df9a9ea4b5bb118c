//! The stored format, and each renderer.

use conform_reports::{
    Baseline, CaseResult, Destination, Journal, Leniency, Outcome, Report, Verdict,
    diff::{Diff, Strictness, Turn},
    html, junit, markdown, terminal, to_json,
};

/// What every later version must open.
const STORED: [&str; 3] = [
    include_str!("fixtures/format-1.json"),
    include_str!("fixtures/format-1-full.json"),
    include_str!("fixtures/format-1-compact.json"),
];

fn full() -> Report {
    Report::parse(STORED[1], "fixture").unwrap()
}

fn snapshot(name: &str, text: &str) {
    let filters = [
        ("\x1B\\[[0-9;]*m", ""),
        ("(?s)<style>.*?</style>", "<style/>"),
        ("(?s)<script type=\"module\">.*?</script>", "<script/>"),
    ];
    insta::with_settings!({filters => filters.to_vec(), omit_expression => true}, { insta::assert_snapshot!(name, text) });
}

#[test]
fn stored_reports_open_whole() {
    for stored in STORED {
        let written = to_json(&Report::parse(stored, "fixture").unwrap());
        let [before, after] = [stored, &written].map(|text| serde_json::from_str::<serde_json::Value>(text).unwrap());
        assert_eq!(before, after);
    }
}

#[test]
fn what_is_no_report_of_ours_is_refused_with_the_reason() {
    for (text, expected) in [
        (&STORED[0].replace("\"format\": 1", "\"format\": 2")[..], "r.json: it has format 2, which is newer"),
        (&STORED[0][..900], "cut short"),
        ("", "r.json:1: it is empty"),
        ("{\"format\": 1, \"targets\": []}", "has no results"),
        (&STORED[0].replace("\"pass\"", "\"fine\""), "unknown variant `fine`"),
    ] {
        let error = Report::parse(text, "r.json").unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn each_renderer_puts_the_unusual_first() {
    let mut report = full();
    report
        .findings
        .iter_mut()
        .filter(|finding| finding.smallest.verdict == Verdict::Hazard)
        .for_each(|one| one.cases[0] = "mul_mat/n=1".to_owned());
    report.rank_findings();
    assert_eq!((report.findings[0].smallest.verdict, report.findings[1].upstream.is_some()), (Verdict::Hazard, true));

    let report = full();
    snapshot("terminal", &(terminal::setting(&report) + &terminal::report(&report)));
    snapshot("markdown", &markdown::report(&report));
    snapshot("junit", &junit::report(&report));
    snapshot("html", &html::report(&report));
    snapshot("site", &html::index(&[("one", "pages/one.html", &report)]));
}

#[test]
fn text_from_outside_stays_text() {
    assert_eq!(terminal::plain("GPU\x1B[2J\r\né\u{202E}"), "GPU\\u{1b}[2J\\r\\né\\u{202e}");
    let attack = r#"<b>]]> \" | @all [a](b) ``` \u001b[2J\u0000\n# heading"#;
    let text = ["llvmpipe", "are wrong", "Vulkan0", "f16-clamp", "GGML_VK"]
        .iter()
        .fold(STORED[1].to_owned(), |text, word| text.replace(word, attack));
    let report = Report::parse(&text, "fixture").unwrap();
    let site = html::index(&[(attack, attack, &report)]);
    for page in [markdown::report(&report), junit::report(&report), html::report(&report), site] {
        let page = page.replace("</span> <b>", "");
        assert!(!page.contains("<b>") && !page.contains(['\x1B', '\0']) && !page.contains("\n# heading"), "{page}");
    }
    assert!(!terminal::report(&report).contains("\x1B[2J"));
    let rows = markdown::report(&report)
        .lines()
        .filter(|line| line.starts_with('|'))
        .map(|line| line.matches('|').count())
        .collect::<Vec<_>>();
    assert_eq!(rows, [7; 3]);
    Baseline::parse(&Baseline::describe(&[report]), "made").unwrap();
}

#[test]
fn markdown_fits_a_comment_however_much_is_wrong() {
    let mut report = full();
    report.findings[0].smallest.stderr = Some("<".repeat(100_000));
    report.findings = vec![report.findings[0].clone(); 500];
    report.targets = vec![report.targets[0].clone(); 500];
    report.warnings = vec!["w".repeat(1000); 500];
    let text = markdown::report(&report);
    assert!(
        text.len() < 65_536 && text.contains("findings more did not fit") && text.contains("reproduce"),
        "{}",
        text.len()
    );
}

#[test]
fn junit_is_red_exactly_if_the_run_is() {
    let is_red =
        |report: &Report| !junit::report(report).lines().nth(1).unwrap().contains("failures=\"0\" errors=\"0\"");
    let mut report = Report { deviations: None, ..full() };
    assert!(is_red(&report));
    Baseline::parse(&Baseline::describe(&[full()]), "made").unwrap().check(&mut report, Leniency::Strict);
    assert!(!is_red(&report) && report.outcome() == Outcome::Clean);
    assert!(is_red(&Report { complete: false, ..report.clone() }) && is_red(&Report { results: Vec::new(), ..report }));
}

#[test]
fn a_diff_tells_each_kind_of_change() {
    let (a, mut b) = (full(), full());
    let mut passes = b.results.iter_mut().filter(|result| result.class.as_deref() == Some("f32"));
    passes.next().unwrap().class = Some("f16-accumulator".to_owned());
    b.targets[0].build_features.insert("FORCE_CUBLAS".to_owned(), "1".to_owned());
    let outcome = |b: &Report, strictness| Diff::new(&a, b, &[], strictness).unwrap().outcome();
    assert_eq!(
        [Strictness::Hazard, Strictness::Precision].map(|how| outcome(&b, how)),
        [Outcome::Clean, Outcome::Findings]
    );

    let mut turn = |from, to| {
        let result = b.results.iter_mut().rfind(|result| result.verdict == from).unwrap();
        *result = CaseResult {
            cause: Verdict::is_finding(to).then(|| "abort".to_owned()),
            ..CaseResult::new(&result.target, &result.case, to)
        };
    };
    turn(Verdict::Pass, Verdict::Unsupported);
    turn(Verdict::Pass, Verdict::Crash);
    turn(Verdict::Fail, Verdict::Crash);
    turn(Verdict::Hazard, Verdict::Pass);
    let diff = Diff::new(&a, &b, &[], Strictness::Hazard).unwrap();
    snapshot("diff", &terminal::diff(&diff));

    let mut compact = full();
    compact.compact();
    let turns = |a| {
        Diff::new(a, &b, &[], Strictness::Hazard).unwrap().shifts.iter().map(|shift| shift.turn).collect::<Vec<_>>()
    };
    assert!(
        compact.results.len() < a.results.len()
            && [Turn::Broke, Turn::Fixed].iter().all(|turn| turns(&compact).contains(turn))
    );
    assert_eq!(markdown::report(&compact), markdown::report(&a));
}

#[test]
fn a_journal_is_whole_after_each_result_and_opens_even_if_torn() {
    let (folder, report) = (tempfile::tempdir().unwrap(), full());
    let path = folder.path().join("report.json");
    let start = Report { results: Vec::new(), findings: Vec::new(), ..full() };
    let mut journal = Journal::start(&Destination::new(&path).unwrap(), &start, None).unwrap().unwrap();
    for (index, result) in report.results.iter().enumerate() {
        journal.append(result).unwrap();
        let partial: Report = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        assert!(!partial.complete && to_json(&partial.results) == to_json(&&report.results[..=index]));
    }
    let text = std::fs::read_to_string(&path).unwrap();
    let torn = Report::parse(&text[..text.len() - 40], "torn").unwrap();
    assert_eq!((torn.results.len(), torn.findings.len()), (report.results.len() - 1, report.findings.len()));
    assert_eq!(torn.outcome(), Outcome::Untested);
}
