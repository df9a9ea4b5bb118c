//! Reports on disk: what they tell of the machine, and what is left of them when a run is cut short.

use std::{
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use serde_json::Value;

use crate::{
    faults::{CASES, unshrunk},
    support::{Folder, Run, conform, conform_on, installed, root, signal, with_lavapipe},
};

/// Starts a run, and waits until its partial report holds this many results.
fn until_results(mut command: Command, report: &Path, count: usize) -> (Child, Value) {
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    loop {
        let json: Value =
            std::fs::read(report).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        if json["results"].as_array().is_some_and(|results| results.len() >= count) {
            return (child, json);
        }
        assert!(child.try_wait().unwrap().is_none(), "the run ended with {json}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_report_identifies_the_machine_and_the_build_and_not_their_owner() {
    let Some(real) = installed("b9222") else { return };
    let folder = Folder::new();
    let home = folder.path("grace");
    std::fs::create_dir(&home).unwrap();
    std::os::unix::fs::symlink(real, home.join("my build")).unwrap();
    let arguments = "run mul_mat/type=q4_1,k=32,mag=12,data=positive --backend ggml:CPU,ggml:Vulkan0 --dump";
    let Some(mut command) = with_lavapipe(conform(arguments)) else { return };
    command.arg(home.join("tensors")).arg("--lib").arg(home.join("my build")).env("HOME", &home).env("USER", "grace");
    command.env("GGML_CUDA_FORCE_CUBLAS", "1").env("GGML_RPC_TOKEN", "hunter2").env("API_KEY", "hunter2");
    command
        .env("GGML_METAL_PATH_RESOURCES", home.join("shaders"))
        .env("XDG_CACHE_HOME", installed("").unwrap().parent().unwrap());
    let run = Run::of(command).exits(1);

    let (machine, library) = (&run.json["machine"], &run.json["library"]);
    assert_eq!(machine["environment"]["GGML_CUDA_FORCE_CUBLAS"], "1");
    assert!(machine["memory_bytes"].as_u64() > Some(0) && machine["cpu_features"][0].is_string());
    assert_eq!((&library["version"], &library["path"]), (&"0.12.0".into(), &"~/my build".into()));
    let sum = Command::new("sha256sum").arg(home.join("my build/lib/libggml-cpu.so")).output().unwrap().stdout;
    assert_eq!(library["files"]["libggml-cpu.so"], String::from_utf8_lossy(&sum[..64]).into_owned());
    let target = |name: &str| run.list("targets").iter().find(|target| target["name"] == name).unwrap();
    assert_eq!(target("ggml:CPU")["build_features"]["REPACK"], "1");
    assert!(target("ggml:Vulkan0")["system_driver"].as_str().unwrap().contains("Mesa 26.2"));
    assert!(run.column("findings", "reproduce")[0].ends_with("--lib ~/'my build'"), "{}", run.stdout);
    let text = run.json.to_string();
    assert!(!["grace", "hunter2", "API_KEY", ".cache"].iter().any(|secret| text.contains(secret)), "{text}");
}

#[test]
fn a_killed_run_leaves_a_partial_report_and_an_older_one_whole_and_is_resumed() {
    let folder = Folder::new();
    let command =
        |fault| unshrunk(fault, &format!("{} --seed 4 --json r.json", CASES.join(" "))).map(|one| folder.within(one));
    let Some(first) = command("hang") else { return };
    let (mut child, partial) = until_results(first, &folder.path("r.json"), 1);
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(partial["complete"], false);
    assert!(folder.run("report r.json --junit r.xml").exits(0).stdout.contains("Incomplete"));
    assert!(folder.read("r.xml").contains("errors=\"1\""));
    folder.run("report r.json --fail-on fail").exits(125);
    assert!(folder.run("baseline r.json").exits(2).stderr.contains("incomplete"));
    assert!(folder.run("run --resume r.json --seed 5").exits(2).stderr.contains("seed: 4 | 5"));

    assert!(folder.run("run --resume r.json").exits(0).stderr.contains("Resuming after 1 result"));
    let whole = folder.read("r.json");
    assert!(whole.contains("\"complete\": true") && whole.matches("\"verdict\":\"pass\"").count() == 3, "{whole}");

    let (mut child, _) = until_results(command("hang").unwrap(), &folder.path("r.partial.json"), 1);
    signal(child.id(), "TERM");
    assert_eq!((child.wait().unwrap().code(), folder.read("r.json")), (Some(125), whole));
    let mut again = command("unwritten").unwrap();
    again.arg("--resume");
    assert!(Run::plain(again).exits(1).stderr.contains("Resuming after 1 result"));
    assert!(folder.read("r.json").contains("unwritten-output") && !folder.path("r.partial.json").exists());
}

#[test]
fn a_full_disk_leaves_a_readable_report() {
    let folder = Folder::new();
    folder.write("r.json", "older");
    let mut shell = folder.within(Command::new("sh"));
    shell.args([
        "-c",
        "ulimit -f 16; exec \"$0\" run --backend cpu:portable --suite smoke --json r.json",
        env!("CARGO_BIN_EXE_conform"),
    ]);
    let run = Run::plain(shell).exits(125);
    assert!(run.stderr.contains("r.partial.json") && run.stdout.contains("No findings"), "{}", run.stderr);
    let partial: Value = serde_json::from_str(&folder.read("r.partial.json")).unwrap();
    assert!(partial["complete"] == false && partial["results"][5].is_object() && folder.read("r.json") == "older");
}

#[test]
fn rerun_runs_what_went_wrong() {
    let folder = Folder::new();
    let Some(command) = unshrunk("unwritten", &format!("{} --seed 9 --json r.json", CASES.join(" "))) else { return };
    Run::plain(folder.within(command)).exits(1);
    assert!(folder.run("run --rerun r.json").exits(2).stderr.contains("give --lib"));
    let run = Run::of(folder.within(conform_on(&installed("b9222").unwrap(), "run --rerun r.json"))).exits(0);
    assert_eq!((run.column("results", "case"), &run.json["seed"]), (vec![CASES[1]], &9.into()));
    folder.write("r.json", &run.json.to_string());
    assert!(folder.run("run --rerun r.json").exits(125).stderr.contains("nothing went wrong"));
}

#[test]
fn one_device_goes_on_while_another_hangs() {
    let folder = Folder::new();
    let arguments = format!("{} --backend vulkan --timeout 300 --json r.json", CASES.join(" "));
    let Some(command) = unshrunk("hang", &arguments).and_then(with_lavapipe) else { return };
    let (mut child, partial) = until_results(folder.within(command), &folder.path("r.json"), 4);
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(
        partial["results"].as_array().unwrap().iter().filter(|result| result["target"] == "vulkan:0").count(),
        3
    );
}

#[test]
fn what_is_written_and_published_meets_the_schema() {
    let (folder, Some(python)) = (Folder::new(), installed("python")) else { return };
    folder.run("sweep gdn/d=16 --over n=1..3 --backend cpu:portable --json sweep.json").exits(0);
    let script = "import glob, json, sys, jsonschema\n\
                  validator = jsonschema.Draft202012Validator(json.load(open('schema/report-1.json')))\n\
                  for name in sys.argv[1:] + glob.glob('hardware/*.json') + glob.glob('tests/fixtures/*.json'):\n \
                  validator.validate(json.load(open(name)))\n\
                  assert not validator.is_valid(json.load(open(name)) | {'results': [{'verdict': 'fine'}]})";
    let mut check = Command::new(python.join("bin/python"));
    assert!(
        check
            .args(["-c", script])
            .arg(folder.path("sweep.json"))
            .current_dir(root().join("reports"))
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn pages_work_in_a_browser() {
    let (folder, Some(python), Some(browser)) = (Folder::new(), installed("python"), installed("browser")) else {
        return;
    };
    let stored = include_str!("../../../reports/tests/fixtures/format-1-full.json");
    let attack = "</script><img src=x onerror=globalThis.hacked=1>";
    folder.write("real.json", stored);
    folder.write(
        "hostile.json",
        &stored.replace("llvmpipe", attack).replace("are wrong", attack).replace("Vulkan0", attack),
    );
    folder.run("report real.json --html real.html").exits(0);
    folder.run("report hostile.json --html hostile.html").exits(0);
    let mut site = folder.within(conform("report --html site"));
    site.arg(root().join("reports/hardware"));
    Run::plain(site).exits(0);
    let mut check = Command::new(python.join("bin/python"));
    check.arg(root().join("harness/tests/browser.py")).arg(browser.join("chromium"));
    check.args(["real.html", "hostile.html", "site/index.html"].map(|name| folder.path(name)));
    Run::plain({
        check.arg(Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots"));
        check
    })
    .exits(0);
}
