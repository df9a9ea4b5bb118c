//! Gives a hazard the cause that an experiment confirms. The judge sees one answer, so its cause is only a suspicion.
//!
//! Each experiment takes away what one cause needs, and nothing that the others need. Baselines go by causes, so these
//! run outside the budget.

use conform_ops::{Case, DType, Role, Value};
use conform_reference::{Cause, Check, Class};
use conform_reports::{CaseResult, Verdict};

use crate::{exec::probe::Prober, explain::axis::Axis};

/// The least value of a magnitude key.
const LEAST_MAGNITUDE: i64 = -24;
/// Scaling by 2^6 takes ordinary data well clear of the ends of f16.
const SHIFT: i64 = 6;

/// A cause, and the case that shows it most plainly, with the result that the judge gives that case.
pub(super) struct Confirmed {
    pub cause: Cause,
    pub case: Case,
    pub result: CaseResult,
}

pub(super) fn has_cause(result: &CaseResult, cause: Cause) -> bool {
    result.cause == Some(cause.to_string())
}

/// For a hazard whose errors are within those of a class, how much of a row it lost.
fn loss(result: &CaseResult) -> Option<f64> {
    let found = result.measurement.as_ref().filter(|_| result.verdict == Verdict::Hazard)?;
    (found.check == Check::Loss.to_string()).then_some(found.error)
}

/// Whether nothing is left of an overflow, whatever else the result may lose.
pub(super) fn is_in_range(result: &CaseResult) -> bool {
    let is_otherwise_explained =
        [Cause::LowPrecision, Cause::MaskedQuery].iter().any(|cause| has_cause(result, *cause));
    result.verdict == Verdict::Pass || loss(result).is_some() || is_otherwise_explained
}

fn overflows(result: &CaseResult) -> bool {
    result.verdict == Verdict::Hazard && !is_in_range(result)
}

/// Whether a change took away most of a loss.
pub(super) fn is_relieved(before: &CaseResult, after: &CaseResult) -> bool {
    after.verdict == Verdict::Pass || loss(after).zip(loss(before)).is_some_and(|(after, before)| 2.0 * after < before)
}

fn int(case: &Case, key: &str) -> Option<i64> {
    if let Some(Value::Int(value)) = case.get(key) { Some(*value) } else { None }
}

fn magnitude_keys(case: &Case) -> Vec<&'static str> {
    case.in_role(Role::Magnitude).map(|(key, _)| key.name()).collect()
}

/// The case with a new value for each of these keys that it has, unless that changes nothing.
fn changed(case: &Case, keys: &[&str], new: impl Fn(i64) -> i64) -> Option<Case> {
    let change = |case: Case, key: &&str| {
        let value = int(&case, key).map(|value| Value::Int(new(value)));
        value.and_then(|value| case.with(key, &value).ok()).unwrap_or(case)
    };
    Some(keys.iter().fold(case.clone(), change)).filter(|other| other != case)
}

/// The case with ordinary data and logits, unless it has them.
pub(super) fn with_ordinary_data(case: &Case) -> Option<Case> {
    let normal = case.with("data", &Value::Choice("normal".to_owned())).ok()?;
    Some(changed(&normal, &["scale_d"], |_| 0).unwrap_or(normal)).filter(|other| other != case)
}

/// The case with activations that are within the range of f16, and whose sums of 32 are not.
fn with_large_block_sums(case: &Case) -> Option<Case> {
    case.with("data", &Value::Choice("positive".to_owned())).and_then(|case| case.with("mag", &Value::Int(12))).ok()
}

/// The case on f32 tensors, if it is on others and has no `mag` to scale.
pub(super) fn in_f32(case: &Case) -> Option<Case> {
    case.with("type", &Value::Type(DType::F32)).ok().filter(|wide| wide != case && case.get("mag").is_none())
}

/// Each function here gives `None` if a probe was interrupted.
struct Experiments<'a, 'b> {
    prober: &'a mut Prober<'b>,
    case: &'a Case,
    result: CaseResult,
}

impl Experiments<'_, '_> {
    fn run(&mut self, case: &Case) -> Option<CaseResult> {
        self.prober.probe(std::slice::from_ref(case))
    }

    fn as_it_is(&self, cause: Cause) -> Confirmed {
        Confirmed { cause, case: self.case.clone(), result: self.result.clone() }
    }

    /// The case at the least magnitude that still overflows. The inner `None` is that no scaling ends the overflow.
    fn breaking_point(&mut self) -> Option<Option<Case>> {
        let keys = magnitude_keys(self.case);
        for (index, &key) in keys.iter().enumerate() {
            // If another operand is out of range too, it is searched with those before it at their usual size.
            let case = &changed(self.case, &keys[..index], |value| value.min(0)).unwrap_or_else(|| self.case.clone());
            let (axis, Some(high)) = (Axis { case, key }, int(case, key)) else { continue };
            for low in [0, LEAST_MAGNITUDE].into_iter().filter(|low| *low < high && axis.at(*low).is_some()) {
                if is_in_range(&self.run(&axis.at(low)?)?) {
                    let (_, first) = axis.bisect(low, high, |case| Some(!is_in_range(&self.run(&case)?)))?;
                    // An answer that is wrong at every scale can hide in the allowance for underflow, and is then a
                    // failure where that ends.
                    let first = axis.at(first)?;
                    return Some((self.run(&first)?.verdict == Verdict::Hazard).then_some(first));
                }
            }
        }
        Some(None)
    }

