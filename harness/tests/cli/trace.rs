//! `conform trace`, on real programs and models.

use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::OnceLock,
    time::Duration,
};

use serde_json::Value;

use crate::{
    search::boundaries,
    support::{Folder, Run, conform, conform_on, installed, on_b9222, root, signal, with_lavapipe},
};

/// More than 8 tokens, where backends change kernels.
const PROMPT: &str = "The quick brown fox jumps over the lazy dog and";

/// A trace of `llama-simple` on a prompt and one more token.
fn trace(folder: &Folder, options: &str, program: &str, model: &str, gpu_layers: u32) -> Option<Command> {
    let mut command = folder.within(conform(&format!("trace {options} --json trace.json --")));
    command
        .arg(installed(program)?.join("llama-simple"))
        .arg("-m")
        .arg(installed("models")?.join(format!("{model}.gguf")));
    command.args(["-n", "2", "-ngl", &gpu_layers.to_string(), PROMPT]);
    Some(command)
}

fn finish(folder: &Folder, command: Command) -> Run {
    let run = Run::plain(command);
    Run {
        json: serde_json::from_str(&std::fs::read_to_string(folder.path("trace.json")).unwrap_or_default())
            .unwrap_or_default(),
        ..run
    }
}

fn with_fault(mut command: Command, fault: &str) -> Command {
    static LIBRARY: OnceLock<PathBuf> = OnceLock::new();
    command
        .env("LD_PRELOAD", LIBRARY.get_or_init(|| on_b9222("faulty_graph.c", "faulty_graph.so").unwrap()))
        .env("FAULT", fault);
    command
}

fn assert_clean(program: &str, models: &[&str], gpu_layers: u32, target: &str) -> Option<Run> {
    let runs = models.iter().map(|model| {
        let folder = Folder::new();
        let command = trace(&folder, "", program, model, gpu_layers)?;
        let run = finish(&folder, if gpu_layers > 0 { with_lavapipe(command)? } else { command }).exits(0);
        assert_eq!(
            (&run.json["trace"]["unjudged"], &run.json["trace"]["graphs"]),
            (&Value::Array(Vec::new()), &2.into()),
            "{model}"
        );
        assert!(run.cases(target, "pass").len() > 10 && !folder.path("conform-bundles").exists(), "{}", run.stdout);
        Some(run)
    });
    runs.collect::<Vec<_>>().pop()?
}

#[test]
fn models_trace_clean_on_b9222_and_show_their_headroom() {
    let models = ["hybrid-f16", "mamba2-f16", "smollm2-q4_k_m", "smollm2-f16"];
    let Some(run) = assert_clean("b9222/bin", &models, 0, "ggml:CPU") else { return };
    assert!(run.stdout.starts_with(PROMPT), "{}", run.stdout);
    let tight = run.list("results").iter().find(|result| result["weight"] == "blk.11.ffn_down.weight").unwrap();
    assert!(tight["layer"] == 11 && (2.0..4.0).contains(&tight["headroom"].as_f64().unwrap()), "{tight}");
}

#[test]
fn models_trace_clean_on_a_native_build_with_repacked_weights() {
    let target = if is_x86_feature_detected!("avx2") { "ggml:CPU_REPACK" } else { "ggml:CPU" };
    assert_clean("programs", &["hybrid-q4_k_m", "smollm2-q4_k_m"], 0, target);
}

#[test]
fn models_trace_clean_on_vulkan_with_the_copies_between_devices() {
    let Some(run) = assert_clean("b9222/bin", &["smollm2-f16", "hybrid-f16"], 3, "ggml:Vulkan0") else { return };
    assert!(run.column("results", "op").contains(&"copy"));
}

