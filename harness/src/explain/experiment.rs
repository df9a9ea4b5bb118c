//! Shows a cause on a finding's smallest case: what cures it, and where it breaks.

use conform_ops::{Case, Key, Role, Value, keys};
use conform_reference::{Cause, F16_MAX, Reference, decode};
use conform_reports::{Boundary, CaseResult, Verdict};

use super::{cause, shrink::Shrunk};
use crate::{exec::probe::Prober, explain::axis::Axis};

/// Activations in the blocks whose sums 8-bit kernels keep.
const BLOCK: usize = 32;
/// How far the data of a stall is scaled each way. It stays within the normal range of f16.
const STALL_SHIFT: i64 = 3;

/// The largest magnitude in the input that `mag` scales; and the same in words, with the largest block sum and result.
fn magnitudes(prober: &mut Prober, case: &Case) -> Option<(f64, String)> {
    let problem = prober.preparer.problem(case).ok()?;
    let input = problem.scaled_input().filter(|_| case.get("mag").is_some())?;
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

/// The nearest value of a magnitude that cures the case, in one direction. The inner `None` is that none does.
fn cure(prober: &mut Prober, axis: &Axis, direction: i64, cures: impl Fn(&CaseResult) -> bool) -> Option<Option<i64>> {
    // Too far out, the other end of the range spoils it, so no step is skipped.
    let values = (1..).map(|step| axis.value() + direction * step);
    for (value, case) in values.map_while(|value| Some((value, axis.at(value)?))) {
        if cures(&prober.probe(&[case]).filter(|result| result.verdict.is_tested())?) {
            return Some(Some(value));
        }
    }
    Some(None)
}

fn scaling(what: &str, shift: i64) -> String {
    format!("{} {what} by {}", if shift < 0 { "dividing" } else { "multiplying" }, 1u64 << shift.abs())
}

/// The magnitudes that are worth changing, each with what it scales: an op's own, and those that the case gives by name.
fn scalable(case: &Case) -> Vec<(&'static str, String)> {
    let has_weights = case.get("mag_w").is_some();
    let named = |(key, value): (&'static Key, &Value)| {
        let what = match key.name() {
            "mag" if has_weights => "the activations",
            "mag" => "the data",
            "mag_w" => "the weights",
            other => other.strip_prefix("mag_").filter(|_| *value != key.default())?,
        };
        // A recording's weights cannot be scaled.
        case.varied(&keys![].with(key.name(), value)).ok().map(|_| (key.name(), what.to_owned()))
    };
    case.in_role(Role::Magnitude).filter_map(named).collect()
}

/// What the cures show. `cured` has the keys whose scaling cures it, and `largest` is the input where it breaks.
fn conclusion(cause: Cause, cured: &[&str], has_weights: bool, largest: f64) -> Option<&'static str> {
    Some(match (cured, cause) {
        ([], _) => return None,
        (_, Cause::Unknown) => "it depends on the size of the values",
        (_, Cause::BlockSumOverflow) => "it is the sums of the activations' blocks that overflow",
        ([.., last], _) if !["mag", "mag_w"].contains(last) => return None,
        (["mag_w"], _) => "it is the weights that leave the range",
        (["mag", "mag_w"], _) => "it is the products or their sums that leave the range, and no operand",
        (_, Cause::F16Underflow) if has_weights => "it is the activations, or their 8-bit scales, that underflow",
        (_, Cause::F16Underflow) => "it is the data, or something made from it, that underflows",
        _ if largest > F16_MAX => "it is an operand that overflows",
        _ => "it is a sum or another intermediate that overflows, and no operand",
    })
}

/// Each function here gives `None` once time is up, and leaves what it has found by then.
struct Account<'a, 'b> {
    prober: &'a mut Prober<'b>,
    shrunk: &'a mut Shrunk,
    cause: Cause,
    lines: Vec<String>,
}

