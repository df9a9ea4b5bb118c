//! Saves a failing case's tensors as NumPy files.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use conform_backends::Target;
use conform_ops::{Case, Input, Layout};
use conform_reference::decode;

use crate::exec::run::{Preparer, Runner, Settings, Unprepared};

#[derive(Debug, thiserror::Error)]
pub(super) enum Unsaved {
    #[error(transparent)]
    Unprepared(#[from] Unprepared),
    #[error("{}: {}", .0.display(), .1)]
    Unwritten(PathBuf, io::Error),
}

/// An array in the `.npy` format, version 1. `shape` is slowest first.
fn npy(element: &str, shape: &[usize], data: &[u8]) -> Vec<u8> {
    let sizes: String = shape.iter().map(|size| format!("{size},")).collect();
    let header = format!("{{'descr': '{element}', 'fortran_order': False, 'shape': ({sizes})}}");
    // The magic, the version and the length take ten bytes, and the data starts at a multiple of 64.
    let header = format!("{header:<width$}\n", width = (header.len() + 11).next_multiple_of(64) - 11);
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn values(layout: &Layout, values: &[f64]) -> Vec<u8> {
    let [n0, n1, n2, n3] = layout.shape;
    let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    npy("<f8", &[values.len() / layout.elements(), n3, n2, n1, n0], &bytes)
}

/// An input's values and its bytes, gaps included, in each round that changes them.
fn input_files(input: &Input, rounds: usize) -> [(String, Vec<u8>); 2] {
    let rounds = || (0..rounds).filter(|&round| input.changes_in(round));
    let of_round = |round: usize| match input.layout.dtype.is_foreign() {
        true => (0..input.layout.rows())
            .map(|row| input.decodable_row(round, row))
            .flat_map(|(dtype, bytes)| decode(dtype, bytes))
            .collect(),
        false => decode(input.layout.dtype, &input.dense(round)),
    };
    let decoded: Vec<f64> = rounds().flat_map(of_round).collect();
    let bytes: Vec<u8> = rounds().flat_map(|round| input.bytes(round)).copied().collect();
    [
        (format!("{}.npy", input.name), values(&input.layout, &decoded)),
        (format!("{}.bytes.npy", input.name), npy("|u1", &[rounds().count(), input.layout.bytes()], &bytes)),
    ]
}

/// Runs a sequence again, saves its last case in a folder of its own under `parent`, and gives that folder.
pub(super) fn save(parent: &Path, target: &Target, settings: &Settings, sequence: &[Case]) -> Result<String, Unsaved> {
    let (case, earlier) = sequence.split_last().expect("a sequence has a case");
    let (mut preparer, mut runner) = (Preparer::new(settings), Runner::new(target, settings));
    for case in earlier {
        _ = runner.ask(case, &preparer.frame(case)?);
    }
    let problem = preparer.problem(case)?;
    let prepared = preparer.with_reference(&problem)?;
    // A kernel that dies leaves its inputs and the right answer to save.
    let answer = runner.ask(case, &prepared.problem).ok().filter(|answer| prepared.judge(&answer.outputs).is_some());

    let mut files: Vec<_> = problem.inputs.iter().flat_map(|input| input_files(input, problem.rounds())).collect();
    for (index, (output, want)) in problem.outputs.iter().zip(prepared.reference.values()).enumerate() {
        files.push((format!("{}.want.npy", output.name), values(&output.layout, &want)));
        let got = answer.iter().map(|answer| decode(output.layout.dtype, &answer.outputs[index]));
        files.extend(got.map(|got| (format!("{}.got.npy", output.name), values(&output.layout, &got))));
    }
    files.push((
        "case.txt".to_owned(),
        format!("{case}\ntarget {}\nseed {}\n", target.name(), settings.seed).into_bytes(),
    ));

    // A driver chooses the device's name.
    let device: String =
        target.name().chars().take(64).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    let folder = parent.join(format!("{device}-{}-{:08x}-seed{}", case.op(), case.stable_hash() as u32, settings.seed));
    let write = || {
        fs::create_dir_all(&folder)
            .and_then(|()| files.iter().try_for_each(|(name, bytes)| fs::write(folder.join(name), bytes)))
    };
    write().map(|()| folder.display().to_string()).map_err(|error| Unsaved::Unwritten(folder.clone(), error))
}