#[test]
fn a_fault_in_one_type_is_traced_to_its_first_node_and_replayed_without_the_model() {
    let folder = Folder::new();
    let Some(command) = trace(&folder, "--layers 0..3", "b9222/bin", "smollm2-q4_k_m", 0) else { return };
    let run = finish(&folder, with_fault(command, "q6_K")).exits(1);
    let [finding] = run.list("findings") else { panic!("{}", run.stdout) };
    assert_eq!(
        (&finding["weight"], &finding["layer"], &finding["graph"]),
        (&"blk.0.ffn_down.weight".into(), &0.into(), &0.into())
    );
    assert_eq!(finding["control"]["verdict"], "pass");
    assert!(
        run.stdout.contains("first wrong  mul_mat on ggml:CPU: ffn_out-0") && run.stdout.contains("type = q6_K"),
        "{}",
        run.stdout
    );

    let replay = || {
        conform_on(
            &installed("b9222").unwrap(),
            &format!("run {} --backend cpu,ggml:CPU", finding["bundle"].as_str().unwrap()),
        )
    };
    assert_eq!(Run::of(with_fault(replay(), "q6_K")).exits(1).column("findings", "target"), ["ggml:CPU"]);
    Run::of(replay()).exits(0);
}

#[test]
fn a_wrong_node_is_shrunk_to_its_boundary() {
    let folder = Folder::new();
    let Some(command) = trace(&folder, "--op mul_mat", "b9222/bin", "hybrid-f16", 0) else { return };
    let run = finish(&folder, with_fault(command, "from-5-tokens")).exits(1);
    let finding = &run.list("findings")[0];
    assert!(boundaries(finding).contains(&"n 4 5 pass fail".to_owned()), "{}", run.stdout);

    let word = finding["reproduce"].as_str().unwrap().split(' ').nth(2).unwrap();
    let replay = || folder.within(conform_on(&installed("b9222").unwrap(), &format!("run {word} --backend ggml:CPU")));
    assert!(Run::of(with_fault(replay(), "from-5-tokens")).exits(1).column("results", "case")[0].contains("n=5"));
    Run::of(replay()).exits(0);
}

#[test]
fn a_bundle_replays_with_the_name_of_its_weight() {
    let folder = Folder::new();
    let Some(command) = trace(&folder, "--op mul_mat", "b9222/bin", "hybrid-f16", 0) else { return };
    let run = finish(&folder, with_fault(command, "decode-nan")).exits(1);
    let arguments = format!("run {} --backend ggml:CPU", run.column("findings", "bundle")[0]);
    // The fault goes by that name, which no case has.
    Run::of(with_fault(conform_on(&installed("b9222").unwrap(), &arguments), "decode-nan")).exits(1);
}

#[test]
fn every_node_of_every_architecture_is_judged_and_passes() {
    let (folder, Some(programs), Some(models)) = (Folder::new(), installed("programs"), installed("architectures"))
    else {
        return;
    };
    let models: Vec<PathBuf> = std::fs::read_dir(models).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(models.len(), 128);
    for model in models {
        let mut command = folder.within(conform("trace --json trace.json --"));
        command.arg(programs.join("llama-simple")).arg("-m").arg(&model).args(["-n", "2", "hello there"]);
        let run = finish(&folder, command).exits(0);
        assert_eq!(run.json["trace"]["unjudged"], Value::Array(Vec::new()), "{}", model.display());
    }
}

#[test]
fn other_faults_are_named_with_their_node() {
    let run = |fault: &str, options: &str| {
        let folder = Folder::new();
        Some(finish(&folder, with_fault(trace(&folder, options, "b9222/bin", "hybrid-f16", 0)?, fault)))
    };
    let Some(nan) = run("decode-nan", "") else { return };
    let (nan, first) = (nan.exits(1), serde_json::json!("blk.2.ssm_out.weight"));
    assert_eq!(
        (&nan.list("findings")[0]["weight"], &nan.json["trace"]["first_non_finite"]["weight"]),
        (&first, &first)
    );
    assert!(nan.list("findings").len() == 1 && nan.stdout.contains("an input is not finite"), "{}", nan.stdout);
    run("decode-nan", "--tokens 0..5").unwrap().exits(0);

    assert!(run("sigmoid", "--op SIGMOID").unwrap().exits(1).stdout.contains("the bundle is wrong on its own too"));
    assert!(run("", "--op ssm_scan,rope").unwrap().exits(125).stderr.contains("--op ssm_scan"));
    let crash = run("abort", "").unwrap().exits(1);
    assert_eq!(["op", "verdict"].map(|field| crash.column("findings", field)), [["rope"], ["crash"]]);

    assert!(run("fusion", "").unwrap().exits(0).stdout.contains("--watch layers"));
    for watch in ["--watch layers", "--watch outputs"] {
        assert_eq!(run("fusion", watch).unwrap().exits(1).column("findings", "cause"), ["vanishes-under-watch"]);
        // Recurrent states are put back, so the second run gives the very same values.
        let clean = run("", watch).unwrap().exits(0);
        assert!(
            clean
                .list("results")
                .iter()
                .filter(|one| one["op"] == "graph")
                .all(|one| one["error"].as_f64() < Some(1e-3))
        );
    }
}

