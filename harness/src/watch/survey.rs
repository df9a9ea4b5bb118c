//! The kinds of node in the graphs that a build makes for a model, as cases on generated data.

use std::{
    collections::HashSet,
    ffi::OsString,
    io::{self, Read, Seek},
    path::Path,
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use conform_ops::{Case, Op, keys};

use super::{
    capture::capture,
    gap::Gap,
    graph::Graph,
    host::{self, Family, Standing, Tap, Unwatchable},
    link::{Link, dtype},
    weights::Models,
    wire::{Event, Order},
};
use crate::system;

/// Why there are no graphs.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unsurveyed {
    #[error(transparent)]
    Unwatchable(#[from] Unwatchable),
    #[error(transparent)]
    System(#[from] io::Error),
    #[error("the build did not load the model and decode a token within {0:.0?}")]
    TooSlow(Duration),
    /// In the last words of the process that was to make them.
    #[error("{0}")]
    Failed(String),
}

/// No node has been computed, so what a node's indices hold says nothing.
fn case_of(link: &mut Link, graph: &Graph, models: &Models, index: usize) -> Result<Case, Gap> {
    let node = graph.tensor(index);
    match Op::of_ggml(&node.op) {
        Some(Op::MulMatId) => {
            let (w, x) = graph.source(node, 0).zip(graph.source(node, 1)).ok_or(Gap::Form)?;
            let ([k, m, experts, _], [_, used, n, _]) = (w.shape, node.shape);
            let x = if x.shape[1] > 1 { "each" } else { "shared" };
            Ok(Op::MulMatId.case(&keys![r#type = dtype(w)?, m, n, k, experts, used, x])?)
        }
        Some(Op::GetRows | Op::SetRows) => Err(Gap::LeftOut),
        _ => Ok(capture(link, graph, models, index)?.case),
    }
}

/// The cases of the next graph, which waits for an order.
fn next_graph(link: &mut Link, models: &mut Models) -> io::Result<Vec<Case>> {
    let Event::Start { graph: listing } = link.event()? else { return Err(io::ErrorKind::InvalidData.into()) };
    models.open(&listing.models);
    let (graph, mut kinds, mut cases) = (Graph::new(listing, 0), HashSet::new(), Vec::new());
    for site in &graph.computing {
        let node = graph.tensor(site.index);
        let tensors = (0..node.sources.len()).filter_map(|slot| graph.source(node, slot)).chain([node]);
        if kinds.insert((&node.op, node.params, Vec::from_iter(tensors.map(|tensor| (&tensor.dtype, tensor.shape))))) {
            match case_of(link, &graph, models, site.index) {
                Ok(case) => cases.push(case),
                Err(Gap::Lost(error)) => return Err(error),
                Err(_) => {}
            }
        }
    }
    Ok(cases)
}

/// Those of one token, and of a batch. Only the first graph is computed.
fn both_graphs(mut link: Link) -> io::Result<[Vec<Case>; 2]> {
    let mut models = Models::default();
    let decoding = next_graph(&mut link, &mut models)?;
    link.order(&Order::Resume {})?;
    Ok([decoding, next_graph(&mut link, &mut models)?])
}

/// The cases of one token, and of a batch of so many.
pub(crate) fn survey(lib: &Path, model: &Path, tokens: u64, time: Duration) -> Result<[Vec<Case>; 2], Unsurveyed> {
    let words: [OsString; 5] =
        [std::env::current_exe()?.into(), "graphs".into(), tokens.to_string().into(), lib.into(), model.into()];
    let (tap, mut log, start) = (Tap::for_program(&words[0])?, tempfile::tempfile()?, Instant::now());
    let mut command = tap.command(&words[..3]);
    command.arg("--").args(&words[3..]).env("GGML_NO_BACKTRACE", "1");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.try_clone()?);
    let mut family = Family::start(command, &tap, Standing::Apart)?;
    let (cases, status) = thread::scope(|threads| {
        let mut served: Option<(_, thread::ScopedJoinHandle<_>)> = None;
        while !(family.has_ended() || served.as_ref().is_some_and(|(_, thread)| thread.is_finished())) {
            if start.elapsed() > time || system::interrupted() {
                break;
            }
            served = served
                .or_else(|| Link::accept(&tap).map(|(link, stream)| (stream, threads.spawn(|| both_graphs(link)))));
            thread::sleep(Duration::from_millis(5));
        }
        let status = family.end();
        (served.inspect(|(stream, _)| host::hang_up(stream)).and_then(|(_, thread)| thread.join().ok()?.ok()), status)
    });
    match cases {
        Some(cases) => Ok(cases),
        None if start.elapsed() > time => Err(Unsurveyed::TooSlow(time)),
        None if status?.success() => Err(Unsurveyed::Failed("no graph could be seen".to_owned())),
        None => {
            let mut said = Vec::new();
            log.rewind().and_then(|()| log.read_to_end(&mut said))?;
            let said = String::from_utf8_lossy(&said);
            Err(Unsurveyed::Failed(
                said.lines().last().unwrap_or("it crashed").trim_start_matches("error: ").to_owned(),
            ))
        }
    }
}
