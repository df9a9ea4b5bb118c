//! `--rpc`, on servers that each test starts on the loopback interface.
#![cfg(target_os = "linux")]

use std::{
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Instant,
};

use crate::{
    faults::CASES,
    robust::eventually,
    support::{Folder, Run, conform_on, installed, root},
};

/// Serves the CPU of a build as two devices, for as long as it lives.
struct Server {
    address: String,
    process: Child,
    _folder: Folder,
}

impl Server {
    fn start(lib: &Path, fault: &str) -> Option<Server> {
        let (folder, headers, libraries) = (Folder::new(), installed("source")?.join("ggml/include"), lib.join("bin"));
        let mut compiler = Command::new("cc");
        compiler
            .args(["-Wall", "-Wextra", "-Werror", "-rdynamic"])
            .arg(root().join("harness/tests/fixtures/rpc_server.c"));
        compiler.arg("-o").arg(folder.path("server")).arg("-I").arg(headers).arg("-L").arg(&libraries);
        compiler.args(["-lggml", "-lggml-base", "-Xlinker", "-rpath", "-Xlinker"]).arg(&libraries);
        Run::plain(compiler).exits(0);

        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let mut command = Command::new(folder.path("server"));
        command.arg(&address).arg(libraries).env("FAULT", fault).env("GGML_NO_BACKTRACE", "1");
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let server = Server { address, process, _folder: folder };
        eventually(|| TcpStream::connect(&server.address).ok());
        Some(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn served(fault: &str) -> Option<(PathBuf, Server)> {
    let lib = installed("rpc")?;
    Server::start(&lib, fault).map(|server| (lib, server))
}

#[test]
fn every_device_of_several_servers_is_tested_in_one_run() {
    let Some((lib, first)) = served("") else { return };
    let second = Server::start(&lib, "").unwrap();
    let rpc = format!("--rpc {},{}", first.address, second.address);
    let devices = Run::of(conform_on(&lib, &format!("devices {rpc}"))).exits(0);
    let remote = ["ggml:RPC0", "ggml:RPC1", "ggml:RPC2", "ggml:RPC3"];
    assert!(devices.column("targets", "name").ends_with(&remote), "{}", devices.stdout);
    assert_eq!(devices.column("targets", "description").last(), Some(&&second.address[..]));

    // The build's own CPU is peer 0, and the server's devices follow.
    let cases = format!("{} gdn/d=16,n=3 copy/path=to,peer=0 copy/path=from,peer=2", CASES[1]);
    let run = Run::of(conform_on(&lib, &format!("run {cases} --backend ggml {rpc}"))).exits(0);
    assert_eq!(remote.map(|target| run.cases(target, "pass").len()), [4; 4], "{}", run.stdout);
}

#[test]
fn a_wrong_kernel_behind_a_server_is_retried_shrunk_and_reproduced() {
    let Some((lib, server)) = served("gain") else { return };
    let arguments = format!("run {} --backend ggml:RPC1 --rpc {} --fail-on new", CASES.join(" "), server.address);
    let run = Run::of(conform_on(&lib, &arguments)).exits(1);
    assert_eq!(run.column("results", "verdict"), ["pass", "fail", "pass"]);
    assert_eq!(crate::search::boundaries(&run.list("findings")[0])[0], "n 2 3 pass fail");

    let reproduce = run.column("findings", "reproduce")[0];
    let mut shell = Command::new("sh");
    shell.args([
        "-c",
        &format!("conform() {{ \"$0\" \"$@\"; }}; {reproduce} --budget 0"),
        env!("CARGO_BIN_EXE_conform"),
    ]);
    assert!(Run::plain(shell).exits(1).stdout.contains("FAIL mul_mat on ggml:RPC1"));
}

#[test]
fn a_server_that_dies_or_falls_silent_is_no_finding() {
    for fault in ["abort", "hang"] {
        let Some((lib, server)) = served(fault) else { return };
        let arguments = format!("run {} --backend ggml:RPC0 --rpc {} --timeout 4", CASES.join(" "), server.address);
        let run = Run::of(conform_on(&lib, &arguments)).exits(125);
        assert_eq!(run.column("results", "verdict"), ["pass", "skipped", "skipped"]);
        assert!(run.column("results", "detail")[1].contains("was lost during this case"), "{}", run.stdout);
    }
}

#[test]
fn a_server_that_is_busy_or_gone_is_named() {
    let Some((lib, server)) = served("") else { return };
    let address = server.address.clone();
    let fails = |lib: &Path, verb: &str| {
        let run = Run::plain(conform_on(lib, &format!("{verb} --rpc {address} --timeout 3"))).exits(125);
        assert!(run.stderr.contains(&format!("cannot use the RPC server {address}")), "{}", run.stderr);
        run.stderr
    };
    let (_other_client, start) = (TcpStream::connect(&address).unwrap(), Instant::now());
    assert!(fails(&lib, "run rms_norm --backend ggml").contains("no answer within 3s"));
    assert!(start.elapsed().as_secs() < 25);

    drop(server);
    assert!(fails(&lib, "devices").contains("Failed to connect"));
    let Some(without) = installed("b6191") else { return };
    assert!(fails(&without, "devices").contains("-DGGML_RPC=ON"));
}
