//! Case ids, suites and generated data.

use std::collections::{BTreeSet, HashSet};

use conform_ops::{Case, DType, Op, Problem, Suite, Value};
use proptest::{prelude::*, test_runner::RngSeed};

fn case(id: &str) -> Case {
    id.parse().unwrap_or_else(|error| panic!("{id}: {error}"))
}

fn error(id: &str) -> String {
    id.parse::<Case>().unwrap_err().to_string()
}

#[test]
fn ids_print_in_one_form() {
    let id = "mul_mat/type=q4_K,m=64,n=9,k=2048,data=outliers";
    for spelling in [
        id,
        "MUL_MAT/data=Outliers,K=2048,n=9,type=Q4_k",
        " GGML_OP_MUL_MAT/ type=q4_K, n=9, k=2048,batch=1,data=outliers,\r",
    ] {
        assert_eq!(case(spelling).to_string(), id);
    }
    assert_eq!(case("GATED_DELTA_NET").to_string(), "gdn/d=128,heads=4,n=1,data=normal");
}

#[test]
fn mistakes_name_the_nearest_right_word_or_the_rule() {
    for (id, expected) in [
        ("mulmat/n=1", "did you mean `mul_mat`?"),
        ("mul_mat/type=q4k", "did you mean `q4_K`?"),
        ("mul_mat/type=Q4_K_M", "did you mean `q4_K`?"),
        ("mul_mat/tpye=q4_K", "did you mean `type`?"),
        ("mul_mat/data=outlier", "did you mean `outliers`?"),
        ("mul_mat/type=q4_K,k=100", "k must be a multiple of the block size of q4_K (256), and 100 is not"),
        ("gdn/heads=5,kv_heads=2", "heads must be a multiple of kv_heads (2), and 5 is not"),
        ("mul_mat/m=0", "`m` must be a whole number from 1"),
        ("mul_mat/m=99999999999999999999", "`m` must be a whole number from 1"),
        ("mul_mat/m=2000000000,n=2000000000", "the limit is 1 TiB"),
        ("mul_mat/type_x=q8_0", "`type_x` must be one of f32, f16"),
        ("mul_mat/n=1,n=2", "`n` is given twice"),
        ("mul_mat/n", "expected key=value"),
    ] {
        assert!(error(id).contains(expected), "{id}: {}", error(id));
    }
    assert!(!error("zzzzzz").contains("did you mean"));
}

#[test]
fn suites_nest_and_their_ids_are_shell_safe_and_read_back() {
    for op in Op::all() {
        let standard: HashSet<Case> = Suite::Standard.cases(op).into_iter().collect();
        let smoke = Suite::Smoke.cases(op);
        assert!(!smoke.is_empty() && smoke.iter().all(|case| standard.contains(case)), "{op}");
        let large: HashSet<Case> = Suite::Large.cases(op).into_iter().collect();
        assert!(large.len() > standard.len() && large.is_superset(&standard), "{op}");
        for listed in large {
            let id = listed.to_string();
            assert!(id.chars().all(|c| c.is_ascii_alphanumeric() || "_/=,.-".contains(c)), "{id}");
            assert_eq!(case(&id), listed);
        }
    }
}

#[test]
fn smoke_has_every_weight_type() {
    let types: BTreeSet<DType> = Suite::Smoke.cases(Op::MulMat).iter().flat_map(Case::types).collect();
    assert_eq!(types.len(), 28);
}

#[test]
fn standard_reaches_long_prompts_in_every_op_and_ends_on_a_small_case() {
    for op in Op::all() {
        let cases = Suite::Standard.cases(op);
        assert!(cases.iter().any(|case| case.get("n") >= Some(&Value::Int(16384))), "{op}");
        assert!(cases.last().unwrap().get("n") < Some(&Value::Int(1000)), "{op}");
    }
}

#[test]
fn large_passes_4_gib_in_every_op_but_the_two_that_borrow_their_tensors() {
    for op in Op::all().filter(|op| !matches!(op, Op::MoeRoute | Op::MoeFfn)) {
        assert!(Suite::Large.cases(op).iter().any(|case| case.cost().bytes > 2f64.powi(32)), "{op}");
    }
}

