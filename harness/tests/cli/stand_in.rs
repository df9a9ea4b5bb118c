//! ggml's own CUDA backend over the stand-in for its runtime: green when it is healthy, and red when it is not.

use std::process::Command;

use serde_json::Value;

use crate::support::{Folder, Run, installed, root, without_gpu};

/// The binary under the stand-in, with its options.
fn on_card(options: &str, arguments: &str) -> Command {
    let mut command = Command::new(root().join("ci/cuda/run"));
    command.args(options.split_whitespace()).arg(env!("CARGO_BIN_EXE_conform")).args(arguments.split_whitespace());
    without_gpu(command)
}

fn run(options: &str, arguments: &str) -> Option<Run> {
    let mut command = on_card(options, &format!("run --backend ggml:CUDA0 --fail-on new --budget 0 {arguments}"));
    command.arg("--lib").arg(installed("cuda")?.join("build"));
    Some(Run::of(command))
}

fn trace(options: &str) -> Option<Run> {
    let folder = Folder::new();
    let mut command = folder.within(on_card(options, "trace --json trace.json --"));
    command.arg(installed("cuda")?.join("build/bin/llama-simple"));
    command.arg("-m").arg(installed("q5_k_m")?.join("smollm2-q5_k_m.gguf"));
    command.args(["-n", "2", "-ngl", "99", "The quick brown fox jumps over the lazy dog and"]);
    let run = Run::plain(command);
    Some(Run { json: serde_json::from_str(&folder.read("trace.json")).unwrap(), ..run })
}

#[test]
fn a_healthy_build_has_nothing_new_and_its_summary_fits_on_a_screen() {
    let Some(run) = run("", "") else { return };
    let run = run.exits(0);
    assert!(run.cases("ggml:CUDA0", "pass").len() > 5000 && run.stdout.contains("stand-in"), "{}", run.stdout);
    assert!(run.stdout.lines().count() <= 50, "{}", run.stdout);
    let is_unnamed = |finding: &&Value| finding["verdict"] == "hazard" && finding["cause"] == "unknown";
    assert_eq!(run.list("findings").iter().find(is_unnamed), None);
}

#[test]
fn so_do_the_other_generations_in_a_part_of_the_suite() {
    for (card, shard) in [("ampere", 1), ("blackwell", 2)] {
        let Some(run) = run(&format!("--card {card} --devices 2"), &format!("--shard {shard}/6")) else { return };
        assert!(run.exits(0).cases("ggml:CUDA0", "pass").len() > 700);
    }
}

#[test]
fn forced_cublas_is_red_with_the_overflow_first_and_no_8_bit_cause() {
    let arguments = "--op mul_mat,mul_mat_id --type q4_K mul_mat/type=q4_K,m=16,n=9,k=1536,mag=11,data=positive";
    let Some(run) = run("--force-cublas", arguments) else { return };
    let run = run.exits(1);
    assert_eq!(run.column("findings", "cause")[0], "f16-overflow", "{}", run.stdout);
    assert!(run.list("findings")[0]["upstream"].is_null());
    assert!(!run.column("results", "cause").contains(&"block-sum-overflow"), "{}", run.stdout);
}

#[test]
fn a_spoilt_kernel_is_new_in_a_run_and_first_in_a_trace() {
    let (Some(run), Some(traced)) =
        (run("--plant mmq-from=9", "--op mul_mat --type q5_K"), trace("--plant mmq-from=9"))
    else {
        return;
    };
    assert_eq!(run.exits(1).column("findings", "verdict")[0], "fail");
    assert!(traced.exits(1).stdout.contains("first wrong  mul_mat on ggml:CUDA0"));
}

#[test]
fn a_trace_of_a_healthy_model_accuses_nothing() {
    let Some(run) = trace("") else { return };
    let run = run.exits(0);
    assert_eq!(run.json["trace"]["unjudged"], Value::Array(Vec::new()));
    assert!(run.cases("ggml:CUDA0", "pass").iter().filter(|id| id.starts_with("mul_mat/type=q5_1")).count() > 100);
}

#[test]
fn standard_launches_nine_tenths_of_the_kernels_of_real_layers() {
    let (Some(python), Some(_)) = (installed("python"), installed("cuda")) else { return };
    let mut command = Command::new(python.join("bin/python"));
    command.arg(root().join("ci/cuda/coverage.py")).args(["--binary", env!("CARGO_BIN_EXE_conform")]);
    Run::plain(command).exits(0);
}
