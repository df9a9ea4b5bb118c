//! Reports as people write them, and the plans that they give.

use std::time::Duration;

use conform_ops::{DType, Foreign};
use proptest::{prelude::*, test_runner::RngSeed};

use super::{Plan, Setup, presets};

fn ids(setup: &Setup) -> Vec<String> {
    let foreign = setup.types().into_iter().filter_map(|name| Foreign::new(name, 0, 32, 18).map(DType::Foreign));
    Plan::new(setup, &foreign.collect::<Vec<_>>(), Duration::from_secs(300))
        .cases
        .iter()
        .map(ToString::to_string)
        .collect()
}

fn read(text: &str) -> Setup {
    Setup::new(&[], Some(text), &[]).unwrap()
}

/// Each report, and the parts of ids that must be among the first hundred of its plan.
const REPORTS: [(&str, &[&[&str]]); 5] = [
    (
        "Every token is `/`. CPU is fine.\n```\ncmake -B build -DGGML_CUDA=ON -DGGML_CUDA_FORCE_CUBLAS=ON\n\
         ./build/bin/llama-server -m /m/Qwen3.5-397B-A17B-MXFP4_MOE-00001-of-00006.gguf \\\n  -ngl 99 --n-cpu-moe 40 -c 65536\n```\n\
         Same with the Q3_K_M of it.",
        &[
            &["mul_mat_id/type=mxfp4", "n=512,k=4096,experts=512,used=10", "mag=6,mag_w=7"],
            &["mul_mat/type=q3_K", "mag=6"],
            &["place=host"],
        ],
    ),
    (
        "Arc B580, SYCL, Qwen3.6-35B-A3B-UD-Q5_K_XL.gguf with q8_0 KV and 262k context.\n\
         Fine up to ubatch 8324. With `-ub 8325 -b 16384`, the next chat after a long prompt is garbage.",
        &[
            &["mul_mat/type=q5_K", "n=8325"],
            &["mul_mat_id/type=q5_K", "n=8325"],
            &["type_k=q8_0,type_v=q8_0,d=256", "n=8325"],
            &["gdn/", "n=8325"],
        ],
    ),
    (
        "My Qwen hybrid loops on the CPU and is fine on Vulkan (IQ3_XXS, IQ4_XS and IQ3_M). I suspect Gated DeltaNet.\n\
         docker run -t --rm -e LLAMA_ARG_THREADS=12 -e LLAMA_ARG_N_GPU_LAYERS=0 llama.cpp:server -m /model.gguf",
        &[&["gdn/d=128", "n=512"], &["type=iq3_xxs", "n=1,k=2048", "threads=12"], &["type=iq3_xxs", "n=512,k=4096"]],
    ),
    (
        "Slash loops since the last release of the fork:\nC:\\> llama-server.exe -m \"C:\\my models\\Qwen3.6-27B-Q4_K_M.gguf\" ^\n \
         --cache-type-k=q4_0 --cache-type-v turbo3 -fa",
        &[&["flash_attn/type_k=q4_0,type_v=turbo3,d=256", "n=1,"], &["type_v=turbo3", "n=512"]],
    ),
    (
        "Gibberish or an abort in mul_mat with hybrid models on two Arc B60, between b9128 and b9159.\n\
         args:\n  - \"-hf\"\n  - \"someone/Qwen3-Coder-Next-GGUF:Q4_K_M\"\n  - \"-c\"\n  - \"32768\"",
        &[&["copy/", "k=2048,path=to,peer=1,mode=async"], &["copy/", "path=from,mode=sync"], &["experts=512"]],
    ),
];

#[test]
fn each_report_from_the_field_gives_a_plan_that_holds_its_suspect() {
    for (text, suspects) in REPORTS {
        let (setup, ids) = (read(text), ids(&read(text)));
        assert_eq!(setup.models.len(), 1, "{setup:?}");
        for parts in suspects {
            assert!(
                ids.iter().take(100).any(|id| parts.iter().all(|part| id.contains(part))),
                "{parts:?} {setup:?} {ids:#?}"
            );
        }
    }
}

