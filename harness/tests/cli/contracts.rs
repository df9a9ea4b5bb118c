//! Newer ggml, and what it promises or adds that older versions do not.

use crate::{
    faults::unshrunk,
    support::{Run, conform, conform_on, installed},
};

#[test]
fn ggml_0_29_has_nothing_new_in_a_part_of_standard() {
    let Some(lib) = installed("ggml-0.29") else { return };
    let run = Run::of(conform_on(&lib, "run --backend ggml:CPU --shard 1/6 --budget 0 --fail-on new")).exits(0);
    assert_eq!(run.without_a_pass("ggml:CPU"), [""; 0]);
    assert_eq!(run.json["library"]["version"], "0.29.0");
}

#[test]
fn from_ggml_1_only_the_final_state_of_a_longer_scan_is_judged() {
    let causes = |version: &str| {
        let mut command = unshrunk("old-snapshot", "gdn/d=16,n=5,snapshots=3 gdn/d=16,n=2,snapshots=2")?;
        command.env("GGML_VERSION", version);
        let run = Run::of(command).exits(1);
        Some((run.column("results", "cause").join(","), run.column("results", "detail")[0].to_owned()))
    };
    let (Some(old), Some(new)) = (causes("0.12.0"), causes("1.1.0")) else { return };
    assert_eq!((&old.0[..], &new.0[..]), ("unknown,unknown", ",unknown"));
    assert!(new.1.contains("older snapshots were not judged"), "{}", new.1);
}

#[test]
fn an_id_that_breaks_an_assertion_of_ggml_is_refused() {
    assert!(Run::plain(conform("run rope/d=18,mode=vision")).exits(2).stderr.contains("multiple of 4"));
}
