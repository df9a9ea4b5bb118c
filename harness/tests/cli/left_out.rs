//! A run that tested less than it was asked to is never green, and says what it left out.

use std::process::{Command, Stdio};

use crate::{
    faults::{CASES, unshrunk},
    support::{Folder, Run, conform, conform_on, installed, signal, with_lavapipe},
};

/// A case that `--memory 200M` has no room for, and one that passes.
const STARVED: &str = "run --backend cpu:portable --memory 200M mul_mat/m=2048,n=2048,k=32 rms_norm";
const SKIP: &str = "cpu:portable skipped 1 of 2 cases (mul_mat), such as mul_mat/type=f32,m=2048,n=2048,k=32";

#[test]
fn a_device_that_refuses_the_case_which_would_fail_is_not_clean() {
    let run = |more: &str| {
        let mut command = unshrunk("unwritten", &format!("{} mul_mat/m=1024,n=3,k=512 {more}", CASES[0]))?;
        command.env("SMALL_DEVICE", "1");
        Some(Run::of(command))
    };
    let Some(starved) = run("") else { return };
    let starved = starved.exits(125);
    assert_eq!(starved.column("results", "verdict"), ["pass", "skipped"]);
    assert!(
        starved.stderr.contains("m=1024,n=3,k=512,data=normal: the device could not allocate"),
        "{}",
        starved.stderr
    );
    assert_eq!(starved.json["untested"], starved.json["left_out"][0]);
    assert!(run(CASES[1]).unwrap().exits(1).stderr.contains("skipped 1 of 3 cases"));
}

#[test]
fn a_skip_is_in_every_form_of_the_report_and_an_unsupported_case_is_no_skip() {
    let folder = Folder::new();
    let run = folder.run(&format!("{STARVED} --json r.json --junit r.xml --markdown r.md --html r.html")).exits(125);
    assert!(run.stderr.contains(SKIP), "{}", run.stderr);
    for name in ["r.json", "r.xml", "r.md", "r.html"] {
        assert!(folder.read(name).contains(SKIP), "{name}");
    }
    folder.run("report r.json --fail-on fail").exits(125);
    let declined = Run::of(conform("run --backend cpu:portable elementwise rms_norm")).exits(0);
    assert_eq!(declined.column("results", "verdict"), ["unsupported", "pass"]);
}

#[test]
fn a_baseline_learns_the_skips_of_a_starved_run_only_if_told_to() {
    let folder = Folder::new();
    folder.run(&format!("{STARVED} --json r.json")).exits(125);
    assert!(folder.run("baseline r.json --out known.toml").exits(125).stderr.contains("it skipped 1 case"));
    assert!(!folder.path("known.toml").exists());
    folder.run("baseline r.json --out known.toml --accept-skips").exits(0);
    folder.run("report r.json --baseline known.toml").exits(0);
    folder.run(&format!("{STARVED} --baseline known.toml --json r.json")).exits(0);
    folder.run("report r.json --fail-on hazard").exits(125);

    let Some(command) = unshrunk("new-form", "ssm_conv rms_norm --json abi.json") else { return };
    Run::plain(folder.within(command)).exits(125);
    assert!(folder.run("baseline abi.json").exits(0).stdout.contains("verdict = \"skipped\""));
}

#[test]
fn a_skip_in_one_shard_is_one_of_the_merged_run() {
    let folder = Folder::new();
    let others: String = (1..=9).map(|d| format!("l2_norm/d={d} ")).collect();
    for shard in 1..=2 {
        folder.run(&format!("{STARVED} rms_norm {others} --shard {shard}/2 --json {shard}.json"));
    }
    assert!(folder.run("merge 1.json 2.json --json r.json").exits(125).stderr.contains("skipped 1 of 12 cases"));
    folder.run("baseline r.json --out known.toml --accept-skips").exits(0);
    folder.run("merge 1.json 2.json --baseline known.toml").exits(0);
}

#[test]
fn a_worker_that_runs_out_of_memory_is_no_crash() {
    for (fault, reason) in [("out-of-memory", "its worker ran out of memory"), ("oom-killer", "killed from outside")] {
        let Some(command) = unshrunk(fault, &CASES.join(" ")) else { return };
        let run = Run::of(command).exits(125);
        assert_eq!(run.column("results", "verdict"), ["pass", "skipped", "pass"]);
        assert!(run.list("findings").is_empty() && run.stderr.contains(reason), "{}", run.stderr);
    }
}

#[test]
fn a_gpu_of_the_baseline_that_is_gone_is_missed() {
    let (folder, Some(lib)) = (Folder::new(), installed("b9222")) else { return };
    let run = |more: &str| folder.within(conform_on(&lib, &format!("run rms_norm {more}")));
    let Some(with_gpu) = with_lavapipe(run("--backend ggml --json r.json")) else { return };
    Run::plain(with_gpu).exits(0);
    folder.run("baseline r.json --out known.toml").exits(0);
    Run::plain(with_lavapipe(run("--backend ggml --baseline known.toml")).unwrap()).exits(0);
    let gone = Run::plain(run("--backend ggml --baseline known.toml")).exits(125);
    assert!(gone.stderr.contains("known.toml speaks of ggml:Vulkan0, which was not found"), "{}", gone.stderr);
    Run::plain(run("--backend ggml:CPU --baseline known.toml")).exits(0);

    let entries = "[[known]]\ncases = '*'\nverdict = 'unsupported'\n[[known]]\ncases = 'gdn'\nverdict = 'flaky'";
    folder.write("by-hand.toml", &format!("{entries}\ntarget = 'ggml:CUDA*'"));
    assert!(Run::plain(run("--backend ggml --baseline by-hand.toml")).exits(125).stderr.contains("ggml:CUDA*"));
}

