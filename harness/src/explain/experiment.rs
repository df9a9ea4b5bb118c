//! Tests a cause by scaling the data. A power of two changes no rounding, so only the limits of a range can notice it.

use conform_ops::{Case, Problem, Value};
use conform_reference::{Reference, decode};
use conform_reports::Verdict;

use super::shrink::Shrunk;
use crate::{axis::Axis, probe::Prober};

/// Activations in the blocks whose sums 8-bit kernels keep.
const BLOCK: usize = 32;
/// How far the data of a stall is scaled each way. It stays within the normal range of f16.
const STALL_SHIFT: i64 = 3;

/// What scaling by the key `mag` reaches.
fn scaled_input(problem: &Problem) -> Option<&conform_ops::Input> {
    ["v", "x"].into_iter().find_map(|name| problem.input(name))
}

/// The largest magnitudes in a case, in words.
fn magnitudes(prober: &mut Prober, case: &Case) -> Option<String> {
    let problem = prober.preparer.problem(case).ok()?;
    let input = scaled_input(&problem)?;
    let (mut value, mut block_sum) = (0.0f64, 0.0f64);
    for (round, row) in (0..problem.rounds()).flat_map(|round| (0..input.layout.rows()).map(move |row| (round, row))) {
        let (dtype, bytes) = input.decodable_row(round, row);
        for block in decode(dtype, bytes).chunks(BLOCK) {
            value = block.iter().fold(value, |largest, x| largest.max(x.abs()));
            block_sum = block_sum.max(block.iter().sum::<f64>().abs());
        }
    }
    let result = Reference::new(&problem).values()[0].iter().fold(0.0f64, |largest, y| largest.max(y.abs()));
    let blocks = if problem.inputs[0].layout.dtype.is_quantized() {
        format!(", a block of {BLOCK} sums to {block_sum:.2e}")
    } else {
        String::new()
    };
    Some(format!("{} reaches {value:.2e}{blocks} and a result {result:.2e}", input.name))
}

/// The nearest value of a magnitude at which the case passes, in one direction. The inner `None` is that none does.
fn cure(prober: &mut Prober, axis: &Axis, direction: i64) -> Option<Option<i64>> {
    let mut passes = |case: Case| Some(prober.probe(&[case])?.verdict == Verdict::Pass);
    // Too far out, the other end of the range spoils it, so no step is skipped.
    let values = (1..).map(|step| axis.value() + direction * step);
    for (value, case) in values.map_while(|value| Some((value, axis.at(value)?))).take(32) {
        if passes(case)? {
            return Some(Some(value));
        }
    }
    Some(None)
}

fn scaling(what: &str, shift: i64) -> String {
    format!("{} {what} by {}", if shift < 0 { "dividing" } else { "multiplying" }, 1u64 << shift.abs())
}

fn test_range(prober: &mut Prober, shrunk: &mut Shrunk, direction: i64, lines: &mut Vec<String>) -> Option<()> {
    let (case, mut cured) = (shrunk.case().clone(), Vec::new());
    let keys = [("mag", "the data"), ("mag_w", "the weights")];
    let keys = if case.get("mag_w").is_some() { &[("mag", "the activations"), keys[1]][..] } else { &keys[..1] };
    for &(key, what) in keys {
        let axis = Axis { case: &case, key };
        let Some(right) = cure(prober, &axis, direction)? else {
            lines.push(format!("{} {what} does not cure it", if direction < 0 { "shrinking" } else { "enlarging" }));
            continue;
        };
        let wrong = right - direction;
        shrunk.bound(prober, 0, &axis, (right.min(wrong), right.max(wrong)))?;
        lines.push(format!("{} cures it", scaling(what, right - axis.value())));
        if cured.is_empty() {
            lines.extend(magnitudes(prober, &axis.at(right)?).map(|sizes| format!("right while {sizes}")));
            lines.extend(magnitudes(prober, &axis.at(wrong)?).map(|sizes| format!("wrong once {sizes}")));
        }
        cured.push(key);
    }
    let is_block_sum = shrunk.result.cause.as_deref() == Some("block-sum-overflow");
    lines.extend(
        match cured[..] {
            [] => Some("so the range of f16 is not confirmed as the cause"),
            ["mag", "mag_w"] => Some("so it is the products or their sums that leave the range, and no operand"),
            ["mag"] if is_block_sum => Some("so it is the sums of the activations' blocks that overflow"),
            ["mag"] if keys.len() > 1 => {
                Some("so it is the activations, or their scales or block sums, that leave the range")
            }
            ["mag_w"] => Some("so it is the weights that leave the range"),
            _ => None,
        }
        .map(str::to_owned),
    );
    Some(())
}

fn test_stall(prober: &mut Prober, shrunk: &Shrunk, lines: &mut Vec<String>) -> Option<()> {
    let axis = Axis { case: shrunk.case(), key: "mag" };
    for shift in [-STALL_SHIFT, STALL_SHIFT] {
        if prober.probe(&[axis.at(axis.value() + shift)?])?.verdict == Verdict::Pass {
            lines.push(format!("{} cures it, so a stall is not confirmed as the cause", scaling("the data", shift)));
            return Some(());
        }
    }
    lines.push(format!("scaling the data by {} either way does not cure it", 1 << STALL_SHIFT));
    let length = shrunk.boundaries.iter().find(|boundary| matches!(&boundary.key[..], "k" | "kv"))?;
    lines
        .push(format!("a shorter sum does ({} = {}), so the accumulator is losing its terms", length.key, length.last));
    Some(())
}

/// What the experiments on a shrunk case showed. Its boundaries gain the breaking point.
pub(super) fn run(prober: &mut Prober, shrunk: &mut Shrunk) -> Vec<String> {
    let mut lines = Vec::new();
    let (Some(&Value::Int(magnitude)), 1) = (shrunk.case().get("mag"), shrunk.sequence.len()) else { return lines };
    match (shrunk.result.verdict, shrunk.result.cause.as_deref().unwrap_or_default()) {
        (Verdict::Hazard, "f16-stall") => test_stall(prober, shrunk, &mut lines),
        (Verdict::Hazard, "f16-underflow") => test_range(prober, shrunk, 1, &mut lines),
        (Verdict::Hazard, "f16-overflow" | "f16-clamp" | "block-sum-overflow") => {
            test_range(prober, shrunk, -1, &mut lines)
        }
        // Shrinking has kept the magnitude, so the fault needs it.
        (Verdict::Hazard | Verdict::Fail, _) if magnitude != 0 => {
            test_range(prober, shrunk, -magnitude.signum(), &mut lines)
        }
        _ => None,
    };
    lines
}
