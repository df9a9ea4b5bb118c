//! Draws valid cases at random from every key's whole range.

use std::collections::HashSet;

use conform_ops::{Case, DType, Key, Op, Value};
use fastrand::Rng;

/// Multiply-adds, and values, beyond which a case is drawn again.
const MAX_WORK: f64 = 2e7;
const MAX_VALUES: f64 = 2e5;

fn pick<T: Clone>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())].clone()
}

fn integer(rng: &mut Rng, key: &Key, min: i64, max: i64) -> i64 {
    let size = match key.name() {
        _ if min < 0 => return rng.i64(min..=max),
        "threads" => rng.i64(0..5),
        "pos" | "base" | "context" => 1 << rng.i64(0..30),
        // Whole blocks, so that quantized types are often valid.
        "k" | "ff" | "d" | "d_v" if rng.f64() < 0.6 => pick(rng, &[32, 64, 96, 128, 256, 256, 512, 768]),
        _ if rng.f64() < 0.6 => rng.i64(0..10),
        _ => (1 << rng.i64(2..11)) + rng.i64(-2..3),
    };
    size.clamp(min, max)
}

fn value(rng: &mut Rng, key: &Key) -> String {
    match (key.range(), key.default(), &key.accepts()[..]) {
        (Some(range), ..) => integer(rng, key, *range.start(), *range.end()).to_string(),
        (_, Value::Type(_), "any type") if rng.f64() < 0.5 => pick(rng, &DType::CACHE).to_string(),
        (_, Value::Type(_), "any type") => pick(rng, &DType::WEIGHTS).to_string(),
        (.., "a number") => pick(rng, &["0", "1e-15", "1e-12", "1e-6", "1e-2", "0.5", "1", "2.5", "40"]).to_owned(),
        (.., choices) => match pick(rng, &choices.split(", ").collect::<Vec<_>>()) {
            "any number" => pick(rng, &["0", "-1e-6", "1e-5", "0.5", "1", "-2.5", "40"]).to_owned(),
            "or spelt out" => {
                let [blocks, rows, matrices] = [(); 3].map(|()| rng.i64(0..4));
                format!("{}gap{blocks}x{rows}x{matrices}", pick(rng, &["", "swap12_", "swap23_"]))
            }
            choice => choice.to_owned(),
        },
    }
}

fn case(rng: &mut Rng, op: Op) -> Case {
    loop {
        let mut pairs = Vec::new();
        for key in op.keys() {
            // An op with many keys would hardly ever be valid if each were drawn as often.
            if rng.f64() < if key.is_always_printed() { 0.9 } else { 0.35f64.min(5.0 / op.keys().len() as f64) } {
                pairs.push(format!("{}={}", key.name(), value(rng, key)));
            }
        }
        match format!("{op}/{}", pairs.join(",")).parse::<Case>() {
            Ok(case) if case.cost().work <= MAX_WORK && case.cost().values <= MAX_VALUES => return case,
            _ => {}
        }
    }
}

/// So many different cases, of each op in turn.
pub fn cases(ops: &[Op], seed: u64, count: usize) -> Vec<Case> {
    let mut rng = Rng::with_seed(seed);
    let mut seen = HashSet::new();
    let drawn = ops.iter().cycle().map(|op| case(&mut rng, *op));
    drawn.filter(|case| seen.insert(case.clone())).take(count).collect()
}