#[test]
fn a_case_that_is_named_twice_runs_twice_and_shows_a_fault_of_history() {
    let ids = [33, 1, 33].map(|n| format!("mul_mat/type=q8_0,n={n}")).join(" ");
    let folder = Folder::new();
    let run = |more: &str| Some(Run::plain(folder.within(unshrunk("reorder", &format!("{ids} {more}"))?)));
    let Some(command) = unshrunk("reorder", &ids) else { return };
    let first = Run::of(command).exits(1);
    assert_eq!(first.column("results", "cause"), ["", "", "history"]);

    folder.write("r.json", &first.json.to_string());
    folder.run("baseline r.json --out known.toml").exits(0);
    run("--baseline known.toml").unwrap().exits(0);
    assert!(run("--resume r.json").unwrap().exits(1).stderr.contains("Resuming after 0 results"));
}

#[test]
fn a_resumed_run_repeats_its_cases_as_often_as_it_is_asked_to() {
    let folder = Folder::new();
    let run = |more: &str| Some(folder.within(unshrunk("rare-race", &format!("{} --json r.json {more}", CASES[1]))?));
    let Some(once) = run("") else { return };
    Run::plain(once).exits(0);
    let often = Run::plain(run("--resume --repeat 40").unwrap()).exits(1);
    assert!(often.stdout.contains("FLAKY") && often.stderr.contains("1 more must be run again"), "{}", often.stderr);
}

#[cfg(target_os = "linux")]
#[test]
fn a_case_whose_repeats_were_interrupted_has_not_passed() {
    let folder = Folder::new();
    let mut command = folder.within(conform("run rms_norm --backend cpu:portable --repeat 4000000000 --json r.json"));
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    crate::robust::eventually(|| folder.path("r.json").exists().then_some(()));
    std::thread::sleep(std::time::Duration::from_secs(1));
    signal(child.id(), "INT");
    assert_eq!(child.wait().unwrap().code(), Some(125));
    assert!(!folder.read("r.json").contains("\"verdict\":\"pass\""), "{}", folder.read("r.json"));
}

#[test]
fn a_filter_that_matches_nothing_is_not_clean_beside_one_that_does() {
    for (arguments, expected) in [
        ("run --backend cpu:portable --suite smoke --op mul_mat,gdn --type q4_0", "nothing was tested of --op gdn"),
        ("run --backend cpu:portable --suite smoke --op l2_norm --type f32,q4_0", "nothing was tested of --type q4_0"),
        ("selftest --op elementwise", "nothing was tested of --op elementwise"),
    ] {
        let run = Run::plain(conform(arguments)).exits(125);
        assert!(run.stderr.contains(expected), "{}", run.stderr);
    }
}

#[test]
fn a_triage_that_runs_out_of_time_for_its_plan_is_not_clean() {
    let model = "smollm2-135m:type=q8_0,hidden=64,ff=64,vocabulary=64,heads=1,kv_heads=1,head=32";
    let Some(command) =
        crate::faults::faulty("hang", &format!("triage --model {model} --budget 8 --fail-on fail -- -ub 3"))
    else {
        return;
    };
    let run = Run::plain(command).exits(125);
    assert!(run.stderr.contains("out of time") || run.stderr.contains("nothing was tested"), "{}", run.stderr);
}

/// A trace of one graph, whose program then runs a script.
fn trace(folder: &Folder, options: &str, script: &str) -> Option<Command> {
    let mut command = folder.within(conform(&format!("trace {options} --json r.json -- sh -c")));
    command.arg(format!("\"$0\" -m \"$1\" -n 1 -ngl 0 Hello; {script}"));
    command.arg(installed("b9222/bin")?.join("llama-simple")).arg(installed("models")?.join("mamba2-f16.gguf"));
    Some(command)
}

#[cfg(target_os = "linux")]
#[test]
fn a_trace_that_is_cut_short_is_not_clean() {
    // Only a program that takes Ctrl-C for its way to end has come to its end.
    for (name, trap, code) in [("TERM", "trap 'exit 0' TERM", 125), ("INT", ":", 125), ("INT", "trap 'exit 0' TERM", 0)]
    {
        let folder = Folder::new();
        let script = format!("{trap}; touch up; while sleep 0.1; do :; done");
        let Some(mut command) = trace(&folder, "", &script) else { return };
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        crate::robust::eventually(|| folder.path("up").exists().then_some(()));
        signal(child.id(), name);
        assert_eq!(child.wait().unwrap().code(), Some(code), "{name} with {trap}");
        assert_eq!(folder.read("r.json").contains("before the program's end"), code == 125);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_trace_of_layers_or_tokens_that_never_came_is_not_clean() {
    for (options, expected) in [("--layers 0,99", "--layers 99"), ("--tokens 0,5000..", "--tokens 5000")] {
        let folder = Folder::new();
        let Some(command) = trace(&folder, options, "") else { return };
        assert!(Run::plain(command).exits(125).stderr.contains(&format!("nothing was tested of {expected}")));
    }
}
