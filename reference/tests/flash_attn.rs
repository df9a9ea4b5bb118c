//! The judge of attention, against an emulated online softmax with each shortcut and with faults.

mod support;

use conform_ops::{Problem, flash_attn::Params};
use conform_reference::{Cause, Ruling};
use half::bf16;
use proptest::prelude::*;
use support::*;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Variant {
    F32,
    F16Sums,
    /// The same, with weights under the smallest normal f16 flushed.
    F16Flushed,
    Bf16Operands,
    Q8Query,
    DropsLastKey,
    HeadsInTurn,
    MaskOfFirstSequence,
    SinkTwice,
    NanWhenBlank,
}

fn kernel(problem: &Problem, variant: Variant) -> Vec<f32> {
    let Params { scale, softcap, .. } = Params::of(&problem.case);
    let ([_, n, heads, seqs], [d_v, kv, kv_heads, _]) =
        (problem.inputs[0].layout.shape, problem.inputs[2].layout.shape);
    let operand = |value: f32| match variant {
        Variant::F16Flushed if value.abs() < 6.1e-5 => 0.0,
        Variant::F16Sums | Variant::F16Flushed => to_f16(value),
        Variant::Bf16Operands => bf16::from_f32(value).to_f32(),
        _ => value,
    };
    let sum =
        |value: f32| if matches!(variant, Variant::F16Sums | Variant::F16Flushed) { to_f16(value) } else { value };
    let mut out = Vec::new();
    for round in 0..problem.rounds() {
        let [q, k, v, mask] = std::array::from_fn(|slot| rows(&problem.inputs[slot], round));
        for (seq, token, head) in (0..seqs * n * heads).map(|at| (at / heads / n, at / heads % n, at % heads)) {
            let mut q: Vec<f32> = q[(seq * heads + head) * n + token].iter().map(|&value| operand(value)).collect();
            for block in q.chunks_mut(32).filter(|_| variant == Variant::Q8Query) {
                let step = block.iter().fold(1e-30, |largest, x| x.abs().max(largest)) / 127.0;
                block.iter_mut().for_each(|x| *x = (*x / step).round() * to_f16(step));
            }
            let kv_head = if variant == Variant::HeadsInTurn { head % kv_heads } else { head / (heads / kv_heads) };
            let mask = &mask[if variant == Variant::MaskOfFirstSequence { token } else { seq * n + token }];
            let (mut top, mut total, mut sums) = (f32::MIN, 0.0, vec![0.0; d_v]);
            for key in (0..kv - usize::from(variant == Variant::DropsLastKey)).filter(|&key| mask[key].is_finite()) {
                let row = (seq * kv_heads + kv_head) * kv + key;
                let dot = scale * q.iter().zip(&k[row]).map(|(q, &k)| q * operand(k)).sum::<f32>();
                let logit = mask[key] + if softcap > 0.0 { softcap * (dot / softcap).tanh() } else { dot };
                let (old, weight) = ((top - top.max(logit)).exp(), (logit - top.max(logit)).exp());
                sums.iter_mut().zip(&v[row]).for_each(|(s, &v)| *s = sum(sum(*s * old) + operand(weight) * operand(v)));
                (top, total) = (top.max(logit), total * old + weight);
            }
            if let Some(sinks) = problem.input("sinks").filter(|_| total > 0.0) {
                total += (rows(sinks, 0)[0][head] - top).exp() * if variant == Variant::SinkTwice { 2.0 } else { 1.0 };
            }
            out.extend(
                sums.iter().map(|s| if total > 0.0 || variant == Variant::NanWhenBlank { s / total } else { 0.0 }),
            );
        }
    }
    out
}

fn ruling(keys: &str, variant: Variant) -> Ruling {
    let problem = problem(&format!("flash_attn/{keys}"), 0);
    judge(&problem, &kernel(&problem, variant)).ruling
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn no_legitimate_kernel_is_accused(
        variant in prop::sample::select(&[Variant::F32, Variant::F16Sums, Variant::F16Flushed, Variant::Bf16Operands, Variant::Q8Query][..]),
        types in prop::sample::select(&["type_k=q8_0,type_v=q4_1", "type_k=q4_0,type_v=f32", "type_k=f16,type_v=bf16"][..]),
        (n, kv) in (1..6usize, prop::sample::select(&[1, 2, 33, 256, 2000][..])),
        option in prop::sample::select(&["mask=causal", "mask=random", "mask=blank", "window=3", "sinks=yes", "softcap=2"][..]),
        data in prop::sample::select(&["normal", "exact", "peaked", "outliers"][..]),
        seed: u64,
    ) {
        let types = if variant == Variant::Q8Query { "type_k=q5_0" } else { types };
        let problem = problem(&format!("flash_attn/{types},d=64,heads=4,kv_heads=2,n={n},kv={kv},{option},data={data}"), seed);
        let judgement = judge(&problem, &kernel(&problem, variant));
        // An outlier does cost an 8-bit query its other channels, but that is no `fail`.
        let may_lose = variant == Variant::Q8Query && data == "outliers" && matches!(judgement.ruling, Ruling::Hazard(_));
        prop_assert!(judgement.ruling == Ruling::Pass || may_lose, "{}: {:?}", problem.case, judgement);
    }
}

