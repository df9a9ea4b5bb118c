//! The command line: what is printed, and which exit code each mistake gets.

use std::{collections::BTreeSet, process::Stdio};

use crate::support::{Run, conform, conform_on};

#[test]
fn mistakes_exit_2_and_say_what_was_meant() {
    for (arguments, expected) in [
        ("run --op mulmat", "did you mean `mul_mat`?"),
        ("run --type q4k", "did you mean `q4_K`?"),
        ("run --backend vulcan", "did you mean `vulkan`?"),
        ("run --suite smok", "did you mean `smoke`?"),
        ("list --op gnd", "did you mean `gdn`?"),
        ("run mul_mat/tpye=f16", "did you mean `type`?"),
        ("run mul_mat/type=q4_K,k=100", "multiple of the block size of q4_K (256)"),
        ("run --shard 0/2", "I from 1 to N"),
        ("run --timeout 0", "seconds above 0"),
        ("run --require f23", "precision class"),
        ("run --jobs 0", "--jobs"),
        ("run --memory 4", "above 64MiB"),
        ("run --memory lots", "such as 2GiB"),
        ("run mul_mat/m=2000000000,k=2000000000", "TiB"),
        ("run --repeat 0", "--repeat"),
        ("run --dump /dev/null/folder", "cannot write to /dev/null/folder"),
        ("sweep mul_mat --over n=9..1", "FIRST at most LAST"),
        ("sweep mul_mat --over kv=1..9", "unknown mul_mat key `kv`"),
        ("sweep mul_mat --over type=1..9", "not an integer key"),
        ("sweep mul_mat --over n=0..9", "`n` takes 1 to"),
        ("sweep mul_mat/type=q4_K --over k=1..200", "multiple of the block size"),
        ("run --backend ggml", "needs --lib"),
        ("run --rpc 127.0.0.1:50052", "--rpc needs --lib"),
        ("devices --rpc 127.0.0.1", "expected HOST:PORT"),
        ("run --json /no/such/folder/report.json", "cannot write /no/such/folder/report.json"),
    ] {
        let run = Run::plain(conform(arguments)).exits(2);
        assert!(run.stderr.contains(expected), "{arguments}: {}", run.stderr);
    }
}

#[test]
fn what_cannot_be_tested_exits_125_and_says_what_was_looked_for() {
    let folder = tempfile::tempdir().unwrap();
    let broken = folder.path().join("half a build");
    std::fs::create_dir(&broken).unwrap();
    std::fs::write(broken.join("libggml.so"), "not a library").unwrap();
    let empty = tempfile::tempdir().unwrap();
    for (command, expected) in [
        (conform("run --backend cpu:z80"), "looked for the device cpu:z80 and found only"),
        (conform("run --backend vulkan"), "Vulkan loader"),
        (conform("run --backend ggml --lib /no/such/build"), "looked for libggml.so at /no/such/build"),
        (conform_on(empty.path(), "run"), "looked for libggml.so in"),
        (conform_on(&broken, "devices"), "cannot load"),
        (conform("sweep copy/path=to --over peer=1..3 --backend cpu"), "nothing was tested"),
        (conform("run --op gdn --type q4_0"), "nothing was tested"),
        (conform("run --backend cpu mul_mat/m=250000,n=250000"), "nothing was tested"),
    ] {
        let run = Run::plain(command).exits(125);
        assert!(run.stderr.contains(expected), "{}", run.stderr);
    }
}

#[test]
fn a_run_in_a_pipe_prints_plain_lines() {
    let run = Run::of(conform("run --backend cpu:portable --suite smoke --op mul_mat,gdn --type q4_K,f32")).exits(0);
    let text = format!("{}{}", run.stderr, run.stdout).replace(run.column("targets", "description")[0], "[processor]");
    insta::assert_snapshot!(text.replace(env!("CARGO_PKG_VERSION"), "[version]"));
    let result = &run.list("results")[0];
    assert_eq!(run.json["format"], 1);
    assert!(result["error"].as_f64().unwrap() < result["limit"].as_f64().unwrap());
    assert_eq!((&result["class"], &result["op"]), (&"f32".into(), &"mul_mat".into()));
}

#[test]
fn json_can_have_standard_output_to_itself() {
    let run = Run::plain(conform("devices --json -")).exits(0);
    let json: serde_json::Value = serde_json::from_str(&run.stdout).unwrap();
    assert!(json["targets"].as_array().unwrap().iter().any(|target| target["name"] == "cpu:portable"));
    assert!(json["absent"]["vulkan"].as_str().unwrap().contains("Vulkan loader"));
}

#[test]
fn shards_divide_the_suite() {
    let list = |arguments: &str| Run::plain(conform(arguments)).exits(0).stdout;
    let parts: String = (1..=3).map(|shard| list(&format!("list --shard {shard}/3"))).collect();
    let whole = list("list");
    assert_eq!(parts.lines().count(), whole.lines().count());
    assert_eq!(parts.lines().collect::<BTreeSet<_>>(), whole.lines().collect());
}

#[test]
fn a_closed_pipe_is_no_error() {
    let mut child = conform("list").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn the_manual_lists_the_keys_that_the_binary_has() {
    let manual = include_str!("../../../docs/cases.md");
    for op in conform_ops::Op::all() {
        let keys = Run::plain(conform(&format!("list --keys --op {op}"))).exits(0).stdout;
        assert!(manual.contains(&keys), "docs/cases.md should hold:\n{keys}");
    }
}

#[test]
fn every_verb_has_examples_and_completions() {
    let script = Run::plain(conform("completions bash")).exits(0).stdout;
    let mut bash = std::process::Command::new("bash");
    bash.args([
        "-c",
        r#"eval "$0"; COMP_WORDS=(conform ''); COMP_CWORD=1; _conform conform '' conform; echo "${COMPREPLY[@]}""#,
        &script,
    ]);
    let offered = Run::plain(bash).exits(0).stdout;
    let verbs: Vec<&str> =
        offered.split_whitespace().filter(|word| !word.starts_with('-') && *word != "help").collect();
    assert!(verbs.contains(&"triage") && !verbs.contains(&"worker"), "{offered}");
    for verb in verbs {
        let help = Run::plain(conform(&format!("{verb} --help"))).exits(0).stdout;
        assert!(help.contains(&format!("Examples:\n  conform {verb}")), "{help}");
    }
}
