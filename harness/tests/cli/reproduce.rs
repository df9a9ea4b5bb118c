//! `conform reproduce`: its files are compiled and run.

use std::process::Command;

use conform_ops::{Op, Suite};

use crate::{
    diagnose::test_device,
    support::{Folder, Run, conform_on, installed, without_gpu},
};

/// A C file as a program on b9222 or on the native build.
pub fn compiled(folder: &Folder, file: &str, build: &str) -> Command {
    let (headers, libraries) = match build {
        "native" => (installed("source/ggml/include").unwrap(), installed("native/bin").unwrap()),
        _ => (installed(build).unwrap().join("include"), installed(build).unwrap().join("lib")),
    };
    let mut compiler = folder.within(Command::new("cc"));
    compiler.args([file, "-o", "repro", "-Wall", "-Wextra", "-Werror", "-I"]).arg(headers).arg("-L").arg(&libraries);
    compiler.args(["-lggml", "-lggml-base", "-lm", "-Xlinker", "-rpath", "-Xlinker"]).arg(libraries);
    Run::plain(compiler).exits(0);
    folder.within(without_gpu(Command::new(folder.path("repro"))))
}

pub fn with_fault(mut command: Command, fault: &str) -> Command {
    command.env("GGML_BACKEND_PATH", test_device().unwrap()).env("FAULT", fault);
    command
}

fn reproduce(folder: &Folder, build: &str, device: &str, case: &str) -> Option<Command> {
    Some(
        folder
            .within(conform_on(&installed(build)?, &format!("reproduce {case} --backend ggml:{device} --out repro.c"))),
    )
}

#[test]
fn a_file_exits_with_1_while_its_fault_is_there_and_then_with_0() {
    for case in [
        "mul_mat/type=q4_K,m=8,n=3,k=256,prec=f32",
        "mul_mat_id/type=q8_0,m=8,n=2,k=64,place=host",
        "flash_attn/d=64,heads=2,n=3,kv=40",
        "gdn/d=16,heads=2,n=5,snapshots=2",
        "ssm_scan/heads=2,n=4",
        "norm_fused/d=32,n=3",
        "rope/d=32,heads=2,n=3,mode=mrope,view=pad1",
    ] {
        let folder = Folder::new();
        let Some(command) = reproduce(&folder, "b9222", "TEST0", case) else { return };
        assert!(Run::plain(with_fault(command, "first-value")).exits(0).stderr.contains("exits with 1"), "{case}");
        let wrong = Run::plain(with_fault(compiled(&folder, "repro.c", "b9222"), "first-value")).exits(1);
        assert!(wrong.stdout.contains("got") && wrong.stdout.contains("want"), "{case}");
        Run::plain(with_fault(folder.within(without_gpu(Command::new(folder.path("repro")))), "none")).exits(0);
    }
}

#[test]
fn real_bugs_of_repacked_weights_and_a_hazard_are_shown_and_their_neighbours_pass() {
    for (device, case, code) in [
        ("CPU_REPACK", "mul_mat/type=q4_0,m=8,n=4,k=32,view_x=window,data=exact", 1),
        ("CPU_REPACK", "mul_mat/type=q4_0,m=8,n=4,k=32,data=exact", 0),
        ("CPU_REPACK", "mul_mat/type=q4_0,m=8,k=32,broadcast_outer=2", 1),
        ("CPU", "flash_attn/d=64,heads=1,kv=8192,prec=f32,threads=1,data=flat", 1),
        ("CPU", "flash_attn/d=64,heads=1,kv=512,prec=f32,threads=1,data=flat", 0),
    ] {
        let folder = Folder::new();
        let command = reproduce(&folder, "native", device, case).filter(|_| is_x86_feature_detected!("avx2"));
        let Some(command) = command else { return };
        Run::plain(command).exits(0);
        let mut program = compiled(&folder, "repro.c", "native");
        program.env("GGML_NO_BACKTRACE", "1");
        Run::plain(program).exits(code);
    }
}

#[test]
fn what_has_no_file_is_refused_with_the_reason() {
    let folder = Folder::new();
    for (device, case, code, words) in [
        ("CPU", "mul_mat/m=0", 2, "`m`"),
        ("CPU", "copy", 125, "cannot be written down"),
        ("CPU_REPACK", "rms_norm", 125, "does not run there"),
        ("CUDA7", "rms_norm", 125, "CUDA7"),
    ] {
        let Some(command) = reproduce(&folder, "native", device, case) else { return };
        assert!(Run::plain(command).exits(code).stderr.contains(words), "{case}");
        assert!(!folder.path("repro.c").exists());
    }
}

#[test]
#[ignore = "it compiles over 200 files"]
fn every_op_has_a_file_that_agrees_with_the_judge() {
    for op in Op::every().filter(|op| *op != Op::Copy) {
        let cases: Vec<_> = Suite::Standard.cases(op).into_iter().filter(|case| case.cost().bytes < 1e6).collect();
        for case in [&cases[0], &cases[cases.len() * 2 / 3]] {
            let folder = Folder::new();
            let Some(command) = reproduce(&folder, "native", "CPU", &case.to_string()) else { return };
            let written = Run::plain(command);
            if !written.stderr.contains("does not run there") {
                let code = i32::from(written.exits(0).stderr.contains("exits with 1"));
                let run = Run::plain(compiled(&folder, "repro.c", "native"));
                assert_eq!(run.code, code, "{case}\n{}{}", run.stdout, run.stderr);
            }
        }
    }
}
