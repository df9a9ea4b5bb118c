//! Runs the binary, and finds what `ci/setup` installed.

use std::{
    collections::BTreeSet,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

use conform_ops::Op;
use serde_json::Value;

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A temporary folder that commands run in.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Folder {
        Folder(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    pub fn within(&self, mut command: Command) -> Command {
        command.current_dir(self.0.path());
        command
    }

    pub fn run(&self, arguments: &str) -> Run {
        Run::plain(self.within(conform(arguments)))
    }
}

/// Something that `ci/setup` installs. If it is missing, the test fails under CI and is visibly skipped elsewhere.
pub fn installed(name: &str) -> Option<PathBuf> {
    let home = || Some(PathBuf::from(std::env::var_os("HOME")?).join(".cache/conform"));
    let path = std::env::var_os("CONFORM_CACHE").map(PathBuf::from).or_else(home).unwrap_or_default().join(name);
    if path.exists() {
        return Some(path);
    }
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{} is missing: run ci/setup", path.display());
    // The test harness hides `eprintln!` from a passing test, but not this.
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: {} is missing; run ci/setup", path.display());
    None
}

/// Compiles a fixture into a library that is linked against b9222.
pub fn on_b9222(source: &str, name: &str) -> Option<PathBuf> {
    let (real, library) = (installed("b9222")?, Path::new(env!("CARGO_TARGET_TMPDIR")).join(name));
    std::fs::create_dir_all(library.parent()?).unwrap();
    // Test runners with a process for each test build it side by side.
    let draft = tempfile::NamedTempFile::new_in(library.parent()?).unwrap().into_temp_path();
    let mut compiler = Command::new("cc");
    compiler
        .args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror"])
        .arg(root().join("harness/tests/fixtures").join(source));
    compiler.args(["-Wl,--no-as-needed", "-o"]).arg(&draft);
    compiler.arg("-I").arg(real.join("include")).arg("-L").arg(real.join("lib")).args(["-lggml", "-lggml-base"]);
    assert!(compiler.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(real.join("lib")).status().unwrap().success());
    draft.persist(&library).unwrap();
    Some(library)
}

/// Sends a signal, such as `INT`, to a process.
pub fn signal(id: u32, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {id}")]).status().unwrap().success());
}

/// The binary with these arguments, on a machine that has no GPU.
pub fn conform(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_conform"));
    command.args(arguments.split_whitespace());
    without_gpu(command)
}

pub fn without_gpu(mut command: Command) -> Command {
    command.env("VK_DRIVER_FILES", "/no/driver.json");
    command.env("OCL_ICD_VENDORS", "/no/vendors").env("CUDA_VISIBLE_DEVICES", "");
    command.env_remove("GGML_BACKEND_PATH").env_remove("CLICOLOR_FORCE");
    command
}

/// The same with `--lib`.
pub fn conform_on(lib: &Path, arguments: &str) -> Command {
    let mut command = conform(arguments);
    command.arg("--lib").arg(lib);
    command
}

/// Gives a command lavapipe as its only Vulkan device.
pub fn with_lavapipe(mut command: Command) -> Option<Command> {
    let folder = installed("lavapipe")?;
    command.env("VK_DRIVER_FILES", folder.join("driver.json")).env("LD_LIBRARY_PATH", folder);
    // ggml ignores software devices unless told, and emulated cooperative matrices are very slow.
    command
        .env("GGML_VK_VISIBLE_DEVICES", "0")
        .env("GGML_VK_DISABLE_COOPMAT", "1")
        .env("GGML_VK_DISABLE_COOPMAT2", "1");
    Some(command)
}

/// Gives a command PoCL as its only OpenCL device.
pub fn with_pocl(mut command: Command) -> Option<Command> {
    let folder = installed("pocl")?;
    command.env("OCL_ICD_VENDORS", folder.join("vendors")).env("LD_LIBRARY_PATH", folder);
    Some(command)
}

#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub json: Value,
}

impl Run {
    /// Runs a command as it is.
    pub fn plain(mut command: Command) -> Run {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Run { code: output.status.code().expect("no signal"), stdout, stderr, json: Value::Null }
    }

    /// Runs it with `--json`.
    pub fn of(mut command: Command) -> Run {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("report.json");
        command.arg("--json").arg(&path);
        let run = Run::plain(command);
        Run { json: std::fs::read(path).map_or(Value::Null, |bytes| serde_json::from_slice(&bytes).unwrap()), ..run }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Run {
        assert_eq!(self.code, code, "{}\n{}", self.stdout, self.stderr);
        self
    }

    pub fn list(&self, field: &str) -> &[Value] {
        self.json[field].as_array().unwrap()
    }

    /// One field of each item of a list in the JSON, with an empty string for null.
    pub fn column(&self, list: &str, field: &str) -> Vec<&str> {
        self.list(list).iter().map(|item| item[field].as_str().unwrap_or_default()).collect()
    }

    /// The ops that have no passing case on a target.
    pub fn without_a_pass(&self, target: &str) -> Vec<&'static str> {
        let passed: BTreeSet<&str> = self.cases(target, "pass").iter().filter_map(|id| id.split('/').next()).collect();
        Op::all().map(Op::name).filter(|op| !passed.contains(op)).collect()
    }

    /// The ids of the cases that have a verdict on a target.
    pub fn cases(&self, target: &str, verdict: &str) -> Vec<&str> {
        let results =
            self.list("results").iter().filter(|result| result["target"] == target && result["verdict"] == verdict);
        results.map(|result| result["case"].as_str().unwrap()).collect()
    }
}
