use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    path::{Path, PathBuf},
};

use conform_ops::{Case, DType, Op, Suite};
use rayon::prelude::*;

use super::*;
use crate::gpu::{self, Arithmetic, Compute};

#[test]
fn a_card_gets_machine_code_if_nvrtc_knows_its_generation() {
    let nvrtc = Nvrtc { version: (13, 0), architectures: vec![75, 80, 86, 90] };
    assert_eq!(nvrtc.architecture(86), Ok(Architecture::Real(86)));
    assert_eq!(nvrtc.architecture(89), Ok(Architecture::Real(86)));
    assert_eq!(nvrtc.architecture(120), Ok(Architecture::Virtual(90)));
    assert!(nvrtc.architecture(70).unwrap_err().to_string().contains("use NVRTC 12"));
    assert!(nvrtc.architecture(52).unwrap_err().to_string().contains("need sm_61"));
}

/// The NVRTC of `ci/setup`. Once its libraries are loaded by path, they are found by name.
fn installed() -> Option<Nvrtc> {
    let home = || Some(PathBuf::from(std::env::var_os("HOME")?).join(".cache/conform"));
    let folder = std::env::var_os("CONFORM_CACHE").map(PathBuf::from).or_else(home).unwrap_or_default().join("nvrtc");
    if !folder.exists() {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{} is missing: run ci/setup", folder.display());
        _ = writeln!(std::io::stderr(), "SKIPPED the NVRTC test: {} is missing; run ci/setup", folder.display());
        return None;
    }
    for name in ["libnvrtc-builtins.so.13.0", "libnvrtc.so.13"] {
        // SAFETY: it is NVIDIA's compiler, as installed.
        std::mem::forget(unsafe { libloading::Library::new(folder.join(name)) }.unwrap());
    }
    Some(Nvrtc::load().unwrap())
}

#[test]
fn every_kernel_compiles_for_three_generations() {
    let Some(nvrtc) = installed() else { return };
    let mut cases: Vec<Case> = Op::all().flat_map(|op| Suite::Smoke.cases(op)).collect();
    cases.extend(
        ["rope/type=f16", "glu/type=f16", "mul_mat/type=q8_0,type_x=f16"].map(|id| id.parse::<Case>().unwrap()),
    );
    let few: Vec<Case> =
        cases.iter().filter(|case| matches!(case.types()[0], DType::F16 | DType::Q4_K)).cloned().collect();
    let mut dispatches = gpu::dispatches(&cases, Arithmetic::Default);
    dispatches.extend(gpu::dispatches(&few, Arithmetic::F16Accumulator));
    dispatches.extend(gpu::dispatches(&few, Arithmetic::Blas(Compute::F16)));

    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/gpu/kernels").read_dir().unwrap();
    let files: BTreeSet<String> =
        files.map(|file| file.unwrap().path().file_stem().unwrap().display().to_string()).collect();
    let used = dispatches.iter().flat_map(|dispatch| &dispatch.sources).map(|source| source.name.to_owned());
    assert_eq!(used.collect::<BTreeSet<_>>(), files);

    let programs: BTreeMap<String, &Dispatch> =
        dispatches.iter().map(|dispatch| (c::header(dispatch), dispatch)).collect();
    programs.par_iter().for_each(|(header, dispatch)| {
        for generation in [75, 90, 120] {
            let image = nvrtc.compile(dispatch, nvrtc.architecture(generation).unwrap());
            let image = image.unwrap_or_else(|log| panic!("sm_{generation}: {log}\n{header}"));
            assert!(bytemuck::cast_slice::<_, u8>(&image).starts_with(b"\x7FELF"));
        }
    });
}
