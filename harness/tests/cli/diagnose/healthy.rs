//! Healthy runs are sound.

use serde_json::json;

use super::{Diagnose, PROMPT, faults::on_card, model};
use crate::support::{installed, with_lavapipe};

const KINDS: [&str; 3] = ["dense", "moe", "hybrid"];

#[test]
fn on_the_cpu_with_repacked_weights_and_with_huge_activations() {
    for kind in KINDS.into_iter().chain(["loud"]) {
        let Some((programs, model)) = installed("programs").zip(model(&format!("{kind}-q4_k_m"))) else { return };
        let mut diagnose = Diagnose::of("--budget 60", programs.join("llama-simple"));
        diagnose.command.arg("-m").arg(model).args(["-n", "3", PROMPT]);
        diagnose.run().is("sound", json!({})).says("12 tokens rightly, on CPU");
    }
}

#[test]
fn on_vulkan() {
    for kind in KINDS {
        let completion = || Diagnose::completion("", &model(&format!("{kind}-f16"))?);
        let Some(Diagnose { folder, command }) = completion() else { return };
        let Some(command) = with_lavapipe(command) else { return };
        Diagnose { folder, command }.args("-ngl 99 -n 2 --no-warmup").run().is("sound", json!({})).says("Vulkan0");
    }
}

#[test]
fn on_the_cuda_stand_in() {
    for name in ["dense-q4_k_m", "moe-q4_k_m", "granite-f16", "loud-q4_k_m"] {
        let Some(answer) = on_card("", name, "") else { return };
        answer.is("sound", json!({})).says("CUDA0");
    }
}

#[test]
fn on_two_cards() {
    for mode in ["layer", "row"] {
        let Some(answer) = on_card("--devices 2", "dense-q4_k_m", &format!("-sm {mode}")) else { return };
        answer.is("sound", json!({})).says("CUDA1");
    }
}

#[test]
fn with_each_tensor_on_two_devices_unless_a_kernel_or_its_parts_are_wrong() {
    let run = |fault: &str| {
        Some(Diagnose::completion("", &model("dense-f16")?)?.on_device(2, fault)?.args("-sm tensor").run())
    };
    let Some(healthy) = run("none") else { return };
    healthy.is("sound", json!({})).says("nodes were judged with -sm layer");
    run("attention").unwrap().is("kernel", json!({"ops": ["flash_attn"], "repaired": true}));
    run("half-rows").unwrap().is("undecided", json!({})).says("-sm layer (tried: cured)");
}

#[test]
fn with_experts_in_the_host_s_memory_unless_their_kernel_is_wrong() {
    let run =
        |fault: &str| Some(Diagnose::completion("", &model("moe-f16")?)?.on_device(1, fault)?.args("--cpu-moe").run());
    let Some((healthy, faulty)) = run("none").zip(run("experts")) else { return };
    healthy.is("sound", json!({}));
    faulty.is("kernel", json!({"target": "ggml:TEST0", "tensor": "blk.0.ffn_gate_exps.weight"})).says("(tried: cured)");
}
