use std::collections::BTreeSet;

use super::*;

/// A bug's smallest case, which the hunter is told, and whether a case has it.
type Planted = (&'static str, fn(&Case) -> bool);

/// The cases of so many trials, on a target that gets wrong what has the bug.
fn hunt(ops: &[Op], seed: u64, trials: usize, bug: Option<Planted>) -> Vec<Case> {
    let mut hunter = Hunter::new(Scope { ops, types: &[], foreign: &[], is_ggml: true }, seed, |_, _| false);
    let mut cases = Vec::new();
    for _ in 0..trials {
        let Trial::Cases(batch) = hunter.next() else { continue };
        for drawn in batch {
            let bug = bug.filter(|(_, is_in)| is_in(&drawn.case));
            let result = CaseResult::new("ggml:CPU", "", if bug.is_some() { Verdict::Fail } else { Verdict::Pass });
            hunter.learn(&drawn, &result);
            bug.into_iter().for_each(|(smallest, _)| _ = hunter.learn_bug(&smallest.parse().unwrap(), &result));
            cases.push(drawn.case);
        }
    }
    cases
}

#[test]
fn a_seed_gives_its_own_sequence_of_ids_that_can_be_read_again() {
    let cases = hunt(&[], 1, 40, None);
    assert_eq!(cases, hunt(&[], 1, 40, None));
    assert_ne!(cases, hunt(&[], 2, 40, None));
    assert!(cases.iter().all(|case| case.to_string().parse().as_ref() == Ok(case)));
    assert_eq!(cases.iter().map(Case::op).collect::<BTreeSet<_>>().len(), Op::every().count() - 1);
}

#[test]
fn every_option_meets_every_other() {
    let cases = hunt(&[Op::RmsNorm], 0, 120, None);
    let names = |case: &Case| case.options().map(Key::name).collect::<Vec<_>>();
    let options: Vec<Vec<&str>> = cases.iter().map(names).collect();
    let keys: Vec<&str> = Op::RmsNorm.keys().iter().filter(|key| !key.is_always_printed()).map(Key::name).collect();
    // An operand that only a fused form has cannot meet what rules that form out.
    for (first, second) in keys.iter().flat_map(|first| keys.iter().map(move |second| (first, second))) {
        let is_possible = ![first, second].contains(&&"inplace")
            || ![first, second].iter().any(|key| key.contains('_') || **key == "fuse");
        let have_met = options.iter().any(|own| own.contains(first) && own.contains(second));
        assert!(have_met || !is_possible, "{first} and {second}");
    }
}

#[test]
fn a_real_parameter_gets_every_order_of_magnitude() {
    let cases = hunt(&[Op::L2Norm], 0, 60, None);
    let order = |case: &Case| case.get("eps").unwrap().to_string().parse::<f64>().unwrap().log10().floor() as i32;
    let orders: BTreeSet<i32> = cases.iter().map(order).collect();
    assert!((-12..=3).all(|order| orders.contains(&order)), "{orders:?}");
}

#[test]
fn a_bug_that_has_been_found_is_seldom_met_again() {
    let is_in: fn(&Case) -> bool = |case| case.get("n") >= Some(&Value::Int(9));
    let share = |cases: Vec<Case>| cases.iter().filter(|case| is_in(case)).count() as f64 / cases.len() as f64;
    assert!(share(hunt(&[Op::MulMat], 0, 100, None)) > 0.2);
    assert!(share(hunt(&[Op::MulMat], 0, 100, Some(("mul_mat/n=9", is_in)))) < 0.03);
}

#[test]
fn a_kernel_that_was_slow_to_compile_gets_the_next_cases() {
    let mut hunter = Hunter::new(Scope { ops: &[], types: &[], foreign: &[], is_ggml: true }, 0, |_, _| false);
    let slow: Case = "mul_mat/type=q5_K,n=3".parse().unwrap();
    hunter.stay_with(&slow, Duration::from_secs(1));
    let Trial::Cases(batch) = hunter.next() else { panic!("a race") };
    let kernel = |case: &Case| (case.op(), case.types(), case.get("n").cloned());
    assert!(batch.iter().all(|drawn| kernel(&drawn.case) == kernel(&slow)));
    assert!(batch.iter().map(|drawn| drawn.case.to_string()).collect::<BTreeSet<_>>().len() > BATCH / 2);
}
