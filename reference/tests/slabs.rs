//! A slab of a case has the right values that its tokens have in the whole case.

use conform_ops::{Case, Op, Suite, slabs::Sketch};
use conform_reference::Reference;

/// False if the case cannot be divided.
fn check(case: &Case) -> bool {
    let Some(sketch) = Sketch::of(case, 3).filter(|sketch| sketch.tokens() > 2) else { return false };
    let problem = case.generate(3);
    let (whole, layout) = (Reference::new(&problem).values().remove(0), problem.outputs[0].layout);
    let (round, tokens) = (problem.rounds() - 1, sketch.tokens() / 2..sketch.tokens().min(sketch.tokens() / 2 + 3));
    let first = |offset: usize| round * layout.elements() + offset / layout.strides[1] * layout.shape[0];
    let want: Vec<f64> = sketch
        .output_rows(tokens.clone())
        .flat_map(|row| &whole[first(row.start)..][..layout.shape[0]])
        .copied()
        .collect();

    let got = Reference::new(&sketch.in_round(round).slab(round, tokens)).values().remove(0);
    let scale = want.iter().fold(0.0f64, |largest, value| largest.max(value.abs()));
    assert_eq!(got.len(), want.len(), "{case}");
    assert!(
        got.iter().zip(&want).all(|(got, want)| got.to_bits() == want.to_bits() || (got - want).abs() <= 1e-12 * scale),
        "{case}"
    );
    true
}

#[test]
fn in_every_form_that_standard_has() {
    let is_small = |case: &Case| case.cost().work < 3e6 && case.cost().values < 1e5;
    let has_slabs =
        |op: &Op| Suite::Standard.cases(*op).iter().filter(|case| is_small(case) && check(case)).count() > 0;
    let divided: Vec<&str> = Op::all().filter(has_slabs).map(Op::name).collect();
    assert_eq!(divided.len(), 11, "{divided:?}");
}

#[test]
fn keys_that_a_slab_does_not_see_are_left_out() {
    let case: Case = "flash_attn/d=32,heads=2,n=40,kv=2048,seqs=2,window=100,alibi=4,sinks=yes".parse().unwrap();
    assert!(check(&case));
    let slab = Sketch::of(&case, 3).unwrap().in_round(0).slab(0, 10..20);
    assert_eq!(slab.input("k").unwrap().layout.shape[1], 100 + 9 + 3);
}

#[test]
fn one_slab_without_gaps_or_idle_states_has_the_values_of_the_whole_case() {
    for id in [
        "add/d=33,n=9,view_x=pad0,view_y=gap600000x0x0",
        "gdn/d=16,heads=3,n=3,view_v=gap600000x0x0",
        "ssm_scan/d=16,heads=4,n=2,seqs=3,slots=7,view=pad1",
    ] {
        let case: Case = id.parse().unwrap();
        let slab = Sketch::of(&case, 3).unwrap().in_round(0).slab(0, 0..1);
        assert_eq!(Reference::new(&slab).values(), Reference::new(&case.generate(3)).values(), "{id}");
    }
}