impl Account<'_, '_> {
    fn scale(&mut self, direction: i64) -> Option<()> {
        let (case, before, cause) = (self.shrunk.case().clone(), self.shrunk.result.clone(), self.cause);
        let cures = |after: &CaseResult| match cause {
            Cause::Unknown => after.verdict == Verdict::Pass,
            Cause::F16Underflow => cause::is_relieved(&before, after) && !cause::has_cause(after, cause),
            _ => cause::is_in_range(after) && !cause::has_cause(after, Cause::F16Underflow),
        };
        let keys = scalable(&case);
        let has_weights = keys.iter().any(|(key, _)| *key == "mag_w");
        let (mut cured, mut largest) = (Vec::new(), 0.0);
        for (key, what) in keys {
            let axis = Axis { case: &case, key };
            let Some(right) = cure(self.prober, &axis, direction, cures)? else {
                let change = if direction < 0 { "shrinking" } else { "enlarging" };
                self.lines.push(format!("{change} {what} does not cure it"));
                continue;
            };
            let wrong = right - direction;
            self.shrunk.bound(self.prober, 0, &axis, (right.min(wrong), right.max(wrong)))?;
            self.lines.push(format!("{} cures it", scaling(&what, right - axis.value())));
            if cured.is_empty()
                && let Some((_, when_right)) = magnitudes(self.prober, &axis.at(right)?)
                && let Some((input, when_wrong)) = magnitudes(self.prober, &axis.at(wrong)?)
            {
                self.lines.extend([format!("right while {when_right}"), format!("wrong once {when_wrong}")]);
                largest = input;
            }
            cured.push(key);
        }
        self.lines.extend(conclusion(cause, &cured, has_weights, largest).map(|conclusion| format!("so {conclusion}")));
        Some(())
    }

    fn stall(&mut self) -> Option<()> {
        let axis = Axis { case: self.shrunk.case(), key: "mag" };
        for shift in [-STALL_SHIFT, STALL_SHIFT] {
            if self.prober.probe(&[axis.at(axis.value() + shift)?])?.verdict != Verdict::Hazard {
                return Some(());
            }
        }
        self.lines.push(format!("scaling the data by {} either way does not cure it", 1 << STALL_SHIFT));
        let Boundary { key, last, .. } =
            self.shrunk.boundaries.iter().find(|one| matches!(&one.key[..], "k" | "kv"))?;
        self.lines.push(format!("a shorter sum does ({key} = {last}), so the accumulator is losing its terms"));
        Some(())
    }

    /// Says `words` if the other case passes.
    fn compare(&mut self, other: Option<Case>, words: &str) -> Option<()> {
        let passes = self.prober.probe(&[other?])?.verdict == Verdict::Pass;
        self.lines.extend(passes.then(|| words.to_owned()));
        Some(())
    }
}

/// What the experiments on a shrunk case showed. `cause` is a hazard's, as confirmed. The boundaries gain the breaking
/// point.
pub(super) fn run(prober: &mut Prober, shrunk: &mut Shrunk, cause: Cause) -> Vec<String> {
    if shrunk.sequence.len() > 1 || !matches!(shrunk.result.verdict, Verdict::Hazard | Verdict::Fail) {
        return Vec::new();
    }
    let case = shrunk.case().clone();
    let mut account = Account { prober, shrunk, cause, lines: Vec::new() };
    let is_scaled = |(_, value): &(_, &Value)| **value != Value::Int(0);
    let magnitude = case.in_role(Role::Magnitude).find(is_scaled).map(|(_, value)| value).or(case.get("mag"));
    match (cause, magnitude) {
        (Cause::Q8Rounding, _) => account.compare(
            cause::with_ordinary_data(&case),
            "scaling does not cure it and ordinary data does, so it is large values that make the 8-bit step too coarse",
        ),
        (Cause::OperandRounding, _) => account.compare(
            cause::with_ordinary_data(&case),
            "scaling does not cure it and ordinary data does, so it is this data that 16-bit operands cannot carry",
        ),
        (Cause::F16Overflow, _) if cause::in_f32(&case).is_some() => {
            account.compare(cause::in_f32(&case), "f32 tensors pass, so it is an intermediate in f16 that overflows")
        }
        (Cause::F16Stall, _) => account.stall(),
        (Cause::F16Underflow, _) => account.scale(1),
        (Cause::F16Overflow | Cause::F16Clamp | Cause::BlockSumOverflow, _) => account.scale(-1),
        // Shrinking has kept the magnitude, so the fault needs it.
        (_, Some(&Value::Int(magnitude))) if magnitude != 0 => account.scale(-magnitude.signum()),
        _ => None,
    };
    account.lines
}
