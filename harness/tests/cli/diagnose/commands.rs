//! The commands that people have, and those that cannot be diagnosed.

use std::{fs::File, path::Path};

use serde_json::json;

use super::{Diagnose, LETTERS, PROMPT, model};
use crate::support::{Run, installed, root};

fn script(options: &str, text: &str) -> Diagnose {
    let mut diagnose = Diagnose::of(options, "sh");
    diagnose.command.args(["-c", text]);
    diagnose
}

#[test]
fn a_command_that_is_missing_fails_or_computes_nothing() {
    let Diagnose { folder, command } = Diagnose::of("", "no-such-program");
    assert!(Run::plain(command).exits(125).stderr.contains("cannot run no-such-program"));
    assert!(!folder.path("conform-diagnosis").exists());
    script("", "exit 3")
        .run()
        .is("undecided", json!({}))
        .says("failed by itself: the program ended with exit status: 3");
    script("", "true").run().is("undecided", json!({})).says("never computed a graph");
}

#[test]
fn a_command_that_hangs_leaves_no_process() {
    let answer = script("--budget 1", "setsid sleep 600 & echo $! $$ > ids; exec sleep 600").run();
    let answer = answer.is("undecided", json!({})).says("no sign of life");
    let ids = answer.folder.read("ids");
    assert_eq!(ids.split_whitespace().map(|id| Path::new("/proc").join(id).exists()).collect::<Vec<_>>(), [false; 2]);
}

#[test]
fn with_no_time_to_watch_it_is_not_sound() {
    let Some(diagnose) = model("smollm2-q4_k_m").and_then(|model| Diagnose::completion("--budget 1", &model)) else {
        return;
    };
    diagnose.run().is("undecided", json!({})).says("a larger --budget");
}

#[test]
fn reruns_of_a_script_leave_its_files_as_the_first_run_wrote_them() {
    let Some((build, model)) = installed("b9222").zip(model("dense-f16")) else { return };
    let text = r#"echo run >> runs; "$0" -m "$1" -t 1 -no-cnv -n 4 -c 256 -p "$2" --prompt-cache cache > text"#;
    let mut diagnose = script("", &format!("{text}; cp -n text first-text; cp -n cache first-cache"));
    diagnose.command.arg(build.join("bin/llama-completion")).arg(model).arg(PROMPT);
    let answer = diagnose.run();
    assert!(answer.diagnosis["passes"].as_array().unwrap().len() > 1 && answer.folder.read("runs") == "run\n");
    for name in ["text", "cache"] {
        let [now, first] =
            [name, &format!("first-{name}")].map(|name| std::fs::read(answer.folder.path(name)).unwrap());
        assert!(!now.is_empty() && now == first, "{name}");
    }
    answer.is("sound", json!({}));
}

#[test]
fn a_chat_is_typed_again() {
    let chat = || Diagnose::tool("", "llama-cli", &model("dense-f16")?)?.on_device(1, "from-position");
    let Some(mut diagnose) = chat() else { return };
    diagnose.folder.write("typed", "a\nb\n/exit\n");
    diagnose.command.stdin(File::open(diagnose.folder.path("typed")).unwrap()).args(["--grammar", LETTERS]);
    diagnose.args("-n 4 --chat-template chatml").run().is("kernel", json!({"ops": ["rope"]})).cured_by("-dev none");
}

#[test]
fn a_healthy_chat_of_several_turns() {
    let Some(mut diagnose) = model("moe-f16").and_then(|model| Diagnose::tool("", "llama-cli", &model)) else { return };
    diagnose.folder.write("typed", "a\nb\nc\n/exit\n");
    diagnose.command.stdin(File::open(diagnose.folder.path("typed")).unwrap()).args(["--grammar", LETTERS]);
    diagnose.args("-n 3 --chat-template chatml").run().is("sound", json!({}));
}

#[test]
fn perplexity_is_measured_again() {
    let measure = || Diagnose::tool("", "llama-perplexity", &model("dense-f16")?)?.on_device(1, "from-batch");
    let Some(diagnose) = measure() else { return };
    diagnose.folder.write("text", &format!("{PROMPT} ").repeat(12));
    diagnose.args("-f text -c 32 --chunks 2").run().is("kernel", json!({"node": "ffn_out-0"})).cured_by("-ub 5");
}

#[test]
fn an_image_goes_through_its_projector() {
    let run = |fault: &str| {
        let mut diagnose = Diagnose::tool("", "llama-mtmd-cli", &model("dense-f16")?)?.on_device(1, fault)?;
        diagnose.command.arg("--mmproj").arg(model("projector-f16")?);
        diagnose.command.arg("--image").arg(installed("source")?.join("tools/mtmd/test-1.jpeg"));
        Some(diagnose.args("-p what -n 3 --chat-template chatml").run())
    };
    let Some((healthy, faulty)) = run("none").zip(run("from-batch")) else { return };
    assert!(healthy.is("sound", json!({})).folder.read("conform-diagnosis/report.json").contains("im2col"));
    let report = faulty.is("kernel", json!({"repaired": true})).folder.read("conform-diagnosis/report.json");
    let results = serde_json::from_str::<serde_json::Value>(&report).unwrap()["results"].take();
    let is_wrong =
        |result: &serde_json::Value| result["weight"] == "v.blk.0.ffn_down.weight" && result["verdict"] == "fail";
    assert!(results.as_array().unwrap().iter().any(is_wrong));
}

#[test]
fn bindings_load_their_libraries_out_of_the_global_scope() {
    let Some((programs, model)) = installed("programs").zip(model("dense-f16")) else { return };
    let mut diagnose = Diagnose::of("", "python3");
    diagnose
        .command
        .arg(root().join("harness/tests/fixtures/bindings.py"))
        .arg(programs.join("libllama.so"))
        .arg(model);
    diagnose.run().is("sound", json!({})).says("4 tokens");
}
