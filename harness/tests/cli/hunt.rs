//! `conform hunt`. A hunt is stopped as soon as it has what a test waits for, so a slow machine only takes longer.

use std::{
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use serde_json::Value;

use crate::{
    reproduce::with_fault,
    support::{Folder, Run, conform, conform_on, installed, signal},
};

/// Hunts for up to two minutes, and presses Ctrl-C once the results so far are enough.
fn hunt_until(mut command: Command, is_enough: impl Fn(&[Value]) -> bool) -> Run {
    let folder = Folder::new();
    command.args(["--budget", "120", "--json"]).arg(folder.path("hunt.json"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let report = || serde_json::from_slice::<Value>(&std::fs::read(folder.path("hunt.json")).ok()?).ok();
    while child.try_wait().unwrap().is_none() {
        if report().is_some_and(|report| is_enough(report["results"].as_array().unwrap())) {
            signal(child.id(), "INT");
            break;
        }
        thread::sleep(Duration::from_millis(200));
    }
    let output = child.wait_with_output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let run = Run { code: output.status.code().unwrap(), stdout, stderr: String::new(), json: report().unwrap() };
    assert!(is_enough(run.list("results")), "{}", run.stdout);
    run
}

fn has(results: &[Value], verdict: &str, part: &str) -> bool {
    results.iter().any(|result| result["verdict"] == verdict && result["case"].as_str().unwrap().contains(part))
}

#[test]
fn a_seed_gives_the_same_cases_and_ctrl_c_leaves_what_was_covered() {
    let hunt = |seed| {
        hunt_until(conform(&format!("hunt --backend cpu:portable --seed {seed}")), |results| results.len() > 300)
    };
    let [first, again, other] = [3, 3, 4].map(hunt);
    assert_eq!(first.column("results", "case")[..300], again.column("results", "case")[..300]);
    assert_ne!(first.column("results", "case")[..300], other.column("results", "case")[..300]);
    let run = first.exits(125);
    assert!(run.stdout.contains("covered") && run.json["complete"] == false && run.list("findings").is_empty());
    assert_eq!(run.json["hunt"]["coverage"][0]["tested"], run.cases("cpu:portable", "pass").len());
}

#[test]
fn a_crash_that_was_found_hides_no_fault_between_two_values_of_a_suite() {
    let Some(lib) = installed("b9222") else { return };
    let command = with_fault(conform_on(&lib, "hunt --op l2_norm --backend ggml:TEST0"), "two-bugs");
    let run = hunt_until(command, |results| {
        has(results, "crash", "view=") && has(results, "fail", "eps=") && results.len() > 1000
    });
    let covered = &run.json["hunt"]["coverage"][0];
    assert!(covered["avoided"].as_u64() > covered["wrong"].as_u64(), "{covered}");
    // Each is listed with only what it needs, and that id shows it again.
    for verdict in ["crash", "fail"] {
        let case = run.cases("ggml:TEST0", verdict)[0];
        assert!(!case.contains("mag=") && !case.contains("threads="), "{case}");
        let again =
            Run::of(with_fault(conform_on(&lib, &format!("run {case} --backend ggml:TEST0 --budget 0")), "two-bugs"));
        assert_eq!(again.exits(1).column("results", "verdict"), [verdict]);
    }
}

#[test]
fn one_value_of_a_large_product_that_is_a_thousandth_off_in_one_run_of_sixteen_is_found() {
    let Some(lib) = installed("b9222") else { return };
    let command = with_fault(conform_on(&lib, "hunt --op mul_mat --backend ggml:TEST0"), "large-race");
    let run = hunt_until(command, |results| has(results, "flaky", "mul_mat"));
    assert!(run.column("findings", "reproduce").iter().any(|command| command.contains("--repeat")));
}

#[test]
fn a_real_bug_of_repacked_weights_is_found_and_known() {
    let Some(lib) = installed("native").filter(|_| is_x86_feature_detected!("avx2")) else { return };
    let command = conform_on(&lib, "hunt --op mul_mat --backend ggml:CPU_REPACK");
    let run = hunt_until(command, |results| has(results, "crash", "broadcast_outer="));
    assert!(run.column("findings", "upstream").iter().any(|note| note.contains("fourth dimension")));
}

#[test]
fn a_hunt_ends_by_itself_with_shrunk_findings_or_with_none() {
    let Some(lib) = installed("b9222") else { return };
    let hunt =
        |fault| Run::of(with_fault(conform_on(&lib, "hunt --op sum_rows --budget 3 --backend ggml:TEST0"), fault));
    assert_eq!(hunt("none").exits(0).json["hunt"]["coverage"][0]["ops"], 1);
    assert!(hunt("first-value").exits(1).column("findings", "case")[0].starts_with("sum_rows/d=1,n=1"));
}

#[test]
fn what_was_asked_for_and_not_tested_is_never_clean() {
    for (flags, code, words) in [
        ("--op softplus", 125, "no target has a case"),
        ("--op softplus,l2_norm --budget 1", 125, "nothing was tested of --op softplus"),
        ("--op l2_norm --type f32,q4_0 --budget 1", 125, "nothing was tested of --type q4_0"),
        ("--type q9", 2, "q9"),
        ("--budget 0", 2, "above 0"),
    ] {
        let run = Run::plain(conform(&format!("hunt --backend cpu:portable {flags}"))).exits(code);
        assert!(run.stderr.contains(words), "{flags}: {}", run.stderr);
    }
}
