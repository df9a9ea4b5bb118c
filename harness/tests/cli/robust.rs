//! What goes wrong around a run: signals, lost devices, odd folders, broken builds and tight limits.
#![cfg(target_os = "linux")]

use std::{
    fs,
    path::Path,
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use crate::{
    faults::{CASES, unshrunk},
    support::{Folder, Run, conform, conform_on, installed, on_b9222, signal},
};

/// Polls for up to a minute.
pub fn eventually<T>(mut found: impl FnMut() -> Option<T>) -> T {
    (0..6000).find_map(|_| found().or_else(|| (thread::sleep(Duration::from_millis(10)), None).1)).expect("it happens")
}

/// The live processes that have this in their environment.
fn marked(mark: &str) -> Vec<u32> {
    let ids = fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let has_mark = |id: &u32| {
        fs::read(format!("/proc/{id}/environ")).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(mark))
    };
    ids.filter(has_mark).collect()
}

/// Starts a command in a folder, which is its place for temporary files and marks its processes.
fn start(folder: &Folder, command: Command) -> (Child, String) {
    let mut command = folder.within(command);
    let child = command.env("TMPDIR", folder.path("")).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    (child, format!("TMPDIR={}", folder.path("").display()))
}

fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn report(folder: &Folder, name: &str) -> Option<serde_json::Value> {
    serde_json::from_slice(&fs::read(folder.path(name)).ok()?).ok()
}

fn products(count: usize) -> String {
    (1..=count).map(|n| format!("mul_mat/type=q8_0,n={} ", n + 3)).collect()
}

#[test]
fn a_worker_that_is_killed_from_outside_accuses_no_kernel() {
    for results in [1, 37, 150] {
        let folder = Folder::new();
        let command = conform("run --backend cpu:portable --op mul_mat --type q4_K,q8_0,f16,f32 --json r.json");
        let (mut child, mark) = start(&folder, command);
        eventually(|| report(&folder, "r.json").filter(|report| report["results"][results].is_object()));
        signal(eventually(|| marked(&mark).into_iter().find(|id| *id != child.id())), "KILL");
        assert_eq!(child.wait().unwrap().code(), Some(0));
        let report = report(&folder, "r.json").unwrap();
        let results = report["results"].as_array().unwrap();
        assert!(results.iter().all(|result| result["verdict"] == "pass"));
        assert_eq!(results.iter().filter(|result| result["note"].to_string().contains("killed")).count(), 1);
    }
}

#[test]
fn no_signal_leaves_a_process_or_a_temporary_file_behind() {
    for (name, code) in [("INT", Some(125)), ("TERM", Some(125)), ("KILL", None)] {
        let Some(command) = unshrunk("hang-with-helper", &format!("{} --json r.json", CASES.join(" "))) else { return };
        let folder = Folder::new();
        let (mut child, mark) = start(&folder, command);
        eventually(|| folder.path("helper-is-up").exists().then_some(()));
        assert_eq!(marked(&mark).len(), 3);
        signal(child.id(), name);
        assert_eq!(child.wait().unwrap().code(), code);
        eventually(|| marked(&mark).is_empty().then_some(()));
        assert_eq!(names(&folder.path("")), ["helper-is-up", "r.json"]);
        assert_eq!(report(&folder, "r.json").unwrap()["complete"], false);
    }
}

#[test]
fn a_lost_device_costs_one_finding_and_the_rest_is_untested() {
    let Some(command) = unshrunk("lose-device", &format!("{} {} {}", CASES[0], CASES[1], products(30))) else { return };
    let folder = Folder::new();
    let run = Run::of(folder.within(command)).exits(1);
    assert_eq!(run.column("results", "verdict"), [&["pass", "crash"][..], &["skipped"; 30]].concat());
    assert_eq!(run.column("findings", "case"), [CASES[1]]);
    assert!(run.json["warnings"].to_string().contains("the device is lost"), "{}", run.stdout);
}

#[test]
fn a_device_that_always_hangs_is_given_up_and_one_broken_op_is_not() {
    let Some(command) = unshrunk("hang-always", &format!("--timeout 0.5 {}", products(30))) else { return };
    let run = Run::of(command).exits(1);
    assert_eq!(run.column("results", "verdict"), [&["timeout"; 5][..], &["skipped"; 25]].concat());

    let run = Run::of(unshrunk("no-products", &format!("{} rms_norm", products(6))).unwrap()).exits(1);
    assert_eq!(run.column("results", "verdict"), [&["crash"; 6][..], &["pass"]].concat());
}

