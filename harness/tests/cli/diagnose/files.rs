//! Damaged models, and settings that contradict them.

use std::os::unix::fs::FileExt;

use serde_json::json;

use super::{Answer, Diagnose, model};
use crate::support::Folder;

/// The size of the last tensor of `dense-f16`, which is 256 by 512.
const LAST_BYTES: u64 = 2 * 256 * 512;
const LAST: &str = "blk.3.ffn_down.weight";

fn damaged(damage: impl Fn(&std::fs::File, u64)) -> Option<Answer> {
    let folder = Folder::new();
    let len = std::fs::copy(model("dense-f16")?, folder.path("model.gguf")).unwrap();
    damage(&std::fs::File::options().write(true).open(folder.path("model.gguf")).unwrap(), len - LAST_BYTES);
    Some(Diagnose::completion("", &folder.path("model.gguf"))?.run())
}

#[test]
fn a_hole_a_value_that_is_no_number_and_a_cut() {
    let Some(hole) = damaged(|file, last| file.write_all_at(&[0; 9000], last + 5000).unwrap()) else { return };
    hole.is("model", json!({"tensor": LAST, "bytes": [5000, 14000]}));
    let nan = damaged(|file, last| file.write_all_at(&[0, 0x7E], last + 64).unwrap());
    nan.unwrap().is("model", json!({"tensor": LAST, "bytes": [64, 66]}));
    damaged(|file, last| file.set_len(last + 10).unwrap()).unwrap().is("model", json!({"tensor": LAST}));
}

#[test]
fn whole_rows_of_zeros_are_a_hole_unless_others_are_pruned_too() {
    let rows = |runs: &[(u64, usize)]| {
        damaged(|file, last| {
            runs.iter().for_each(|(row, count)| file.write_all_at(&vec![0; count * 1024], last + row * 1024).unwrap())
        })
    };
    let Some((solid, pruned)) = rows(&[(8, 8)]).zip(rows(&[(8, 8), (40, 1)])) else { return };
    solid.is("model", json!({"tensor": LAST}));
    pruned.is("sound", json!({}));
}

fn with_flags(flags: &str) -> Option<Answer> {
    Some(Diagnose::completion("", &model("dense-f16")?)?.args(flags).run())
}

#[test]
fn a_flag_is_named_with_the_model_s_own_value() {
    for (flag, own) in [
        ("--rope-freq-base 10", "100000"),
        ("--override-kv llama.attention.layer_norm_rms_epsilon=float:10", "0.00001"),
    ] {
        let Some(answer) = with_flags(flag) else { return };
        answer.is("settings", json!({"flag": flag, "model_value": own})).cured_by("leave out");
    }
}

#[test]
fn a_flag_that_agrees_or_does_no_harm_is_not_blamed() {
    let Some(answer) = with_flags("--rope-freq-base 100000 -c 8192 --rope-freq-scale 0.999") else { return };
    answer.is("sound", json!({})).says("does little here");
}

#[test]
fn a_run_past_the_trained_context() {
    let folder = Folder::new();
    let Some(mut bytes) = model("dense-f16").map(|path| std::fs::read(path).unwrap()) else { return };
    let key = b"llama.context_length";
    let value = bytes.windows(key.len()).position(|window| window == key).unwrap() + key.len() + 4;
    bytes[value..][..4].copy_from_slice(&12u32.to_le_bytes());
    std::fs::write(folder.path("model.gguf"), bytes).unwrap();
    let answer = Diagnose::completion("", &folder.path("model.gguf")).unwrap().run();
    answer.is("settings", json!({"flag": "-c 256", "model_value": "12"}));
}
