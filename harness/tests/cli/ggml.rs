//! Real llama.cpp builds: what is right in them passes, and their known defects are found.

use std::collections::BTreeSet;

use crate::support::{Run, conform_on, installed, with_lavapipe};

fn types(cases: &[&str]) -> usize {
    let types = cases.iter().filter_map(|id| id.strip_prefix("mul_mat/type=")?.split(',').next());
    types.collect::<BTreeSet<_>>().len()
}

#[test]
fn b9222_vulkan_changes_its_arithmetic_between_8_and_9_tokens() {
    let arguments = "run --backend ggml:Vulkan0 mul_mat/type=f16,n=8,k=1024 mul_mat/type=f16,n=9,k=1024 \
                     mul_mat/type=f16,n=9,k=1024,prec=f32 gdn/n=9";
    let Some(command) = installed("b9222").and_then(|lib| with_lavapipe(conform_on(&lib, arguments))) else { return };
    let run = Run::of(command).exits(0);
    assert_eq!(run.column("results", "class"), ["f32", "f16-accumulator", "f16-operands", "f32"]);
    assert!(run.stdout.contains("f16: f32 at n = 8, f16-accumulator at n = 9"), "{}", run.stdout);
}

#[test]
fn a_hazard_counts_unless_only_failures_do() {
    let Some(lib) = installed("b9222") else { return };
    let arguments = "run --backend ggml:CPU mul_mat/type=q4_1,k=32,mag=12,data=positive";
    assert_eq!(Run::of(conform_on(&lib, arguments)).exits(1).column("findings", "cause"), ["block-sum-overflow"]);
    let allowed = Run::of(conform_on(&lib, &format!("{arguments} --fail-on fail"))).exits(0);
    assert_eq!(allowed.column("findings", "verdict"), ["hazard"]);
}

#[test]
fn a_native_build_passes_smoke_in_all_28_types_and_repacked() {
    let Some(lib) = installed("native") else { return };
    let run = Run::of(conform_on(&lib, "run --backend ggml --suite smoke --op mul_mat,gdn")).exits(0);
    assert_eq!(types(&run.cases("ggml:CPU", "pass")), 28);
    #[cfg(target_arch = "x86_64")]
    assert_eq!(types(&run.cases("ggml:CPU_REPACK", "pass")) >= 4, is_x86_feature_detected!("avx2"));
}

#[test]
fn every_way_of_naming_a_build_finds_its_devices() {
    let Some(lib) = installed("b9222") else { return };
    for path in ["", "lib", "lib/libggml.so"] {
        let run = Run::of(conform_on(&lib.join(path), "devices")).exits(0);
        let names = run.column("targets", "name");
        assert!(["ggml:CPU", "ggml:CPU_REPACK", "ggml:BLAS"].iter().all(|name| names.contains(name)), "{names:?}");
    }
}

#[test]
fn a_named_target_that_tests_nothing_is_not_clean() {
    let Some(lib) = installed("b9222") else { return };
    for (arguments, expected) in [
        ("--backend ggml:CUDA0", "looked for the device ggml:CUDA0"),
        ("--backend ggml:CPU --type q2_0", "nothing was tested on ggml:CPU"),
        ("--backend cpu --backend ggml:BLAS --op gdn", "nothing was tested on ggml:BLAS"),
    ] {
        let run = Run::of(conform_on(&lib, &format!("run --suite smoke {arguments}"))).exits(125);
        assert!(run.stderr.contains(expected), "{}", run.stderr);
    }
}

#[test]
fn a_codec_refuses_a_type_that_its_library_does_not_have() {
    use conform_ops::{DType, Foreign};

    let Some(lib) = installed("native") else { return };
    let codec = conform_backends::Family::Ggml.discover(Some(&lib)).unwrap().targets[0].codec().unwrap();
    // The id is that of f32, whose rows are far longer than these blocks.
    let forged = DType::Foreign(Foreign::new("forged", 0, 32, 2).unwrap());
    assert!(codec.encode(forged, 32, &[0; 128]).unwrap_err().contains("no such type"));
    assert!(codec.encode(DType::Q4_0, 1 << 20, &[0; 128]).is_err());
}

#[test]
fn a_cause_is_told_from_another_that_sets_in_at_the_same_size() {
    let Some(lib) = installed("native") else { return };
    for (case, cause) in [
        ("mul_mat/type=q4_1,m=64,n=1,k=256,mag=7,data=outliers", "block-sum-overflow"),
        ("flash_attn/type_k=q1_0,d=256,heads=4,n=3,kv=4,data=normal,mag_q=17", "q8-rounding"),
    ] {
        let run = Run::of(conform_on(&lib, &format!("run --backend ggml:CPU --seed 11 {case}"))).exits(1);
        assert_eq!(run.column("findings", "cause"), [cause]);
    }
}

#[test]
fn an_f16_result_may_be_infinite_if_its_allowance_reaches_the_end_of_the_range() {
    let Some(lib) = installed("native") else { return };
    let case = "rope_back/type=f16,d=34,heads=1,n=21,base=2,ext_factor=7800,data=normal,mag_x=22";
    Run::of(conform_on(&lib, &format!("run --backend ggml:CPU --seed 11 {case}"))).exits(0);
}

/// Rounding the query to 8 bits lifts one logit by 2.6 here, which is four standard deviations, and its weight 14 times.
#[test]
fn a_key_of_little_weight_may_gain_more_than_its_logit_does() {
    let Some(lib) = installed("b9222") else { return };
    let case = "flash_attn/type_k=q5_K,type_v=f16,d=768,heads=1,n=2,kv=72,data=normal,mag_k=6";
    Run::of(conform_on(&lib, &format!("run --backend ggml:CPU --seed 101 {case}"))).exits(0);
}

#[test]
fn several_workers_give_the_results_of_one_in_the_same_order() {
    let Some(lib) = installed("native") else { return };
    let verdicts = |jobs: u32| {
        let options = format!(
            "run --backend ggml:CPU --op mul_mat,mul_mat_id --type q4_0,q8_0,q5_0,q4_1,q5_1 --budget 0 --jobs {jobs}"
        );
        let run = Run::of(conform_on(&lib, &options));
        assert!(run.list("results").len() > 512);
        [run.column("results", "case").join(" "), run.column("results", "verdict").join(" ")]
    };
    assert_eq!(verdicts(1), verdicts(2));
}
