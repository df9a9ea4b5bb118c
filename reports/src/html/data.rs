//! The results as the page's script reads them. `page.js` describes the fields.

use std::collections::{BTreeMap, HashMap};

use conform_ops::{Op, Value};
use serde_json::json;

use crate::{CaseResult, Report, Verdict, facts, text::plain};

/// Texts that are stored once and referred to by number.
#[derive(Default)]
struct Texts<'a> {
    list: Vec<String>,
    numbers: HashMap<&'a str, usize>,
}

impl<'a> Texts<'a> {
    fn number(&mut self, text: &'a str) -> usize {
        *self.numbers.entry(text).or_insert_with(|| (self.list.push(plain(text)), self.list.len() - 1).1)
    }
}

/// Three digits. What is not finite becomes -1, which no error is.
fn rounded(value: f64) -> f64 {
    if value.is_finite() { format!("{value:.2e}").parse().unwrap_or(value) } else { -1.0 }
}

pub(super) fn json(report: &Report) -> String {
    let detail = |result: &CaseResult| {
        let node = result.node.iter().map(|node| {
            facts::node(node) + &node.headroom.map(|room| format!(", headroom {room:.1}x")).unwrap_or_default()
        });
        node.chain(result.detail.clone()).collect::<Vec<_>>().join("; ")
    };
    let (details, mut texts) = (report.results.iter().map(detail).collect::<Vec<_>>(), Texts::default());
    let mut rows = Vec::with_capacity(report.results.len());
    for (result, detail) in report.results.iter().zip(&details) {
        let word = result.cause.as_deref().or(result.class.as_deref()).unwrap_or_default();
        let [target, case, word, detail] = [&result.target, &result.case, word, detail].map(|text| texts.number(text));
        let errors = result
            .measurement
            .as_ref()
            .map(|found| [if found.error == 0.0 { 0.0 } else { found.error / found.limit }, found.nmse].map(rounded));
        rows.push((target, case, result.verdict as usize, word, detail, errors));
    }
    let cases = report.findings.iter().map(|finding| finding.cases.iter().map(|case| texts.number(case)).collect());
    let cases: Vec<Vec<usize>> = cases.collect();
    let own = report
        .findings
        .iter()
        .enumerate()
        .flat_map(|(index, one)| one.boundaries.iter().map(move |edge| (Some(index), edge)));
    let boundaries: Vec<_> = own
        .chain(report.boundaries.iter().flatten().map(|edge| (None, edge)))
        .map(|(finding, edge)| {
            let (target, op) = (plain(&edge.target), edge.case.split('/').next());
            json!({"finding": finding, "target": target, "op": op, "key": edge.key, "last": edge.last, "first": edge.first})
        })
        .collect();
    let sizes = |op: Op| {
        let default = |key: &conform_ops::Key| {
            if let Value::Int(value) = key.default() { Some((key.name(), value)) } else { None }
        };
        (op.name(), op.keys().iter().filter_map(default).collect::<BTreeMap<_, _>>())
    };
    let used = conform_ops::Op::every().filter(|op| report.results.iter().any(|result| result.op == op.name()));
    let head = json!({
        "texts": texts.list,
        "verdicts": Verdict::ALL,
        "findings": cases,
        "boundaries": boundaries,
        "sizes": used.map(sizes).collect::<BTreeMap<_, _>>(),
    });
    // Nothing in a script element may look like a tag.
    serde_json::to_string(&(head, rows)).expect("JSON can hold these").replace('<', "\\u003c")
}
