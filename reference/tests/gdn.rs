//! The judge of the DeltaNet scan.

mod support;

use approx::assert_relative_eq;
use conform_ops::{Input, Problem, gdn::Params};
use conform_reference::{Reference, Ruling};
use half::f16;
use proptest::prelude::*;
use support::*;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Variant {
    Recurrent,
    /// Each `exp` is two ulps high, as a GPU's may be.
    RoughExp,
    /// Each `exp` is cut to 13 bits.
    NativeExp,
    /// Tokens of a chunk are solved together from the state at its start, with decays from running sums.
    Chunked,
    HeadsInBlocks,
    F16State,
    ForgetsEvery64,
    NoInitialState,
    TransposedFinalState,
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn kernel(problem: &Problem, variant: Variant) -> Vec<f32> {
    let params = Params::of(&problem.case);
    let Params { d, heads, kv_heads, n, seqs, gates, .. } = params;
    let [q, k, v, g, beta, initial] = std::array::from_fn(|slot| rows(&problem.inputs[slot], 0));
    let mut out = vec![0.0; params.state_start()];
    let exp = |x: f32| match variant {
        Variant::RoughExp => x.exp() * (1.0 + 2.0 * f32::EPSILON),
        Variant::NativeExp => native_exp(x),
        _ => x.exp(),
    };
    let chunk = if variant == Variant::Chunked { 64 } else { 1 };
    for (seq, head) in (0..seqs * heads).map(|at| (at / heads, at % heads)) {
        let own = |token: usize| (seq * n + token) * heads + head;
        let kv_head = if variant == Variant::HeadsInBlocks { head / (heads / kv_heads) } else { head % kv_heads };
        let shared = |token: usize| (seq * n + token) * kv_heads + kv_head;
        let mut state = initial[(seq * heads + head) * d..][..d].to_vec();
        for first in (0..n).step_by(chunk) {
            if (variant == Variant::NoInitialState && first == 0)
                || (variant == Variant::ForgetsEvery64 && first % 64 == 63)
            {
                state.iter_mut().for_each(|row| row.fill(0.0));
            }
            let (start, mut sums, mut deltas) = (state.clone(), vec![vec![0.0; d]], Vec::<Vec<f32>>::new());
            for (step, token) in (first..n.min(first + chunk)).enumerate() {
                sums.push((0..d).map(|i| sums[step][i] + g[own(token)][i % gates]).collect());
                let decayed =
                    |since: usize| (0..d).map(|i| exp(sums[step + 1][i] - sums[since][i])).collect::<Vec<_>>();
                let decays: Vec<Vec<f32>> = (0..=step).map(decayed).collect();
                let mut delta = vec![0.0; d];
                for (j, row) in state.iter_mut().enumerate() {
                    for (i, value) in row.iter_mut().enumerate() {
                        let earlier = (0..step).map(|s| deltas[s][j] * k[shared(first + s)][i] * decays[s + 1][i]);
                        *value = start[j][i] * decays[0][i] + earlier.sum::<f32>();
                    }
                    delta[j] = beta[own(token)][0] * (v[own(token)][j] - dot(row, &k[shared(token)]));
                    row.iter_mut().zip(&k[shared(token)]).for_each(|(value, k)| *value += delta[j] * k);
                    out[own(token) * d + j] = dot(row, &q[shared(token)]) / (d as f32).sqrt();
                }
                deltas.push(delta);
            }
            if variant == Variant::F16State {
                state.iter_mut().flatten().for_each(|value| *value = f16::from_f32(*value).to_f32());
            }
        }
        let transposed = variant == Variant::TransposedFinalState;
        out.extend((0..d * d).map(|at| if transposed { state[at % d][at / d] } else { state[at / d][at % d] }));
    }
    out
}

#[test]
fn a_token_worked_by_hand() {
    let mut problem = problem("gdn/d=2,heads=1,n=1", 0);
    let values: [&[f32]; 6] = [&[1., 2.], &[0., 1.], &[5., 10.], &[0.5f32.ln()], &[0.5], &[2., 4., 6., 8.]];
    for (input, values) in problem.inputs.iter_mut().zip(values) {
        *input = Input::new(&input.name, input.layout, vec![bytes(values)]);
    }
    // The state decays to [[1, 2], [3, 4]], and its second column moves half way to v.
    let expected = [8.0 / 2f64.sqrt(), 17.0 / 2f64.sqrt(), 1.0, 3.5, 3.0, 7.0];
    assert_relative_eq!(Reference::new(&problem).values()[0][..], expected[..], max_relative = 1e-7);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn no_f32_kernel_is_accused(
        d in prop::sample::select(&[1, 3, 16, 64][..]),
        n in prop::sample::select(&[1, 5, 70, 200][..]),
        gate in prop::sample::select(&["scalar", "channel"][..]),
        decay in prop::sample::select(&["mixed", "slow", "fast"][..]),
        data in prop::sample::select(&["exact", "normal", "outliers"][..]),
        variant in prop::sample::select(&[Variant::Recurrent, Variant::RoughExp, Variant::NativeExp, Variant::Chunked][..]),
        seed: u64,
    ) {
        let problem = problem(&format!("gdn/d={d},heads=3,kv_heads=1,n={n},gate={gate},decay={decay},data={data}"), seed);
        let judgement = judge(&problem, &kernel(&problem, variant));
        prop_assert_eq!(judgement.ruling, Ruling::Pass, "{}: {:?}", problem.case, judgement);
    }
}

#[test]
fn faults_fail_in_the_output_or_in_the_state() {
    let problem = problem("gdn/d=32,heads=6,kv_heads=2,n=65,seqs=2,decay=slow,view_v=window", 0);
    assert_eq!(judge(&problem, &kernel(&problem, Variant::Recurrent)).ruling, Ruling::Pass);
    for variant in [Variant::HeadsInBlocks, Variant::F16State, Variant::ForgetsEvery64, Variant::NoInitialState] {
        assert!(matches!(judge(&problem, &kernel(&problem, variant)).ruling, Ruling::Fail(_)), "{variant:?}");
    }
    let transposed = judge(&problem, &kernel(&problem, Variant::TransposedFinalState));
    assert!(matches!(transposed.ruling, Ruling::Fail(_)) && transposed.worst.tensor == "state");
}

#[test]
fn without_decay_a_gate_for_each_channel_has_the_limits_of_f32() {
    let problem = problem("gdn/d=32,heads=2,n=65,gate=channel,decay=none", 0);
    assert_eq!(judge(&problem, &kernel(&problem, Variant::NativeExp)).ruling, Ruling::Pass);
    assert!(matches!(judge(&problem, &kernel(&problem, Variant::F16State)).ruling, Ruling::Fail(_)));
}
