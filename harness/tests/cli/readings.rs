//! Kinds of report that are easy to misread. Each is read, and the command that its plan prints is run.

use crate::support::{Folder, Run, conform, installed};

/// A report, and texts that its plan must have. One that starts with `!` it must not have.
const READINGS: [(&str, &[&str]); 24] = [
    (
        "llama-cli -m Qwen3-8B-Q8_0.gguf\nllama_kv_cache:  ROCm0 KV buffer size = 96.00 MiB",
        &["KV cache f16/f16\"", "!rocm0"],
    ),
    ("Qwen3-8B with a Q8 KV cache talks rubbish", &["KV cache q8_0/q8_0"]),
    ("gemma-4-26B-A4B-it-Q4_0.gguf stops early", &["mul_mat_id/type=q4_0", "moe_route/experts=128", "d=512,heads=16"]),
    ("Gemma-3-20B-A2B-Q4_0.gguf stops early", &["mul_mat_id/", "with experts of a usual size"]),
    (
        "ollama run granite4:tiny-h and Nemotron-3-Nano-30B-A3B both stutter",
        &["ssm_scan/", "ssm_conv/", "granite-4.0-h-tiny", "experts=128,used=6"],
    ),
    ("Falcon-H1-7B-Q4_0.gguf stutters", &["ssm_scan/"]),
    ("Novel-13B-Q4_0.gguf stutters", &["which has no experts and no scans and no latent attention"]),
    ("GLM-4.7-Flash-Q4_K_M.gguf repeats itself", &["d=576,d_v=512,heads=20"]),
    (
        "Model: [this](https://hf.co/somebody/Mixtral-8x7B-v0.1-GGUF/resolve/main/m.Q3_K_S.gguf?download=true)",
        &["mixtral-8x7b:type=q3_K"],
    ),
    ("llama-server -m Phi-4-mini-Q8_0.gguf --ctx-size=0", &["context 131072"]),
    ("llama-server -m Qwen3-8B-Q8_0.gguf\nIt happens with flash attention on or off.", &["flash attention on and off"]),
    (
        "llama-server -m Qwen3-8B-Q8_0.gguf -ctk q4_0 -ctv q4_0\nWith -fa off it is fine.",
        &["flash attention on and off", "--differs fa"],
    ),
    (
        "Llama 3.3 70B is garbage on three GPUs, but -sm none works, and so does -ngl 0.",
        &["3 devices", "peer=2", "!-ngl 0"],
    ),
    (
        "This works:\n```\nllama-cli -m Qwen3-8B-Q8_0.gguf -ub 64\n```\nThis fails:\nllama-cli -m Qwen3-8B-Q8_0.gguf -ub 96",
        &["micro-batch 96, 64", "--differs ub"],
    ),
    ("llama-cli -m Qwen3-8B-Q8_0.gguf --split-mode tensor -nkvo", &["--no-kv-offload, -sm tensor: not tested"]),
    (
        "llm-1  | [51234] 0.00.100.001 I srv load:   -ctv\nllm-1  | [51234] 0.00.100.002 I srv load:   q5_1\n\
         llm-1  | [51234] 0.00.100.003 I srv load:   -m\nllm-1  | [51234] 0.00.100.004 I srv load:   /m/Llama-4-Scout-17B-16E-Q4_0.gguf",
        &["KV cache f16/q5_1", "llama-4-scout"],
    ),
    (
        "koboldcpp --model Mistral-Nemo-Q6_K.gguf --contextsize 12288 --quantkv 2 --gpulayers 30",
        &["context 12288", "q4_0/q4_0", "GPU 30", "nemo"],
    ),
    (
        "OLLAMA_FLASH_ATTENTION=1 OLLAMA_KV_CACHE_TYPE=q8_0 ollama run qwen3:32b\n{\"options\": {\"num_ctx\": 20000}}",
        &["attention on;", "q8_0/q8_0", "context 20000"],
    ),
    ("Backend: OpenCL\nModel: Llama 3.2 1B", &["placement: OpenCL"]),
    (
        "Qwen3-30B-A3B-BF16.gguf is empty with -ub 48",
        &["mul_mat_id/type=bf16,m=16,n=48,k=2048,experts=128,used=8,mag=10,mag_w=-6,data=outliers"],
    ),
    (
        "RMS_NORM(type=f32,ne=[64,5,4,3],v=0,eps=0.000001): OK\n**MUL\\_MAT(type\\_a=q5\\_K,type\\_b=f32,m=16,n=7,k=256,bs=\\[1,1\\],nr=\\[1,1\\])**: _FAIL_",
        &["\"cases\":[\"mul_mat/type=q5_K,m=16,n=7,k=256,data=normal\"", "!rms_norm/d=64"],
    ),
    (
        "whisper-server -m models/ggml-large-v3-turbo-q8_0.bin hears nothing",
        &["whisper-large:type=q8_0 ", "im2col/", "!mul_mat_id", "!rope/"],
    ),
    ("whisper_model_load: n_audio_state = 384", &["whisper-tiny"]),
    ("llama-server -m gemma-3n-E2B-it-Q8_0.gguf", &["gemma-3n-e2b"]),
];

#[test]
fn each_is_read_rightly_and_its_command_runs() {
    let (folder, Some(lib)) = (Folder::new(), installed("native")) else { return };
    std::fs::create_dir(folder.path("llama.cpp")).unwrap();
    std::os::unix::fs::symlink(lib, folder.path("llama.cpp/build")).unwrap();
    let mut amiss = Vec::new();
    for (report, texts) in READINGS {
        folder.write("issue.txt", report);
        let run = Run::of(folder.within(conform("triage --from issue.txt --plan"))).exits(0);
        assert!(run.stdout.trim_end().ends_with("conform diagnose -- COMMAND"));
        let plan = run.json.to_string();
        let is_amiss = |text: &&&str| text.strip_prefix('!').map_or(!plan.contains(**text), |text| plan.contains(text));
        amiss.extend(texts.iter().filter(is_amiss).map(|text| format!("{text} in {}", run.json["understood"])));

        let words = shlex::split(run.json["command"].as_str().unwrap()).unwrap();
        let mut command = folder.within(conform("triage --budget 0.2"));
        command.args(&words[2..]);
        let run = Run::plain(command);
        assert!(run.stdout.contains("To paste into the issue"), "{words:?}: {}", run.stderr);
        std::fs::remove_file(folder.path("conform-report.json")).unwrap();
    }
    assert!(amiss.is_empty(), "{}", amiss.join("\n"));
}

#[test]
fn another_kind_of_model_is_refused_and_not_planned_as_a_language_model() {
    let folder = Folder::new();
    folder.write("issue.txt", "sd-cli --diffusion-model flux1-dev-q8_0.gguf gives a black image");
    assert!(folder.run("triage --from issue.txt --plan").exits(2).stderr.contains("an image model"));
}
