//! The shape of the workspace.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use conform_ops::Op;
use regex::Regex;

use crate::support::root;

#[test]
fn an_op_has_a_module_of_its_name_in_every_crate() {
    for op in Op::all() {
        for folder in
            ["ops/src/op", "reference/src/op", "backends/src/ggml/op", "backends/src/cpu/op", "backends/src/gpu/op"]
        {
            let module = root().join(folder).join(op.name());
            assert!(module.is_dir() || module.with_extension("rs").is_file(), "{folder} lacks {op}");
        }
    }
}

#[test]
fn the_reference_and_the_backends_do_not_see_each_other() {
    for (folder, other) in [("reference", "conform-backends"), ("backends", "conform-reference")] {
        assert!(!std::fs::read_to_string(root().join(folder).join("Cargo.toml")).unwrap().contains(other));
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn source(path: &Path) -> String {
    if path.is_dir() {
        entries(path).map(|entry| source(&entry)).collect()
    } else {
        std::fs::read_to_string(path).unwrap()
    }
}

/// Each folder of a crate's source, with its text.
fn folders(package: &str) -> BTreeMap<String, String> {
    let folders = entries(&root().join(package).join("src")).filter(|path| path.is_dir());
    folders.map(|path| (path.file_name().unwrap().to_str().unwrap().to_owned(), source(&path))).collect()
}

#[test]
fn no_circle_of_imports_crosses_folders() {
    let imports =
        |text: &str, folder: &str| Regex::new(&format!(r"crate::(\{{([^;]*,)?\s*)?{folder}::")).unwrap().is_match(text);
    for package in ["ops", "reference", "backends", "reports", "harness"] {
        let mut left = folders(package);
        let is_lowest = |name: &String, all: &BTreeMap<String, String>| {
            all.keys().all(|other| other == name || !imports(&all[name], other))
        };
        while let Some(lowest) = left.keys().find(|name| is_lowest(name, &left)).cloned() {
            left.remove(&lowest);
        }
        assert!(left.is_empty(), "{package}: {:?}", left.keys());
    }
}

#[test]
fn only_commands_print_or_pick_an_exit_code() {
    for (name, text) in folders("harness").iter().filter(|(name, _)| *name != "command") {
        assert!(!["print!(", "println!(", "Exit::"].iter().any(|word| text.contains(word)), "{name}");
    }
}
