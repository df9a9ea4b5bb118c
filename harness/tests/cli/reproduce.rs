//! `conform reproduce`: its files are compiled and run.

use std::process::Command;

use conform_ops::{Op, Suite};

use crate::{
    diagnose::test_device,
    support::{Folder, Run, conform_on, installed, without_gpu},
};

/// A C file as a program on one of the builds.
pub fn compiled(folder: &Folder, file: &str, build: &str) -> Command {
    let (headers, libraries) = match build {
        "native" => (installed("source/ggml/include").unwrap(), installed("native/bin").unwrap()),
        "cuda/build" => (installed("cuda/package/include").unwrap(), installed("cuda/build/lib").unwrap()),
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
fn a_file_shows_a_race_and_a_stray_write() {
    for (fault, flags) in [("small-race", "--repeat 200"), ("overrun", ""), ("underrun", ""), ("scribble", "")] {
        let folder = Folder::new();
        let Some(command) = reproduce(&folder, "b9222", "TEST0", &format!("mul_mat/m=8,n=3,k=32 {flags}")) else {
            return;
        };
        assert!(Run::plain(with_fault(command, fault)).exits(0).stderr.contains("exits with 1"), "{fault}");
        Run::plain(with_fault(compiled(&folder, "repro.c", "b9222"), fault)).exits(1);
        Run::plain(with_fault(folder.within(without_gpu(Command::new(folder.path("repro")))), "none")).exits(0);
    }
}

#[test]
fn a_finding_says_how_to_get_its_file() {
    let (folder, Some(lib)) = (Folder::new(), installed("b9222")) else { return };
    let run = Run::of(with_fault(conform_on(&lib, "run soft_max/n=3 --backend ggml:TEST0"), "first-value")).exits(1);
    let command = run.column("findings", "c_file")[0];
    assert!(run.stdout.contains(command));
    let mut shell = folder.within(without_gpu(Command::new("sh")));
    shell.args(["-c", &command.replacen("conform", env!("CARGO_BIN_EXE_conform"), 1)]);
    assert!(Run::plain(with_fault(shell, "first-value")).exits(0).stdout.contains("new test_soft_max("));
    Run::plain(with_fault(compiled(&folder, "repro.c", "b9222"), "first-value")).exits(1);
}

#[test]
fn the_lines_for_the_peer_compile_there() {
    let (folder, Some(source)) = (Folder::new(), installed("source")) else { return };
    let mut lines = String::new();
    for case in [
        "mul_mat/type=q4_K,n=3,batch=2,view_w=swap12,view_x=swap12",
        "mul_mat_id/type=q8_0,n=2",
        "flash_attn/d=64,kv_heads=2,n=3,sinks=yes,prec=f32",
        "gdn/d=16,n=3,gate=channel",
        "ssm_scan/n=3",
        "ssm_conv/n=3",
        "rms_norm/heads=2,inplace=yes",
        "l2_norm/n=2",
        "soft_max/heads=2,n=3,mask=random",
        "rope/n=3,mode=neox,dims=64",
        "glu/kind=geglu,split=swapped",
        "glu/kind=reglu",
        "glu/kind=swiglu_oai",
        "get_rows/type=q8_0,n=4",
        "set_rows/n=4",
        "add/n=4,n_y=1",
        "add_id/view_ids=pad0",
        "softplus",
        "sqr",
        "scale/bias=2",
        "argsort",
        "top_k",
        "concat",
        "cpy/type_to=f16",
        "norm",
        "group_norm",
        "rwkv_wkv7",
        "gated_linear_attn",
    ] {
        let Some(command) = reproduce(&folder, "native", "CPU", case) else { return };
        let run = Run::plain(command).exits(0);
        lines += run.stdout.lines().nth(1).unwrap_or_else(|| panic!("{case} has no line"));
    }
    assert!(lines.contains("test_mul_mat(GGML_TYPE_Q4_K, GGML_TYPE_F32, 64, 3, 256, {2, 1}, {1, 1}, {0, 2, 1, 3}, 0)"));
    let list = "std::vector<std::unique_ptr<test_case>> &test_cases";
    folder
        .write("lines.cpp", &format!("#include \"tests/test-backend-ops.cpp\"\nvoid add_lines({list}) {{{lines}}}\n"));
    let mut compiler = folder.within(Command::new("c++"));
    compiler.args(["-std=c++17", "-fsyntax-only", "-w", "lines.cpp"]);
    compiler.args(
        ["", "ggml/include", "ggml/src", "include", "common"].map(|part| format!("-I{}", source.join(part).display())),
    );
    Run::plain(compiler).exits(0);
    for case in ["mul_mat/mag=3", "mul_mat/n=2,view_x=pad0", "norm_fused"] {
        assert_eq!(Run::plain(reproduce(&folder, "native", "CPU", case).unwrap()).exits(0).stdout, "");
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
