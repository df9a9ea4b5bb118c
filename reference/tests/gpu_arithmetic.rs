//! What healthy GPU kernels do and CPUs do not. Each passes or has its name, and the fault nearest to it still fails.

mod support;

use conform_ops::{Input, Problem, soft_max};
use conform_reference::{Cause, Class, Reference, Ruling};
use half::{bf16, f16};
use proptest::prelude::*;
use support::*;

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| f64::from(*a) * f64::from(*b)).sum::<f64>() as f32
}

/// A q4_0 product on 8-bit activations. Offsets meet the sums of unquantized activations this many times.
fn with_unquantized_sums(problem: &Problem, times: f32) -> Vec<f32> {
    let (w, x) = (&problem.inputs[0], &rows(&problem.inputs[1], 0)[0]);
    let output = |(row, weights): (usize, &Vec<f32>)| {
        let blocks = w.bytes(0)[w.layout.row(row)].chunks(18).zip(weights.chunks(32)).zip(x.chunks(32));
        let terms = blocks.map(|((bytes, weights), x)| {
            let step = x.iter().fold(0.0, |largest, x| x.abs().max(largest)) / 127.0;
            let rounded: Vec<f32> = x.iter().map(|x| (x / step).round() * step).collect();
            let offset = 8.0 * f16::from_le_bytes([bytes[0], bytes[1]]).to_f32();
            dot(weights, &rounded) + times * offset * (rounded.iter().sum::<f32>() - x.iter().sum::<f32>())
        });
        terms.sum()
    };
    rows(w, 0).iter().enumerate().map(output).collect()
}

#[test]
fn offsets_may_meet_unquantized_sums_however_much_that_changes() {
    let mut problem = problem("mul_mat/type=q4_0,m=256,k=256", 0);
    // Beside each outlier the rest of a block rounds to zero.
    let x: Vec<f32> = (0..256).map(|at| if at % 32 == 5 { 127.0 } else { 0.45 }).collect();
    problem.inputs[1] = Input::new("x", problem.inputs[1].layout, vec![bytes(&x)]);
    let judgement = judge(&problem, &with_unquantized_sums(&problem, 1.0));
    assert!(judgement.ruling == Ruling::Pass && judgement.nmse.sqrt() > 0.1, "{judgement:?}");
    assert_ne!(judge(&problem, &with_unquantized_sums(&problem, 2.0)).ruling, Ruling::Pass);
}

#[test]
fn a_product_may_come_in_bf16_before_its_bias() {
    let problem = problem("mul_mat/type=bf16,m=16,n=4,k=256,fuse=bias,data=exact", 0);
    let bias = &rows(&problem.inputs[2], 0)[0];
    let ruling = |round: fn(f32) -> f32| {
        let values = right(&problem).into_iter().zip(bias.iter().cycle()).map(|(y, bias)| round(y - bias) + bias);
        judge(&problem, &values.collect::<Vec<_>>()).ruling
    };
    assert_eq!(ruling(|y| bf16::from_f32(y).to_f32()), Ruling::Pass);
    assert!(matches!(ruling(|y| y * 1.003), Ruling::Fail(_)));
}

#[test]
fn a_block_sum_is_blamed_only_if_nothing_else_can_overflow() {
    for (weights, cause) in [(0, Cause::F16Overflow), (-6, Cause::BlockSumOverflow)] {
        let problem = problem(&format!("mul_mat/type=q4_K,m=16,n=9,k=1536,mag=12,mag_w={weights},data=positive"), 0);
        assert_eq!(judge(&problem, &[f32::INFINITY; 144]).ruling, Ruling::Hazard(cause));
    }
}

