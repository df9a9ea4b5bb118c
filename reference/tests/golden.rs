//! Our ops against PyTorch and transformers. `golden/README.md` says where the vectors come from.

mod support;

use approx::assert_abs_diff_eq;
use conform_ops::Input;
use conform_reference::{Class, Reference, Ruling};
use support::*;

#[test]
fn every_golden_vector_agrees_and_passes_as_f32() {
    for op in ["flash_attn", "gdn", "ssm_scan", "moe_route", "rope"] {
        let path = format!("{}/../golden/ops/{op}.json", env!("CARGO_MANIFEST_DIR"));
        let vectors: Vec<serde_json::Value> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        assert!(vectors.len() >= 2);
        for vector in vectors {
            let texts = |field: &str| vector[field].as_array().unwrap().iter().map(|text| text.as_str().unwrap());
            let mut problem = problem(vector["case"].as_str().unwrap(), 0);
            assert_eq!(texts("inputs").count(), problem.inputs.len());
            for (input, hex) in problem.inputs.iter_mut().zip(texts("inputs")) {
                let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
                *input = Input::new(&input.name, input.layout, vec![bytes.collect()]);
            }
            let numbers = |text: &str| text.split(' ').map(|number| number.parse().unwrap()).collect();
            let theirs: Vec<Vec<f64>> = texts("outputs").map(numbers).collect();
            let reference = Reference::new(&problem);
            for (ours, theirs) in reference.values().iter().zip(&theirs) {
                assert_abs_diff_eq!(ours[..], theirs[..], epsilon = 3e-5);
            }
            let judgement = reference.judge(&answer(&problem, &theirs));
            assert_eq!((judgement.ruling, judgement.class), (Ruling::Pass, Some(Class::F32)), "{}", problem.case);
        }
    }
}
