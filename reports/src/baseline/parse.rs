//! Reads a baseline's TOML. Keys are matched by hand, since their letter case must not matter.

use std::ops::Range;

use conform_ops::UnknownName;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    Baseline, Entry, FORMAT,
    pattern::{CasePattern, Glob},
};
use crate::{FileError, Verdict};

const ENTRY_KEYS: [&str; 12] = [
    "target",
    "device",
    "driver",
    "unless_feature",
    "cases",
    "verdict",
    "cause",
    "expect",
    "confirmed",
    "note",
    "link",
    // Only for readers, and for the test of the catalogue.
    "example",
];
/// The values of `confirmed`, each with the words that a note then starts with.
const CONFIRMATIONS: [(&str, &str); 3] =
    [("run", "Seen in a run:"), ("stand-in", "Seen on a stand-in:"), ("read", "Read, not run:")];

/// A reason, and where in the text it applies.
type Mistake = (Range<usize>, String);
type Item<'a> = Spanned<DeValue<'a>>;

fn mistake<T, V>(at: &Spanned<V>, reason: impl ToString) -> Result<T, Mistake> {
    Err((at.span(), reason.to_string()))
}

/// The position of a word among some names.
fn one_of(what: &str, word: &str, span: Range<usize>, names: &[impl AsRef<str>]) -> Result<usize, Mistake> {
    let found = names.iter().position(|name| name.as_ref().eq_ignore_ascii_case(word.trim()));
    found.ok_or_else(|| (span, UnknownName::new(what, word, names.iter().map(AsRef::as_ref)).to_string()))
}

fn string<'a>(item: &'a Item, key: &str) -> Result<&'a str, Mistake> {
    item.get_ref().as_str().map_or_else(|| mistake(item, format!("`{key}` must be text in quotes")), Ok)
}

fn integer(item: &Item, key: &str) -> Result<u64, Mistake> {
    let number =
        item.get_ref().as_integer().and_then(|number| u64::from_str_radix(number.as_str(), number.radix()).ok());
    number.map_or_else(|| mistake(item, format!("`{key}` must be a whole number")), Ok)
}

/// A list's items, or the one value that stands in its place.
fn items<'a, 'b>(item: &'a Item<'b>) -> &'a [Item<'b>] {
    item.get_ref().as_array().map_or(std::slice::from_ref(item), |array| array)
}

fn entry(item: &Item, line: usize) -> Result<Entry, Mistake> {
    let Some(table) = item.get_ref().as_table() else { return mistake(item, "an entry starts with [[known]]") };
    let mut values = [None; ENTRY_KEYS.len()];
    for (key, value) in table {
        if values[one_of("key", key.get_ref(), key.span(), &ENTRY_KEYS)?].replace(value).is_some() {
            return mistake(key, format!("`{}` is given twice", key.get_ref()));
        }
    }
    let [target, device, driver, unless_feature, cases, verdict, cause, expect, confirmed, note, link, _] = values;
    let text = |value: Option<&Item>, key, default: &str| {
        value.map_or(Ok(default), |value| string(value, key)).map(str::to_owned)
    };
    let glob = |value, key| text(value, key, "*").map(|text| Glob::new(&text));
    let pattern = |item: &Item| CasePattern::parse(string(item, "cases")?).or_else(|reason| mistake(item, reason));

    let Some(cases) = cases.map(items).filter(|cases| !cases.is_empty()) else {
        return mistake(item, "this entry has no `cases`");
    };
    let Some(word) = verdict else { return mistake(item, "this entry has no `verdict`") };
    let verdicts = &Verdict::ALL[1..];
    let names: Vec<String> = verdicts.iter().map(Verdict::to_string).collect();
    let verdict = verdicts[one_of("verdict", string(word, "verdict")?, word.span(), &names)?];
    // A race shows as whatever it happens to hit.
    let has_cause = verdict.is_finding() && verdict != Verdict::Flaky;
    let cause = Some(text(cause, "cause", "")?.trim().to_lowercase()).filter(|_| has_cause);
    if cause.as_deref() == Some("") {
        return mistake(word, format!("a {verdict} needs its `cause`, or the entry could mask another fault"));
    }
    let share = expect.map(|word| one_of("`expect` value", string(word, "expect")?, word.span(), &["all", "some"]));
    let ways = CONFIRMATIONS.map(|(way, _)| way);
    let confirmed = confirmed.map(|word| one_of("`confirmed` value", string(word, "confirmed")?, word.span(), &ways));
    Ok(Entry {
        line,
        target: glob(target, "target")?,
        device: glob(device, "device")?,
        driver: glob(driver, "driver")?,
        unless_feature: unless_feature.map(|name| string(name, "unless_feature").map(Glob::new)).transpose()?,
        cases: cases.iter().map(pattern).collect::<Result<_, _>>()?,
        verdict,
        cause,
        is_partial: share.transpose()? == Some(1),
        confirmed: confirmed.transpose()?.map(|way| CONFIRMATIONS[way].1),
        note: text(note, "note", "")?,
        link: text(link, "link", "")?,
    })
}

fn baseline(text: &str, line_at: impl Fn(usize) -> usize) -> Result<Baseline, Mistake> {
    let table = DeTable::parse(text).map_err(|error| (error.span().unwrap_or_default(), error.message().to_owned()))?;
    // A newer format may have keys that would otherwise be called mistakes.
    if let Some((_, value)) = table.get_ref().iter().find(|(key, _)| key.get_ref().eq_ignore_ascii_case("format")) {
        let format = integer(value, "format")?;
        if format > FORMAT as u64 {
            return mistake(
                value,
                format!("it has format {format}, which is newer than this conform's {FORMAT}; update conform"),
            );
        }
    }
    let mut baseline =
        Baseline { name: String::new(), seed: None, revision: 1, targets: Vec::new(), entries: Vec::new() };
    for (key, value) in table.get_ref() {
        match one_of("key", key.get_ref(), key.span(), &["known", "seed", "revision", "targets", "format"])? {
            0 => {
                let entries = items(value).iter().map(|item| entry(item, line_at(item.span().start)));
                baseline.entries.extend(entries.collect::<Result<Vec<_>, _>>()?);
            }
            1 => baseline.seed = Some(integer(value, "seed")?),
            2 => match u32::try_from(integer(value, "revision")?) {
                Ok(revision @ 1..) => baseline.revision = revision,
                _ => return mistake(value, "`revision` must be one of the suites', counted from 1"),
            },
            3 => {
                let targets = items(value).iter().map(|name| string(name, "targets").map(Glob::new));
                baseline.targets = targets.collect::<Result<_, _>>()?;
            }
            _ => {}
        }
    }
    baseline.entries.sort_by_key(|entry| entry.line);
    Ok(baseline)
}

impl Baseline {
    /// Reads a baseline from text. `file` names it in errors and in reports.
    pub fn parse(text: &str, file: &str) -> Result<Baseline, FileError> {
        let breaks: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
        let line_at = |offset: usize| 1 + breaks.partition_point(|&at| at < offset);
        match baseline(text, line_at) {
            Ok(baseline) => Ok(Baseline { name: file.to_owned(), ..baseline }),
            Err((span, reason)) => Err(FileError::new(file, Some(line_at(span.start)), reason)),
        }
    }
}
