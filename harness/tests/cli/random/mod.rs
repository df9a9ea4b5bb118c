//! Random valid cases, on which correct kernels must not be accused.

mod draw;

use conform_ops::Op;

use crate::support::{Run, conform_on, installed};

/// How many ids go on one command line.
const BATCH: usize = 2000;

fn assert_nobody_is_accused(ops: &[Op], seed: u64, count: usize) {
    let Some(lib) = installed("native") else { return };
    for cases in draw::cases(ops, seed, count).chunks(BATCH) {
        let mut command = conform_on(&lib, "run --backend cpu:portable,ggml:CPU --budget 0 --fail-on fail");
        command.args(cases.iter().map(ToString::to_string));
        let run = Run::of(command).exits(0);
        assert!(10 * run.cases("ggml:CPU", "pass").len() > 8 * cases.len(), "{}", run.stdout);
        for finding in run.list("findings") {
            assert!(finding["target"] == "ggml:CPU" && finding["cause"] != "unknown", "{}", run.stdout);
        }
    }
}

#[test]
fn some_random_cases_accuse_nobody() {
    assert_nobody_is_accused(&Op::all().collect::<Vec<_>>(), 0, 800);
}

#[test]
#[ignore = "it takes minutes"]
fn twenty_thousand_random_cases_accuse_nobody() {
    assert_nobody_is_accused(&Op::all().collect::<Vec<_>>(), 1, 20_000);
}

#[test]
fn nor_do_random_cases_of_the_table() {
    let Some(lib) = installed("native") else { return };
    let cases = draw::cases(&Op::every().filter(|op| !op.is_of_every_backend()).collect::<Vec<_>>(), 2, BATCH);
    let mut command = conform_on(&lib, "run --backend ggml:CPU --budget 0 --fail-on new");
    command.args(cases.iter().map(ToString::to_string));
    let run = Run::of(command);
    assert!(run.list("findings").iter().all(|finding| finding["upstream"].is_string()), "{}", run.stdout);
    assert!(10 * run.cases("ggml:CPU", "pass").len() > 8 * cases.len(), "{}", run.stdout);
}
