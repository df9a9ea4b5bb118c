//! Sums up which arithmetic each target uses for each type, and at which token counts that changes.

use std::collections::{BTreeMap, BTreeSet};

use conform_ops::DType;

use crate::{
    Precision, Report, Verdict,
    id::{Id, op_order},
};

/// The precision classes, tightest first.
pub(crate) const CLASSES: [&str; 6] =
    ["f32", "f16-operands", "bf16-operands", "q8-activations", "f16-accumulator", "fp4-activations"];

impl Report {
    /// Sets `precision` from the results. Only ordinary data shows every shortcut, and options change the kernel, so
    /// only plain cases on `normal` data count.
    pub fn summarize_precision(&mut self) {
        let mut by_type = BTreeMap::<_, BTreeMap<u64, &String>>::new();
        for result in self.results.iter().filter(|result| result.verdict == Verdict::Pass) {
            let id = Id::new(&result.case);
            let counts = id.options().next().is_none() && id.get("data").as_deref() == Some("normal");
            if let (true, Some(n), Some(class)) = (counts, id.get("n").and_then(|n| n.parse().ok()), &result.class) {
                let place = self.targets.iter().position(|target| target.name == result.target);
                let types: Vec<_> = id.types().into_iter().map(|name| (DType::parse(name, &[]).ok(), name)).collect();
                by_type.entry((place, &result.target, op_order(&result.op), types)).or_default().insert(n, class);
            }
        }
        let mut rows: Vec<Precision> = Vec::new();
        for ((_, target, (_, op), types), by_count) in by_type {
            let mut classes: Vec<(String, Vec<u64>)> = Vec::new();
            for (n, class) in by_count {
                match classes.last_mut() {
                    Some((last, counts)) if last == class => counts.push(n),
                    _ => classes.push((class.clone(), vec![n])),
                }
            }
            let name = types.iter().map(|(_, name)| *name).collect::<Vec<_>>().join("/");
            // Types that keep one class throughout are alike, at whichever token counts each was tried.
            let is_steady =
                |other: &[(String, Vec<u64>)]| classes.len() == 1 && other.len() == 1 && other[0].0 == classes[0].0;
            let mut own = rows.iter_mut().rev().take_while(|row| row.target == *target && row.op == op);
            match own.find(|row| row.classes == classes || is_steady(&row.classes)) {
                Some(row) => {
                    row.types.push(name);
                    let counts = BTreeSet::from_iter(row.classes[0].1.iter().chain(&classes[0].1).copied());
                    row.classes[0].1 = counts.into_iter().collect();
                }
                None => rows.push(Precision { target: target.clone(), op: op.to_owned(), types: vec![name], classes }),
            }
        }
        self.precision = rows;
    }
}