#[test]
fn faults_fail() {
    for (keys, variant) in [
        ("d=64,heads=2,kv=8193,data=exact", Variant::DropsLastKey),
        ("d=64,heads=6,kv_heads=2", Variant::HeadsInTurn),
        ("d=64,seqs=2,data=exact", Variant::MaskOfFirstSequence),
        ("d=64,sinks=yes", Variant::SinkTwice),
    ] {
        assert_eq!(ruling(keys, Variant::F16Sums), Ruling::Pass, "{keys}");
        assert_eq!(ruling(keys, variant), Ruling::Fail(Cause::Unknown), "{keys}");
    }
}

#[test]
fn nan_for_a_fully_masked_query_is_named_and_hides_no_other_fault() {
    let problem = problem("flash_attn/d=64,n=2,mask=blank", 0);
    assert_eq!(judge(&problem, &kernel(&problem, Variant::F16Sums)).ruling, Ruling::Pass);
    let mut values = kernel(&problem, Variant::NanWhenBlank);
    assert_eq!(judge(&problem, &values).ruling, Ruling::Fail(Cause::MaskedQuery));
    *values.last_mut().unwrap() = f32::NAN;
    assert_eq!(judge(&problem, &values).ruling, Ruling::Fail(Cause::Unknown));
}

#[test]
fn only_in_the_shape_of_latent_attention_may_values_be_read_from_the_keys() {
    for (size, expected) in [("d=576,d_v=512", Ruling::Pass), ("d=192,d_v=128", Ruling::Fail(Cause::Unknown))] {
        let [own, latent] = ["own", "keys"].map(|v| problem(&format!("flash_attn/{size},heads=2,kv=33,v={v}"), 0));
        assert_eq!(judge(&own, &kernel(&own, Variant::F16Sums)).ruling, Ruling::Pass);
        let from_keys = kernel(&latent, Variant::F16Sums);
        assert_eq!(judge(&own, &from_keys).ruling, expected, "{size}");
        let scaled: Vec<f32> = from_keys.iter().map(|value| 1.05 * value).collect();
        assert_eq!(judge(&own, &scaled).ruling, Ruling::Fail(Cause::Unknown), "{size}");
    }
}

#[test]
fn a_loss_has_the_name_of_the_shortcut_that_made_it() {
    assert_eq!(
        ruling("type_k=q8_0,type_v=q8_0,n=4,data=outliers", Variant::Q8Query),
        Ruling::Hazard(Cause::Q8Rounding)
    );
    // All that the sink leaves of some queries is under the range of f32.
    let drowned = "type_k=f32,type_v=f32,d=256,heads=8,kv=1,seqs=8,mask=causal,sinks=yes,scale_d=1,data=peaked";
    assert_eq!(ruling(drowned, Variant::F32), Ruling::Pass);
}

#[test]
fn a_clamp_is_named_only_by_its_marks() {
    let problem = problem("flash_attn/d=64,kv=512,mag=10,data=flat", 0);
    let ruling =
        |change: fn(f32) -> f32| judge(&problem, &right(&problem).into_iter().map(change).collect::<Vec<_>>()).ruling;
    assert_eq!(ruling(|value| value.min(65504.0 / 512.0)), Ruling::Hazard(Cause::F16Clamp));
    assert_eq!(ruling(|value| value / 2.0), Ruling::Hazard(Cause::Unknown));
}

#[test]
fn flat_attention_loses_f16_sums() {
    for (keys, cause) in
        [("d=64,heads=1,kv=8192,data=flat", Cause::F16Stall), ("d=64,kv=512,mag=10,data=flat", Cause::F16Overflow)]
    {
        assert_eq!(ruling(keys, Variant::F32), Ruling::Pass, "{keys}");
        assert_eq!(ruling(keys, Variant::F16Sums), Ruling::Hazard(cause), "{keys}");
    }
}

#[test]
fn one_wrong_head_is_recognised() {
    let problem = problem("flash_attn/d=64,heads=6,n=3", 0);
    let swapped = |(at, value): (usize, f32)| if at / 64 % 6 == 4 { -value } else { value };
    let values: Vec<f32> = kernel(&problem, Variant::F32).into_iter().enumerate().map(swapped).collect();
    assert_eq!(judge(&problem, &values).pattern, Some(conform_reference::Pattern::OneHead(4)));
}

#[test]
fn an_overflow_that_is_held_at_the_largest_f32_is_still_one() {
    let ruling = |id: &str| {
        let problem = problem(id, 0);
        judge(&problem, &vec![f32::MAX; problem.outputs[0].layout.elements()]).ruling
    };
    assert_eq!(ruling("flash_attn/d=64,kv=512,mag=10,data=flat"), Ruling::Hazard(Cause::F16Overflow));
    assert_eq!(ruling("flash_attn/d=64,kv=512,data=flat"), Ruling::Fail(Cause::Unknown));
}

#[test]
fn noisy_logits_hide_no_fault() {
    for magnitude in 5..=7 {
        let keys = format!("type_k=q8_0,d=64,heads=8,kv_heads=2,n=256,kv=512,data=normal,mag_k={magnitude}");
        assert_eq!(ruling(&keys, Variant::Q8Query), Ruling::Hazard(Cause::Q8Rounding), "{keys}");
        assert_eq!(ruling(&keys, Variant::HeadsInTurn), Ruling::Fail(Cause::Unknown), "{keys}");
    }
}
