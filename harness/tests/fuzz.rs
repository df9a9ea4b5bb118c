//! Fuzzes the two parsers of outside text and bytes, and the plan that is made of what they read. `ci/fuzz` runs it.
#![no_main]
#![allow(
    dead_code,
    unused_imports,
    missing_docs,
    reason = "it holds two of conform's modules and calls a part of each"
)]

#[path = "../src/source"]
mod source {
    pub mod gguf;
    pub mod import;
    pub mod triage;
}

use source::{gguf, triage};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.starts_with(b"GGUF") {
        if let Ok(header) = gguf::Header::read(std::io::Cursor::new(bytes), bytes.len() as u64) {
            let mut model = triage::Model::of_file("fuzz.gguf", &header, &mut Vec::new());
            model.complete_types(&[], &mut Vec::new());
            let flags = triage::Setup::new(&["qwen3-8b".to_owned()], None, &[]).expect("a preset").flags;
            plan(&triage::Setup { models: vec![model], flags, ..Default::default() }, bytes);
        }
    } else if let Ok(setup) = triage::Setup::new(&[], Some(&String::from_utf8_lossy(bytes)), &[]) {
        plan(&setup, bytes);
    }
});

/// Planning takes far longer than parsing, so only some inputs get that far.
fn plan(setup: &triage::Setup, bytes: &[u8]) {
    _ = (setup.understood(), setup.arguments());
    if bytes.iter().fold(0u8, |sum, byte| sum.wrapping_add(*byte)) < 16 {
        assert!(!triage::Plan::new(setup, &[], std::time::Duration::from_secs(300)).cases.is_empty());
    }
}
