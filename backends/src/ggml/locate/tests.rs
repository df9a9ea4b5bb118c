use super::*;

fn build(files: &[&str]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for file in files {
        let path = root.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, "").unwrap();
    }
    root
}

#[test]
fn a_prefix_its_library_folder_and_the_file_name_one_build() {
    let root =
        build(&["lib/libggml.so.0", "lib/libggml.so.0.9.4", "lib/libggml-base.so.0", "bin/libggml-cpu-sse42.so"]);
    for given in ["", "lib", "lib/libggml.so.0", "lib/libggml-base.so.0"] {
        let files = Files::find(&root.path().join(given)).unwrap();
        assert_eq!(files.main, root.path().join("lib/libggml.so.0"));
        assert_eq!(files.base, Some(root.path().join("lib/libggml-base.so.0")));
        assert_eq!(files.backends.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["cpu-sse42"]);
    }
}

#[test]
fn any_major_version_is_found() {
    let root = build(&["libggml.so.1", "libggml.so.1.1.0", "libggml-base.so.1", "libggml-cuda.so.1"]);
    let files = Files::find(root.path()).unwrap();
    assert_eq!(files.main, root.path().join("libggml.so.1"));
    assert_eq!(files.base, Some(root.path().join("libggml-base.so.1")));
    assert_eq!(files.backends, [("cuda".to_owned(), root.path().join("libggml-cuda.so.1"))]);
}

#[test]
fn a_version_before_the_suffix_is_found() {
    let root = build(&["libggml.v0.9.0.so", "libggml-base.so"]);
    assert_eq!(Files::find(root.path()).unwrap().main, root.path().join("libggml.v0.9.0.so"));
}

#[test]
fn a_static_build_is_told_how_to_become_a_shared_one() {
    let error = Files::find(build(&["ggml/src/libggml.a"]).path()).unwrap_err().to_string();
    assert!(error.contains("libggml.so") && error.contains("BUILD_SHARED_LIBS"), "{error}");
}

#[test]
fn each_packager_s_layout_is_found_from_its_top_and_from_its_program() {
    let lm_studio = ".lmstudio/extensions/backends/llama.cpp-linux-x86_64-vulkan-avx2-1.58.0";
    let in_lm_studio =
        ["libggml_llamacpp.so", "libggml-base.so", "libggml-vulkan.so"].map(|name| format!("{lm_studio}/{name}"));
    let layouts: [(&[&str], &[&str]); 5] = [
        (
            &[
                "lib/ollama/libggml-base.so.0",
                "lib/ollama/libggml-cpu-x64.so",
                "lib/ollama/vulkan/libggml-vulkan.so",
                "bin/ollama",
            ],
            &["", "bin/ollama", "lib/ollama/vulkan"],
        ),
        (&in_lm_studio.each_ref().map(String::as_str), &["", ".lmstudio", lm_studio]),
        (
            &["lib/libggml.so.0", "lib/libggml-base.so.0", "libexec/libggml-vulkan.so", "bin/llama-cli"],
            &["", "bin/llama-cli"],
        ),
        (&["bins/linux-x64-vulkan/libggml.vulkan.b7836.so", "bins/linux-x64-vulkan/libggml-vulkan.so"], &[""]),
        (
            &[
                "lib/python3.12/site-packages/llama_cpp/lib/libggml.so",
                "lib/python3.12/site-packages/llama_cpp/lib/libggml-vulkan.so",
            ],
            &[""],
        ),
    ];
    for (files, givens) in layouts {
        let root = build(files);
        for given in givens {
            let found = Files::find(&root.path().join(given)).unwrap();
            assert_eq!(found.main.canonicalize().unwrap(), root.path().join(files[0]), "{given}");
            assert!(found.backends.iter().chain(&found.extras).any(|(name, _)| name == "vulkan"), "{found:?}");
            assert!(found.others.is_empty(), "{found:?}");
        }
    }
}

#[test]
fn of_several_builds_that_with_a_card_is_taken_and_the_rest_are_told() {
    let root =
        build(&["a/libggml.so", "a/libggml-cuda.so", "b/libggml.so", "b/libggml-cpu.so", "c/ext/libggml-hip.so"]);
    let files = Files::find(root.path()).unwrap();
    assert_eq!(files.main, root.path().join("a/libggml.so"));
    assert_eq!(files.others, ["b", "c/ext/libggml-hip.so"].map(|path| root.path().join(path)));
}

#[test]
fn the_twin_of_a_static_build_has_its_options_and_no_idle_ones() {
    let root = build(&["my build/bin/llama-cli", "lib/libggml.so"]);
    let cache = "GGML_CUDA:BOOL=ON\nGGML_CUDA_FORCE_CUBLAS:BOOL=ON\nGGML_NATIVE:BOOL=OFF\nGGML_METAL_NDEBUG:BOOL=ON\n\
                 GGML_METAL:BOOL=OFF\nGGML_HIP:BOOL=OFF\nCMAKE_CUDA_ARCHITECTURES:UNINITIALIZED=86;89\n\
                 BUILD_SHARED_LIBS:BOOL=OFF\nCMAKE_HOME_DIRECTORY:INTERNAL=/src\n";
    std::fs::write(root.path().join("my build/CMakeCache.txt"), cache).unwrap();
    std::fs::write(root.path().join("my build/bin/llama-cli"), "\0/src/ggml/src/ggml.c\0").unwrap();
    let options = "-DBUILD_SHARED_LIBS=ON -DCMAKE_CUDA_ARCHITECTURES='86;89' -DGGML_CUDA=ON -DGGML_CUDA_FORCE_CUBLAS=ON \
                   -DGGML_METAL=OFF -DGGML_NATIVE=OFF && cmake --build '";
    for given in ["my build", "my build/bin/llama-cli"] {
        let error = Files::find(&root.path().join(given)).unwrap_err().to_string();
        assert!(error.contains("static") && error.contains(options), "{error}");
    }
}
