//! The shape of the workspace.

use conform_ops::Op;

use crate::support::root;

#[test]
fn an_op_has_a_module_of_its_name_in_every_crate() {
    for op in Op::all() {
        for folder in
            ["ops/src/op", "reference/src/op", "backends/src/ggml/op", "backends/src/cpu/op", "backends/src/gpu/op"]
        {
            let module = root().join(folder).join(op.name());
            assert!(module.is_dir() || module.with_extension("rs").is_file(), "{folder} lacks {op}");
        }
    }
}

#[test]
fn the_reference_and_the_backends_do_not_see_each_other() {
    for (folder, other) in [("reference", "conform-backends"), ("backends", "conform-reference")] {
        assert!(!std::fs::read_to_string(root().join(folder).join("Cargo.toml")).unwrap().contains(other));
    }
}
