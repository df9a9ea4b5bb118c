//! Reports and baselines from before the suites grew.

use conform_ops::{Op, Suite};
use serde_json::Value;

use crate::support::{Folder, Run, conform};

const RUN: &str = "run --backend cpu:portable --op mul_mat_id --type q4_K";

/// A report as revision 1 would have written it, and the number of results that it lacks.
fn as_of_revision_1(mut report: Value) -> (Value, usize) {
    let older: Vec<String> = Suite::Standard.cases_at(1, Op::MulMatId, &[]).iter().map(ToString::to_string).collect();
    let results = report["results"].as_array_mut().unwrap();
    let all = results.len();
    results.retain(|result| older.iter().any(|case| result["case"] == *case));
    let kept = results.len();
    report["plan"]["cases"] = kept.into();
    report["plan"]["total"] = kept.into();
    report["plan"]["digest"] = "0".into();
    report.as_object_mut().unwrap().remove("revision");
    (report, all - kept)
}

#[test]
fn a_report_of_revision_1_is_gated_compared_and_resumed() {
    let (folder, now) = (Folder::new(), Run::of(conform(RUN)).exits(0));
    let (old, later) = as_of_revision_1(now.json.clone());
    assert!(later > 0 && now.json["revision"] == Suite::REVISION);
    assert_eq!(old["results"].as_array().unwrap()[..], now.list("results")[..now.list("results").len() - later]);
    folder.write("old.json", &old.to_string());
    folder.write("now.json", &now.json.to_string());

    folder.run("baseline old.json --out old.toml").exits(0);
    let gated = folder.run("report now.json --baseline old.toml").exits(0);
    assert!(gated.stdout.contains(&format!("not yet in the baseline: {later}.")), "{}", gated.stdout);
    assert!(folder.run("baseline now.json").exits(0).stdout.contains(&format!("revision = {}", Suite::REVISION)));
    assert!(folder.run("baseline old.json now.json").exits(2).stderr.contains("different revisions"));
    assert!(folder.run("diff old.json now.json").exits(0).stdout.contains("revision: 1 | "));

    folder.run("run --resume old.json").exits(0);
    let resumed: Value = serde_json::from_str(&folder.read("old.json")).unwrap();
    assert_eq!((&resumed["results"], &resumed["revision"]), (&now.json["results"], &now.json["revision"]));
}
