//! The CI gate: baselines, shards, comparisons and `git bisect run`.

use std::{path::Path, process::Command};

use crate::{
    faults::{faulty_build, unshrunk},
    support::{Folder, Run, conform, conform_on, installed, root, with_lavapipe, without_gpu},
};

/// A shell that has `conform` on its path.
pub fn shell(folder: &Folder, script: &str) -> Command {
    let mut command = folder.within(without_gpu(Command::new("bash")));
    let binaries = Path::new(env!("CARGO_BIN_EXE_conform")).parent().unwrap();
    command.args(["-ec", script]).env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()));
    command
}

#[test]
fn a_baseline_passes_what_it_knows_and_nothing_else() {
    let folder = Folder::new();
    let run = |fault, more: &str| {
        Some(Run::plain(folder.within(unshrunk(fault, &format!("--op mul_mat --type q5_K {more}"))?)))
    };
    let Some(first) = run("low-bit", "--json r.json") else { return };
    first.exits(1);
    folder.run("baseline r.json --out known.toml").exits(0);
    folder
        .write("windows.toml", &format!("\u{FEFF}{}", folder.read("known.toml").to_uppercase().replace('\n', "\r\n")));
    assert!(folder.run("report r.json --baseline windows.toml").exits(0).stdout.contains("all in the baseline"));

    let gated = |fault, more: &str| run(fault, &format!("--baseline known.toml {more}")).unwrap();
    gated("low-bit", "--shard 2/3").exits(0);
    gated("low-bit", "--suite smoke").exits(0);
    assert!(gated("unwritten", "").exits(1).stdout.contains("CHANGED mul_mat on ggml:CPU"));
    assert!(gated("", "--junit r.xml --json r.json").exits(1).stdout.contains("FIXED mul_mat on ggml:CPU"));
    assert!(folder.read("r.xml").contains("<failure message=\"pass, where known.toml:"));
    folder.run("report r.json --baseline known.toml --allow-fixed").exits(0);
    assert!(gated("new-form", "--op ssm_conv --type f32 --suite smoke").exits(1).stdout.contains("UNTESTED ssm_conv"));

    assert!(folder.run("baseline r.json --out known.toml").exits(0).stderr.contains("known.toml.bak"));
    assert!(folder.read("known.toml.bak").contains("verdict = \"fail\""));
    folder.write("known.toml", "format = 1\n\n[[known]]\ncases = 'mul_mat/*'\nverdict = 'hazrd'\n");
    assert!(gated("", "").exits(2).stderr.contains("known.toml:5: unknown verdict `hazrd`; did you mean `hazard`?"));
}

#[test]
fn a_software_renderer_does_not_pass_for_a_gpu() {
    let run =
        |more: &str| Some(Run::plain(with_lavapipe(conform(&format!("run l2_norm --backend cpu,vulkan {more}")))?));
    let Some(absent) = run("--expect-device RTX*4090|radeon") else { return };
    assert!(absent.exits(125).stderr.contains("vulkan:0 is llvmpipe"));
    run("--expect-device LLVMPIPE").unwrap().exits(0);
    let processor = Run::of(conform("devices")).column("targets", "description")[0].replace(' ', "?");
    assert!(run(&format!("--expect-device {processor}")).unwrap().exits(125).stderr.contains("software renderer"));
}

