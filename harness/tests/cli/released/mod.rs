//! What 1b59d98 released. That version wrote the text files beside this one.

mod api;

use conform_ops::{Case, Op, Suite};
use sha2::{Digest, Sha256};

use crate::support::{Run, conform};

/// The lines of `checksums.txt` that are, or are not, for the bytes of a case.
fn checksums(of_bytes: bool) -> impl Iterator<Item = [&'static str; 3]> {
    let lines =
        include_str!("checksums.txt").lines().map(|line| line.split(' ').collect::<Vec<_>>().try_into().unwrap());
    lines.filter(move |[kind, ..]: &[&str; 3]| (*kind == "bytes") == of_bytes)
}

#[test]
fn revision_1_of_each_suite_has_the_same_ids_in_the_same_order() {
    assert_eq!(checksums(false).count(), 3 * Op::all().count());
    for [suite, op, expected] in checksums(false) {
        let cases = suite.parse::<Suite>().unwrap().cases_at(1, op.parse().unwrap(), &[]);
        let ids: String = cases.iter().map(|case| format!("{case}\n")).collect();
        assert!(format!("{:x}", Sha256::digest(ids)).starts_with(expected), "{suite} of {op}");
    }
}

#[test]
fn an_id_with_a_seed_gives_the_same_bytes() {
    let has_changed = |[_, id, expected]: &[&str; 3]| {
        let (problem, mut sum) = (id.parse::<Case>().unwrap().generate(7), Sha256::new());
        (0..problem.rounds()).for_each(|round| problem.inputs.iter().for_each(|input| sum.update(input.bytes(round))));
        problem.case.to_string() != *id || !format!("{:x}", sum.finalize()).starts_with(expected)
    };
    assert!(checksums(true).count() > 100);
    assert_eq!(checksums(true).filter(has_changed).collect::<Vec<_>>(), [[""; 3]; 0]);
}

#[test]
fn every_verb_keeps_its_flags() {
    for line in include_str!("flags.txt").lines() {
        let (verb, flags) = line.split_once(' ').unwrap_or((line, ""));
        let help = Run::plain(conform(&format!("{verb} --help"))).exits(0).stdout;
        for flag in flags.split_whitespace() {
            assert!(help.split_whitespace().any(|word| word.trim_end_matches("...") == flag), "{verb} {flag}");
        }
    }
}
