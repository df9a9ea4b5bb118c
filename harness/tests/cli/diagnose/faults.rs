//! Each fault of the test device gets its answer.

use serde_json::json;

use super::{Answer, Diagnose, PROMPT, model};
use crate::{
    reproduce::{compiled, with_fault},
    support::{Run, conform_on, installed, root},
};

pub(super) fn planted(fault: &str, name: &str, devices: usize) -> Option<Answer> {
    Some(Diagnose::completion("", &model(name)?)?.on_device(devices, fault)?.run())
}

fn dense(fault: &str) -> Option<Answer> {
    planted(fault, "dense-f16", 1)
}

#[test]
fn a_kernel_that_is_wrong_from_some_batch_on_is_named_proved_cured_and_reproduced() {
    let Some(answer) = dense("from-batch") else { return };
    let fields =
        json!({"target": "ggml:TEST0", "ops": ["mul_mat"], "node": "ffn_out-0", "tensor": "blk.0.ffn_down.weight"});
    let answer = answer.is("kernel", fields).starts_at("n", 6).cured_by("-ub 5");

    let text = answer.text();
    assert!(answer.run.stdout.starts_with(PROMPT) && answer.run.stdout.ends_with(&text), "{}", answer.run.stdout);
    let folder = answer.folder.path("");
    let private = ["quick", folder.to_str().unwrap(), installed("").unwrap().to_str().unwrap()].map(String::from);
    assert!(text.lines().count() <= 8 && !private.iter().any(|word| text.contains(word)), "{text}");
    assert!(!answer.folder.read("conform-diagnosis/report.json").contains("quick"));
    assert_eq!(answer.folder.read("conform-diagnosis/report.html").matches("Layers 0 to 3 run down").count(), 2);
    assert!(answer.folder.run("report conform-diagnosis/report.json").exits(0).stdout.contains("-ub 5 (tried: cured)"));

    let words = text.lines().find_map(|line| line.strip_prefix("reproduce  conform ")?.split(" --lib BUILD").next());
    for (fault, code) in [("from-batch", 1), ("none", 0)] {
        let replay = answer.folder.within(conform_on(&installed("b9222").unwrap(), words.unwrap()));
        Run::plain(with_fault(replay, fault)).exits(code);
        let file = answer.diagnosis["reproducer"].as_str().unwrap();
        Run::plain(with_fault(compiled(&answer.folder, file, "b9222"), fault)).exits(code);
    }
}

#[test]
fn a_kernel_that_is_wrong_from_some_position_on() {
    let Some(answer) = dense("from-position") else { return };
    answer.is("kernel", json!({"ops": ["rope"], "node": "Qcur-0"})).starts_at("position", 14).cured_by("-dev none");
}

#[test]
fn a_late_position_is_found_exactly_though_graphs_are_passed_over() {
    let long = || Diagnose::completion("--budget 40", &model("dense-f16")?)?.on_device(1, "from-position");
    let Some(mut diagnose) = long() else { return };
    diagnose.command.env("POSITION", "2041").args(["-p", &"a ".repeat(2000)]);
    diagnose.args("-c 2304 -n 60").run().is("kernel", json!({"repaired": true})).starts_at("position", 2041);
}

#[test]
fn three_wrong_rows_of_the_logits() {
    let Some(answer) = dense("few-rows") else { return };
    answer.is("kernel", json!({"node": "result_output"})).says("33000 to 33002").cured_by("-ot");
}

#[test]
fn a_gain_of_2_percent_in_quantized_weights() {
    let Some(answer) = planted("gain", "dense-q4_k_m", 1) else { return };
    answer.is("kernel", json!({"tensor": "blk.2.ffn_up.weight"})).cured_by("-ot");
}

#[test]
fn weights_that_are_moved_off_a_device_are_kept_from_coming_back() {
    let Some(answer) = planted("experts", "moe-f16", 1) else { return };
    answer.is("kernel", json!({"ops": ["mul_mat_id"]})).cured_by("-ot").says("=CPU' --no-op-offload (tried: cured)");
}

#[test]
fn a_kernel_that_is_wrong_at_another_node_in_each_run() {
    let Some(answer) = dense("wandering") else { return };
    answer.is("kernel", json!({"ops": ["mul_mat"], "repaired": true})).says("with every node of this kernel corrected");
}

#[test]
fn wrong_attention_cured_by_its_flag() {
    let Some(answer) = dense("attention") else { return };
    answer.is("kernel", json!({"ops": ["flash_attn"]})).cured_by("-fa off");
}

#[test]
fn a_kernel_that_aborts() {
    let Some(answer) = dense("abort") else { return };
    answer.is("kernel", json!({"node": "Qcur-1", "cause": "abort"})).starts_at("n", 6).cured_by("-ub 5");
}

#[test]
fn a_kernel_that_hangs() {
    let hanging = || Diagnose::completion("--budget 30", &model("dense-f16")?)?.on_device(1, "hang");
    let Some(diagnose) = hanging() else { return };
    diagnose.run().is("kernel", json!({"node": "Qcur-1", "cause": "hang"}));
}