#[test]
fn the_shards_of_a_slurm_array_merge_into_the_whole_run_and_no_others_do() {
    let folder = Folder::new();
    let run = "--backend cpu:portable --suite smoke --op mul_mat,gdn";
    let script = format!(
        "export SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_COUNT=3
         for task in 1 2 3 3; do SLURM_ARRAY_TASK_ID=$task bash \"$0\" {run}; done; mv conform-7/* ."
    );
    let mut array = shell(&folder, &script);
    array.arg(root().join("ci/slurm.sbatch"));
    Run::plain(array).exits(0);
    let merged = Run::of(folder.within(conform("merge shard-3.json shard-1.json shard-2.json"))).exits(0);
    let whole = Run::of(conform(&format!("run {run}"))).exits(0);
    assert_eq!(
        (merged.list("results").len(), &merged.json["plan"]),
        (whole.list("results").len(), &whole.json["plan"])
    );
    assert!(whole.list("results").iter().all(|result| merged.list("results").contains(result)));
    assert_eq!(merged.json["precision"], whole.json["precision"]);

    for (third, expected) in [
        ("", "missing shards: 3/3"),
        ("--shard 2/3", "shard 2/3 is there twice"),
        ("--shard 3/4", "shards: 3 | 4"),
        ("--shard 3/3 --seed 1", "seed: 0 | 1"),
        ("--shard 3/3 --op rope", "cases: "),
    ] {
        folder.run(&format!("run {run} --json third.json {third}")).exits(0);
        let third = if third.is_empty() { "" } else { "third.json" };
        let refused = folder.run(&format!("merge shard-1.json shard-2.json {third} --json out.json")).exits(2);
        assert!(refused.stderr.contains(expected) && !folder.path("out.json").exists(), "{}", refused.stderr);
    }
}

#[test]
fn a_diff_of_b6191_and_b6999_shows_the_fix_of_ssm_scan() {
    let folder = Folder::new();
    for (build, code) in [("b6191", 1), ("b6999", 0)] {
        let Some(lib) = installed(build) else { return };
        let arguments = format!("run --backend ggml:CPU --suite smoke --json {build}.json");
        Run::plain(folder.within(conform_on(&lib, &arguments))).exits(code);
    }
    let forward = Run::of(folder.within(conform("diff b6191.json b6999.json"))).exits(0);
    assert!(forward.stdout.starts_with("Fixed\n  ssm_scan on ggml:CPU"), "{}", forward.stdout);
    assert!(forward.stdout.contains("groups: 1 | 2") && forward.stdout.contains("library version: 0.0.131 | 0.9.4"));
    assert!(folder.run("diff b6999.json b6191.json").exits(1).stdout.starts_with("Broke\n  ssm_scan"));
    folder.run("run l2_norm/d=7 --backend cpu:portable --json other.json").exits(0);
    assert!(folder.run("diff b6999.json other.json").exits(125).stderr.contains("no tested case in common"));
}

#[test]
fn git_bisect_finds_the_commit_that_planted_a_fault() {
    let (folder, Some(build)) = (Folder::new(), faulty_build()) else { return };
    // Every commit has a real hazard, and the sixth builds no library.
    let script = r#"
        export GIT_CONFIG_GLOBAL=/dev/null GIT_{AUTHOR,COMMITTER}_{NAME=test,EMAIL=test@example.invalid}
        git init --quiet
        for commit in 1 2 3 4 5 6 7; do
          echo "rm -rf build; mkdir build; [ $commit = 6 ] || cp '$0/libggml.so' build" >make
          [ $commit -lt 5 ] || echo 'export FAULT=low-bit' >>make
          git add make; git commit --quiet -m "commit $commit"
          [ $commit != 1 ] || git tag good
        done
        wrong=mul_mat/type=q5_K,n=3,data=exact hazard=mul_mat/type=q4_1,k=32,mag=12,data=positive
        run='. ./make || exit 125; conform run --backend ggml:CPU --lib build --budget 0'
        git checkout --quiet good
        sh -c "$run $wrong $hazard --json good.json" >&2 || conform baseline good.json --out good.toml
        git checkout --quiet -
        for recipe in "$wrong" "$wrong $hazard --fail-on fail" "$wrong $hazard --baseline good.toml --allow-fixed"; do
          { git bisect start HEAD good; git bisect run sh -c "$run $recipe"; } >&2
          git log -1 --format=%s bisect/bad
          git bisect reset >&2
        done"#;
    let mut bisect = shell(&folder, script);
    bisect.arg(build);
    let run = Run::plain(bisect).exits(0);
    assert_eq!(run.stdout, "commit 5\n".repeat(3), "{}", run.stderr);
    assert!(run.stderr.contains("looked for libggml.so"), "{}", run.stderr);
}
