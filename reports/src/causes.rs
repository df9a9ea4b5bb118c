//! Findings as people read them: those that one cause explains in several ops are one entry.

use crate::{Finding, Report, Verdict, census::Census, facts, text::count};

/// Findings of one target that share a cause, the most harmful first.
pub(crate) struct Cause<'a>(pub Vec<&'a Finding>);

/// A name such as `unknown` or `abort` says how a case went wrong and not why, so it joins nothing.
fn is_explained(finding: &Finding) -> bool {
    match (finding.smallest.verdict, finding.smallest.cause.as_deref()) {
        (_, None | Some("unknown")) => false,
        (Verdict::Fail, Some("low-precision")) | (Verdict::Hazard, _) => true,
        _ => false,
    }
}

impl<'a> Cause<'a> {
    /// A report's causes, in the order of their first findings. A trace keeps each node apart.
    pub fn all(report: &'a Report) -> Vec<Cause<'a>> {
        let mut causes: Vec<Cause> = Vec::new();
        for finding in &report.findings {
            match causes.iter_mut().find(|cause| report.trace.is_none() && cause.takes(finding)) {
                Some(cause) => cause.0.push(finding),
                None => causes.push(Cause(vec![finding])),
            }
        }
        causes
    }

    fn takes(&self, other: &Finding) -> bool {
        let (first, a, b) = (self.first(), &self.first().smallest, &other.smallest);
        let is_alike = (&a.target, a.verdict, &a.cause) == (&b.target, b.verdict, &b.cause);
        let is_one_defect = first.upstream.is_some() && first.upstream == other.upstream;
        is_alike
            && facts::familiarity(first) == facts::familiarity(other)
            && (is_explained(first) || is_one_defect)
            && self.0.iter().all(|own| own.smallest.op != b.op)
    }

    /// The finding that stands for them all.
    pub fn first(&self) -> &'a Finding {
        self.0[0]
    }

    pub fn ops(&self) -> Vec<&'a str> {
        self.0.iter().map(|finding| &finding.smallest.op[..]).collect()
    }

    /// Such as `mul_mat, moe_ffn on ggml:CUDA0: f16-overflow`.
    pub fn title(&self) -> String {
        let result = &self.first().smallest;
        format!("{} on {}: {}", self.ops().join(", "), result.target, result.cause.as_deref().unwrap_or("unknown"))
    }

    /// Such as `2 of 13 cases`.
    pub fn share(&self, census: &Census) -> String {
        let wrong: usize = self.0.iter().map(|finding| finding.cases.len()).sum();
        let tested = self.0.iter().map(|finding| census.tested(&finding.smallest.target, &finding.smallest.op)).sum();
        format!("{wrong} of {}", count(tested, if self.first().smallest.node.is_some() { "node" } else { "case" }))
    }

    /// All that is known of the first finding, and the smallest case of each other op.
    pub fn lines(&self) -> facts::Lines {
        let mut lines = facts::finding(self.first());
        let reproduce = lines.0.pop();
        lines.add("other ops", self.0[1..].iter().map(|finding| &finding.smallest.case));
        lines.0.extend(reproduce);
        lines
    }
}
