//! Sweeps, shrinking and history, on faults planted in a real build.

use serde_json::{Value, json};

use crate::{
    faults::faulty,
    support::{Run, conform, conform_on, installed},
};

/// Each boundary as `key last first from to`.
pub fn boundaries(holder: &Value) -> Vec<String> {
    let words =
        |boundary: &Value| ["key", "last", "first", "from", "to"].map(|field| boundary[field].to_string()).join(" ");
    holder["boundaries"].as_array().into_iter().flatten().map(|boundary| words(boundary).replace('"', "")).collect()
}

#[test]
fn standard_finds_a_fault_that_starts_at_8325_tokens_and_a_sweep_finds_its_edge() {
    let Some(command) = faulty("long-prompt", "run --op mul_mat --type q5_K") else { return };
    let run = Run::of(command).exits(1);
    let [finding] = run.list("findings") else { panic!("{}", run.stdout) };
    assert_eq!(boundaries(finding), ["n 8324 8325 pass fail"]);
    assert_eq!(finding["case"], "mul_mat/type=q5_K,m=1,n=8325,k=256,data=normal");
    assert_eq!(finding["pattern"], json!({"kind": "past-index", "text": "everything from token 8324 on"}));
    assert_eq!(finding["control"]["verdict"], "pass");

    let run = Run::of(faulty("long-prompt", "sweep mul_mat/type=f32,m=4,k=8 --over n=1..16384").unwrap()).exits(1);
    assert_eq!(boundaries(&run.json), ["n 8324 8325 pass fail"]);
    assert!(run.stdout.contains("8324 | 8325") && run.list("results").len() < 100, "{}", run.stdout);
}

#[test]
fn a_large_wrong_product_is_told_from_a_sample_and_keeps_its_boundary() {
    let Some(command) = faulty("long-prompt", "run mul_mat/type=q8_0,m=2048,n=8400,k=64") else { return };
    let run = Run::of(command).exits(1);
    assert!(run.column("results", "detail")[0].contains("from a sample"), "{}", run.stdout);
    assert_eq!(boundaries(&run.json["findings"][0]), ["n 8324 8325 pass fail"]);
}

#[test]
fn a_sweep_finds_both_edges_of_an_island_and_says_when_there_is_none() {
    let Some(command) = faulty("unwritten", "sweep mul_mat --over N=1..=4096") else { return };
    assert_eq!(boundaries(&Run::of(command).exits(1).json), ["n 2 3 pass fail", "n 3 4 fail pass"]);
    let run = Run::of(conform("sweep mul_mat/type=q8_0 --over k=1..4096 --backend cpu:portable")).exits(0);
    assert!(run.list("boundaries").iter().all(|boundary| boundary["to"] == "pass"));
    let run = Run::of(conform("sweep gdn/d=16 --over magnitude=-20..20 --backend cpu:portable")).exits(0);
    assert!(run.list("boundaries").is_empty() && run.stdout.contains("no boundary: pass (f32)"), "{}", run.stdout);
}

#[test]
fn damage_that_outlives_a_case_is_traced_to_it_and_replayed() {
    let Some(command) = faulty("aftermath", "run --op mul_mat --type q5_K") else { return };
    let run = Run::of(command).exits(1);
    let [finding] = run.list("findings") else { panic!("{}", run.stdout) };
    assert_eq!((&finding["verdict"], &finding["cause"]), (&json!("fail"), &json!("history")));
    assert_eq!(finding["after"], json!(["mul_mat/type=q5_K,m=1,n=8325,k=256,data=normal"]));
    assert_eq!(boundaries(finding), ["n 8324 8325 pass fail"]);

    let replay = finding["reproduce"].as_str().unwrap().strip_prefix("conform ").unwrap().split(" --").next().unwrap();
    let again = Run::of(faulty("aftermath", &format!("{replay} --budget 0")).unwrap()).exits(1);
    assert_eq!(again.column("results", "cause"), ["", "history"]);

    let sweep = "sweep mul_mat/m=4,k=8 --over n=8000..9000 --then mul_mat";
    assert_eq!(boundaries(&Run::of(faulty("aftermath", sweep).unwrap()).exits(1).json), ["n 8324 8325 pass fail"]);
}

