//! Every op on each kind of llama.cpp build: old and new, linked in and plug-ins.

use conform_ops::Op;

use crate::support::{Run, conform_on, installed, with_lavapipe};

/// Each finding as its op, verdict and cause.
fn findings(run: &Run) -> Vec<String> {
    let [ops, verdicts, causes] = ["op", "verdict", "cause"].map(|field| run.column("findings", field));
    let mut findings: Vec<_> =
        (0..ops.len()).map(|at| format!("{} {} {}", ops[at], verdicts[at], causes[at])).collect();
    findings.sort();
    findings
}

/// The CPU backend adds values in f16 in every build.
const F16_SUMS: [&str; 2] = ["flash_attn hazard f16-overflow", "flash_attn hazard f16-stall"];

/// Every op but `mul_mat`, whose suite is the longest and has its own tests.
fn other_ops() -> String {
    Op::all().filter(|op| *op != Op::MulMat).map(Op::name).collect::<Vec<_>>().join(",")
}

#[test]
fn the_newest_two_builds_have_only_the_known_hazards_on_the_cpu() {
    for name in ["b9222", "native"] {
        let Some(lib) = installed(name) else { return };
        let run = Run::of(conform_on(&lib, &format!("run --backend ggml:CPU --op {}", other_ops()))).exits(1);
        assert_eq!(run.without_a_pass("ggml:CPU"), ["mul_mat"]);
        assert_eq!(findings(&run), F16_SUMS, "{}", run.stdout);
        assert!(run.cases("ggml:CPU", "skipped").is_empty());
    }
}

#[test]
fn b6191_passes_every_op_that_it_has_and_mixes_up_groups() {
    let Some(lib) = installed("b6191") else { return };
    let smoke = Run::of(conform_on(&lib, "run --backend ggml:CPU --suite smoke")).exits(1);
    assert_eq!(smoke.without_a_pass("ggml:CPU"), ["gdn"]);
    assert_eq!(findings(&smoke), ["ssm_scan fail unknown"]);
    let standard = Run::of(conform_on(&lib, "run --backend ggml:CPU --op ssm_scan")).exits(1);
    assert_eq!(standard.list("findings")[0]["conditions"], serde_json::json!(["groups >= 2"]));
}

#[test]
fn b9222_vulkan_passes_every_op() {
    // Lavapipe takes seconds to compile each kernel, so the quantized types are left to one.
    let arguments = "run --backend ggml:Vulkan0 --suite smoke --type f32,f16,q8_0 \
                     mul_mat_id/type=f16,n=33,experts=64,place=host moe_ffn/type=f16,n=2,k=64,ff=32,place=host \
                     gdn/d=64,n=5,seqs=2,snapshots=3 gdn/d=64,n=9,seqs=2,parts=3";
    let Some(command) = installed("b9222").and_then(|lib| with_lavapipe(conform_on(&lib, arguments))) else { return };
    let run = Run::of(command).exits(0);
    assert_eq!(run.without_a_pass("ggml:Vulkan0"), [""; 0]);
    assert_eq!(run.column("results", "verdict")[..4], ["pass"; 4]);
    assert!(run.cases("ggml:Vulkan0", "pass").iter().any(|id| id.contains("path=from,peer=1,mode=async")));
}

#[test]
fn standard_finds_the_batch_stride_of_b9222_vulkan() {
    let arguments = "run --backend ggml:Vulkan0 --op mul_mat --type f32 --shard 1/2";
    let Some(command) = installed("b9222").and_then(|lib| with_lavapipe(conform_on(&lib, arguments))) else { return };
    let run = Run::of(command).exits(1);
    let finding = run.list("findings").iter().find(|finding| finding["cause"] == "unknown").unwrap();
    assert!(finding["cases"].as_array().unwrap().iter().all(|id| id.as_str().unwrap().contains("=pad1")), "{finding}");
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
