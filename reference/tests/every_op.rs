//! What holds for every op: the right answer passes, and no check is one that cannot fail.

mod support;

use conform_ops::{Case, DType, Op, Output, Suite, Value};
use conform_reference::{Cause, Class, Judgement, Reference, Ruling};
use proptest::{prelude::*, sample::Index, test_runner::TestRunner};
use support::*;

/// The op's small cases in `standard` whose outputs are plain numbers.
fn small_cases(op: Op) -> Vec<Case> {
    let is_small = |case: &Case| case.cost().work < 4e6 && case.cost().values < 3e4;
    let is_plain = |case: &Case| !matches!(op, Op::SetRows | Op::Copy) || !case.types()[0].is_quantized();
    Suite::Standard.cases(op).into_iter().filter(is_small).filter(is_plain).collect()
}

fn rms(values: &[f64]) -> f64 {
    let numbers: Vec<f64> = values.iter().copied().filter(|value| !value.is_nan()).collect();
    (numbers.iter().map(|value| value * value).sum::<f64>() / numbers.len() as f64).sqrt()
}

#[test]
fn the_right_answer_passes_and_one_wrong_value_fails() {
    for op in Op::all() {
        let inputs = (prop::sample::select(small_cases(op)), any::<u64>(), any::<Index>());
        let property = |(case, seed, position): (Case, u64, Index)| {
            let problem = case.generate(seed);
            let reference = Reference::new(&problem);
            let mut values = reference.values();
            let judgement = reference.judge(&answer(&problem, &values));
            prop_assert_eq!((judgement.ruling, judgement.class), (Ruling::Pass, Some(Class::F32)), "{}", case);

            let poison = |bytes: &Vec<u8>| Output::POISON.to_le_bytes().into_iter().cycle().take(bytes.len()).collect();
            let untouched: Vec<Vec<u8>> = answer(&problem, &values).iter().map(poison).collect();
            prop_assert!(matches!(reference.judge(&untouched).ruling, Ruling::Fail(_)), "{}", case);

            let last = values.last_mut().unwrap();
            let written: Vec<usize> = (0..last.len()).filter(|&at| !last[at].is_nan()).collect();
            let largest = written.iter().map(|&at| last[at].abs()).fold(rms(last), f64::max);
            // 4-bit activations may be off by several times a value, so nothing smaller would do for every case.
            last[*position.get(&written)] += 4.0 * largest + 1e-3;
            let Judgement { ruling, class, .. } = reference.judge(&answer(&problem, &values));
            // An outlier may flush all of its 4-bit block, so there the error shows only in the class.
            let has_outliers = case.get("data").is_some_and(|data| data.to_string() == "outliers");
            if has_outliers && (ruling, class) == (Ruling::Pass, Some(Class::Fp4Activations)) {
                return Ok(());
            }
            // Where f16 would lose all of a result, any loss looks like that.
            let is_tiny = ["mag", "mag_w"].iter().any(|key| case.get(key).is_some_and(|mag| *mag < Value::Int(-8)));
            let is_lost = is_tiny && ruling == Ruling::Hazard(Cause::F16Underflow);
            prop_assert!(ruling == Ruling::Fail(Cause::Unknown) || is_lost, "{}: {:?}", case, ruling);
            Ok(())
        };
        TestRunner::new(seeded(40)).run(&inputs, property).unwrap();
    }
}

/// All of these are far under the 2.2% that one NMSE limit of 5e-4 lets through.
#[test]
fn a_small_gain_fails() {
    for op in Op::all() {
        let (keys, gain) = match op {
            Op::MoeFfn => (Some("type=f32,n=9,k=64,ff=32"), 0.01),
            Op::FlashAttn => (Some("data=exact"), 0.007),
            Op::Rope | Op::SetRows => (None, 0.004),
            _ => (None, 0.0002),
        };
        let problem =
            keys.map_or_else(|| Suite::Smoke.cases(op)[0].generate(0), |keys| problem(&format!("{op}/{keys}"), 0));
        let reference = Reference::new(&problem);
        let mut values = reference.values();
        values.last_mut().unwrap().iter_mut().for_each(|value| *value *= 1.0 + gain);
        let judgement = reference.judge(&answer(&problem, &values));
        assert!(matches!(judgement.ruling, Ruling::Fail(_)), "{}: {judgement:?}", problem.case);
    }
}

#[test]
fn logits_whose_own_rounding_is_huge_accuse_nobody() {
    let problem = problem("soft_max/heads=3,kv=77,mag=24,data=peaked", 0);
    let reference = Reference::new(&problem);
    assert_eq!(reference.judge(&answer(&problem, &reference.values())).ruling, Ruling::Pass);
}

#[test]
fn so_it_is_with_every_op_of_the_table_and_every_fused_group() {
    // `elementwise` is an older name for some of them, and is in no suite.
    for op in Op::every().filter(|op| !op.is_of_every_backend() && *op != Op::Elementwise) {
        let problem = Suite::Smoke.cases(op)[0].generate(0);
        let reference = Reference::checked(&problem).unwrap_or_else(|reason| panic!("{op}: {reason}"));
        let right = reference.values();
        assert_eq!(reference.judge(&answer(&problem, &right)).ruling, Ruling::Pass, "{}", problem.case);

        let size = |at: &usize| if right[0][*at].is_finite() { right[0][*at].abs() } else { -1.0 };
        let largest = (0..right[0].len()).max_by(|a, b| size(a).total_cmp(&size(b))).unwrap();
        let mut wrong = right.clone();
        match problem.outputs[0].layout.dtype {
            DType::I32 => wrong[0][largest] -= 1.0,
            // Products and caches in 8 bits may be off by a part of their largest value.
            _ => wrong[0][largest] *= if [Op::MulMatFused, Op::KvCache].contains(&op) { 2.0 } else { 1.05 },
        }
        assert!(matches!(reference.judge(&answer(&problem, &wrong)).ruling, Ruling::Fail(_)), "{}", problem.case);
    }
}

/// The two values of one row are the same in f32 and differ in f64, so their variance cancels.
#[test]
fn a_norm_may_give_anything_for_a_row_without_spread() {
    let problem = problem("norm_fused/norm=layer,then=mul_add,adds=1,d=2,n=10,eps=0,data=edges", 201);
    let reference = Reference::new(&problem);
    let mut values = reference.values();
    values[0][38..40].fill(f64::NAN);
    assert_eq!(reference.judge(&answer(&problem, &values)).ruling, Ruling::Pass);
    values[0].fill(f64::NAN);
    assert_ne!(reference.judge(&answer(&problem, &values)).ruling, Ruling::Pass);
}
