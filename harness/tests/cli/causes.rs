//! A hazard's cause is printed only if its experiment confirms it.

use crate::{
    faults::{faulty, unshrunk},
    support::{Run, conform_on, installed},
};

/// Its sums pass 65504, so the judge suspects the range of f16 of any wrong answer.
const EXPOSED: &str = "mul_mat/m=32,n=3,k=1024,mag=12,data=positive";

#[test]
fn a_fault_that_scaling_does_not_cure_is_not_put_down_to_the_range_of_f16() {
    for fault in ["halved", "infinite"] {
        let Some(command) = faulty(fault, &format!("run {EXPOSED} --fail-on new")) else { return };
        let run = Run::of(command).exits(1);
        assert_eq!([run.column("results", "cause"), run.column("findings", "cause")], [["unknown"]; 2]);
        assert!(!run.stdout.contains("f16-") && !run.stdout.contains("overflow"), "{}", run.stdout);
    }
}

#[test]
fn a_fault_that_it_does_cure_is_named_even_without_a_budget() {
    let Some(command) = unshrunk("zero-past-f16", EXPOSED) else { return };
    assert_eq!(Run::of(command).exits(1).column("findings", "cause"), ["f16-overflow"]);
}

#[test]
fn the_rounding_of_queries_is_named_with_its_experiment() {
    let Some(lib) = installed("b9222") else { return };
    let arguments = "run flash_attn/type_k=q8_0,type_v=q8_0,n=4,data=outliers --backend ggml:CPU --fail-on new";
    let run = Run::of(conform_on(&lib, arguments)).exits(0);
    assert_eq!(run.column("findings", "cause"), ["q8-rounding"]);
    assert!(run.list("findings")[0]["experiments"].to_string().contains("8-bit step"), "{}", run.stdout);
}
