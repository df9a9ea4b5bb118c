//! Printing. A reader that has gone away, as `head` does, changes neither the run nor its exit code.

use std::io::Write;

use anstyle::{AnsiColor, Style};
use conform_reports::terminal::plain;

pub(crate) fn stdout(text: &str) {
    let _ = anstream::stdout().lock().write_all(text.as_bytes());
}

pub(crate) fn stderr(text: &str) {
    let _ = anstream::stderr().lock().write_all(text.as_bytes());
}

fn labelled(label: &str, style: Style, message: &str) {
    let lines: Vec<String> = message.lines().map(plain).collect();
    stderr(&format!("{style}{label}:{style:#} {}\n", lines.join("\n  ")));
}

pub(crate) fn error(message: &str) {
    labelled("error", AnsiColor::Red.on_default().bold(), message);
}

pub(crate) fn warning(message: &str) {
    labelled("warning", AnsiColor::Yellow.on_default().bold(), message);
}
