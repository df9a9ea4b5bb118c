//! `conform diagnose`, on unmodified llama.cpp programs.

mod commands;
mod faults;
mod files;
mod healthy;
mod server;
mod several;

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::OnceLock,
};

use serde_json::{Value, json};

use crate::support::{Folder, Run, conform, installed, root};

/// Ten tokens, which is more than the 8 at which backends change kernels.
const PROMPT: &str = "The quick brown fox jumps over the lazy dog and";

/// A grammar for chats. A random model also draws broken UTF-8, on which llama.cpp's parser of replies aborts.
const LETTERS: &str = "root ::= [a-z ]{60}";

fn model(name: &str) -> Option<PathBuf> {
    Some(installed("models")?.join(format!("{name}.gguf")))
}

/// The plug-in of `fixtures/device`, for b9222.
pub fn test_device() -> Option<&'static Path> {
    static LIBRARY: OnceLock<PathBuf> = OnceLock::new();
    let (build, source) = (installed("b9222")?, installed("source")?);
    Some(LIBRARY.get_or_init(|| {
        let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libggml-test.so");
        let draft = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap().into_temp_path();
        let mut compiler = Command::new("c++");
        compiler.args(["-std=c++17", "-shared", "-fPIC", "-pthread", "-Wall", "-Wextra", "-Werror", "-o"]).arg(&draft);
        compiler.args(["plugin.cpp", "work.cpp"].map(|name| root().join("harness/tests/fixtures/device").join(name)));
        compiler.arg("-I").arg(build.join("include")).arg("-I").arg(source.join("ggml/src"));
        compiler.arg("-L").arg(build.join("lib")).args(["-lggml-cpu", "-lggml-base"]);
        assert!(compiler.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(build.join("lib")).status().unwrap().success());
        draft.persist(&library).unwrap();
        library
    }))
}

/// One command in a folder of its own.
struct Diagnose {
    folder: Folder,
    command: Command,
}

impl Diagnose {
    fn of(options: &str, program: impl AsRef<Path>) -> Diagnose {
        let folder = Folder::new();
        let mut command = folder.within(conform(&format!("diagnose {options} --")));
        command.arg(program.as_ref()).stdin(Stdio::null());
        Diagnose { folder, command }
    }

    /// One of b9222's programs on a model, with one thread, since tests run side by side.
    fn tool(options: &str, name: &str, model: &Path) -> Option<Diagnose> {
        let mut diagnose = Diagnose::of(options, installed("b9222")?.join("bin").join(name));
        diagnose.command.arg("-m").arg(model);
        Some(diagnose.args("-t 1 -c 256 -fit off"))
    }

    /// The prompt and some tokens that are drawn by chance.
    fn completion(options: &str, model: &Path) -> Option<Diagnose> {
        let mut diagnose = Diagnose::tool(options, "llama-completion", model)?;
        diagnose.command.args(["-p", PROMPT]);
        Some(diagnose.args("-no-cnv --ignore-eos -n 7"))
    }

    fn args(mut self, words: &str) -> Diagnose {
        self.command.args(words.split_whitespace());
        self
    }

    /// Moves the model to so many test devices, which have this fault.
    fn on_device(mut self, devices: usize, fault: &str) -> Option<Diagnose> {
        self.command.env("GGML_BACKEND_PATH", test_device()?).env("DEVICES", devices.to_string()).env("FAULT", fault);
        let names: Vec<String> = (0..devices).map(|device| format!("TEST{device}")).collect();
        Some(self.args(&format!("-dev {}", names.join(","))))
    }

    fn run(self) -> Answer {
        Answer::read(Run::plain(self.command), self.folder)
    }
}

struct Answer {
    run: Run,
    folder: Folder,
    diagnosis: Value,
}

impl Answer {
    fn read(run: Run, folder: Folder) -> Answer {
        let report = std::fs::read(folder.path("conform-diagnosis/report.json")).expect(&run.stderr);
        let diagnosis = serde_json::from_slice::<Value>(&report).unwrap()["diagnosis"].take();
        Answer { run, folder, diagnosis }
    }

    fn text(&self) -> String {
        self.folder.read("conform-diagnosis/answer.txt")
    }

    /// Checks the answer with its exit code, and some more fields.
    #[track_caller]
    fn is(self, answer: &str, fields: Value) -> Answer {
        let code = match answer {
            "sound" => 0,
            "undecided" => 125,
            _ => 1,
        };
        assert_eq!((&self.diagnosis["answer"], self.run.code), (&json!(answer), code), "{}", self.text());
        for (key, value) in fields.as_object().unwrap() {
            assert_eq!(&self.diagnosis[key], value, "{key}\n{}", self.text());
        }
        self
    }

    #[track_caller]
    fn says(self, words: &str) -> Answer {
        assert!(self.text().contains(words), "{}", self.text());
        self
    }

    #[track_caller]
    fn starts_at(self, key: &str, first: i64) -> Answer {
        let edge = json!({"key": key, "last": first - 1, "first": first});
        assert!(self.diagnosis["boundaries"].as_array().is_some_and(|all| all.contains(&edge)), "{}", self.text());
        self
    }

    /// Checks that the accused was proved, and which workaround cured first.
    #[track_caller]
    fn cured_by(self, change: &str) -> Answer {
        let cure = self.diagnosis["workarounds"].as_array().unwrap().iter().find(|tried| tried["cured"] == true);
        let cure = cure.and_then(|cure| cure["change"].as_str()).unwrap_or_default();
        assert!(cure.starts_with(change) && self.diagnosis["repaired"] == true, "{}", self.text());
        self
    }
}
