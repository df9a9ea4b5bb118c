//! The report, field for field as it is written in JSON. `schema/report-1.json` is made from these types.

mod diagnosis;
mod finding;
mod hunt;
mod result;
mod setting;
mod trace;

use std::collections::BTreeMap;

pub use diagnosis::{Answer, Diagnosis, Pass, Profile, Threshold, Workaround};
pub use finding::{Boundary, Change, Control, Deviation, ErrorMap, Finding};
pub use hunt::{Coverage, Hunt};
pub use result::{CaseResult, Element, Measurement, Pattern, Verdict};
use serde::{Deserialize, Serialize};
pub(crate) use setting::is_host;
pub use setting::{Library, Machine, Plan, Shard, Target};
pub use trace::{Node, Trace, Unjudged};

/// The number of the format that this version writes.
pub const FORMAT: u32 = 1;

/// Everything that a run found.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Report {
    /// The number of the format.
    pub format: u32,
    /// The version of conform that wrote it.
    pub version: String,
    /// The day on which the run began, in UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date: Option<String>,
    /// The suite that ran, if the cases were not only named one by one.
    pub suite: Option<String>,
    /// The revision of the suites and of the rules that judged them; 1 if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    /// With a case's id, this gives its inputs.
    pub seed: u64,
    /// The loosest precision class that was allowed to pass, if the run asked for more than the contract.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub require: Option<String>,
    /// `fail` if hazards were allowed, and `new` if what llama.cpp is known to get wrong was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fail_on: Option<String>,
    /// False if the run was interrupted or killed, or is still going.
    pub complete: bool,
    /// Why the run cannot be called clean even without findings, if so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub untested: Option<String>,
    /// What was asked for and not tested, and no baseline accepts. `untested` repeats it, if it has no other reason.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    /// What a user might expect to have been tested and was not, with the reason.
    pub warnings: Vec<String>,
    /// What `run` was asked to do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<Plan>,
    /// The computer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<Machine>,
    /// The llama.cpp build, if one was tested.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub library: Option<Library>,
    /// What the cases ran on.
    pub targets: Vec<Target>,
    /// The results that are wrong, grouped by cause.
    pub findings: Vec<Finding>,
    /// Present if the results were held against a baseline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deviations: Option<Vec<Deviation>>,
    /// How many results are of cases that the suite gained after the baseline's revision, if any are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub later_results: Option<usize>,
    /// Only from `conform hunt`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hunt: Option<Hunt>,
    /// Only from `conform trace` and `conform diagnose`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<Trace>,
    /// Only from `conform triage`: lines to paste into an issue.
    #[serde(flatten, with = "diagnosis::as_lines")]
    #[cfg_attr(test, schemars(with = "diagnosis::SharedKey"))]
    pub diagnosis: Vec<String>,
    /// Only from `conform diagnose`. In JSON its key is `diagnosis` too.
    #[serde(flatten, with = "diagnosis::as_answer")]
    #[cfg_attr(test, schemars(skip))]
    pub diagnosed: Option<Diagnosis>,
    /// In a sweep, each place where the verdict or the precision class changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boundaries: Option<Vec<Boundary>>,
    /// Which arithmetic each target turned out to use.
    pub precision: Vec<Precision>,
    /// In a compact report, the results that were left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub omitted: Vec<Omitted>,
    /// One for each target and planned case.
    pub results: Vec<CaseResult>,
}

impl Report {
    pub(crate) fn revision(&self) -> u32 {
        self.revision.unwrap_or(1)
    }

    pub(crate) fn target(&self, name: &str) -> Option<&Target> {
        self.targets.iter().find(|target| target.name == name)
    }
}

/// The precision classes that some types have on one target, by token count.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Precision {
    /// The target's name.
    pub target: String,
    /// The op's name.
    pub op: String,
    /// The types that behave alike.
    pub types: Vec<String>,
    /// Each class with the token counts at which it was seen, in order of those.
    pub classes: Vec<(String, Vec<u64>)>,
}

/// Results that are counted and not listed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Omitted {
    /// The target's name.
    pub target: String,
    /// The op's name.
    pub op: String,
    /// What they all came to.
    pub verdict: Verdict,
    /// How many there were of each type.
    pub types: BTreeMap<String, u32>,
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_published_schema_is_that_of_the_types() {
        let mut schema = schemars::schema_for!(super::Report).to_value();
        schema["title"] = "conform report".into();
        schema["properties"]["format"]["const"] = super::FORMAT.into();
        let made = serde_json::to_string_pretty(&schema).unwrap() + "\n";
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/schema/report-1.json");
        if std::env::var("INSTA_UPDATE").as_deref() == Ok("always") {
            std::fs::write(path, &made).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == made, "run the tests with INSTA_UPDATE=always");
    }
}