#[test]
fn decoding_and_a_prompt_have_the_same_weights() {
    for op in [Op::MulMat, Op::MulMatId, Op::MoeFfn] {
        let weights =
            |case: &Case| case.generate(0).inputs.into_iter().filter(|input| input.is_weight).collect::<Vec<_>>();
        let turns: Vec<_> = Suite::Standard.cases_at(1, op, &[]).iter().rev().take(3).map(weights).collect();
        assert!(!turns[0].is_empty() && turns[0] == turns[1] && turns[1] == turns[2], "{op}");
    }
}

fn checksum(problem: &Problem) -> u64 {
    let versions = problem.inputs.iter().flat_map(|input| (0..problem.rounds()).map(|round| input.bytes(round)));
    versions.flatten().fold(0xCBF2_9CE4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3))
}

/// Users quote ids and seeds in bug reports, so a change here breaks them.
#[test]
fn an_id_and_a_seed_give_the_same_bytes_for_ever() {
    let sums = Op::all().map(|op| {
        let sum =
            Suite::Smoke.cases(op).iter().fold(0u64, |sum, case| sum.rotate_left(1) ^ checksum(&case.generate(7)));
        format!("{op} {sum:016x}\n")
    });
    insta::assert_snapshot!(sums.collect::<String>());
}

#[test]
fn seeds_differ() {
    let case = case("mul_mat/type=q4_0");
    assert_ne!(checksum(&case.generate(0)), checksum(&case.generate(1)));
}

#[test]
fn sparse_rounds_let_every_weight_count() {
    for id in ["m=32,n=1,k=4096", "m=7,n=5,k=1023", "m=64,n=33,k=512,batch=2"] {
        let problem = case(&format!("mul_mat/{id},data=exact")).generate(0);
        let x = &problem.inputs[1];
        let [k, n, ..] = x.layout.shape;
        let mut met = vec![false; k];
        for (round, token) in (0..problem.rounds() - 1).flat_map(|round| (0..n).map(move |token| (round, token))) {
            let values = x.bytes(round)[x.layout.row(token)].chunks(4);
            values.zip(&mut met).for_each(|(value, met)| *met |= value != [0; 4]);
        }
        assert!(met.iter().all(|met| *met), "{id}");
    }
}

#[test]
fn gaps_of_views_hold_nan() {
    let problem = case("mul_mat/m=2,k=4,view_w=pad0").generate(0);
    let values = problem.inputs[0].bytes(0).as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes));
    let is_gap: Vec<bool> = values.map(f32::is_nan).collect();
    assert_eq!(is_gap, [&[false; 4][..], &[true; 16], &[false; 4], &[true; 16]].concat());
}

/// Ids that are mostly well formed, with sizes from tiny to absurd.
fn ids() -> impl Strategy<Value = String> {
    let value = prop_oneof![
        6 => (0..9u64).prop_map(|size| size.to_string()),
        2 => (0..66u32).prop_map(|bits| ((1u128 << bits) - u128::from(bits % 2)).to_string()),
        1 => "\\PC{0,4}",
    ];
    let pairs = prop::collection::vec((any::<prop::sample::Index>(), value), 0..5);
    (prop::sample::select(Op::all().collect::<Vec<_>>()), pairs).prop_map(|(op, pairs)| {
        let pairs: Vec<_> = pairs.iter().map(|(key, value)| format!("{}={value}", key.get(op.keys()).name())).collect();
        format!("{op}/{}", pairs.join(","))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_id_is_refused_or_generates_within_its_cost(id in ids()) {
        if let Ok(parsed) = id.parse::<Case>() {
            prop_assert_eq!(&case(&parsed.to_string()), &parsed);
            if parsed.cost().bytes < 1e6 {
                let problem = parsed.generate(0);
                let inputs = problem.inputs.iter().map(|input| input.layout.bytes());
                let bytes: usize = inputs.chain(problem.outputs.iter().map(|output| output.layout.bytes())).sum();
                prop_assert!(bytes as f64 <= 1.5 * parsed.cost().bytes + 1024.0, "{} bytes", bytes);
            }
        }
    }
}