#[test]
fn a_node_with_a_source_or_a_parameter_that_we_do_not_know_is_not_judged() {
    let folder = Folder::new();
    let Some(command) = trace(&folder, "", "b9222/bin", "hybrid-f16", 0) else { return };
    let run = finish(&folder, with_fault(command, "extended"));
    assert!(run.list("findings").is_empty(), "{}", run.stdout);
    for words in ["mul_mat: it has a source that conform does not know", "l2_norm: it has a parameter that"] {
        assert!(run.stdout.contains(words), "{}", run.stdout);
    }
}

#[test]
fn what_computes_no_graph_cannot_be_tested() {
    let folder = Folder::new();
    folder.write("main.c", "int main(void) { return 0; }");
    let mut compiler = folder.within(Command::new("cc"));
    assert!(compiler.args(["-static", "main.c", "-o", "static"]).status().unwrap().success());
    for (program, expected) in
        [("./static", "statically linked"), ("true", "never computed a graph"), ("./absent", "cannot run ./absent")]
    {
        assert!(folder.run(&format!("trace -- {program}")).exits(125).stderr.contains(expected));
    }
}

#[test]
fn a_server_is_traced_until_it_is_interrupted() {
    let (folder, Some(build), Some(models)) = (Folder::new(), installed("b9222"), installed("models")) else { return };
    let mut command = folder.within(conform("trace --json trace.json --"));
    command
        .arg(build.join("bin/llama-server"))
        .args(["--host", "server.sock", "-c", "512", "-t", "2", "-m"])
        .arg(models.join("hybrid-f16.gguf"));
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let ask = || {
        let (mut socket, mut reply) = (UnixStream::connect(folder.path("server.sock")).ok()?, String::new());
        let body = r#"{"prompt": "Hello there", "n_predict": 3}"#;
        write!(socket, "POST /completion HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).ok()?;
        socket.read_to_string(&mut reply).ok().filter(|_| reply.contains("tokens_predicted"))
    };
    while ask().is_none() {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(100));
    }
    signal(child.id(), "INT");
    assert_eq!(child.wait().unwrap().code(), Some(0));
    assert!(serde_json::from_str::<Value>(&folder.read("trace.json")).unwrap()["trace"]["graphs"].as_u64() > Some(2));
}

#[test]
fn a_stored_bundle_replays_and_a_damaged_one_is_refused() {
    let (folder, stored) =
        (Folder::new(), std::fs::read(root().join("harness/tests/fixtures/format-1.bundle")).unwrap());
    let replay = |bytes: &[u8]| {
        std::fs::write(folder.path("my node"), bytes).unwrap();
        let mut command = conform("run --backend cpu:portable");
        command.arg(folder.path("my node"));
        Run::plain(command)
    };
    replay(&stored).exits(0);
    assert!(replay(&stored[..stored.len() - 1]).exits(2).stderr.contains("truncated"));
    assert!(
        replay(&[&stored[..stored.len() - 1], &[!stored[stored.len() - 1]]].concat())
            .exits(2)
            .stderr
            .contains("checksum")
    );
    assert!(replay(&[b"conform bundle 2", &stored[16..]].concat()).exits(2).stderr.contains("newer"));
}

#[test]
fn every_simple_op_passes_on_real_builds() {
    let ids: Vec<String> =
        conform_ops::elementwise::KINDS.iter().map(|kind| format!("elementwise/kind={kind},d=67,n=5")).collect();
    for lib in ["b9222", "native"].into_iter().filter_map(installed) {
        let run = Run::of(conform_on(Path::new(&lib), &format!("run {} --backend ggml:CPU", ids.join(" ")))).exits(0);
        assert_eq!(run.cases("ggml:CPU", "pass"), ids, "{}", run.stdout);
    }
}