    /// Data far out of range overflows everything at once. What gives way first is the cause.
    fn overflow(&mut self) -> Option<Confirmed> {
        if let Some(wide) = in_f32(self.case) {
            let is_cured = self.run(&wide)?.verdict == Verdict::Pass;
            return Some(self.as_it_is(if is_cured { Cause::F16Overflow } else { Cause::Unknown }));
        }
        let Some(first) = self.breaking_point()? else { return Some(self.as_it_is(Cause::Unknown)) };
        // Smaller weights keep every sum in range but that of a block of activations.
        let alone = changed(&first, &["mag_w"], |value| (value - SHIFT).max(LEAST_MAGNITUDE));
        let alone = alone.filter(|case| case.types()[0].is_quantized());
        // An outlier leaves the range together with the sum of its block. Values of one sign tell the two apart.
        let has_outliers = first.get("data") == Some(&Value::Choice("outliers".to_owned()));
        let of_one_sign = alone.as_ref().filter(|_| has_outliers).and_then(with_large_block_sums);
        for case in [self.case.clone(), first].into_iter().chain(alone).chain(of_one_sign) {
            let result = self.run(&case)?;
            let marked =
                [Cause::F16Clamp, Cause::BlockSumOverflow].into_iter().find(|cause| has_cause(&result, *cause));
            if let Some(cause) = marked {
                return Some(Confirmed { cause, case, result });
            }
        }
        Some(self.as_it_is(Cause::F16Overflow))
    }

    fn any_relieves(&mut self, cases: impl IntoIterator<Item = Case>) -> Option<bool> {
        for case in cases {
            let after = self.run(&case)?;
            if is_relieved(&self.result, &after) {
                return Some(true);
            }
        }
        Some(false)
    }

    /// For a result that rounding explains, and that is lost all the same.
    fn cause_of_loss(&mut self) -> Option<Cause> {
        // A power of two changes no rounding, so only the end of a range can notice one.
        let usual = changed(self.case, &magnitude_keys(self.case), |value| value.max(0));
        // A layer's result grows with the square of its input, and may overflow before the whole shift is made.
        let case = self.case;
        let larger = [SHIFT, SHIFT / 2].into_iter().filter_map(|shift| changed(case, &["mag"], |value| value + shift));
        if self.any_relieves(usual.clone().into_iter().chain(larger))? {
            return Some(Cause::F16Underflow);
        }
        // The allowance for underflow can hide which class the errors are of.
        if let Some(usual) = usual {
            return Some(confirm(self.prober, &usual).map_or(Cause::Unknown, |confirmed| confirmed.cause));
        }
        let is_of = |class: Class| self.result.class == Some(class.to_string());
        let is_of_8_bits = has_cause(&self.result, Cause::Q8Rounding) || is_of(Class::Q8Activations);
        let may_stall = is_of(Class::F16Accumulator);
        // Where logits are very noisy either rounding explains the errors. Only quantized keys get 8-bit queries.
        let has_quantized_keys = matches!(case.get("type_k"), Some(Value::Type(dtype)) if dtype.is_quantized());
        let in_f16 = case.with("type_k", &Value::Type(DType::F16)).ok().filter(|_| has_quantized_keys);
        let is_of_8_bits = match in_f16.filter(|_| !is_of_8_bits) {
            // If the queries overflow only with f16 keys, they were not in f16 before.
            Some(in_f16) => self.run(&in_f16).map(|after| is_relieved(&self.result, &after) || overflows(&after))?,
            None => is_of_8_bits,
        };
        let rounding = if is_of_8_bits { Cause::Q8Rounding } else { Cause::OperandRounding };
        // A sixteenth of the terms, in whole blocks of any type.
        let shorter = changed(self.case, &["k", "ff", "kv"], |len| len.min((len / 4096 + 1) * 256));
        let may_stall = may_stall && !has_cause(&self.result, rounding);
        if may_stall && self.any_relieves(shorter)? {
            return Some(Cause::F16Stall);
        }
        let is_stall_suspected = has_cause(&self.result, Cause::F16Stall);
        let is_sensitive = !is_stall_suspected && self.any_relieves(with_ordinary_data(self.case))?;
        // Larger queries or keys make larger logits, as outliers do.
        let smaller = changed(self.case, &magnitude_keys(self.case), |value| value.min(0));
        let is_sensitive = is_sensitive || (!is_stall_suspected && self.any_relieves(smaller)?);
        Some(if is_sensitive { rounding } else { Cause::Unknown })
    }
}

/// The cause of a generated case's hazard. It is [`Cause::Unknown`] if no experiment confirms one.
pub(super) fn confirm(prober: &mut Prober, case: &Case) -> Option<Confirmed> {
    let result = prober.probe(std::slice::from_ref(case)).filter(|result| result.verdict == Verdict::Hazard)?;
    let mut experiments = Experiments { prober, case, result };
    if loss(&experiments.result).is_none() {
        return experiments.overflow();
    }
    let cause = experiments.cause_of_loss()?;
    Some(experiments.as_it_is(cause))
}
