//! The guides' commands, in an empty folder, must print what the guides show. Links must lead somewhere.

use std::{os::unix::fs::symlink, path::Path};

use regex::Regex;

use crate::{
    gate::shell,
    support::{Folder, Run, installed, root},
};

/// What the pages take their reader to have.
const BELONGINGS: [(&str, &str); 4] =
    [("build", "cuda/build"), ("model.gguf", "models/loud-q4_k_m.gguf"), ("older", "b6191"), ("newer", "b6999")];
const SEPARATOR: char = '\u{1E}';

/// Each command of a page's `console` blocks, with what is shown after it.
///
/// A comment such as `<!-- export A=1 -->` is a command that sets the stand-in up, and that a reader does not need.
fn steps(page: &str) -> Vec<(String, Vec<&str>)> {
    let mut steps: Vec<(String, Vec<&str>)> = Vec::new();
    let blocks = Regex::new(r"(?s)```console\n(.*?)```|<!-- (export .*?) -->").unwrap();
    for block in blocks.captures_iter(page) {
        steps.extend(block.get(2).map(|hidden| (hidden.as_str().to_owned(), Vec::new())));
        for line in block.get(1).map_or("", |shown| shown.as_str()).lines() {
            match (line.strip_prefix("$ "), steps.last_mut()) {
                (Some(command), _) => steps.push((command.to_owned(), Vec::new())),
                (None, Some((command, _))) if command.ends_with('\\') => *command += &format!("\n{line}"),
                (None, last) => last.expect("a command comes first").1.push(line),
            }
        }
    }
    steps
}

fn follow(page: &str) {
    let (folder, text) = (Folder::new(), std::fs::read_to_string(root().join(page)).unwrap());
    for (name, real) in BELONGINGS {
        let Some(real) = installed(real) else { return };
        symlink(real, folder.path(name)).unwrap();
    }
    let steps = steps(&text);
    let script: String = steps.iter().map(|(command, _)| format!("{command}\nseparate\n")).collect();
    folder.write("script", &format!("separate() {{ local code=$?; printf {SEPARATOR}; return $code; }}\n{script}"));
    let mut command = shell(&folder, "\"$0\" bash script 2>&1 </dev/null");
    command.arg(root().join("ci/cuda/run"));
    let output = Run::plain(command).stdout;

    assert!(!steps.is_empty() && output.matches(SEPARATOR).count() == steps.len(), "{output}");
    for ((command, shown), printed) in steps.iter().zip(output.split(SEPARATOR)) {
        let mut rest = printed;
        for piece in shown.iter().flat_map(|line| line.split("...")).map(str::trim) {
            let found = rest.split_once(piece);
            rest = found.unwrap_or_else(|| panic!("{page}: `{command}` did not print `{piece}`:\n{printed}")).1;
        }
    }
}

#[test]
fn for_the_reporter() {
    follow("docs/reporter.md");
}

#[test]
fn for_the_maintainer() {
    follow("docs/maintainer.md");
}

#[test]
fn for_the_owner_of_a_runner() {
    follow("docs/runner.md");
}

#[test]
fn the_worked_example() {
    follow("docs/example.md");
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let slug = |title: &str| {
        title.trim().to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let text = std::fs::read_to_string(page).unwrap();
    text.lines().any(|line| line.starts_with('#') && slug(line.trim_start_matches('#')) == anchor)
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^:)#]*)(?:#([^)]*))?\)").unwrap();
    let pages = std::fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    for page in pages.chain([root().join("README.md")]) {
        for found in link.captures_iter(&std::fs::read_to_string(&page).unwrap()) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let is_there = target.exists() && found.get(2).is_none_or(|anchor| has_heading(&target, anchor.as_str()));
            assert!(is_there, "{}: {}", page.display(), &found[0]);
        }
    }
}