#[test]
fn a_recorded_router_may_have_an_f16_accumulator_unless_it_asks_for_f32() {
    for (prec, is_recorded, passes) in [("default", true, true), ("f32", true, false), ("default", false, false)] {
        let mut problem = problem(&format!("mul_mat/type=f32,m=64,n=9,k=2048,prec={prec}"), 0);
        let [w, x] = [0, 1].map(|slot| rows(&problem.inputs[slot], 0));
        let sum = |w: &[f32], x: &[f32]| w.iter().zip(x).fold(0.0, |sum, (w, x)| to_f16(sum + w * x));
        let values: Vec<f32> = x.iter().flat_map(|x| w.iter().map(move |w| sum(w, x))).collect();
        if is_recorded {
            problem.case = problem.case.recorded([]);
        }
        assert_eq!(judge(&problem, &values).ruling == Ruling::Pass, passes, "{prec} {is_recorded}");
    }
}

/// A masked softmax whose exponents are held at `least`.
fn soft_max(problem: &Problem, least: f32, exp: fn(f32) -> f32) -> Vec<f32> {
    let scale = soft_max::Params::of(&problem.case).scale;
    let [x, mask] = [0, 1].map(|slot| rows(&problem.inputs[slot], 0));
    let row = |(x, mask): (&Vec<f32>, &Vec<f32>)| {
        let logits: Vec<f32> = x.iter().zip(mask).map(|(x, mask)| scale * x + mask).collect();
        let top = logits.iter().copied().fold(f32::MIN, f32::max);
        let weights: Vec<f32> = logits.iter().map(|logit| exp((logit - top).max(least))).collect();
        let sum: f32 = weights.iter().sum();
        weights.into_iter().map(move |weight| weight / sum)
    };
    x.iter().zip(mask.iter().cycle()).flat_map(row).collect()
}

#[test]
fn a_softmax_may_hold_its_exponents_at_minus_80_and_have_a_native_exp() {
    for data in ["normal", "peaked"] {
        let problem = problem(&format!("soft_max/heads=2,n=9,kv=64,mask=causal,data={data}"), 0);
        let held = judge(&problem, &soft_max(&problem, -80.0, f32::exp));
        assert_eq!((held.ruling, held.class), (Ruling::Pass, Some(Class::F32)));
        assert_eq!(judge(&problem, &soft_max(&problem, -80.0, native_exp)).ruling, Ruling::Pass);
        assert_eq!(judge(&problem, &soft_max(&problem, -70.0, f32::exp)).ruling, Ruling::Fail(Cause::Unknown));
    }
    let problem = problem("soft_max/heads=2,n=9,kv=64,mask=causal", 0);
    assert!(matches!(
        judge(&problem, &soft_max(&problem, -80.0, |x| half::bf16::from_f32(x.exp()).to_f32())).ruling,
        Ruling::Fail(_)
    ));
}

#[test]
fn swiglu_in_f16_passes_until_its_exp_overflows() {
    let ruling = |data: &str, gain: f32| {
        let problem = problem(&format!("glu/type=f16,d=8192,data={data}"), 0);
        let [gate, up] = [0, 1].map(|slot| rows(&problem.inputs[slot], 0).concat());
        let silu = |x: f32| to_f16(x / to_f16(1.0 + to_f16((-x).exp())));
        let values = gate.iter().zip(up).map(|(gate, up)| f64::from(gain * silu(*gate) * up)).collect();
        Reference::new(&problem).judge(&answer(&problem, &[values])).ruling
    };
    assert_eq!(ruling("normal", 1.0), Ruling::Pass);
    assert_eq!(ruling("spread", 1.0), Ruling::Hazard(Cause::F16Overflow));
    assert_eq!(ruling("spread", 1.01), Ruling::Fail(Cause::Unknown));
}

#[test]
fn a_gelu_may_overflow_only_where_its_gate_is_beyond_f16() {
    let ruling = |kind: &str, largest_key: f32| {
        let problem = problem(&format!("glu/kind={kind},d=512,mag_gate=14"), 0);
        let gates = rows(&problem.inputs[0], 0).concat();
        let look_up = |(gate, right): (f32, f32)| if gate.abs() > largest_key { f32::NAN } else { right };
        judge(&problem, &gates.into_iter().zip(right(&problem)).map(look_up).collect::<Vec<_>>()).ruling
    };
    assert_eq!(ruling("geglu_quick", 65504.0), Ruling::Hazard(Cause::F16Overflow));
    assert_eq!(ruling("geglu_quick", 50000.0), Ruling::Fail(Cause::Unknown));
    assert_eq!(ruling("swiglu", 65504.0), Ruling::Fail(Cause::Unknown));
}

