//! The launch code of `cuda`, against `fixtures/fake_cuda.c`. No test here has a card.

use std::{path::Path, process::Command};

use crate::support::{Run, conform};

fn on_fake_cards(arguments: &str) -> Run {
    let folder = tempfile::tempdir().unwrap();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let mut compiler = Command::new("cc");
    compiler.args(["-O2", "-shared", "-fPIC", "-Wall", "-Werror", "-o"]).arg(folder.path().join("libcuda.so"));
    compiler.arg(format!("-DHEADER={:?}", fixtures.join("fake_cuda.hpp"))).arg(format!("-DFOLDER={:?}", folder.path()));
    assert!(compiler.arg(fixtures.join("fake_cuda.c")).status().unwrap().success());
    for name in ["libnvrtc.so", "libcublas.so"] {
        std::os::unix::fs::symlink("libcuda.so", folder.path().join(name)).unwrap();
    }
    let mut command = conform(arguments);
    command.env("LD_LIBRARY_PATH", folder.path());
    Run::of(command)
}

#[test]
fn without_a_gpu_it_exits_125_and_says_what_is_missing() {
    let run = Run::plain(conform("run --backend cuda")).exits(125);
    assert!(run.stderr.contains("no cuda target: the CUDA driver"), "{}", run.stderr);
}

#[test]
fn every_op_is_launched_and_copies_reach_a_second_card() {
    let run = on_fake_cards("run --backend cuda:1 --suite smoke --type f32,f16,q4_K copy/path=to,peer=2").exits(0);
    assert_eq!(run.cases("cuda:1", "unsupported"), ["copy/type=f32,n=1,k=4096,path=to,peer=2,mode=sync"]);
    assert_eq!(run.cases("cuda:1", "pass").len() + 1, run.list("results").len(), "{}", run.stdout);
    assert_eq!(run.without_a_pass("cuda:1"), [""; 0]);
}

#[test]
fn cublas_gets_batches_and_views_in_each_arithmetic() {
    let run = on_fake_cards(
        "run --backend cuda:0 --all-variants mul_mat/type=q8_0,m=33,n=9,k=1024 \
         mul_mat/type=f16,m=5,n=3,k=33,batch=2,broadcast=3,outer=2,broadcast_outer=2,view_w=window,view_x=swap12,data=exact \
         mul_mat/type=f16,n=9,k=1024,mag=10,data=positive",
    )
    .exits(1);
    assert_eq!(
        run.column("targets", "name"),
        ["cuda:0", "cuda:0-f16", "cuda:0-cublas-f32", "cuda:0-cublas-tf32", "cuda:0-cublas-f16"]
    );
    assert_eq!(run.column("findings", "target"), ["cuda:0-f16", "cuda:0-cublas-f16"], "{}", run.stdout);
    assert_eq!(run.column("findings", "cause"), ["f16-overflow"; 2]);
    assert_eq!(run.column("results", "verdict").iter().filter(|verdict| **verdict == "pass").count(), 13);
    assert_eq!([6, 9, 12].map(|at| run.column("results", "class")[at]), ["f32", "f16-operands", "f16-accumulator"]);
}
