//! What a report says of the computer and of the llama.cpp build.

use std::{collections::BTreeMap, fs::File, io, path::Path};

use conform_reports::{Library, Machine};
use sha2::{Digest, Sha256};
use sysinfo::{CpuRefreshKind, System};
use wildmatch::WildMatch;

use crate::system::privacy::Scrubber;

/// The variables that choose a device, a kernel or its arithmetic. Whole families are taken only where all of them do.
const VARIABLES: &str = "\
    GGML_* OMP_NUM_THREADS OMP_PROC_BIND OPENBLAS_CORETYPE OPENBLAS_NUM_THREADS MKL_CBWR MKL_ENABLE_INSTRUCTIONS \
    CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER CUDA_LAUNCH_BLOCKING CUDA_MODULE_LOADING CUDA_FORCE_PTX_JIT CUDA_DISABLE_PTX_JIT \
    CUDA_SCALE_LAUNCH_QUEUES CUDA_DEVICE_MAX_CONNECTIONS NVIDIA_TF32_OVERRIDE CUBLAS_WORKSPACE_CONFIG CUBLAS_EMULAT* \
    HIP_VISIBLE_DEVICES HIP_LAUNCH_BLOCKING ROCR_VISIBLE_DEVICES HSA_OVERRIDE_GFX_VERSION* HSA_ENABLE_SDMA HSA_XNACK \
    ROCBLAS_USE_HIPBLASLT GPU_MAX_HW_QUEUES AMD_VULKAN_ICD RADV_PERFTEST RADV_DEBUG ACO_DEBUG \
    ONEAPI_DEVICE_SELECTOR SYCL_PI_LEVEL_ZERO_* SYCL_UR_* SYCL_PROGRAM_COMPILE_OPTIONS UR_L0_* ZE_AFFINITY_MASK \
    ZE_FLAT_DEVICE_HIERARCHY ZES_ENABLE_SYSMAN ONEDNN_DEFAULT_FPMATH_MODE ONEDNN_MAX_CPU_ISA INTEL_DEBUG \
    VK_DRIVER_FILES VK_ADD_DRIVER_FILES VK_ICD_FILENAMES VK_INSTANCE_LAYERS VK_LOADER_DRIVERS_SELECT MESA_VK_DEVICE_SELECT \
    DRI_PRIME LP_NATIVE_VECTOR_WIDTH LP_NUM_THREADS GALLIVM_PERF MVK_CONFIG_FAST_MATH_ENABLED \
    OCL_ICD_VENDORS OCL_ICD_FILENAMES POCL_DEVICES POCL_EXTRA_BUILD_FLAGS POCL_LLVM_CPU_NAME RUSTICL_ENABLE RUSTICL_FEATURES";
/// Words that no variable of those families is recorded with.
const SECRETS: [&str; 7] = ["TOKEN", "SECRET", "PASSWORD", "KEY", "CREDENTIALS", "AUTH", "USER"];

fn environment(scrubber: &Scrubber) -> BTreeMap<String, String> {
    let wanted: Vec<WildMatch> = VARIABLES.split_whitespace().map(WildMatch::new).collect();
    let is_wanted =
        |name: &str| wanted.iter().any(|one| one.matches(name)) && !name.split('_').any(|word| SECRETS.contains(&word));
    let file_name = |path: std::path::PathBuf| scrubber.file_name(&path);
    let variables = std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    let recorded = variables.filter(|(name, _)| is_wanted(name)).map(|(name, value)| match value.to_string_lossy() {
        text if text.contains(['/', '\\']) => {
            (name, std::env::split_paths(&value).map(file_name).collect::<Vec<_>>().join(":"))
        }
        text => (name, scrubber.text(&text)),
    });
    recorded.collect()
}

fn cpu_features() -> Vec<String> {
    macro_rules! detected {
        ($test:ident: $($name:tt)*) => { [$(($name, std::arch::$test!($name))),*].to_vec() };
    }
    #[cfg(target_arch = "x86_64")]
    let all = detected!(is_x86_feature_detected:
        "sse4.2" "avx" "f16c" "fma" "avx2" "bmi2" "avxvnni" "avx512f" "avx512bw" "avx512vl" "avx512vbmi" "avx512vnni"
        "avx512bf16" "avx512fp16");
    #[cfg(target_arch = "aarch64")]
    let all = detected!(is_aarch64_feature_detected: "neon" "fp16" "dotprod" "i8mm" "bf16" "sve" "sve2");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let all: Vec<(&str, bool)> = Vec::new();
    all.into_iter().filter(|(_, has)| *has).map(|(name, _)| name.to_owned()).collect()
}

pub(crate) fn machine(scrubber: &Scrubber) -> Machine {
    let mut system = System::new();
    system.refresh_memory();
    system.refresh_cpu_list(CpuRefreshKind::nothing());
    let version = |name: &str| {
        let version = std::fs::read_to_string(format!("/sys/module/{name}/version")).ok()?;
        Some((name.to_owned(), version.trim().to_owned()))
    };
    Machine {
        os: System::long_os_version().unwrap_or_else(|| std::env::consts::OS.to_owned()),
        kernel: System::kernel_version().unwrap_or_default(),
        arch: std::env::consts::ARCH.to_owned(),
        cpu: system.cpus().first().map(|cpu| cpu.brand().trim().to_owned()).unwrap_or_default(),
        threads: std::thread::available_parallelism().map_or(1, usize::from),
        memory_bytes: system.total_memory(),
        cpu_features: cpu_features(),
        kernel_drivers: ["nvidia", "amdgpu", "i915", "xe"].into_iter().filter_map(version).collect(),
        environment: environment(scrubber),
    }
}

fn sha256(path: &Path) -> io::Result<String> {
    let mut hasher = Sha256::new();
    io::copy(&mut io::BufReader::with_capacity(1 << 20, File::open(path)?), &mut hasher)?;
    Ok(format!("{:x}", hasher.finalize()))
}

/// Reads every library of the build, which takes seconds for a CUDA one.
pub(crate) fn library(build: &conform_backends::Library, path: &Path, scrubber: &Scrubber) -> Library {
    let mut files = BTreeMap::new();
    for file in &build.files {
        // An out-of-tree plug-in may have the name of one in the tree.
        let name = scrubber.file_name(file);
        let name = if files.contains_key(&name) { format!("{name} (GGML_BACKEND_PATH)") } else { name };
        files.insert(name, sha256(file).unwrap_or_else(|error| format!("unreadable: {}", error.kind())));
    }
    Library {
        path: scrubber.text(&path.to_string_lossy()),
        version: build.version.clone(),
        commit: build.commit.clone(),
        files,
    }
}
