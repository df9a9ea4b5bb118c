//! Cases that are too large to hold, which run in slabs. `ci/benchmark size` has some of a card's size.

use serde_json::json;

use crate::{
    faults::unshrunk,
    reproduce::with_fault,
    support::{Run, conform_on, installed},
};

/// Whole, each needs more than these 200 MiB leave.
const CASES: [&str; 8] = [
    "mul_mat/type=q8_0,m=1024,n=1025,k=64,fuse=bias_add,view_x=pad0",
    "mul_mat_id/type=q5_K,m=32,n=2049,k=256,experts=16,used=4",
    "flash_attn/d=64,heads=2,n=600,kv=16384,window=512",
    "copy/n=513,k=1024",
    "rope/d=64,heads=8,n=2500,mode=mrope",
    "rms_norm/d=1024,n=1300,inplace=yes",
    "soft_max/kv=512,n=700,heads=4,mask=random",
    "get_rows/type=q4_0,m=4096,n=1300,k=1024",
];

fn assert_passed_in_slabs(run: &Run, target: &str, count: usize) {
    let is_in_slabs = |result: &&serde_json::Value| {
        result["target"] == target && result["verdict"] == "pass" && result["detail"].to_string().contains("in slabs")
    };
    assert_eq!(run.list("results").iter().filter(is_in_slabs).count(), count, "{}", run.json["results"]);
}

#[test]
fn healthy_builds_pass() {
    for build in ["native", "b6999"] {
        let Some(lib) = installed(build) else { return };
        let run = Run::of(conform_on(&lib, &format!("run --backend ggml:CPU --memory 200M {}", CASES.join(" "))));
        assert_passed_in_slabs(&run.exits(0), "ggml:CPU", CASES.len());
    }
}

#[test]
fn views_past_two_to_the_31_elements_take_little_memory() {
    let Some(lib) = installed("native") else { return };
    let cases = "mul_mat/type=f16,m=33,n=3,view_w=gap70000000x0x0 flash_attn/heads=1,n=1,kv=256,view_k=gap8500000x0x0";
    let run = Run::of(conform_on(&lib, &format!("run --backend ggml:CPU --memory 200M {cases}"))).exits(0);
    assert_passed_in_slabs(&run, "ggml:CPU", 2);
}

#[test]
fn misbehaviour_is_named_as_in_a_whole_case() {
    for (fault, verdict, cause) in [
        ("overrun", "fail", "out-of-bounds-write"),
        ("scribble", "fail", "input-modified"),
        ("unwritten", "fail", "unwritten-output"),
        ("abort", "crash", "abort"),
    ] {
        let case = "mul_mat/type=q8_0,m=400000,n=3,k=32";
        let Some(command) = unshrunk(fault, &format!("--memory 200M {case} rms_norm")) else { return };
        let run = Run::of(command).exits(1);
        assert_eq!(run.column("results", "verdict"), [verdict, "pass"], "{fault}");
        assert_eq!(run.column("findings", "cause"), [cause]);
        assert!(fault == "abort" || run.json["results"][0]["detail"].to_string().contains("in slabs"));
    }
}

/// The boundary in tokens of a mask whose offsets have so many bits.
fn mask_boundary(bits: u32, case: &str, options: &str) -> Option<serde_json::Value> {
    let mut command = with_fault(
        conform_on(&installed("b9222")?, &format!("run --backend ggml:TEST0 {options} {case}")),
        "mask-offset",
    );
    command.env("MASK_BITS", bits.to_string());
    let run = Run::of(command).exits(1);
    let boundaries = run.json["findings"][0]["boundaries"].as_array().expect(&run.stdout);
    let tokens = boundaries.iter().find(|boundary| boundary["key"] == "n").expect(&run.stdout);
    Some(json!([tokens["last"], tokens["first"]]))
}

#[test]
fn a_mask_whose_offsets_wrap_is_found_with_its_boundary() {
    let found = mask_boundary(21, "flash_attn/d=32,heads=1,n=70,kv=16384,window=32", "--memory 200M");
    assert!(found.is_none_or(|found| found == json!([64, 65])));
}

#[test]
#[ignore = "takes minutes and 5 GiB"]
fn a_mask_whose_offsets_wrap_at_32_bits_is_found_with_its_boundary() {
    let found = mask_boundary(32, "flash_attn/d=64,heads=1,n=8195,kv=262144,window=4096,data=exact", "--budget 150");
    assert!(found.is_none_or(|found| found == json!([8192, 8193])));
}
