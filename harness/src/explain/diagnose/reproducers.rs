//! Shows a wrong node without the model: as its bundle, and as a C file.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use conform_backends::Family;
use conform_reports::{Diagnosis, Finding, Verdict};

use super::{reruns::Reruns, words};
use crate::{
    exec::{run::Settings, worker},
    explain::{
        recorded::PASSES_ALONE,
        reproduce::{self, DATA_SUFFIX},
    },
    source::bundle::Bundle,
    watch::pass::Program,
};

const C_FILE: &str = "repro.c";
/// The C file may take this share of the time that is left, and is not begun with less than the time below.
const SHARE: f64 = 0.2;
const LEAST_TIME: Duration = Duration::from_secs(2);

/// A path as it may be pasted: from the working folder, or else what stands for it.
fn pastable(path: &Path, otherwise: impl FnOnce() -> PathBuf) -> String {
    let within = std::env::current_dir().ok().and_then(|here| Some(path.strip_prefix(here).ok()?.to_owned()));
    let shown = within.filter(|within| !within.as_os_str().is_empty()).unwrap_or_else(otherwise);
    shlex::try_quote(&shown.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")).unwrap_or_default().into_owned()
}

/// Writes the finding's smallest case. `None` unless the file shows the fault.
fn write_c_file(finding: &Finding, lib: &Path, folder: &Path, time: Duration) -> Option<PathBuf> {
    let deadline = Instant::now() + time;
    let word = shlex::split(&finding.reproduce)?.into_iter().nth(2)?;
    let bundle = Bundle::is_meant(&word).then(|| Bundle::open(&word)).transpose().ok()?;
    let case = bundle.as_ref().map_or_else(|| word.parse().ok(), |bundle| Some(bundle.case.clone()))?;
    let targets = worker::discover(Family::Ggml, Some(lib)).ok()?.targets;
    let target = targets.iter().find(|target| target.name() == finding.smallest.target)?;
    let settings = Settings { bundles: Vec::from_iter(bundle).into(), deadline: Some(deadline), ..Settings::new(0) };
    let written = reproduce::write(target, &settings, &case, C_FILE).ok()?;
    if !(written.shows_fault && written.result.verdict.is_finding()) {
        return None;
    }
    if !written.data.is_empty() {
        std::fs::write(folder.join(format!("{C_FILE}{DATA_SUFFIX}")), written.data).ok()?;
    }
    std::fs::write(folder.join(C_FILE), written.source).ok().map(|()| folder.join(C_FILE))
}

/// Whether the node was right when it was replayed.
pub(super) fn passes_alone(finding: &Finding) -> bool {
    finding.experiments.iter().any(|line| line == PASSES_ALONE)
}

pub(super) fn add(diagnosis: &mut Diagnosis, finding: &Finding, program: &Program, reruns: &Reruns) {
    let Some(bundle) = finding.bundle.as_deref().map(Path::new) else { return };
    diagnosis.reproducer = Some(bundle.display().to_string());
    if passes_alone(finding) {
        return diagnosis.when.push("only within the run: the node alone is right".to_owned());
    }
    let (lib, time) = (program.library.parent().unwrap_or(&program.library), reruns.time_left().mul_f64(SHARE));
    let shown = |path: &Path| {
        pastable(&std::path::absolute(path).unwrap_or_default(), || path.file_name().unwrap_or_default().into())
    };
    let target = shlex::try_quote(words::device(&finding.smallest.target)).unwrap_or_default();
    let mut line =
        format!("conform run {} --backend ggml:{target} --lib {}", shown(bundle), pastable(lib, || "BUILD".into()));
    // Waiting for a hang once more would take the time of the cures.
    let is_worth_it = time >= LEAST_TIME && finding.smallest.verdict != Verdict::Timeout;
    if let Some(file) = is_worth_it.then(|| write_c_file(finding, lib, reruns.folder, time)).flatten() {
        line += &format!("  # or {}", shown(&file));
        diagnosis.reproducer = Some(file.display().to_string());
    }
    diagnosis.reproduce = Some(line);
}
