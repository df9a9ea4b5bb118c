//! Finds the case strings in the output of `test-backend-ops`, and what became of each.

use std::{borrow::Cow, collections::HashMap, fmt};

use regex::Regex;

/// What is shown of a case's keys.
const SHOWN_CHARS: usize = 300;

/// One case string, however often the log has it.
pub(super) struct Line<'a> {
    pub op: &'a str,
    pub keys: &'a str,
    pub is_cut_short: bool,
    /// Whether it failed on any backend.
    pub has_failed: bool,
    /// Whether it passed on one, or was declined.
    pub has_ended: bool,
}

impl fmt::Display for Line<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({:.SHOWN_CHARS$})", self.op, self.keys)
    }
}

/// The text without colours, and without the backslashes that keep Markdown from taking a mark for its own.
pub(super) fn plain(text: &str) -> Cow<'_, str> {
    Regex::new(r"\x1B\[[0-9;]*m|\\([_\[\]*])").expect("valid").replace_all(text, "$1")
}

/// In the order in which they first occur.
pub(super) fn lines(text: &str) -> Vec<Line<'_>> {
    // `OP(key=...)`, or two fields of a CSV as the peer or a spreadsheet writes them; or a test that has no keys.
    let keyed = r#"(?<opening>\(|"?[,;\t]"?)(?<keys>[A-Za-z_0-9]+=[^()";\t\r\n]*)(?<closing>\))?"#;
    let case = Regex::new(&format!(r"(?:^|[^A-Za-z0-9])(?<op>[A-Z][A-Z0-9_]+)(?:{keyed}|\(\): )")).expect("valid");
    // A kernel's own messages may come between a case and its status, and a backend's status follows its last case's.
    let status =
        Regex::new(r"(?:(?-u:\b)|_)(?:(?<failed>FAIL|test failed)|OK|not supported)(?:(?-u:\b)|_)").expect("valid");

    let found: Vec<_> = case.captures_iter(text).collect();
    let (mut lines, mut places) = (Vec::<Line>::new(), HashMap::new());
    for (index, parts) in found.iter().enumerate() {
        let part = |name| parts.name(name).map_or("", |part| part.as_str());
        let (op, keys, is_cut_short) = (part("op"), part("keys"), part("opening") == "(" && part("closing").is_empty());
        let next = found.get(index + 1).map_or(text.len(), |next| next.get_match().start());
        let after = &text[parts.get_match().end()..next];
        let place = *places.entry((op, keys, is_cut_short)).or_insert(lines.len());
        if place == lines.len() {
            lines.push(Line { op, keys, is_cut_short, has_failed: false, has_ended: false });
        }
        match status.captures(after) {
            Some(status) if status.name("failed").is_some() => lines[place].has_failed = true,
            status => lines[place].has_ended |= status.is_some(),
        }
    }
    lines
}
