//! Our own kernels.

use std::process::Command;

use crate::support::{Run, conform, installed, with_lavapipe, with_pocl};

/// Sizes that make the kernels split their work: past one dispatch, past one dimension of a grid, and past one binding.
const EDGES: &str = "mul_mat/type=q8_0,m=2,n=2,k=262176 mul_mat/type=f16,m=1,n=1,k=3,batch=70000 \
                     mul_mat/type=mxfp4,m=3,n=2,k=32,data=exact gdn/d=70,heads=1,n=700,decay=slow \
                     gdn/d=70,heads=1,n=300,gate=channel,snapshots=3 ssm_scan/heads=1,n=300,parts=3,decay=slow \
                     flash_attn/d=64,heads=1,kv=70000,sinks=yes,data=exact get_rows/type=q8_0,m=32000,n=300,k=4096";

/// Only copies to another device may be declined.
fn all_pass(run: &Run) {
    for result in run.list("results") {
        let has_peer = result["case"].as_str().unwrap().contains("peer=");
        assert_eq!(result["verdict"], if has_peer { "unsupported" } else { "pass" }, "{result}");
    }
}

type WithDriver = fn(Command) -> Option<Command>;

/// Each GPU API that runs without a GPU.
const SOFTWARE: [(&str, WithDriver); 2] = [("vulkan", with_lavapipe), ("opencl", with_pocl)];

#[test]
fn run_works_with_no_gpu_and_no_llama_cpp() {
    let run = Run::of(conform(&format!("run --suite smoke {EDGES}"))).exits(0);
    all_pass(&run);
    let targets = run.column("targets", "name");
    #[cfg(target_arch = "x86_64")]
    for (name, present) in
        [("cpu:avx2", is_x86_feature_detected!("avx2")), ("cpu:avx512", is_x86_feature_detected!("avx512bw"))]
    {
        assert_eq!(targets.contains(&name), present);
    }
    assert!(targets.contains(&"cpu:portable"));
    assert!(["vulkan", "opencl", "cuda"].iter().all(|name| run.stderr.contains(&format!("no {name} target"))));
}

#[test]
fn cpu_passes_a_part_of_standard() {
    all_pass(&Run::of(conform("run --backend cpu --shard 1/8 --seed 1")).exits(0));
}

#[test]
fn vulkan_and_opencl_pass_smoke_and_a_part_of_standard() {
    for (backend, with_driver) in SOFTWARE {
        for arguments in [&format!("--suite smoke {EDGES}"), "--shard 2/12"] {
            let Some(command) = with_driver(conform(&format!("run --backend {backend} {arguments}"))) else { return };
            let run = Run::of(command).exits(0);
            assert_eq!(run.column("targets", "name"), [format!("{backend}:0")]);
            all_pass(&run);
        }
    }
}

#[test]
fn an_f16_accumulator_overflows_on_the_device_and_the_default_does_not() {
    let cases = "mul_mat/type=f16,n=9,k=1024 gdn mul_mat/type=f16,k=1024,mag=10,data=positive \
                 mul_mat/type=q8_0,n=9,k=1024,mag=6,mag_w=7 flash_attn/d=64,heads=2,kv=512,mag=10,data=flat";
    for (backend, with_driver) in SOFTWARE {
        let Some(command) = with_driver(conform(&format!("run --backend {backend} --all-variants {cases}"))) else {
            return;
        };
        let run = Run::of(command).exits(1);
        let (verdicts, causes) = (run.column("results", "verdict"), run.column("results", "cause"));
        assert_eq!(verdicts[..7], ["pass", "pass", "pass", "pass", "pass", "pass", "unsupported"]);
        assert_eq!((&verdicts[7..], &causes[7..]), (&["hazard"; 3][..], &["f16-overflow"; 3][..]));
        assert_eq!(run.column("results", "class")[5], "f16-accumulator");
    }
}

#[test]
fn devices_describes_software_renderers_and_sycl_means_opencl() {
    for (backend, with_driver) in SOFTWARE {
        let Some(command) = with_driver(conform("devices")) else { return };
        let run = Run::of(command).exits(0);
        let target = run.list("targets").iter().find(|target| target["name"] == format!("{backend}:0")).unwrap();
        assert!(target["software"] == true && target["memory_bytes"].as_u64() > Some(0), "{target}");
        assert_eq!(target["features"].as_object().unwrap().len(), 3);
        assert!(run.stdout.contains("a software renderer") && run.stdout.contains(&format!("{backend}:0-f16")));
    }
    let Some(command) = with_pocl(conform("run --backend SYCL:0-f16 mul_mat/type=f16")) else { return };
    assert_eq!(Run::of(command).exits(0).column("targets", "name"), ["opencl:0-f16"]);
}

#[test]
fn an_opencl_loader_without_a_driver_is_explained() {
    let Some(folder) = installed("pocl") else { return };
    let mut command = conform("run --backend opencl");
    command.env("LD_LIBRARY_PATH", folder);
    assert!(Run::plain(command).exits(125).stderr.contains("found no device through OCL_ICD_VENDORS="));
}

#[test]
fn the_gpu_script_writes_reports_and_refuses_a_machine_without_a_gpu() {
    let folder = tempfile::tempdir().unwrap();
    let script = |arguments: &str| {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../ci/gpu"));
        command.args(["--binary", env!("CARGO_BIN_EXE_conform"), "--out"]).arg(folder.path());
        command
            .args(arguments.split_whitespace())
            .env("CUDA_VISIBLE_DEVICES", "")
            .env("OCL_ICD_VENDORS", "/no/vendors");
        with_lavapipe(command).map(Run::plain)
    };
    let Some(run) = script("") else { return };
    assert!(run.exits(125).stderr.contains("no GPU"));
    script("--software -- mul_mat/type=f16,k=1024,mag=10,data=positive").unwrap().exits(0);
    let variants = std::fs::read_to_string(folder.path().join("variants.json")).unwrap();
    assert!(variants.contains("f16-overflow") && folder.path().join("kernels.json").exists());
}
