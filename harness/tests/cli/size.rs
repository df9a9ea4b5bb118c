//! Cases that are too large to hold, which run in slabs. `ci/benchmark size` has some of a card's size.

use serde_json::json;

use crate::{
    faults::unshrunk,
    reproduce::with_fault,
    support::{Run, conform_on, installed},
};

/// Whole, each needs more than these 200 MiB leave.
const CASES: [&str; 9] = [
    "mul_mat/type=q8_0,m=1024,n=1025,k=64,fuse=bias_add,view_x=pad0",
    "mul_mat_id/type=q5_K,m=32,n=3073,k=256,experts=16,used=4",
    "flash_attn/d=64,heads=2,n=600,kv=16384,window=512",
    "copy/n=513,k=1024",
    "rope/d=64,heads=8,n=2500,mode=mrope",
    "rms_norm/d=1024,n=1300,inplace=yes",
    "soft_max/kv=512,n=700,heads=4,mask=random",
    "get_rows/type=q4_0,m=4096,n=1300,k=1024",
    "set_rows/type=f16,d=512,n=33,kv=5000",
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
fn so_do_those_of_ops_that_are_not_divided_by_tokens() {
    let Some(lib) = installed("native") else { return };
    let cases = [
        "add/d=33,n=9,view_y=gap270000000x0x0",
        "gdn/d=16,heads=3,n=3,view_v=gap270000000x0x0",
        "ssm_scan/d=128,heads=4,n=2,seqs=2,slots=400",
        // ggml 0.25.3 keeps this stride in an `int`.
        "im2col/dims=2,d=34,n=3,batch=3,outer=2,kernel0=1,view_x=gap0x10737421x0",
    ];
    let run =
        Run::of(conform_on(&lib, &format!("run --backend ggml:CPU --memory 240M --budget 0 {}", cases.join(" "))));
    assert_eq!(run.exits(1).column("results", "verdict"), ["pass", "pass", "pass", "fail"]);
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
