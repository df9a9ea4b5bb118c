//! The commands of `.github/workflows/gpu.yml` and `ci/slurm.sbatch`, with shards that go wrong.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use regex::Regex;
use serde_json::Value;

use crate::{
    faults::faulty_build,
    gate::shell,
    support::{Folder, Run, root, signal},
};

const CASES: &str = "--op mul_mat --type q5_K --budget 0";

/// A runner's folder, with the archive that the job `build` leaves. Its conform runs a part of the suite.
fn runner() -> Option<Folder> {
    let folder = Folder::new();
    let wrapper = format!("#!/bin/sh\n[ $1 = merge ] || set -- \"$@\" {CASES}\necho $$ >pid\nexec conform \"$@\"\n");
    folder.write("conform", &wrapper);
    let mut pack = shell(
        &folder,
        "install -D conform target/release/conform; mkdir build; cp \"$0/libggml.so\" build; tar -cf built.tar target build",
    );
    pack.arg(faulty_build()?);
    Run::plain(pack).exits(0);
    Some(folder)
}

/// The script of the workflow's step whose name starts so.
fn step(folder: &Folder, name: &str) -> Command {
    let workflow = std::fs::read_to_string(root().join(".github/workflows/gpu.yml")).unwrap();
    let script = Regex::new(&format!(r"- name: {name}(?s:.*?)run: \|\n((?: {{10}}.*\n)+)")).unwrap();
    shell(folder, &script.captures(&workflow).unwrap()[1])
}

fn shard(folder: &Folder, number: u32, fault: &str) -> Command {
    let mut command = step(folder, "Run one shard");
    command.envs([("TARGET", "ggml:CPU"), ("DEVICE", "*"), ("SHARD", &number.to_string()), ("FAULT", fault)]);
    command
}

fn gate(folder: &Folder) -> Run {
    let mut command = step(folder, "Merge the shards");
    command.envs([("BASELINE", "known.toml"), ("GITHUB_STEP_SUMMARY", "summary.md")]);
    _ = std::fs::remove_file(folder.path("report.json"));
    Run::plain(command)
}

/// Ends a run on a device that hangs, as a scheduler would. The file `pid` names its conform.
fn interrupt(folder: &Folder, mut command: Command) {
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with("Running")));
    signal(folder.read("pid").trim().parse().unwrap(), "TERM");
    assert!(!child.wait().unwrap().success());
}

fn verdicts(folder: &Folder) -> Vec<Value> {
    let report: Value = serde_json::from_str(&folder.read("report.json")).unwrap();
    report["results"].as_array().unwrap().iter().map(|result| result["verdict"].clone()).collect()
}

#[test]
fn the_workflow_is_green_only_if_every_shard_ran_and_passed() {
    let Some(folder) = runner() else { return };
    (1..=3).for_each(|number| _ = Run::plain(shard(&folder, number, "")).exits(0));
    assert!(gate(&folder).exits(2).stderr.contains("missing shards: 4/4") && !folder.path("report.json").exists());

    interrupt(&folder, shard(&folder, 4, "hang-always"));
    assert!(gate(&folder).exits(2).stderr.contains("incomplete") && !folder.path("report.json").exists());

    Run::plain(shard(&folder, 4, "")).exits(0);
    // A card that has no baseline yet is red.
    assert_ne!(gate(&folder).code, 0);
    folder.run("baseline report.json --out known.toml").exits(0);
    gate(&folder).exits(0);
    let healthy = verdicts(&folder);

    Run::plain(shard(&folder, 2, "unwritten")).exits(0);
    gate(&folder).exits(1);
    assert_eq!(verdicts(&folder).len(), healthy.len());
    assert!(folder.read("summary.md").contains("unwritten-output") && folder.read("report.xml").contains("<failure"));
}

#[test]
fn a_slurm_task_that_was_preempted_goes_on_and_one_that_fails_is_red() {
    let (folder, Some(build)) = (Folder::new(), faulty_build()) else { return };
    let task = |number: &str, fault: &str| {
        let mut command =
            shell(&folder, &format!("echo $$ >pid; exec bash \"$0\" --backend ggml:CPU --lib \"$1\" {CASES}"));
        command.arg(root().join("ci/slurm.sbatch")).arg(build).env("FAULT", fault);
        command.envs([("SLURM_ARRAY_JOB_ID", "7"), ("SLURM_ARRAY_TASK_COUNT", "2"), ("SLURM_ARRAY_TASK_ID", number)]);
        command
    };
    let merge = || Run::plain(shell(&folder, "conform merge conform-7/shard-*.json --json report.json --fail-on fail"));
    Run::plain(task("1", ""));
    assert!(merge().exits(2).stderr.contains("missing shards: 2/2"));
    interrupt(&folder, task("2", "hang-always"));
    assert!(merge().exits(2).stderr.contains("incomplete"));
    Run::plain(task("2", ""));
    merge().exits(0);
    assert!(!verdicts(&folder).contains(&"skipped".into()));

    std::fs::remove_file(folder.path("conform-7/shard-2.json")).unwrap();
    Run::plain(task("2", "unwritten")).exits(1);
    assert!(merge().exits(1).stdout.contains("unwritten-output"));
}
