//! Faults planted in a real build, through `fixtures/faulty_ggml.c`. Each costs its case and no other.

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::OnceLock,
};

use crate::support::{Run, conform, on_b9222, signal};

pub const CASES: [&str; 3] = [
    "mul_mat/type=q8_0,m=64,n=2,k=256,data=normal",
    "mul_mat/type=q8_0,m=64,n=3,k=256,data=normal",
    "mul_mat/type=q8_0,m=64,n=4,k=256,data=normal",
];

pub fn faulty_build() -> Option<&'static Path> {
    static LIBRARY: OnceLock<Option<PathBuf>> = OnceLock::new();
    LIBRARY.get_or_init(|| on_b9222("faulty_ggml.c", "faulty build é/libggml.so")).as_ref()?.parent()
}

/// A verb with its arguments, on the CPU of the faulty build.
pub fn faulty(fault: &str, arguments: &str) -> Option<Command> {
    let (verb, arguments) = arguments.split_once(' ').unwrap();
    let mut command = conform(&format!("{verb} --backend ggml:CPU"));
    command.arg("--lib").arg(faulty_build()?).args(arguments.split_whitespace()).env("FAULT", fault);
    Some(command)
}

/// `run`, with the cases as they are given.
pub fn unshrunk(fault: &str, arguments: &str) -> Option<Command> {
    faulty(fault, &format!("run --budget 0 {arguments}"))
}

#[test]
fn a_dead_or_hung_kernel_costs_its_case_and_leaves_its_last_words() {
    for (fault, verdict, cause) in [
        ("abort", "crash", "abort"),
        ("segfault", "crash", "segfault"),
        ("exit", "crash", "exit"),
        ("hang", "timeout", "hang"),
    ] {
        let timeout = if fault == "hang" { "--timeout 5" } else { "" };
        let Some(command) = unshrunk(fault, &format!("{timeout} {}", CASES.join(" "))) else { return };
        let run = Run::of(command).exits(1);
        assert_eq!(run.column("results", "verdict"), ["pass", verdict, "pass"], "{fault}");
        assert_eq!((run.column("findings", "case"), run.column("findings", "cause")), (vec![CASES[1]], vec![cause]));
        assert!(run.stdout.contains(CASES[1]) && run.stdout.contains("last words"), "{}", run.stdout);
        assert!(!run.stdout.contains("chatter 0\n") && !run.stdout.contains('\x1B'), "{}", run.stdout);
    }
}

#[test]
fn misbehaviour_is_named() {
    for (fault, verdict, cause, detail) in [
        ("overrun", "fail", "out-of-bounds-write", "memory changed 1 to 4 bytes past the end of out"),
        ("underrun", "fail", "out-of-bounds-write", "memory changed 1 to 4 bytes before the start of out"),
        ("scribble", "fail", "input-modified", "the input x changed"),
        ("unwritten", "fail", "unwritten-output", "1 of 192 values of out are wrong, row 63 of 64, token 2 of 3"),
        ("race", "flaky", "unknown", "row 0 of 64, token 0 of 3"),
        ("status", "crash", "device-error", "ggml returned status -1"),
    ] {
        let Some(command) = unshrunk(fault, &CASES.join(" ")) else { return };
        let run = Run::of(command).exits(1);
        assert_eq!(run.column("results", "verdict"), ["pass", verdict, "pass"], "{fault}");
        assert_eq!(run.column("findings", "cause"), [cause]);
        assert!(run.stdout.contains(detail), "{}", run.stdout);
    }
}

#[test]
fn a_wrong_low_bit_is_one_finding_whose_command_reproduces_it() {
    let Some(command) = faulty("low-bit", "run --op mul_mat --type q5_K --seed 5") else { return };
    let run = Run::of(command).exits(1);
    assert_eq!(run.column("findings", "verdict"), ["fail"]);
    assert_eq!(crate::search::boundaries(&run.list("findings")[0]), ["n 2 3 pass fail", "n 3 4 fail pass"]);

    let mut shell = Command::new("sh");
    let reproduce = run.column("findings", "reproduce")[0];
    shell.args(["-c", &format!("conform() {{ \"$0\" \"$@\"; }}; {reproduce} \"$@\""), env!("CARGO_BIN_EXE_conform")]);
    shell.env("FAULT", "low-bit");
    assert_eq!(Run::of(shell).exits(1).list("results")[0]["worst"], run.list("findings")[0]["worst"]);
}

