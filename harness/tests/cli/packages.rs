//! Builds as they are packaged. The test device, with a fault, stands for a GPU's plug-in.

use std::{fs, os::unix::fs::symlink, path::Path};

use crate::{
    diagnose::test_device,
    support::{Folder, Run, conform, conform_on, installed},
};

/// Links a file into a folder, as a copy that costs nothing.
fn put(folder: &Folder, path: &str, file: &Path) {
    fs::create_dir_all(folder.path(path).parent().unwrap()).unwrap();
    fs::hard_link(file.canonicalize().unwrap(), folder.path(path))
        .or_else(|_| fs::copy(file, folder.path(path)).map(drop))
        .unwrap();
}

/// b9222's libraries with a faulty plug-in: where the base, the registry and the plug-ins go.
fn package([base, registry, plugin]: [&str; 3]) -> Option<Folder> {
    let (folder, lib) = (Folder::new(), installed("b9222")?.join("lib"));
    let beside = |path: &str, name: &str| Path::new(path).with_file_name(name).to_str().unwrap().to_owned();
    put(&folder, base, &lib.join("libggml-base.so"));
    put(&folder, &beside(base, "libggml-cpu.so"), &lib.join("libggml-cpu.so"));
    put(&folder, plugin, test_device()?);
    if !registry.is_empty() {
        // conda-forge's own is linked against its Vulkan backend.
        put(&folder, registry, &installed("plugins/bin/libggml.so")?);
    }
    Some(folder)
}

fn run(folder: &Folder, lib: &str) -> Run {
    let mut command = conform_on(&folder.path(lib), "run rms_norm/n=2 --backend ggml --budget 0");
    command.env("FAULT", "first-value").env("LD_LIBRARY_PATH", installed("b9222/lib").unwrap());
    Run::of(command)
}

#[test]
fn a_faulty_plug_in_is_found_from_the_top_of_each_layout() {
    let engine = "extensions/backends/llama.cpp-linux-x86_64-nvidia-cuda-avx2-1.58.0";
    let lm_studio =
        ["libggml-base.so.0", "libggml_llamacpp.so", "libggml-cuda.so"].map(|name| format!("{engine}/{name}"));
    for layout in [
        ["lib/ollama/libggml-base.so.0", "", "lib/ollama/cuda_v13/libggml-cuda.so"],
        ["lib/ollama/libggml-base.so.0", "lib/ollama/libggml.so.0", "lib/ollama/cuda_v13/libggml-cuda.so"],
        lm_studio.each_ref().map(String::as_str),
        ["lib/libggml-base.so.0", "lib/libggml.so.0", "libexec/libggml-vulkan.so"],
        ["bins/x64/libggml-base.so", "bins/x64/libggml.cuda.b9222.so", "bins/x64/libggml-cuda.so"],
        ["llama_cpp/lib/libggml-base.so", "llama_cpp/lib/libggml.so", "llama_cpp/lib/libggml-cuda.so"],
        ["llama-b9222/libggml-base.so.0", "llama-b9222/libggml.so.0", "llama-b9222/libggml-vulkan.so"],
    ] {
        let Some(folder) = package(layout) else { return };
        assert_eq!(run(&folder, "").exits(1).column("findings", "target"), ["ggml:TEST0"], "{layout:?}");
    }
}

#[test]
fn a_plug_in_that_is_not_tested_is_named_with_the_reason() {
    let Some(folder) = package(["lib/ollama/libggml-base.so.0", "", "lib/ollama/cuda_v13/libggml-cuda.so"]) else {
        return;
    };
    fs::create_dir(folder.path("lib/ollama/cuda_v12")).unwrap();
    fs::copy(test_device().unwrap(), folder.path("lib/ollama/cuda_v12/libggml-cuda.so")).unwrap();
    fs::create_dir(folder.path("lib/ollama/rocm")).unwrap();
    folder.write("lib/ollama/rocm/libggml-hip.so", "no library");
    let warnings = run(&folder, "").exits(1).json["warnings"].to_string();
    assert!(
        warnings.contains("cuda_v12/libggml-cuda.so was not tested") && warnings.contains("rocm/libggml-hip.so"),
        "{warnings}"
    );
    assert!(run(&folder, "lib/ollama/cuda_v12").exits(1).stderr.contains("cuda_v13/libggml-cuda.so was not tested"));

    let Some(folder) = package(["libggml-base.so.0", "libggml.so.0", "libggml-novel.so"]) else { return };
    assert!(run(&folder, "").stderr.contains("libggml-novel.so was not tested: llama.cpp does not load it"));
}

#[test]
fn ollama_and_node_llama_cpp_pass_as_they_are_shipped() {
    let (Some(ollama), Some(node)) = (installed("ollama"), installed("ggml-0.29")) else { return };
    for lib in [ollama.join("bin/ollama"), ollama, node] {
        let run = Run::of(conform_on(&lib, "run --backend ggml:CPU --suite smoke --fail-on new --jobs 1")).exits(0);
        assert!(run.without_a_pass("ggml:CPU").iter().all(|op| *op == "gdn"), "{}", run.stdout);
    }
}

#[test]
fn devices_lists_what_is_installed_in_the_usual_places() {
    let (home, Some(ollama)) = (Folder::new(), installed("ollama")) else { return };
    let engine = ".lmstudio/extensions/backends/llama.cpp-linux-x86_64-vulkan-avx2-1.58.0";
    fs::create_dir_all(home.path(engine)).unwrap();
    ["libggml_llamacpp.so", "libggml-vulkan.so"].iter().for_each(|name| home.write(&format!("{engine}/{name}"), ""));
    symlink(ollama.join("bin/ollama"), home.path("ollama")).unwrap();
    let mut command = conform("devices");
    command.env("HOME", home.path("")).env("PATH", home.path(""));
    let stdout = Run::plain(command).exits(0).stdout;
    assert!(
        stdout.contains(&format!("--lib ~/{engine}  # vulkan")) && stdout.contains("lib/ollama  # cpu"),
        "{stdout}"
    );
}
