//! Every op on each kind of llama.cpp build: old and new, linked in and plug-ins.

use std::process::Command;

use conform_ops::Op;
use serde_json::Value;

use crate::{
    search::boundaries,
    support::{Run, conform_on, installed, root, with_lavapipe},
};

/// Each finding as its op, verdict and cause.
fn findings(run: &Run) -> Vec<String> {
    let [ops, verdicts, causes] = ["op", "verdict", "cause"].map(|field| run.column("findings", field));
    let mut findings: Vec<_> =
        (0..ops.len()).map(|at| format!("{} {} {}", ops[at], verdicts[at], causes[at])).collect();
    findings.sort();
    findings
}

/// A run of b9222, held against our baseline for it.
fn gated(arguments: &str) -> Option<Command> {
    let mut command = conform_on(&installed("b9222")?, arguments);
    command.arg("--baseline").arg(root().join("ci/baselines/b9222.toml"));
    Some(command)
}

/// What the range of f16 does to the CPU backend of every build.
const CPU_HAZARDS: [&str; 11] = [
    "flash_attn hazard f16-overflow",
    "flash_attn hazard f16-stall",
    "gelu_quick hazard f16-overflow",
    "moe_ffn hazard f16-overflow",
    "moe_ffn hazard f16-underflow",
    "mul_mat hazard block-sum-overflow",
    "mul_mat hazard f16-overflow",
    "mul_mat hazard f16-underflow",
    "mul_mat_id hazard block-sum-overflow",
    "mul_mat_id hazard f16-overflow",
    "mul_mat_id hazard f16-underflow",
];

fn finding<'a>(run: &'a Run, op: &str, cause: &str) -> &'a Value {
    let found = run.list("findings").iter().find(|finding| finding["op"] == op && finding["cause"] == cause);
    found.unwrap_or_else(|| panic!("{}", run.stdout))
}

#[test]
fn b9222_has_only_known_findings_on_the_cpu_and_each_hazard_with_its_breaking_point() {
    // The baseline has the copies to each of the build's devices, of which Vulkan's is one.
    let Some(command) = gated("run --backend ggml:CPU --budget 600").and_then(with_lavapipe) else { return };
    let run = Run::of(command).exits(0);
    assert_eq!(run.without_a_pass("ggml:CPU"), [""; 0]);
    let bugs = ["concat fail out-of-bounds-write", "conv_2d_dw fail unknown", "glu crash abort"];
    let mut expected = [&bugs[..], &CPU_HAZARDS].concat();
    expected.sort_unstable();
    assert_eq!(findings(&run), expected, "{}", run.stdout);
    assert!(run.list("findings").iter().all(|finding| finding["upstream"].is_string()), "{}", run.stdout);
    assert!(run.cases("ggml:CPU", "skipped").is_empty());
    // It has no q2_0, and takes f16 activations only with f16 weights.
    let mut declined = run.cases("ggml:CPU", "unsupported").into_iter().filter(|id| id.starts_with("mul_mat/"));
    assert!(declined.all(|id| id.contains("q2_0") || id.contains("type_x=f16")));

    let hazards = run.list("findings").iter().filter(|finding| finding["verdict"] == "hazard");
    for finding in hazards.filter(|finding| Op::all().any(|op| finding["op"] == op.name())) {
        assert!(finding["map"].is_object(), "{finding}");
        assert!(!boundaries(finding).is_empty() && finding["control"]["verdict"] == "pass", "{finding}");
        assert!(
            finding["experiments"].is_array() && !finding["experiments"].to_string().contains("not confirmed"),
            "{finding}"
        );
    }
    assert_eq!(boundaries(finding(&run, "flash_attn", "f16-stall"))[0], "n 63 64 hazard pass");
    let of_q4_1 = |result: &&Value| {
        result["case"].as_str().unwrap().starts_with("mul_mat/type=q4_1") && result["cause"].is_string()
    };
    let causes: Vec<&Value> = run.list("results").iter().filter(of_q4_1).map(|result| &result["cause"]).collect();
    assert!(causes.contains(&&"block-sum-overflow".into()) && !causes.contains(&&"f16-overflow".into()), "{causes:?}");
}

