//! Tests a cause by scaling the data. A power of two changes no rounding, so only the limits of a range can notice it.

use conform_ops::{Case, Problem, Value};
use conform_reference::{Reference, decode};
use conform_reports::{CaseResult, Verdict};

use super::shrink::Shrunk;
use crate::{axis::Axis, probe::Prober};

const F16_MAX: f64 = 65504.0;
/// Activations in the blocks whose sums 8-bit kernels keep.
const BLOCK: usize = 32;
/// How far the data of a stall is scaled each way. It stays within the normal range of f16.
const STALL_SHIFT: i64 = 3;

/// What scaling by the key `mag` reaches.
fn scaled_input(problem: &Problem) -> Option<&conform_ops::Input> {
    ["v", "x"].into_iter().find_map(|name| problem.input(name))
}

/// The largest magnitude in that input; and the same in words, with the largest block sum and result.
fn magnitudes(prober: &mut Prober, case: &Case) -> Option<(f64, String)> {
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
    Some((value, format!("{} reaches {value:.2e}{blocks} and a result {result:.2e}", input.name)))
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
    let (case, mut cured, mut largest) = (shrunk.case().clone(), Vec::new(), 0.0);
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
        if let (true, Some((_, before)), Some((input, after))) =
            (cured.is_empty(), magnitudes(prober, &axis.at(right)?), magnitudes(prober, &axis.at(wrong)?))
        {
            lines.extend([format!("right while {before}"), format!("wrong once {after}")]);
            largest = input;
        }
        cured.push(key);
    }
    let conclusion = match (&cured[..], shrunk.result.cause.as_deref()) {
        ([], _) => "the range of f16 is not confirmed as the cause",
        (["mag_w"], _) => "it is the weights that leave the range",
        (["mag", "mag_w"], _) => "it is the products or their sums that leave the range, and no operand",
        (_, Some("block-sum-overflow")) => "it is the sums of the activations' blocks that overflow",
        _ if direction > 0 && keys.len() > 1 => "it is the activations, or their 8-bit scales, that underflow",
        _ if direction > 0 => "it is the data, or something made from it, that underflows",
        _ if largest > F16_MAX => "it is an operand that overflows",
        _ => "it is a sum or another intermediate that overflows, and no operand",
    };
    lines.push(format!("so {conclusion}"));
    Some(())
}

/// The case at the least magnitude that still goes wrong, with its result, if that has another cause.
///
/// Data far out of range overflows everything at once, and looks like any overflow. What gives way first is the cause.
pub(super) fn breaking_point(prober: &mut Prober, case: &Case, result: &CaseResult) -> Option<(Case, CaseResult)> {
    let axis = Axis { case, key: "mag" };
    if result.cause.as_deref() != Some("f16-overflow") || case.get("mag") <= Some(&Value::Int(0)) {
        return None;
    }
    let (_, first) = axis.bisect(0, axis.value(), |case| Some(prober.probe(&[case])?.verdict != Verdict::Pass))?;
    let there = prober.probe(&[axis.at(first)?])?;
    (there.verdict == Verdict::Hazard && there.cause != result.cause).then_some((axis.at(first)?, there))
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
