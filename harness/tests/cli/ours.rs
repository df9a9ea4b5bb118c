//! Our own kernels.

use serde_json::json;

use crate::support::{Run, conform, with_lavapipe};

/// Sizes that make the kernels split their work: past one dispatch, and past one dimension of a grid.
const EDGES: &str = "mul_mat/type=q8_0,m=2,n=2,k=262176 mul_mat/type=f16,m=1,n=1,k=3,batch=70000 \
                     mul_mat/type=mxfp4,m=3,n=2,k=32,data=exact mul_mat/type=q6_K,mag_w=-6 gdn/d=70,heads=1,n=700,decay=slow";

/// Our kernels have no fused products, no snapshots and no scan in parts.
fn all_pass(run: &Run) {
    for result in run.list("results") {
        let is_lacking =
            ["fuse=", "snapshots=", "parts="].iter().any(|key| result["case"].as_str().unwrap().contains(key));
        let expected = if is_lacking { json!(["unsupported", null]) } else { json!(["pass", "f32"]) };
        assert_eq!(json!([result["verdict"], result["class"]]), expected, "{result}");
    }
}

#[test]
fn run_works_with_no_gpu_and_no_llama_cpp() {
    let run = Run::of(conform(&format!("run --suite smoke --op mul_mat,gdn {EDGES}"))).exits(0);
    all_pass(&run);
    let targets = run.column("targets", "name");
    #[cfg(target_arch = "x86_64")]
    for (name, present) in
        [("cpu:avx2", is_x86_feature_detected!("avx2")), ("cpu:avx512", is_x86_feature_detected!("avx512f"))]
    {
        assert_eq!(targets.contains(&name), present);
    }
    assert!(targets.contains(&"cpu:portable") && run.stderr.contains("no vulkan target"));
}

#[test]
fn cpu_passes_a_part_of_standard() {
    all_pass(&Run::of(conform("run --backend cpu --op mul_mat,gdn --shard 1/5 --seed 1")).exits(0));
}

#[test]
fn vulkan_passes_smoke_and_a_part_of_standard() {
    for arguments in [&format!("--suite smoke {EDGES}"), "--shard 2/8"] {
        let Some(command) = with_lavapipe(conform(&format!("run --backend vulkan --op mul_mat,gdn {arguments}")))
        else {
            return;
        };
        all_pass(&Run::of(command).exits(0));
    }
}
