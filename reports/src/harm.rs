//! Orders findings by the harm that they can do to a model's run.
//!
//! Suites keep most sizes small, so a shape counts as a model's unless it has something that no model has.

use crate::{
    Finding, Report, Verdict,
    id::{Id, op_order},
};

/// The largest `mag` at which operands still fit in f16. Models' largest activations are of that size.
const REACHED_MAGNITUDE: i64 = 14;
/// The least `mag` of a whole tensor in a model.
const LEAST_MAGNITUDE: i64 = -8;
/// No micro-batch, and no count of heads or sequences, gets to the limit of a grid.
const GRID_LIMIT: i64 = 65_535;
/// An overflow turns a run into garbage at once. The other hazards only wear it down.
const OVERFLOWS: [&str; 3] = ["f16-overflow", "f16-clamp", "block-sum-overflow"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Harm {
    /// Wrong values or a crash, on a shape and on data that models have.
    Fault,
    /// A hazard that real activations can reach.
    Hazard,
    /// The same two, on what no model has.
    RemoteFault,
    RemoteHazard,
}

fn number(id: &Id, key: &str) -> Option<i64> {
    id.get(key)?.parse().ok()
}

fn has_real_magnitudes(id: &Id) -> bool {
    let mut magnitudes = ["mag", "mag_w"].into_iter().filter_map(|key| number(id, key));
    magnitudes.all(|magnitude| (LEAST_MAGNITUDE..=REACHED_MAGNITUDE).contains(&magnitude))
}

fn has_real_shape(id: &Id) -> bool {
    let counts = ["n", "heads", "seqs", "batch", "broadcast", "outer", "broadcast_outer"];
    let fills_grid = counts.into_iter().filter_map(|key| number(id, key)).any(|count| count >= GRID_LIMIT);
    let mut views = id.pairs.iter().filter(|(key, _)| key.starts_with("view"));
    let has_odd_view = views.any(|(_, view)| ["pad2", "swap23", "window"].contains(view));
    let size = |key| number(id, key).unwrap_or_default();
    let has_real_size = match id.op {
        "mul_mat" | "mul_mat_id" | "moe_ffn" => size("k") % 8 == 0,
        "flash_attn" if id.get("softcap").is_some_and(|cap| cap != "0") => [128, 256].contains(&size("d")),
        "flash_attn" => (32..=576).contains(&size("d")) && size("d") % 8 == 0,
        "gdn" => [32, 64, 128].contains(&size("d")),
        "ssm_scan" => [16, 64, 128, 256].contains(&size("d")),
        _ => true,
    };
    has_real_size && !fills_grid && !has_odd_view
}

/// That of its most harmful case. Where some are known upstream, only the others are news.
fn harm(finding: &Finding) -> Harm {
    let cases = if finding.new_cases.is_empty() { &finding.cases } else { &finding.new_cases };
    let is_real = cases.iter().map(|case| Id::new(case)).any(|id| has_real_shape(&id) && has_real_magnitudes(&id));
    match (finding.smallest.verdict, is_real) {
        (Verdict::Hazard, true) => Harm::Hazard,
        (Verdict::Hazard, false) => Harm::RemoteHazard,
        (_, true) => Harm::Fault,
        (_, false) => Harm::RemoteFault,
    }
}

fn rank(finding: &Finding) -> impl Ord + use<> {
    let result = &finding.smallest;
    let overflow = OVERFLOWS.iter().position(|cause| Some(*cause) == result.cause.as_deref());
    let familiarity = (finding.baseline.is_some(), finding.upstream.is_some());
    (familiarity, harm(finding), result.verdict, overflow.unwrap_or(OVERFLOWS.len()), op_order(&result.op).0)
}

impl Report {
    /// Labels the findings that llama.cpp is known to have. Those that are news go first, the most harmful first.
    pub fn rank_findings(&mut self) {
        self.label_findings();
        // In a trace, what went wrong first matters most.
        if self.trace.is_none() {
            self.findings.sort_by_cached_key(rank);
        }
    }
}