#[test]
fn a_prompt_meets_the_very_weights_that_decoding_used() {
    let Some(command) = faulty("reorder", "run --op mul_mat --type q4_K") else { return };
    let run = Run::of(command).exits(1);
    assert_eq!(run.column("findings", "cause"), ["history"], "{}", run.stdout);
    assert!(run.list("findings")[0]["after"][0].as_str().unwrap().contains("n=1,"));
}

#[test]
fn a_write_into_a_resident_tensor_fails() {
    let Some(command) = faulty("stray", "run mul_mat/n=3 mul_mat/n=4") else { return };
    assert_eq!(Run::of(command).exits(1).column("results", "cause"), ["resident-overwritten", ""]);
}

#[test]
fn repeats_expose_a_rare_race() {
    let Some(command) = faulty("rare-race", "run mul_mat/n=3") else { return };
    Run::of(command).exits(0);
    let run = Run::of(faulty("rare-race", "run mul_mat/n=3 --repeat 50").unwrap()).exits(1);
    assert_eq!(run.column("findings", "verdict"), ["flaky"]);
    assert!(run.column("findings", "reproduce")[0].contains("--repeat"));
}

#[test]
fn two_faults_of_one_op_are_two_findings() {
    let Some(command) = faulty("two-faults", "run --op mul_mat --type q5_K") else { return };
    let run = Run::of(command).exits(1);
    let kinds: Vec<&Value> = run.list("findings").iter().map(|finding| &finding["pattern"]["kind"]).collect();
    assert_eq!(kinds, ["gain", "past-index"], "{}", run.stdout);
}

#[test]
fn a_dump_holds_the_inputs_and_both_answers_for_numpy() {
    let (folder, Some(python)) = (tempfile::tempdir().unwrap(), installed("python")) else { return };
    let mut command = faulty("unwritten", "run mul_mat/type=f16,m=5,n=3,k=8 --budget 0 --dump").unwrap();
    command.arg(folder.path().join("my tensors"));
    let run = Run::of(command).exits(1);
    let script = "import numpy as np\n\
                  w, x, got, want = (np.load(name + '.npy').squeeze() for name in ['w', 'x', 'out.got', 'out.want'])\n\
                  assert np.allclose(x @ w.T, want) and np.isnan(got).sum() == 1 and np.isnan(got[2, 4])\n\
                  assert (np.load('w.bytes.npy').view(np.float16).reshape(5, 8) == w).all()";
    let mut check = std::process::Command::new(python.join("bin/python"));
    assert!(check.args(["-c", script]).current_dir(run.column("findings", "dump")[0]).status().unwrap().success());
}

#[test]
fn require_turns_lower_precision_into_a_finding() {
    let Some(lib) = installed("b9222") else { return };
    let run = |class: &str| {
        let cases = "mul_mat/k=1024 mul_mat/type=f16,k=1024 mul_mat/type=q8_0,k=1024 glu/kind=geglu";
        Run::of(conform_on(&lib, &format!("run {cases} --backend ggml:CPU --budget 0 --require {class}")))
    };
    let strict = run("F32").exits(1);
    assert_eq!(strict.column("results", "cause"), ["", "low-precision", "low-precision", "low-precision"]);
    assert!(strict.column("findings", "reproduce")[0].ends_with("--require f32"));
    assert_eq!(run("f16-operands").exits(1).column("results", "verdict"), ["pass", "pass", "fail", "pass"]);
    run("q8-activations").exits(0);
}

#[test]
fn selftest_catches_every_fault_and_accuses_no_variant() {
    let run = Run::of(conform("selftest")).exits(0);
    assert!(run.list("faults").len() >= 40 && run.list("faults").iter().all(|fault| fault["wrong"].is_object()));
    assert!(run.list("variants").len() >= 8);
    assert!(
        run.list("variants").iter().all(|variant| variant["wrong"].is_null() && variant["cases"].as_u64() > Some(0))
    );
    assert!(run.stdout.contains("(100%)") && run.stdout.contains("0 false alarms"), "{}", run.stdout);
}