#[test]
fn the_newest_build_has_no_other_hazard_in_a_part_of_standard() {
    let Some(lib) = installed("native") else { return };
    let run = Run::of(conform_on(&lib, "run --backend ggml:CPU --shard 1/3 --seed 2")).exits(1);
    assert_eq!(run.without_a_pass("ggml:CPU"), [""; 0]);
    assert!(findings(&run).iter().all(|finding| CPU_HAZARDS.contains(&&finding[..])), "{}", run.stdout);
}

#[test]
fn b6191_passes_every_op_that_it_has_and_mixes_up_groups() {
    let Some(lib) = installed("b6191") else { return };
    let smoke = Run::of(conform_on(&lib, "run --backend ggml:CPU --suite smoke")).exits(1);
    assert_eq!(smoke.without_a_pass("ggml:CPU"), ["gdn"]);
    assert_eq!(findings(&smoke), ["ssm_scan fail unknown"]);
    let standard = Run::of(conform_on(&lib, "run --backend ggml:CPU --op ssm_scan")).exits(1);
    assert_eq!(findings(&standard), ["ssm_scan fail unknown"], "{}", standard.stdout);
    assert!(
        boundaries(&standard.list("findings")[0]).contains(&"groups 1 2 pass fail".to_owned()),
        "{}",
        standard.stdout
    );
}

#[test]
fn b9222_vulkan_passes_every_op() {
    // Lavapipe takes seconds to compile each kernel, so the quantized types are left to one.
    let arguments = "run --backend ggml:Vulkan0 --suite smoke --type f32,f16,q8_0 \
                     mul_mat_id/type=f16,n=33,experts=64,place=host moe_ffn/type=f16,n=2,k=64,ff=32,place=host \
                     gdn/d=64,n=5,seqs=2,snapshots=3 gdn/d=64,n=9,seqs=2,parts=3";
    let Some(command) = gated(arguments).and_then(with_lavapipe) else { return };
    let run = Run::of(command).exits(0);
    assert_eq!(run.without_a_pass("ggml:Vulkan0"), [""; 0]);
    assert_eq!(run.column("results", "verdict")[..4], ["pass"; 4]);
    assert!(run.cases("ggml:Vulkan0", "pass").iter().any(|id| id.contains("path=from,peer=1,mode=async")));
}

#[test]
fn standard_finds_the_batch_stride_and_the_clamp_of_b9222_vulkan() {
    let arguments = "run --backend ggml:Vulkan0 --op mul_mat --type f16 --budget 600 --expect-device llvmpipe";
    let Some(command) = gated(arguments).and_then(with_lavapipe) else { return };
    let run = Run::of(command).exits(0);
    assert_eq!(findings(&run).iter().filter(|finding| finding.contains("fail")).count(), 1, "{}", run.stdout);
    let (stride, clamp) = (finding(&run, "mul_mat", "unknown"), finding(&run, "mul_mat", "f16-clamp"));
    assert!(
        stride["case"].as_str().unwrap().contains("=pad1") && stride["control"]["target"] == "vulkan:0",
        "{stride}"
    );
    assert_eq!(boundaries(clamp)[0], "n 8 9 pass hazard");
    assert!(clamp["experiments"].to_string().contains("products or their sums"), "{clamp}");
}

#[test]
fn each_cpu_variant_and_an_out_of_tree_plug_in_is_a_target() {
    let Some(lib) = installed("plugins") else { return };
    let arguments = "run --backend ggml --suite smoke --type q4_0";
    let run = Run::of(conform_on(&lib, arguments)).exits(0);
    let targets = if is_x86_feature_detected!("avx2") {
        &["ggml:CPU", "ggml:CPU_REPACK", "ggml:CPU-x64"][..]
    } else {
        &["ggml:CPU"]
    };
    assert!(targets.iter().all(|target| !run.cases(target, "pass").is_empty()), "{}", run.stdout);

    let folder = tempfile::tempdir().unwrap();
    let plugin = folder.path().join("elsewhere.so");
    let with_plugin = || {
        let mut command = conform_on(&lib, arguments);
        command.env("GGML_BACKEND_PATH", &plugin);
        Run::of(command)
    };
    assert!(with_plugin().exits(125).stderr.contains("GGML_BACKEND_PATH"));
    std::fs::copy(lib.join("bin/libggml-cpu-x64.so"), &plugin).unwrap();
    assert!(!with_plugin().exits(0).cases("ggml:CPU.2", "pass").is_empty());
}
