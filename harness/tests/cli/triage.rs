//! `conform triage`, through the binary. Its parsers and plans are tested beside their source.

use crate::{
    faults::faulty,
    support::{Folder, Run, conform, installed},
};

#[test]
fn a_fault_above_a_micro_batch_is_diagnosed_with_its_workaround() {
    // The model is narrow, so that the run ends long before its budget on any machine.
    let model = "smollm2-135m:type=q8_0,hidden=64,ff=64,vocabulary=64,heads=1,kv_heads=1,head=32";
    let arguments = format!("triage --model {model} --budget 900 --json - -- -ub 9000 -b 9000 -fa on -c 512");
    let Some(command) = faulty("long-prompt", &arguments) else { return };
    let run = Run::plain(command).exits(1);
    let diagnosis = run.stderr.split_once("To paste into the issue").unwrap().1;
    for expected in ["FAIL mul_mat on ggml:CPU", "workaround: -ub 8324", "Ruled out on ggml:CPU: "] {
        assert!(diagnosis.contains(expected) && run.stdout.contains(expected), "{diagnosis}");
    }
    assert!(!diagnosis.contains("budget"), "{diagnosis}");
}

#[test]
fn what_the_budget_has_no_room_for_is_not_ruled_out() {
    let run = Run::plain(conform("triage --model qwen3.6-27b --backend cpu:portable --budget 1"));
    let (_, open) = run.stdout.split_once("Not ruled out:").unwrap();
    assert!(run.stdout.lines().all(|line| !line.starts_with("Ruled out") || !line.contains("mul_mat (")));
    assert!(open.contains("beyond the budget (") && open.contains("mul_mat"), "{}", run.stdout);
}

#[test]
fn a_log_gives_the_same_plan_however_it_was_saved() {
    let (folder, log) =
        (Folder::new(), "$(touch ran) `touch ran`\nllama-server -m Qwen3.6-27B-IQ4_XS.gguf \\\n -ub 64 -ctv turbo3\n");
    let utf16 = format!("\u{FEFF}{}", log.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let [plain, windows] = [log.as_bytes().to_vec(), utf16].map(|bytes| {
        std::fs::write(folder.path("log"), bytes).unwrap();
        Run::of(folder.within(conform("triage --from log --plan"))).exits(0)
    });
    assert!(
        plain.json == windows.json
            && plain.json["cases"].to_string().contains("type_v=turbo3")
            && !folder.path("ran").exists()
    );
    assert!(plain.stdout.contains("does not know the type turbo3"), "{}", plain.stdout);
    assert!(
        folder
            .run("triage --model qwen3.6-27b --backend cpu -- -ctv turbo3")
            .exits(2)
            .stderr
            .contains("unknown type `turbo3`")
    );
    folder.write("log", "It is broken, please help.");
    assert!(folder.run("triage --from log --plan").exits(2).stderr.contains("names no model"));
}

#[test]
fn a_model_is_read_from_its_header_and_its_parts() {
    let (folder, Some(models), Some(build)) = (Folder::new(), installed("models"), installed("b9222")) else { return };
    let whole = std::fs::read(models.join("hybrid-q4_k_m.gguf")).unwrap();
    std::fs::write(folder.path("m.gguf"), &whole).unwrap();
    let mut split = folder.within(std::process::Command::new(build.join("bin/llama-gguf-split")));
    split.args(["--split-max-tensors", "30", "m.gguf", "part"]);
    Run::plain(split).exits(0);
    let plan = |file: &str| Run::of(folder.within(conform(&format!("triage --plan --model {file}"))));
    let cases = plan("m.gguf").exits(0).json["cases"].clone();
    assert_eq!(plan("part-00002-of-00003.gguf").exits(0).json["cases"], cases);
    assert!(
        ["gdn/d=64,heads=4,kv_heads=2", "mul_mat_id/type=q4_K", "experts=8,used=2"]
            .iter()
            .all(|part| cases.to_string().contains(part))
    );

    std::fs::remove_file(folder.path("part-00003-of-00003.gguf")).unwrap();
    assert!(plan("part-00001-of-00003.gguf").exits(2).stderr.contains("part-00003-of-00003.gguf"));
    let oversized = [&whole[..8], &[0xFF; 8], &whole[16..64]].concat();
    for (bytes, expected) in [
        (&whole[..5000], "truncated"),
        (&whole[..whole.len() - 1000], "truncated"),
        (&oversized, "limits are"),
        (b"<html>", "not a GGUF file"),
    ] {
        std::fs::write(folder.path("m.gguf"), bytes).unwrap();
        assert!(plan("m.gguf").exits(2).stderr.contains(expected));
    }
}

#[test]
fn ops_and_shapes_come_from_the_builds_own_graph_where_it_makes_one() {
    let (Some(models), Some(native)) = (installed("models"), installed("native")) else { return };
    let plan = |lib: &std::path::Path, model: &str| {
        let mut command = conform("triage --plan --model");
        command.arg(models.join(model)).arg("--lib").arg(lib);
        Run::of(command).exits(0).json
    };
    for (build, model, own) in [("b9222", "hybrid-q4_k_m.gguf", "softplus/"), ("b6191", "moe-f16.gguf", "sum_rows/")] {
        let surveyed = plan(&installed(build).unwrap(), model);
        assert!(surveyed["understood"].to_string().contains("graph: from this build"), "{}", surveyed["assumed"]);
        assert!(surveyed["cases"].to_string().contains(own), "{}", surveyed["cases"]);

        let from_header = plan(&native, model);
        assert!(from_header["assumed"].to_string().contains("the build has no libllama"));
        assert!(!from_header["cases"].to_string().contains(own));
    }
}
