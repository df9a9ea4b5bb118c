//! `llama-server`: the user sends requests and presses Ctrl-C.

use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
    path::Path,
    process::Stdio,
    thread,
    time::Duration,
};

use serde_json::json;

use super::{Answer, Diagnose, LETTERS, PROMPT, model};
use crate::support::{Run, signal};

/// `false` until the server is ready.
fn ask(socket: &Path, request: &str) -> bool {
    let Ok(mut stream) = UnixStream::connect(socket) else { return false };
    let mut answer = Vec::new();
    _ = stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_end(&mut answer));
    answer.starts_with(b"HTTP/1.1 200")
}

fn complete(socket: &Path, prompt: &str, stream: bool) {
    let body =
        json!({"prompt": prompt, "n_predict": 5, "ignore_eos": true, "grammar": LETTERS, "stream": stream}).to_string();
    let head = format!("POST /completion HTTP/1.1\r\nConnection: close\r\nContent-Length: {}", body.len());
    assert!(ask(socket, &format!("{head}\r\n\r\n{body}")));
}

fn serve(name: &str, fault: &str, user: impl FnOnce(&Path)) -> Option<Answer> {
    let diagnose = Diagnose::tool("", "llama-server", &model(name)?)?.on_device(1, fault)?;
    let Diagnose { folder, mut command } = diagnose.args("--host server.sock -np 2 -c 512");
    let log = std::fs::File::create(folder.path("log")).unwrap();
    let mut conform = command.stdout(Stdio::null()).stderr(log).spawn().unwrap();
    let socket = folder.path("server.sock");
    while !ask(&socket, "GET /health HTTP/1.1\r\nConnection: close\r\n\r\n") {
        assert_eq!(conform.try_wait().unwrap(), None, "{}", folder.read("log"));
        thread::sleep(Duration::from_millis(50));
    }
    user(&socket);
    signal(conform.id(), "INT");
    let code = conform.wait().unwrap().code().unwrap();
    assert!(folder.read("log").contains("then press Ctrl-C") && !socket.exists());
    Some(Answer::read(Run { code, stdout: String::new(), stderr: folder.read("log"), json: json!(null) }, folder))
}

#[test]
fn a_long_prompt_spoils_the_next_chat() {
    let user = |socket: &Path| {
        complete(socket, &format!("{PROMPT} ").repeat(5), false);
        complete(socket, "Hello", true);
    };
    let Some(answer) = serve("dense-f16", "long-prompt", user) else { return };
    let answer = answer.is("memory", json!({"node": "ffn_swiglu-2", "tensor": "blk.0.attn_norm.weight"}));
    answer.starts_at("n", 40).cured_by("-ub 39");
}

#[test]
fn requests_side_by_side_and_one_that_goes_on_from_the_cache_are_sound() {
    let user = |socket: &Path| {
        thread::scope(|threads| {
            threads.spawn(|| complete(socket, PROMPT, true));
            complete(socket, "Once upon a time", false);
        });
        complete(socket, &format!("{PROMPT} then"), false);
    };
    for name in ["dense-f16", "hybrid-f16"] {
        let Some(answer) = serve(name, "none", user) else { return };
        answer.is("sound", json!({}));
    }
}

#[test]
fn a_server_that_got_no_request_is_not_sound() {
    let Some(answer) = serve("dense-f16", "none", |_| {}) else { return };
    answer.is("undecided", json!({})).says("no request");
}