#[test]
fn a_run_whose_pipes_are_closed_still_reports_and_keeps_its_exit_code() {
    let Some(command) = unshrunk("overrun", &format!("{} --json r.json", CASES.join(" "))) else { return };
    let folder = Folder::new();
    let mut child = folder.within(command).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop((child.stdout.take(), child.stderr.take()));
    assert_eq!(child.wait().unwrap().code(), Some(1));
    assert_eq!(report(&folder, "r.json").unwrap()["complete"], true);
}

#[test]
fn a_place_that_takes_no_file_is_named() {
    // Not even root can write there.
    let run = Run::plain(conform("run --backend cpu --html /proc/sys/r.html")).exits(2);
    assert!(run.stderr.contains("cannot write /proc/sys/r.html") && !run.stderr.contains("Running"), "{}", run.stderr);
    let run = Run::of(conform("run rms_norm --backend cpu --junit /dev/full")).exits(125);
    assert!(run.stderr.contains("cannot write /dev/full: No space left"), "{}", run.stderr);
    assert_eq!(run.json["complete"], true);
}

#[test]
fn two_runs_at_once_leave_whole_reports_in_a_folder_with_any_name() {
    let (folder, name) = (Folder::new(), "mes résultats 试验");
    fs::create_dir(folder.path(name)).unwrap();
    let begin = |seed: u64| {
        let mut command = conform(&format!("run --backend cpu:portable --suite smoke --op mul_mat --seed {seed}"));
        command.args(["--json", &format!("{name}/même nom.json"), "--html", &format!("{name}/{seed} é.html")]);
        start(&folder, command).0
    };
    assert_eq!([begin(1), begin(2)].map(|mut child| child.wait().unwrap().code()), [Some(0); 2]);
    assert_eq!(names(&folder.path(name)), ["1 é.html", "2 é.html", "même nom.json"]);
    assert_eq!(report(&folder, &format!("{name}/même nom.json")).unwrap()["complete"], true);
}

#[test]
fn half_a_build_or_one_for_another_machine_is_refused_with_the_reason() {
    let Some(native) = installed("native") else { return };
    let [registry, base] =
        ["libggml.so", "libggml-base.so"].map(|name| fs::read(native.join("bin").join(name)).unwrap());
    let for_s390 = [&registry[..18], &[22, 0], &registry[20..]].concat();
    let Some(for_newer_cpu) = on_b9222("newer_cpu.c", "newer_cpu.so") else { return };
    for (files, expected) in [
        (&[("libggml.so", &for_s390[..])][..], "wrong architecture: s390x"),
        (&[("libggml.so", &fs::read(for_newer_cpu).unwrap())], "an instruction that this CPU lacks"),
        (
            &[("libggml.so", &registry), ("libggml-base.so", &base[..base.len() / 2])],
            "libggml-base.so: it is cut short",
        ),
        (&[("libggml.so", &registry), ("libggml-cpu-x64.so", &base[..9000])], "libggml-cpu-x64.so: it is cut short"),
        (&[("libggml-base.so", &base)], "incomplete"),
        (&[("ggml.dll", b"MZ")], "another operating system"),
    ] {
        let folder = Folder::new();
        files.iter().for_each(|(name, bytes)| fs::write(folder.path(name), bytes).unwrap());
        let run = Run::plain(conform_on(&folder.path(""), "run rms_norm --backend ggml")).exits(125);
        assert!(run.stderr.contains(expected), "{}", run.stderr);
    }
}

#[test]
fn memory_and_jobs_are_limits() {
    let run =
        Run::of(conform("run --backend cpu:portable --memory 200M mul_mat/m=2048,n=2048,k=32 rms_norm")).exits(125);
    assert_eq!(run.column("results", "verdict"), ["skipped", "pass"]);
    assert!(run.column("results", "detail")[0].contains("--memory"));

    let Some(command) = unshrunk("hang-with-helper", &format!("{} --jobs 1", CASES[1])) else { return };
    let folder = Folder::new();
    let (mut child, mark) = start(&folder, command);
    eventually(|| folder.path("helper-is-up").exists().then_some(()));
    let cores = |id: u32| {
        let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap();
        status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap().trim().parse::<u32>().ok()
    };
    let cores: Vec<_> = marked(&mark).into_iter().map(cores).collect();
    signal(child.id(), "TERM");
    child.wait().unwrap();
    assert!(cores[0].is_some() && cores == [cores[0]; 3], "{cores:?}");
}
