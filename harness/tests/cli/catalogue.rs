//! Each entry of the catalogue that can run here is shown by the C file of its example, which needs no conform.

use std::process::Command;

use toml::{Table, Value};

use crate::{
    reproduce::compiled,
    support::{Folder, Run, installed, root, with_lavapipe, without_gpu},
};

/// Lavapipe takes many seconds to compile a kernel of these.
const SLOW_ON_VULKAN: [&str; 2] = ["mul_mat", "flash_attn"];

fn entries() -> Vec<Table> {
    let text = std::fs::read_to_string(root().join("reports/upstream.toml")).unwrap();
    let known = text.parse::<Table>().unwrap()["known"].clone();
    known.try_into().unwrap()
}

fn field<'a>(entry: &'a Table, name: &str) -> &'a str {
    entry.get(name).and_then(Value::as_str).unwrap_or_default()
}

/// A program where it finds the device.
fn on(device: &str, folder: &Folder, program: &str) -> Option<Command> {
    let mut command = without_gpu(Command::new(program));
    if device.starts_with("CUDA") {
        command = without_gpu(Command::new(root().join("ci/cuda/run")));
        command.arg(program).env_remove("CUDA_VISIBLE_DEVICES");
    }
    command.env("GGML_NO_BACKTRACE", "1");
    let command = folder.within(command);
    if device.starts_with("Vulkan") { with_lavapipe(command) } else { Some(command) }
}

/// What is amiss with an entry's example, if anything.
fn confirm(entry: &Table, [build, device, case]: [&str; 3]) -> Option<String> {
    let (folder, build) = (Folder::new(), if build == "b7880" { "cuda/build" } else { build });
    let conform = |verb: &str, flags: &str| {
        let mut command = on(device, &folder, env!("CARGO_BIN_EXE_conform"))?;
        command.args([verb, case, "--backend", &format!("ggml:{device}"), "--lib"]).arg(installed(build)?);
        command.args(flags.split(' '));
        Some(command)
    };
    let run = Run::of(conform("run", "--budget 0 --fail-on new")?);
    let found = [run.column("results", "verdict"), run.column("results", "cause")].concat();
    let is_its_own = run.column("findings", "upstream").iter().any(|note| note.contains(field(entry, "note")));
    if found != [field(entry, "verdict"), field(entry, "cause")] || !is_its_own {
        return Some(format!("{case} on {device}: {found:?}, {:?}", run.column("findings", "upstream")));
    }
    let written = Run::plain(conform("reproduce", "--out repro.c")?);
    if written.code != 0 {
        return Some(written.stderr);
    }
    compiled(&folder, "repro.c", build);
    let shown = Run::plain(on(device, &folder, "./repro")?);
    (shown.code != 1)
        .then(|| format!("the file of {case} on {device} exits with {}: {}{}", shown.code, shown.stdout, shown.stderr))
}

fn confirm_where(is_wanted: fn(&str, &str) -> bool) {
    let (mut amiss, mut count) = (Vec::new(), 0);
    for entry in entries() {
        let words: Vec<&str> = field(&entry, "example").split(' ').collect();
        let [build, device, case] = words[..] else { continue };
        if is_wanted(device, case) && (device != "CPU_REPACK" || is_x86_feature_detected!("avx2")) {
            amiss.extend(confirm(&entry, [build, device, case]));
            count += 1;
        }
    }
    assert!(count > 0 && amiss.is_empty(), "{}", amiss.join("\n"));
}

fn is_slow(case: &str) -> bool {
    SLOW_ON_VULKAN.iter().any(|op| case.starts_with(op))
}

#[test]
fn whatever_was_run_on_a_build_that_the_tests_have_has_an_example() {
    for entry in entries() {
        let can_run = field(&entry, "confirmed") != "read" && !field(&entry, "target").contains("SYCL");
        assert_eq!(field(&entry, "example").split(' ').count() == 3, can_run, "{entry}");
    }
}

#[test]
fn the_entries_for_processors_are_shown_by_their_files() {
    confirm_where(|device, _| device.starts_with("CPU"));
}

#[test]
fn so_are_those_for_cuda_on_the_stand_in() {
    confirm_where(|device, _| device.starts_with("CUDA"));
}

#[test]
fn so_are_those_for_the_small_ops_of_vulkan() {
    confirm_where(|device, case| device.starts_with("Vulkan") && !is_slow(case));
}

#[test]
#[ignore = "lavapipe takes minutes to compile them"]
fn so_are_those_for_its_products_and_attention() {
    confirm_where(|device, case| device.starts_with("Vulkan") && is_slow(case));
}

#[test]
fn the_files_that_are_kept_for_upstream_show_their_bugs() {
    if installed("native").is_none() || !is_x86_feature_detected!("avx2") {
        return;
    }
    for name in ["repack_row_stride.c", "repack_fourth_dimension.c", "block_sum_overflow.c"] {
        let (folder, file) = (Folder::new(), root().join("reports/upstream").join(name));
        let mut program = compiled(&folder, file.to_str().unwrap(), "native");
        program.env("GGML_NO_BACKTRACE", "1");
        Run::plain(program).exits(1);
    }
}
