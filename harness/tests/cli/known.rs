//! `--fail-on new`, and how findings that llama.cpp is known to have are shown.

use crate::{
    faults::unshrunk,
    support::{Folder, Run, conform, conform_on, installed},
};

/// A hazard of every build's CPU backend.
const KNOWN: &str = "mul_mat/type=q4_1,k=32,mag=12,data=positive";

#[test]
fn what_is_known_upstream_is_shown_and_does_not_count_in_any_verb() {
    let (folder, Some(lib)) = (Folder::new(), installed("b9222")) else { return };
    let on_cpu =
        |arguments: &str| Run::plain(folder.within(conform_on(&lib, &format!("{arguments} --backend ggml:CPU"))));
    let files = "--json r.json --junit r.xml --markdown r.md --html r.html";
    let run = on_cpu(&format!("run {KNOWN} --budget 0 --shard 1/1 --fail-on new {files}")).exits(0);
    assert!(run.stdout.contains("HAZARD mul_mat") && run.stdout.contains("all known upstream"), "{}", run.stdout);
    assert!(folder.read("r.json").contains("\"fail_on\": \"new\""));
    assert!(folder.read("r.xml").contains("failures=\"0\" errors=\"0\"") && folder.read("r.xml").contains("block-sum"));
    assert!(folder.read("r.md").starts_with("## ✅") && folder.read("r.html").contains("all known upstream"));

    for verb in ["report", "merge"] {
        folder.run(&format!("{verb} r.json --fail-on new")).exits(0);
        folder.run(&format!("{verb} r.json --fail-on hazard")).exits(1);
    }
    assert!(folder.run("run --resume r.json --budget 0").exits(0).stdout.contains("all known upstream"));
    on_cpu(&format!("sweep {KNOWN} --over mag=5..12 --fail-on new")).exits(0);
    on_cpu(&format!("sweep {KNOWN} --over mag=5..12")).exits(1);

    folder.write("empty.toml", "");
    assert!(folder.run("report r.json --baseline empty.toml --fail-on new").exits(0).stdout.contains("allowed"));
    folder.run("report r.json --baseline empty.toml --fail-on hazard").exits(1);

    folder.run(&format!("run {KNOWN} --backend cpu:portable --json ours.json")).exits(0);
    assert!(folder.run("diff ours.json r.json --fail-on new").exits(0).stdout.contains("Broke"));
    folder.run("diff ours.json r.json").exits(1);
}

#[test]
fn a_known_case_does_not_hide_another_fault_in_it() {
    for fault in ["overrun", "abort"] {
        let Some(command) = unshrunk(fault, &format!("{KNOWN} {KNOWN},n=3 --fail-on new")) else { return };
        let run = Run::of(command).exits(1);
        let labels = run.column("findings", "upstream");
        assert!(labels[0].is_empty() && !labels[1].is_empty(), "{}", run.stdout);
        assert!(run.stdout.contains("2 findings, 1 of them new"), "{}", run.stdout);
    }
}

#[test]
fn the_catalogue_excuses_no_planted_fault() {
    let run = Run::of(conform("selftest --op l2_norm --fail-on new")).exits(0);
    assert!(!run.list("faults").is_empty() && run.list("faults").iter().all(|fault| fault["wrong"].is_object()));
}