#[test]
fn attention_may_overflow_only_if_a_query_or_a_logit_can() {
    let ruling = |magnitudes: &str| {
        let problem = problem(&format!("flash_attn/d=64,heads=1,kv=64,{magnitudes}"), 0);
        judge(&problem, &[f32::NAN; 64]).ruling
    };
    assert_eq!(ruling("mag_q=20,mag_k=-8"), Ruling::Hazard(Cause::F16Overflow));
    assert_eq!(ruling("mag_q=6,mag_k=8"), Ruling::Hazard(Cause::F16Overflow));
    assert_eq!(ruling("mag_q=6"), Ruling::Fail(Cause::Unknown));
}

#[test]
fn an_f16_sum_may_swell_and_shrink_on_a_model_s_own_values() {
    let mut problem = problem("flash_attn/type_k=f16,type_v=f16,d=64,heads=1,n=1,kv=2048,mask=none", 0);
    let value = |at: usize| f16::from_f32((1.0 + (at % 64) as f32 / 50.0) * if at / 64 < 1024 { 0.61 } else { -0.57 });
    let values: Vec<f16> = (0..64 * 2048).map(value).collect();
    problem.inputs[0] = Input::new("q", problem.inputs[0].layout, vec![bytes(&[0.0; 64])]);
    problem.inputs[2] =
        Input::new("v", problem.inputs[2].layout, vec![values.iter().flat_map(|v| v.to_le_bytes()).collect()]);
    problem.case = problem.case.recorded([]);
    let sum = |channel: usize| {
        values[channel..].iter().step_by(64).fold(f16::ZERO, |sum, value| sum + *value).to_f32() / 2048.0
    };
    let in_f16: Vec<f32> = (0..64).map(sum).collect();
    assert_eq!(judge(&problem, &in_f16).ruling, Ruling::Hazard(Cause::F16Stall));
    assert_eq!(
        judge(&problem, &in_f16.iter().map(|value| value + 0.2).collect::<Vec<_>>()).ruling,
        Ruling::Fail(Cause::Unknown)
    );
}

#[test]
fn a_norm_of_zeros_without_an_epsilon_may_be_anything() {
    for op in ["rms_norm", "l2_norm"] {
        let problem = problem(&format!("{op}/d=64,n=8,eps=0,data=spread"), 0);
        for value in [f32::NAN, 0.0] {
            let mut values = right(&problem);
            values[7 * 64..].fill(value);
            assert_eq!(judge(&problem, &values).ruling, Ruling::Pass, "{op}");
            values[0] *= 1.001;
            assert_eq!(judge(&problem, &values).worst.index, [0; 4], "{op}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn the_worst_value_of_a_finding_is_outside_its_allowance(
        id in prop::sample::select(&[
            "mul_mat/type=q4_K,m=64,n=32,k=512", "mul_mat/type=f16,m=16,k=16384,data=positive", "flash_attn/d=64,n=9",
            "gdn/d=16,n=9,gate=channel",
        ][..]),
        (gain, jitter) in (0..12, 0..12),
    ) {
        let problem = problem(id, 0);
        let wrong = |(at, value): (usize, f32)| {
            let sign = if at.count_ones() % 2 == 0 { 1.0 } else { -1.0 };
            value * (1.0 - 0.5f32.powi(gain + 1)) + sign * 0.5f32.powi(jitter)
        };
        let judgement = judge(&problem, &right(&problem).into_iter().enumerate().map(wrong).collect::<Vec<_>>());
        let worst = &judgement.worst;
        prop_assert_eq!((worst.got - worst.want).abs() > worst.allowed, judgement.ruling != Ruling::Pass, "{:?}", judgement);
    }
}