#[test]
fn a_fused_norm_and_a_fused_bias() {
    for (fault, ops) in [("fused-norm", ["rms_norm", "mul"]), ("fused-bias", ["mul_mat", "add"])] {
        let Some(answer) = dense(fault) else { return };
        answer.is("fusion", json!({"ops": ops})).cured_by("GGML_TESTDEV_DISABLE_FUSION=1");
    }
}

#[test]
fn a_group_that_aborts() {
    let Some(answer) = dense("fused-abort") else { return };
    answer
        .is("fusion", json!({"ops": ["rms_norm", "mul"]}))
        .starts_at("n", 5)
        .cured_by("-ub 4")
        .says("the run goes on");
}

#[test]
fn a_cut_upload() {
    let Some(answer) = dense("cut-upload") else { return };
    answer.is("transfer", json!({"tensor": "blk.1.ffn_down.weight", "bytes": [131072, 262144]})).cured_by("-ot");
}

#[test]
fn an_input_that_arrives_late() {
    let Some(answer) = dense("late-input") else { return };
    answer.is("transfer", json!({"tensor": "embd"})).cured_by("-dev none");
}

#[test]
fn logits_that_do_not_arrive_whole() {
    let Some(answer) = dense("cut-download") else { return };
    answer.is("transfer", json!({"tensor": "result_output", "target": "ggml:TEST0"})).cured_by("-dev none");
}

#[test]
fn a_bad_copy_between_devices() {
    let Some(answer) = planted("peer-copy", "dense-f16", 2) else { return };
    let answer = answer.is("transfer", json!({"tensor": "l_out-2", "target": "ggml:TEST1"}));
    answer.cured_by("GGML_TESTDEV_DISABLE_ASYNC=1");
}

#[test]
fn stray_writes_are_laid_on_their_writers() {
    for (fault, name, node, tensor, bytes) in [
        ("stray-cache", "dense-f16", "ffn_swiglu-2", "cache_v_l1", [512, 768]),
        ("stray-state", "hybrid-f16", "ffn_moe_down-2", "cache_s_l0", [1024, 9216]),
    ] {
        let Some(answer) = planted(fault, name, 1) else { return };
        let answer = answer.is("memory", json!({"node": node, "tensor": tensor, "repaired": true}));
        // A byte at either end may be right by chance.
        let found = [0, 1].map(|end| answer.diagnosis["bytes"][end].as_u64().unwrap());
        assert!(found[0].abs_diff(bytes[0]) < 4 && found[1].abs_diff(bytes[1]) < 4, "{}", answer.text());
    }
}

#[test]
fn a_stray_write_into_a_result_does_not_accuse_its_reader() {
    let Some(answer) = dense("stray-result") else { return };
    answer.is("memory", json!({"node": "ffn_swiglu-2", "tensor": "ffn_inp-2", "repaired": true}));
}

#[test]
fn a_weight_that_decays_has_no_writer() {
    let Some(answer) = dense("decay") else { return };
    answer.is("memory", json!({"node": null, "tensor": "blk.0.attn_output.weight"})).cured_by("-ot");
}

#[test]
fn a_race_between_devices() {
    let Some(answer) = planted("race", "dense-f16", 2) else { return };
    answer.is("timing", json!({})).says("a wait after each split").cured_by("GGML_TESTDEV_DISABLE_ASYNC=1");
}

#[test]
fn a_captured_graph_with_stale_values() {
    let Some(answer) = dense("stale-graph") else { return };
    answer.is("timing", json!({})).cured_by("GGML_TESTDEV_DISABLE_GRAPHS=1");
}

#[test]
fn a_fault_that_does_not_recur_is_undecided() {
    let Some(answer) = dense("once") else { return };
    answer.is("undecided", json!({})).says("did not recur");
}

/// `llama-completion` of the CUDA build, under the stand-in with these options.
pub(super) fn on_card(options: &str, name: &str, flags: &str) -> Option<Answer> {
    let mut diagnose = Diagnose::of("", installed("cuda")?.join("build/bin/llama-completion"));
    diagnose.command.arg("-m").arg(model(name)?).args(["-p", PROMPT]);
    let Diagnose { folder, command } = diagnose.args("-no-cnv -n 3 -c 256 -t 1 -ngl 99 --temp 0").args(flags);
    let mut wrapped = crate::support::without_gpu(std::process::Command::new(root().join("ci/cuda/run")));
    wrapped.args(options.split_whitespace()).arg(command.get_program()).args(command.get_args());
    Some(Diagnose { command: folder.within(wrapped), folder }.run())
}

#[test]
fn forced_cublas_overflows_in_a_model_with_huge_activations() {
    let Some(answer) = on_card("--force-cublas", "loud-q4_k_m", "") else { return };
    let fields = json!({"target": "ggml:CUDA0", "node": "ffn_out-11", "tensor": "blk.11.ffn_down.weight", "cause": "f16-overflow"});
    answer.is("kernel", fields).starts_at("n", 9).cured_by("-ub 8").says("this build forces cuBLAS");
}

#[test]
fn a_bad_copy_between_cards() {
    let Some(answer) = on_card("--devices 2 --plant peer-copy", "dense-q4_k_m", "") else { return };
    answer.is("transfer", json!({"target": "ggml:CUDA1"})).cured_by("-sm none");
}
