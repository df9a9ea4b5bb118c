//! No fault was found. Is that because there is none, or because something was not looked at?

use conform_reports::{Answer, Diagnosis, Report, terminal::count};

use super::{Watched, undecided, words};
use crate::{
    source::damage::Scan,
    watch::pass::{End, Recording},
};

const TRACE: &str = "`conform trace -- COMMAND` judges a run that cannot be repeated";

/// For a run that computed nothing.
pub(super) fn nothing_computed(first: &Recording) -> Diagnosis {
    let (how, next) = match &first.end {
        End::Hung => (
            "it showed no sign of life for the whole budget, and was ended".to_owned(),
            "see that it runs without conform",
        ),
        End::Failed(how) | End::Crashed(_, how) => {
            (format!("it failed by itself: {how}"), "see its own messages above")
        }
        _ => (
            "it ended without one".to_owned(),
            "it must load a model, run in this container and not through sudo, and have ggml as a shared library; ik_llama.cpp cannot be watched",
        ),
    };
    undecided(format!("the program never computed a graph; {how}"), next)
}

/// Why the watched pass does not stand for the undisturbed one, if it does not.
pub(super) fn not_repeated(first: &Recording, watched: &Watched) -> Option<Diagnosis> {
    let (own, compared) = (&watched.recording, first.compare(&watched.recording));
    let seen = match first.rows.iter().find(|row| !row.sketch.is_finite()) {
        Some(row) => {
            format!("the results are not finite after {} tokens", words::number(first.graphs[row.graph].tokens.end))
        }
        None if first.has_broken_down() => match &first.end {
            End::Crashed(_, how) => how.clone(),
            _ => "the program hangs or a graph fails".to_owned(),
        },
        None => format!(
            "the file is sound and {} finite",
            count(first.rows.len(), "result") + if first.rows.len() == 1 { " is" } else { " are" }
        ),
    };
    let progress = format!("{} of {} tokens", words::number(own.tokens()), words::number(first.tokens()));
    let (why, next) = match &own.end {
        _ if own.is_divided => {
            ("nodes that are divided among devices cannot be watched".to_owned(), "run it again with -sm layer")
        }
        End::OutOfTime => (
            format!("time ran out while watching, after {progress} without a fault"),
            "run it again with a larger --budget, or with a shorter prompt",
        ),
        _ if compared.missing == 0 && own.tokens() >= first.tokens() && !own.has_broken_down() => return None,
        _ if own.has_broken_down() && first.has_broken_down() => (
            "it does so under watch too, and in no node, so it may fail by itself".to_owned(),
            "see its own messages above",
        ),
        End::Well => (format!("a rerun computed something else, so the run could not be repeated ({progress})"), TRACE),
        End::Failed(how) | End::Crashed(_, how) => {
            (format!("the run could not be repeated: after {progress} {how}"), TRACE)
        }
        End::Hung => (format!("the run could not be repeated: a rerun stood still after {progress}"), TRACE),
    };
    Some(undecided(format!("{seen}; {why}"), next))
}

/// What keeps a run without a fault from being called sound.
pub(super) fn doubt(first: &Recording, watched: &Watched) -> Option<Diagnosis> {
    let holes = &watched.observed.holes;
    if first.requests() == Some(0) {
        let summary = "the server got no request that can be sent again, so only its warm-up was checked";
        Some(undecided(
            summary.to_owned(),
            "run it again, send the request that goes wrong over plain HTTP, and then press Ctrl-C",
        ))
    } else if !watched.recording.is_finite() {
        let summary = "the results are not finite, and no kernel, copy or damaged weight was found to blame";
        Some(undecided(summary.to_owned(), "`conform trace -- COMMAND` names the first node that is not finite"))
    } else if let Some((_, reason)) = holes.first() {
        let ops: Vec<&str> = holes.iter().filter(|(_, own)| own == reason).map(|(op, _)| &op[..]).take(6).collect();
        let summary = format!("nothing wrong was found, but nodes of {} could not be judged: {reason}", ops.join(", "));
        Some(undecided(summary, "compare the text with that of a run on the CPU alone, with -dev none"))
    } else if let End::Failed(how) = &first.end {
        Some(undecided(
            format!("what it computed is right, but it failed by itself: {how}"),
            "see its own messages above",
        ))
    } else if first.rows.is_empty() {
        Some(undecided(
            "every node is right under watch, but the program fetched no result to compare".to_owned(),
            "try `conform trace --watch layers -- COMMAND`",
        ))
    } else {
        None
    }
}

/// It names the backends, since a run that was meant for a card may have fallen back to the processor.
pub(super) fn sound(first: &Recording, watched: &Watched) -> Diagnosis {
    let mut backends: Vec<&str> = watched.observed.traits.targets.iter().map(|target| words::device(target)).collect();
    backends.dedup();
    let what = match first.tokens() {
        0 => count(first.graphs.len(), "graph"),
        tokens => format!("these {} tokens", words::number(tokens)),
    };
    Diagnosis {
        answer: Answer::Sound,
        summary: format!("the backends computed {what} rightly, on {}", backends.join(", ")),
        next: Some(
            "look at the chat template, the sampler, the quantization, or the model's graph in llama.cpp".to_owned(),
        ),
        ..Diagnosis::default()
    }
}

fn share(part: u64, whole: u64) -> String {
    if part >= whole { String::new() } else { format!("{}% of ", 100 * part / whole) }
}

/// What was found right.
pub(super) fn checked(report: &Report, watched: &Watched, scan: &Scan) -> Option<String> {
    let (observed, trace) = (&watched.observed, report.trace.as_ref().filter(|trace| trace.judged > 0)?);
    let mut parts = Vec::from_iter((scan.total > 0).then(|| format!("{}the file", share(scan.read, scan.total))));
    let weights = observed.weights;
    parts.extend(
        (weights.of > 0).then(|| format!("{}the weights on devices", share(weights.bytes as u64, weights.of as u64))),
    );
    parts.extend(
        (weights.unreadable > 0).then(|| format!("{} by their products alone", count(weights.unreadable, "weight"))),
    );
    parts.push("copies and caches".to_owned());
    let graphs = format!("{} of {}", observed.watched_graphs, count(trace.graphs as usize, "graph"));
    parts.push(format!(
        "{} nodes of {} kinds, whole or in samples, in {graphs}",
        words::number(trace.judged as usize),
        observed.kinds
    ));
    Some(parts.join("; "))
}