#[test]
fn a_kernel_may_print() {
    let Some(command) = unshrunk("print", &CASES.join(" ")) else { return };
    assert!(!Run::of(command).exits(0).stdout.contains("debugging output"));
}

#[test]
fn a_device_that_cannot_be_opened_is_not_accused() {
    let Some(command) = unshrunk("abort-on-open", CASES[0]) else { return };
    let run = Run::of(command).exits(125);
    assert_eq!(run.column("results", "verdict"), ["skipped"]);
    assert!(run.stderr.contains("no such luck"), "{}", run.stderr);
}

#[test]
fn an_interrupt_ends_a_hung_run_with_125() {
    let Some(mut command) = unshrunk("hang", &format!("{} --json -", CASES[1])) else { return };
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut first_line = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut first_line).unwrap();
    assert!(first_line.starts_with("Running"));
    signal(child.id(), "INT");
    let output = child.wait_with_output().unwrap();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), &report["complete"]), (Some(125), &false.into()));
    assert_eq!(report["results"][0]["verdict"], "skipped");
}

#[test]
fn a_constructor_that_aborts_is_an_unknown_abi_and_no_finding() {
    let Some(command) = unshrunk("new-form", &format!("ssm_conv {}", CASES[0])) else { return };
    let run = Run::of(command).exits(125);
    assert_eq!(run.column("results", "verdict"), ["skipped", "pass"]);
    assert!(run.column("results", "detail")[0].starts_with("unknown ABI"), "{}", run.stdout);
}

#[test]
fn a_copy_that_loses_its_tail_fails() {
    let Some(command) = unshrunk("short-copy", "copy/path=from,peer=0,mode=sync copy/path=to,peer=0,mode=async") else {
        return;
    };
    assert_eq!(Run::of(command).exits(1).column("results", "cause"), ["", "unwritten-output"]);
}

#[test]
fn a_type_of_the_library_alone_is_tested_and_said_to_be() {
    let fork = |fault: &str, arguments: &str| {
        let mut command = unshrunk(fault, arguments)?;
        command.env("FORK", "1");
        Some(Run::of(command))
    };
    let Some(run) = fork("", "--type turbo5 --suite smoke flash_attn/type_k=q4_0,type_v=TURBO5,d=256") else { return };
    let run = run.exits(0);
    let ops: BTreeSet<&str> = run.column("results", "op").into_iter().collect();
    assert_eq!(ops, BTreeSet::from(["flash_attn", "get_rows", "kv_cache", "mul_mat", "mul_mat_id"]));
    for result in run.list("results") {
        let is_rotated = result["case"].as_str().unwrap().contains("rotated=yes");
        assert_eq!(result["verdict"], if is_rotated { "unsupported" } else { "pass" }, "{result}");
        // No codec has a part in a round trip on the device.
        assert_eq!(result["note"].to_string().contains("not independent"), result["op"] != "kv_cache");
    }
    let spoilt = fork("cache-write", "--type turbo5 --suite smoke").unwrap().exits(1);
    assert_eq!(spoilt.column("findings", "op"), ["kv_cache"]);
    assert!(
        ["read=rows", "read=attention"]
            .iter()
            .all(|read| spoilt.json["findings"][0]["cases"].to_string().contains(read))
    );

    fork("low-bit", "mul_mat/type=turbo5,n=3,data=exact").unwrap().exits(1);
    assert!(fork("", "--type turbo6").unwrap().exits(2).stderr.contains("did you mean `turbo5`?"));
    Run::of(unshrunk("", "--type turbo5").unwrap()).exits(2);
}

#[test]
fn a_compiler_that_is_still_at_work_is_not_taken_for_a_hang() {
    for (fault, code, verdict) in [("spin", 1, "timeout"), ("slow-compile", 125, "skipped")] {
        let Some(command) = unshrunk(fault, &format!("--timeout 5 {}", CASES[1])) else { return };
        assert_eq!(Run::of(command).exits(code).column("results", "verdict"), [verdict]);
    }
}