#[test]
fn a_thread_is_the_union_of_its_commands_and_other_programs_flags_are_passed_over() {
    let setup = read(
        "git clone -b 7 https://example.org/gemma-2-9b; tail -c 100 log\n\
         > llama-server -m gpt-oss-20b-mxfp4.gguf -ctk q8_0 -ub 1024 -c 4096 -fa on\n\
         me too: `llama-cli -m DeepSeek-R1-Distill-Llama-3.1-8B-Q8_0.gguf -ctv q4_0 -fa off --mmproj mmproj-F16.gguf`",
    );
    let (models, flags) = setup.arguments();
    assert_eq!(models.join(" "), "--model gpt-oss-20b:type=mxfp4+q8_0+q6_K --model llama-3.1-8b:type=q8_0");
    assert_eq!(flags.join(" "), "-ub 1024,512 -c 4096 -fa auto -ctk q8_0 -ctv f16 -ctk f16 -ctv q4_0 --mmproj");
}

#[test]
fn the_loader_describes_a_model_that_has_no_preset() {
    let setup = read(
        "llama_model_loader: loaded meta data with 40 key-value pairs from /m/Novel-9B-IQ4_KSS.gguf\n\
         llama_model_loader: - kv   0:   general.architecture str  = novel\n\
         llama_model_loader: - kv   9:   novel.attention.head_count_kv arr[i32,4] = [0, 0, 0, 3]\n\
         llama_model_loader: - type iq4_kss:  200 tensors\nllama_model_loader: - type q6_K:  1 tensors\n\
         print_info: n_embd = 1536\nprint_info: n_head = 12\nllama_context: n_ubatch      = 256\n\
         ggml_cuda_init: GGML_CUDA_FORCE_CUBLAS: no\nllama_kv_cache: size = 9 MiB, K (q5_1):  4 MiB, V (q5_1): 4 MiB",
    );
    assert!(setup.assumed[0].contains("`novel`") && !setup.flags.is_cublas_forced, "{setup:?}");
    let ids = ids(&setup).join(" ");
    assert!(
        ids.contains("type=iq4_kss,m=64,n=256,k=1536") && ids.contains("type_v=q5_1,d=128,heads=12,kv_heads=3"),
        "{ids}"
    );
}

#[test]
fn every_preset_is_found_by_its_name_and_planned_whole() {
    for name in presets::names() {
        let setup = Setup::new(&[name.to_uppercase()], None, &[]).unwrap();
        assert_eq!((setup.models[0].preset, setup.assumed.iter().find(|text| text.contains("preset"))), (name, None));
        let (ids, model) = (ids(&setup).join(" "), &setup.models[0]);
        for (op, size) in [
            ("flash_attn/", "heads"),
            ("rope/", "heads"),
            ("mul_mat_id/", "experts"),
            ("ssm_conv/", "state"),
            ("mul_mat/", "hidden"),
        ] {
            let has_it = model.size(size) > 0 && (op, &model.arch[..]) != ("rope/", "whisper");
            assert_eq!(ids.contains(op), has_it, "{name} {op}");
        }
    }
}

fn words() -> impl Strategy<Value = String> {
    let known = "-ub -b -c -fa -ctk -ctv -ts -np -t --device -sm none on 0 1 9 8325 99999999999 3,2 q8_0 turbo3 UD-Q5_K_XL qwen3.6 27b \
                 gemma x.gguf llama-server \\ \n \n ` print_info: arch n_embd n_head n_expert ssm_d_state = KV context CUDA1 é";
    let word = prop_oneof![9 => prop::sample::select(known.split(' ').collect::<Vec<_>>()).prop_map(str::to_owned), 1 => "\\PC{0,6}"];
    prop::collection::vec(word, 0..40).prop_map(|words| words.join(" "))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_command_for_the_reporter_gives_the_same_plan(text in words(), report in 0..=REPORTS.len()) {
        let text = format!("{}\n{text}", REPORTS.get(report).map_or("", |report| report.0));
        let Ok(setup) = Setup::new(&[], Some(&text), &[]) else { return Ok(()) };
        let (models, flags) = setup.arguments();
        let models: Vec<String> = models.into_iter().skip(1).step_by(2).collect();
        prop_assert_eq!(ids(&Setup::new(&models, None, &flags).unwrap()), ids(&setup), "{:?} {:?}", models, flags);
    }

    #[test]
    fn how_a_text_was_saved_makes_no_difference(text in words(), report in 0..REPORTS.len()) {
        let text = format!("{}\n{text}", REPORTS[report].0);
        let coloured: String = text.lines().map(|line| format!("> \x1B[1;32m{line}\x1B[0m\r\n")).collect();
        prop_assert_eq!(read(&format!("\u{FEFF}```text\r\n{coloured}```\r\n")).arguments(), read(&text).arguments());
    }
}
