//! Identities that each op's definition implies, and the choices that the judge must and must not accept.

mod support;

use approx::assert_relative_eq;
use conform_ops::{Input, Layout, Problem};
use conform_reference::{Reference, Ruling};
use half::f16;
use proptest::prelude::*;
use support::*;

fn values(problem: &Problem) -> Vec<f64> {
    Reference::new(problem).values().pop().unwrap()
}

fn norm(values: &[f64]) -> f64 {
    values.iter().map(|value| value * value).sum::<f64>().sqrt()
}

fn input(problem: &Problem, slot: usize) -> Vec<f64> {
    rows(&problem.inputs[slot], 0).concat().into_iter().map(f64::from).collect()
}

/// The problem with each input's bytes taken from `bytes`, which gets the slot and the layout.
fn refilled(mut problem: Problem, bytes: impl Fn(usize, &Layout) -> Vec<u8>) -> Problem {
    for (slot, input) in problem.inputs.iter_mut().enumerate() {
        *input = Input::new(&input.name, input.layout, vec![bytes(slot, &input.layout)]);
    }
    problem
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn norms_give_unit_rows(d in 2..300usize, seed: u64) {
        for (op, length) in [("rms_norm", (d as f64).sqrt()), ("l2_norm", 1.0)] {
            for row in values(&problem(&format!("{op}/d={d},n=3,mag=8,data=outliers"), seed)).chunks(d) {
                assert_relative_eq!(norm(row), length, max_relative = 1e-9);
            }
        }
    }

    #[test]
    fn soft_max_sums_to_one_unless_a_sink_takes_a_share(kv in 1..300usize, seed: u64) {
        let sums = |options: &str| {
            let rows = values(&problem(&format!("soft_max/heads=3,n=2,kv={kv},mask=random,alibi=8,{options}"), seed));
            rows.chunks(kv).map(|row| row.iter().sum()).collect::<Vec<f64>>()
        };
        assert_relative_eq!(sums("sinks=no")[..], [1.0; 6][..], max_relative = 1e-12);
        prop_assert!(sums("sinks=yes").iter().all(|sum| *sum < 1.0));
    }

    #[test]
    fn rope_keeps_lengths(mode in prop::sample::select(&["normal", "neox", "mrope", "imrope"][..]), pos in 0..300_000, seed: u64) {
        let problem = problem(&format!("rope/d=24,dims=16,heads=2,n=3,mode={mode},pos={pos},factors=yes"), seed);
        for (turned, x) in values(&problem).chunks(24).zip(input(&problem, 0).chunks(24)) {
            assert_relative_eq!(norm(turned), norm(x), max_relative = 1e-12);
            prop_assert_eq!(&turned[16..], &x[16..]);
        }
    }

    #[test]
    fn every_gate_tends_to_relu(kind in prop::sample::select(&["swiglu", "geglu", "geglu_erf", "geglu_quick"][..]), seed: u64) {
        let [gated, relu] = [kind, "reglu"].map(|kind| problem(&format!("glu/kind={kind},d=256,data=spread"), seed));
        let pairs = values(&gated).into_iter().zip(values(&relu)).zip(input(&relu, 0));
        pairs.filter(|(_, gate)| gate.abs() > 30.0).for_each(|((a, b), _)| assert_relative_eq!(a, b, epsilon = 1e-8));
    }

    #[test]
    fn a_convolution_with_only_its_last_tap_passes_the_tokens_on(n in 1..20usize, seed: u64) {
        let problem = problem(&format!("ssm_conv/d=1,width=4,n={n}"), seed);
        let last_tap = tampered(&problem, 1, |kernel| kernel.copy_from_slice(&bytes(&[0.0, 0.0, 0.0, 1.0])));
        prop_assert_eq!(&values(&last_tap)[..], &input(&problem, 0)[3..]);
    }

    #[test]
    fn a_scan_in_two_parts_equals_the_whole(n in 2..40usize, cut: prop::sample::Index, seed: u64) {
        let cut = 1 + cut.index(n - 1);
        // The slots that run over tokens, and that of the state. Each token has 8 outputs.
        for (id, by_token, state) in [("gdn/d=4,heads=2", [0, 1, 2, 3, 4], 5), ("ssm_scan/d=5,channels=4,heads=2", [1, 2, 4, 5, 5], 0)] {
            let whole = problem(&format!("{id},n={n},snapshots={}", n - cut + 1), seed);
            let all = values(&whole);
            let snapshots: Vec<&[f64]> = all[8 * n..].chunks((all.len() - 8 * n) / (n - cut + 1)).collect();
            let rest = refilled(problem(&format!("{id},n={}", n - cut), seed), |slot, layout| match whole.inputs[slot].bytes(0) {
                _ if slot == state => bytes(&snapshots[n - cut].iter().map(|&value| value as f32).collect::<Vec<_>>()),
                all if by_token.contains(&slot) => all[all.len() - layout.bytes()..].to_vec(),
                all => all.to_vec(),
            });
            assert_relative_eq!(values(&rest)[..], all[8 * cut..8 * n + snapshots[0].len()], epsilon = 1e-5);
        }
    }

    #[test]
    fn a_routed_product_is_the_product_with_its_expert(seed: u64) {
        let routed = problem("mul_mat_id/type=q4_0,m=3,n=4,k=32,experts=5,used=2", seed);
        let ids = input(&routed, 2);
        for (place, got) in values(&routed).chunks(3).enumerate() {
            let plain = refilled(problem("mul_mat/type=q4_0,m=3,k=32", 0), |slot, layout| {
                routed.inputs[slot].bytes(0).chunks(layout.bytes()).nth([ids[place] as usize, place / 2][slot]).unwrap().to_vec()
            });
            assert_relative_eq!(got, &values(&plain)[..], max_relative = 1e-12);
        }
    }

    #[test]
    fn a_layer_of_one_expert_is_a_gated_product(seed: u64) {
        let layer = problem("moe_ffn/k=4,ff=3,experts=6,used=1", seed);
        let logits = input(&layer, 4);
        let expert = (0..6).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap();
        let times = |slot: usize, x: &[f64]| -> Vec<f64> {
            let dot = |row: &[f64]| row.iter().zip(x).map(|(w, x)| w * x).sum();
            input(&layer, slot)[12 * expert..][..12].chunks(x.len()).map(dot).collect()
        };
        let [gate, up] = [0, 1].map(|slot| times(slot, &input(&layer, 3)));
        let hidden: Vec<f64> = gate.iter().zip(up).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect();
        assert_relative_eq!(values(&layer)[..4], times(2, &hidden)[..], epsilon = 1e-6);
    }

    #[test]
    fn rows_are_looked_up_and_copied_as_they_are(seed: u64) {
        let lookup = problem("get_rows/type=q5_0,m=7,n=4,k=32,view=pad0", seed);
        let table = rows(&lookup.inputs[0], 0);
        let found: Vec<f32> = input(&lookup, 1).into_iter().flat_map(|id| table[id as usize].clone()).collect();
        prop_assert_eq!(right(&lookup), found);
        let copy = problem("copy/n=2,k=5", seed);
        prop_assert_eq!(&values(&copy)[..10], &input(&copy, 0)[..]);
    }

    #[test]
    fn a_cache_may_round_but_not_truncate_or_touch_other_rows(seed: u64) {
        let problem = problem("set_rows/type=q8_0,d=64,n=3,kv=5", seed);
        let reference = Reference::new(&problem);
        let ruling = |round: fn(f64) -> f64, others: f64| {
            let block = |values: &[f64]| {
                let step = values.iter().map(|x| x.abs()).fold(0.0, f64::max) / 127.0;
                let scale = f16::from_f64(if values[0].is_nan() { others } else { step }).to_le_bytes();
                scale.into_iter().chain(values.iter().map(|x| round(x / step) as i8 as u8)).collect::<Vec<u8>>()
            };
            reference.judge(&[reference.values()[0].chunks(32).flat_map(block).collect::<Vec<u8>>()]).ruling
        };
        prop_assert_eq!(ruling(f64::round, f64::NAN), Ruling::Pass);
        prop_assert_ne!(ruling(f64::trunc, f64::NAN), Ruling::Pass);
        prop_assert_ne!(ruling(f64::round, 0.0), Ruling::Pass);
    }
}

#[test]
fn routing_takes_any_choice_among_ties_and_no_other() {
    let logits = [1.0, 3.0, 1.0, 0.0];
    let problem = refilled(problem("moe_route/experts=4,used=2,gating=sigmoid,norm=no", 0), |_, _| bytes(&logits));
    let sigmoid = |id: f64| 1.0 / (1.0 + f64::from(-logits[id as usize % 4]).exp());
    let passes = |ids: [f64; 2], weighed: [f64; 2]| {
        Reference::new(&problem).judge(&answer(&problem, &[ids.into(), weighed.map(sigmoid).into()])).ruling
            == Ruling::Pass
    };
    for ids in [[1.0, 0.0], [1.0, 2.0], [2.0, 1.0]] {
        assert!(passes(ids, ids), "{ids:?}");
    }
    for ids in [[1.0, 1.0], [1.0, 3.0], [0.0, 2.0], [1.0, 4.0], [1.0, -1.0]] {
        assert!(!passes(ids, ids), "{ids:?}");
    }
    assert!(!passes([1.0, 0.0], [0.0, 1.0]));
}
