//! Makes plain lines of a text, however it was logged, copied and saved.

use crate::source::triage::pattern;

/// The rest of a longer line is a prompt or a dump.
const MAX_LINE: usize = 8192;

/// What journald, compose, a router and llama.cpp's own logger put before a line.
const STAMP: &str = concat!(
    r"^(?:\w{3} +\d+ [\d:]{8} \S+ [\w.-]+\[\d+\]: +)?(?:[\w.-]+ +\| +)?(?:\d{4}-\d\d-\d\dT[\d:.]+Z +)?",
    r"(?:\[\d{4,5}\] +)?(?:\d+\.\d\d\.\d{3}\.\d{3} +[IWED] +)?",
);

/// Joins the lines of a command that a program has logged with one argument on each, after a label.
fn with_logged_commands(lines: Vec<String>) -> Vec<String> {
    let argument = |line: &str| {
        let found = pattern!(r"^([\w ]{1,40}):\s+(\S+)$").captures(line)?;
        Some((found[1].to_owned(), found[2].to_owned()))
    };
    let is_alike = |a: &String, b: &String| argument(a).zip(argument(b)).is_some_and(|(a, b)| a.0 == b.0);
    let join = |run: &[String]| {
        let words: Vec<String> = run.iter().filter_map(|line| Some(argument(line)?.1)).collect();
        let is_command = words.len() > 1 && words.iter().any(|word| word.starts_with('-'));
        if is_command { vec![words.join(" ")] } else { run.to_vec() }
    };
    lines.chunk_by(is_alike).flat_map(join).collect()
}

/// The lines without what terminals, editors and Markdown add, with continued ones joined.
pub(super) fn lines(text: &str) -> Vec<String> {
    let text = text.replace(['\0', '\u{FEFF}', '\u{200B}'], "").replace("\r\n", "\n").replace('\r', "\n");
    let colour = pattern!(r"(?:\x1B|␛|\^\[|\\033|\\e)\[[0-9;?]*[A-Za-z]|\x1B\][^\x07\n]*\x07|\[[0-9;]{1,12}m");
    let text = colour.replace_all(&text, "").replace('\u{A0}', " ").replace(['“', '”', '‘', '’'], "\"");
    let text = pattern!(r"(\s)[–—−]-?([a-z])").replace_all(&text, "$1-$2");
    let (mut lines, mut is_continued) = (Vec::<String>::new(), false);
    for line in text.lines().filter(|line| !pattern!(r"^[\s>]*(```|~~~)[\w-]*\s*$").is_match(line)) {
        let line = line.trim_start_matches(|c: char| c == '>' || c.is_whitespace()).trim_end();
        let line = &line[pattern!(STAMP).find(line).map_or(0, |stamp| stamp.end())..];
        let line = &line[..line.char_indices().nth(MAX_LINE).map_or(line.len(), |(end, _)| end)];
        let body = line.strip_suffix(['\\', '^']).or(line.strip_suffix(" `"));
        // A list in YAML or JSON has a word on each line, and a value follows its flag on the next.
        let goes_on = pattern!(r#"^(- +)?["']?--?[a-z][\w-]*["']?,?$|name: *["']?LLAMA_ARG_\w+["']?$"#).is_match(line);
        match lines.last_mut().filter(|last| is_continued && last.len() < MAX_LINE) {
            Some(last) => *last += &format!(" {}", body.unwrap_or(line)),
            None => lines.push(body.unwrap_or(line).to_owned()),
        }
        is_continued = body.is_some() || goes_on || (is_continued && line.is_empty());
    }
    with_logged_commands(lines)
}
