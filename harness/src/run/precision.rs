//! Sums up which arithmetic one target uses for each type, and at which token counts that changes.

use std::collections::{BTreeMap, BTreeSet};

use conform_ops::{Case, Value};
use conform_reports::{CaseResult, Precision, Verdict};

/// `results` has one entry for each case. Only ordinary data shows every shortcut, and options change the kernel,
/// so only plain cases on `normal` data count.
pub(crate) fn summarize(cases: &[Case], results: &[CaseResult]) -> Vec<Precision> {
    let normal = Value::Choice("normal".to_owned());
    let mut by_type = BTreeMap::<_, (&CaseResult, BTreeMap<u64, &String>)>::new();
    for (case, result) in cases.iter().zip(results) {
        let counts = result.verdict == Verdict::Pass && case.is_plain() && case.get("data") == Some(&normal);
        if let (true, Some(&Value::Int(n)), Some(class)) = (counts, case.get("n"), &result.class) {
            by_type.entry((case.op(), case.types())).or_insert((result, BTreeMap::new())).1.insert(n as u64, class);
        }
    }
    let mut rows: Vec<Precision> = Vec::new();
    for ((_, types), (result, by_count)) in by_type {
        let mut classes: Vec<(String, Vec<u64>)> = Vec::new();
        for (n, class) in by_count {
            match classes.last_mut() {
                Some((last, counts)) if last == class => counts.push(n),
                _ => classes.push((class.clone(), vec![n])),
            }
        }
        let name = types.iter().map(ToString::to_string).collect::<Vec<_>>().join("/");
        // Types that keep one class throughout are alike, at whichever token counts each was tried.
        let is_steady =
            |other: &[(String, Vec<u64>)]| classes.len() == 1 && other.len() == 1 && other[0].0 == classes[0].0;
        match rows.iter_mut().find(|row| row.op == result.op && (row.classes == classes || is_steady(&row.classes))) {
            Some(row) => {
                row.types.push(name);
                let counts = BTreeSet::from_iter(row.classes[0].1.iter().chain(&classes[0].1).copied());
                row.classes[0].1 = counts.into_iter().collect();
            }
            None => rows.push(Precision {
                target: result.target.clone(),
                op: result.op.clone(),
                types: vec![name],
                classes,
            }),
        }
    }
    rows
}
