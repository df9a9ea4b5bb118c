//! Turns what happened to a case into its entry in the report.

use conform_backends::{Damage, Part, Target};
use conform_ops::{Case, Op};
use conform_reference::{Cause, Judgement, Ruling};
use conform_reports::{CaseResult, Element, Measurement, Pattern, Verdict};

/// A result that names its target and case, and has no verdict yet.
pub(crate) struct Entry(CaseResult);

impl Entry {
    pub fn new(target: &Target, case: &Case) -> Entry {
        Entry::named(&target.name(), case)
    }

    pub fn named(target: &str, case: &Case) -> Entry {
        let note =
            |dtype| format!("the decoder was not independent: {dtype} was encoded and decoded by the library itself");
        let note = case.types().into_iter().find(|dtype| dtype.is_foreign() && case.op() != Op::KvCache).map(note);
        Entry(CaseResult { note, ..CaseResult::new(target, &case.to_string(), Verdict::Skipped) })
    }

    pub fn not_run(self, verdict: Verdict, reason: &str) -> CaseResult {
        CaseResult { verdict, detail: Some(reason.to_owned()), ..self.0 }
    }

    pub fn lost(self, verdict: Verdict, cause: &str, how: String, stderr: String) -> CaseResult {
        CaseResult { verdict, cause: Some(cause.to_owned()), detail: Some(how), stderr: Some(stderr), ..self.0 }
    }

    /// Damage fails a case whatever its numbers are.
    pub fn judged(self, judgement: Judgement, damage: &[Damage]) -> CaseResult {
        let Judgement { ruling, class, check, error, limit, nmse, worst, extent, pattern, .. } = judgement;
        let (verdict, cause) = match ruling {
            _ if damage.iter().any(|damage| damage.part != Part::Tensor) => {
                (Verdict::Fail, Some("out-of-bounds-write".to_owned()))
            }
            _ if damage.iter().any(|damage| damage.tensor.is_none()) => {
                (Verdict::Fail, Some("resident-overwritten".to_owned()))
            }
            _ if !damage.is_empty() => (Verdict::Fail, Some("input-modified".to_owned())),
            Ruling::Pass => (Verdict::Pass, None),
            Ruling::Hazard(cause) => (Verdict::Hazard, Some(cause.to_string())),
            Ruling::Fail(cause) => (Verdict::Fail, Some(cause.to_string())),
        };
        let details: Vec<String> = damage.iter().map(Damage::to_string).chain(extent).collect();
        let conform_reference::Element { tensor, round, index, got, want, allowed, .. } = worst;
        let worst = Element { tensor: tensor.to_owned(), round, index, got, want, allowed };
        CaseResult {
            verdict,
            cause,
            class: class.map(|class| class.to_string()),
            measurement: Some(Measurement { check: check.to_string(), error, limit, nmse }),
            detail: (!details.is_empty()).then(|| details.join("; ")),
            pattern: match ruling {
                Ruling::Fail(Cause::UnwrittenOutput) if pattern.is_none() => {
                    Some(Pattern { kind: "unwritten".to_owned(), text: "values that were never written".to_owned() })
                }
                _ => pattern.map(|pattern| Pattern { kind: pattern.name().to_owned(), text: pattern.to_string() }),
            },
            worst: (ruling != Ruling::Pass).then_some(worst),
            ..self.0
        }
    }
}
