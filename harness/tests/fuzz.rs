//! Fuzzes the parser that `FUZZ_PARSER` names, and what is made of what it reads. `ci/fuzz` runs it.
#![no_main]
#![allow(dead_code, unused_imports, missing_docs, reason = "it holds modules of conform and calls a part of each")]

#[path = "../src/source"]
mod source {
    pub mod bundle;
    pub mod gguf;
    pub mod import;
    pub mod triage;
}
#[path = "../src/system/mod.rs"]
mod system;
#[path = "../tap/wire.rs"]
mod wire;

use std::{path::Path, sync::LazyLock};

use conform_ops::Case;
use conform_reports::Baseline;
use sha2::{Digest, Sha256};
use source::{bundle::Bundle, gguf, import, triage};
use wire::Wire;

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("FUZZ_PARSER").expect("ci/fuzz sets it"));

// The fuzzer's own hook would abort on a panic that conform catches. One that gets out still does.
libfuzzer_sys::fuzz_target!(init: drop(std::panic::take_hook()), |bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    match PARSER.as_str() {
        "id" => id(&text),
        "bundle" => bundle(bytes),
        "baseline" => _ = Baseline::parse(&text, "fuzz.toml"),
        "import" => as_file(bytes, |path| _ = import::read(path)),
        "gguf" => model(bytes),
        "text" => _ = triage::Setup::new(&[], Some(&text), &[]).map(|setup| plan(&setup, bytes)),
        "wire" => _ = (wire::Event::take(&mut &*bytes), wire::Order::take(&mut &*bytes)),
        other => panic!("there is no parser named {other}"),
    }
});

fn id(text: &str) {
    if let Ok(case) = text.parse::<Case>() {
        assert!(case.to_string().parse::<Case>().is_ok_and(|again| again == case), "{case}");
        _ = case.cost();
    }
}

fn as_file(bytes: &[u8], read: impl FnOnce(&Path)) {
    let file = tempfile::NamedTempFile::new().expect("a file");
    std::fs::write(&file, bytes).expect("room");
    read(file.path());
}

/// The bytes are what follows the first line. Its checksum is made to fit, or nothing would get past it.
fn bundle(bytes: &[u8]) {
    let lines = bytes.splitn(2, |byte| *byte == b'\n');
    let first = format!("conform bundle 1 {:x}\n", lines.fold(Sha256::new(), Sha256::chain_update).finalize());
    as_file(&[first.as_bytes(), bytes].concat(), |path| _ = Bundle::open(&path.to_string_lossy()));
}

fn model(bytes: &[u8]) {
    if let Ok(header) = gguf::Header::read(std::io::Cursor::new(bytes), bytes.len() as u64) {
        let mut model = triage::Model::of_file("fuzz.gguf", &header, &mut Vec::new());
        model.complete_types(&[], &mut Vec::new());
        let flags = triage::Setup::new(&["qwen3-8b".to_owned()], None, &[]).expect("a preset").flags;
        plan(&triage::Setup { models: vec![model], flags, ..Default::default() }, bytes);
    }
}

/// Planning takes far longer than parsing, so only some inputs get that far.
fn plan(setup: &triage::Setup, bytes: &[u8]) {
    _ = (setup.understood(), setup.arguments());
    if bytes.iter().fold(0u8, |sum, byte| sum.wrapping_add(*byte)) < 16 {
        assert!(!triage::Plan::new(setup, &[], std::time::Duration::from_secs(300)).cases.is_empty());
    }
}
