//! Runs in which more than one thing is wrong.

use serde_json::json;

use super::{Answer, Diagnose, faults::planted, model};

fn both([first, second]: [&str; 2], devices: usize) -> Option<Answer> {
    let mut diagnose = Diagnose::completion("", &model("dense-f16")?)?.on_device(devices, first)?;
    diagnose.command.env("SECOND_FAULT", second);
    Some(diagnose.run())
}

#[test]
fn a_bug_that_shows_on_each_card_or_in_each_type_is_proved_and_cured_as_one() {
    let Some((cards, types)) = planted("attention", "dense-f16", 2).zip(planted("from-batch", "dense-q4_k_m", 1))
    else {
        return;
    };
    let joint = "with this kernel and the others below corrected, the garbage goes";
    cards.is("kernel", json!({"target": "ggml:TEST0"})).says(joint).says("on TEST1 is wrong").cured_by("-fa off");
    types.is("kernel", json!({"node": "ffn_out-0"})).says(joint).cured_by("-ub 5").says("=CPU' (tried: cured)");
}

#[test]
fn so_are_a_crash_and_a_wrong_group_on_each_card() {
    let on_two = |fault| planted(fault, "dense-f16", 2);
    let Some((crash, group)) = on_two("attention-abort").zip(on_two("fused-norm")) else { return };
    crash.is("kernel", json!({"ops": ["flash_attn"], "cause": "abort"})).says("on TEST1 crashes").cured_by("-ub 5");
    group.is("fusion", json!({"ops": ["rms_norm", "mul"]})).cured_by("GGML_TESTDEV_DISABLE_FUSION=1");
}

#[test]
fn a_gross_fault_that_does_no_harm_is_passed_over() {
    let Some(answer) = both(["undone", "from-position"], 1) else { return };
    let answer = answer.is("kernel", json!({"ops": ["rope"], "repaired": true})).starts_at("position", 14);
    answer.says("l_out-3").says("sound with that left in");
}

#[test]
fn a_slight_fault_that_shows_first_hides_no_later_one() {
    let later = [("late-input", "transfer", "embd"), ("stray-cache", "memory", "cache_v_l1")];
    for (fault, kind, tensor) in later {
        let Some(answer) = both(["gain", fault], 1) else { return };
        answer.is(kind, json!({"tensor": tensor, "repaired": true})).says("blk.2.ffn_up.weight");
    }
}

#[test]
fn nor_is_it_confirmed_by_stops_that_cure_something_else() {
    for (fault, devices, kind) in [("fused-norm", 1, "fusion"), ("stale-graph", 1, "timing"), ("race", 2, "timing")] {
        let Some(answer) = both(["gain", fault], devices) else { return };
        answer.is(kind, json!({"repaired": true})).says("blk.2.ffn_up.weight").says("sound with that left in");
    }
}

#[test]
fn nor_does_it_hide_a_flag_that_contradicts_the_model() {
    let slight = || Diagnose::completion("", &model("dense-f16")?)?.on_device(1, "gain");
    let Some(diagnose) = slight() else { return };
    diagnose.args("--rope-freq-base 3").run().is("kernel", json!({})).says("--rope-freq-base 3 contradicts the model");
}

#[test]
fn a_wrong_kernel_hides_no_crash() {
    let Some(answer) = both(["from-batch", "attention-abort"], 1) else { return };
    answer
        .is("kernel", json!({"ops": ["flash_attn"], "cause": "abort", "repaired": true}))
        .says("mul_mat on TEST0 is wrong");
}
