//! Faults and their effects in words. Nothing here names a path, a host or the prompt.

use conform_reference::unwatched::Distances;
use conform_reports::{Answer, Diagnosis, Target, Verdict, Workaround, terminal::count};

use crate::{
    source::damage::{Damaged, Flaw},
    watch::{
        Site,
        groups::Group,
        step::{Damage, Fault, Holds, WrongNode},
    },
};

/// With commas between its thousands.
pub(super) fn number(value: usize) -> String {
    let digits = value.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// To three digits.
fn size(value: f64) -> String {
    let rounded: f64 = format!("{value:.2e}").parse().unwrap_or(value);
    match rounded {
        1.0..100.0 => rounded.to_string(),
        100.0..1e9 => number(rounded as usize),
        _ => format!("{value:.2e}"),
    }
}

fn percent(share: f64) -> String {
    match 100.0 * share {
        percent if percent >= 1000.0 => format!("{} times their size", size(share)),
        percent if percent >= 10.0 => format!("{percent:.0}%"),
        percent => format!("{percent:.1}%"),
    }
}

/// A target or a buffer. That of an RPC server has its address in brackets.
pub(super) fn device(name: &str) -> &str {
    name.trim_start_matches("ggml:").split('[').next().unwrap_or_default()
}

fn place(site: &Site) -> String {
    let weight = site.node.weight.as_ref().map(|weight| format!(" ({weight})"));
    format!("{}{}", site.node.name, weight.unwrap_or_default())
}

fn at(site: &Site, answer: Answer, summary: String) -> Diagnosis {
    Diagnosis {
        answer,
        summary,
        target: Some(site.target.clone()),
        ops: vec![site.op.clone()],
        node: Some(site.node.name.clone()),
        tensor: site.node.weight.clone(),
        ..Diagnosis::default()
    }
}

fn kernel(wrong: &WrongNode) -> Diagnosis {
    let WrongNode { site, result, .. } = wrong;
    let (cause, reach) = (result.cause.as_deref().unwrap_or("unknown"), format!("values reach {}", size(wrong.peak)));
    let error = result.measurement.as_ref().map_or(f64::NAN, |found| found.nmse.sqrt());
    let off = if error.is_finite() {
        format!("its values are off by {}", percent(error))
    } else {
        "it gives values that are not finite".to_owned()
    };
    let (verb, how) = match (result.verdict, cause) {
        (Verdict::Crash, _) => ("crashes", result.detail.clone().unwrap_or_default()),
        (Verdict::Timeout, _) => ("hangs", "it never returns".to_owned()),
        (_, "f16-overflow") => ("overflows f16", reach),
        (_, "f16-clamp") => ("clamps to the range of f16", reach),
        (_, "block-sum-overflow") => ("overflows the f16 sums of its 8-bit blocks", reach),
        (Verdict::Hazard, _) => ("loses its result", format!("{off} ({cause})")),
        _ => {
            let pattern = result.pattern.as_ref().map(|pattern| pattern.text.clone());
            let detail = pattern.or(result.detail.clone()).map(|detail| format!("; {detail}")).unwrap_or_default();
            ("is wrong", format!("{}{off}{detail}", if wrong.is_subtle { "on exact data " } else { "" }))
        }
    };
    let others = if wrong.others > 0 { format!(" and {}", count(wrong.others, "more node")) } else { String::new() };
    let summary = format!("{} on {} {verb} at {}{others}: {how}", site.op, device(&site.target), place(site));
    Diagnosis { cause: Some(cause.to_owned()), ..at(site, Answer::Kernel, summary) }
}

fn damage(damage: &Damage, answer: Answer) -> Diagnosis {
    let Damage { tensor, bytes, .. } = damage;
    let what = match damage.holds {
        Holds::Weight => "the weight",
        Holds::State if tensor.starts_with("cache_k") || tensor.starts_with("cache_v") => "the KV cache",
        Holds::State => "the state",
        Holds::Input => "the input",
        Holds::Result => "the tensor",
    };
    let which = format!("bytes {} to {} of {}", number(bytes.start), number(bytes.end - 1), number(damage.span));
    // An input that llama.cpp has not named is known by what reads it.
    let reader = damage.reader.as_ref().filter(|_| tensor.starts_with("leaf_") || tensor.starts_with("node_"));
    let what = reader.map_or(what.to_owned(), |reader| format!("{what} of {} at {},", reader.op, reader.node.name));
    let own = device(&damage.buffer);
    let mut summary = match (answer, &damage.origin, &damage.writer) {
        (Answer::Transfer, None, _) => {
            format!("{what} {tensor} did not arrive whole on {own}: {which} are not the file's")
        }
        (Answer::Transfer, Some(origin), _) => {
            format!("{what} {tensor} did not arrive whole on {own}: {which} are not those on {}", device(origin))
        }
        (_, _, Some(writer)) => {
            format!("{} at {} overwrites {what} {tensor} on {own}: {which}", writer.op, writer.node.name)
        }
        _ => format!("{what} {tensor} changes on {own}, and no node was seen to write it: {which}"),
    };
    summary.extend(
        (!damage.others.is_empty()).then(|| format!("; so it is with {}", count(damage.others.len(), "more tensor"))),
    );
    // A copy to the host is the work of the device that it comes from.
    let target = damage.origin.as_deref().filter(|_| own.starts_with("CPU")).map_or(own, device);
    let plain =
        Diagnosis { answer, summary: summary.clone(), target: Some(format!("ggml:{target}")), ..Diagnosis::default() };
    let diagnosis = damage.writer.as_ref().map_or(plain, |writer| at(writer, answer, summary));
    Diagnosis { tensor: Some(tensor.clone()), bytes: Some([bytes.start as u64, bytes.end as u64]), ..diagnosis }
}

pub(super) fn fault(fault: &Fault) -> Diagnosis {
    match fault {
        Fault::Kernel(wrong) => kernel(wrong),
        Fault::Transfer(found) => damage(found, Answer::Transfer),
        Fault::Memory(found) => damage(found, Answer::Memory),
    }
}

pub(super) fn harmless(own: &Fault) -> String {
    format!("{}, but a rerun was sound with that left in", fault(own).summary)
}

/// An error that is NaN stands for a crash.
pub(super) fn group(Group { sites, error, .. }: &Group) -> Diagnosis {
    let (ops, last): (Vec<String>, _) = (sites.iter().map(|site| site.op.clone()).collect(), &sites[sites.len() - 1]);
    let how = match error {
        error if error.is_nan() => "they end the program".to_owned(),
        error if error.is_finite() => format!("their values are off by up to {}", percent(*error)),
        _ => "they give values that are not finite".to_owned(),
    };
    let summary = format!(
        "{} on {} are right apart and wrong together, first at {}: {how}",
        ops.join(" + "),
        device(&last.target),
        place(last)
    );
    let tensor = sites.iter().find_map(|site| site.node.weight.clone());
    Diagnosis { ops, tensor, ..at(last, Answer::Fusion, summary) }
}

pub(super) fn file(damaged: &Damaged) -> Diagnosis {
    let tensor = damaged.tensor.as_deref().unwrap_or("its header");
    let [start, len] = damaged
        .bytes
        .as_ref()
        .map_or([0; 2], |bytes| [bytes.start, bytes.end - bytes.start])
        .map(|at| number(at as usize));
    let mut summary = match &damaged.flaw {
        Flaw::Hole => format!("the file is damaged: {tensor} has a hole of {len} zeros from its byte {start} on"),
        Flaw::NotFinite => {
            format!("the file is damaged: {tensor} has a scale or a value that is not finite, at its byte {start}")
        }
        Flaw::Wild(value) => {
            format!("the file is damaged: {tensor} has a weight of {}, at its byte {start}", size(*value))
        }
        Flaw::Truncated(how) => format!("the file ends within {tensor}; {how}"),
    };
    summary.extend((damaged.others > 0).then(|| format!("; damage in {}", count(damaged.others, "more tensor"))));
    Diagnosis {
        answer: Answer::Model,
        summary,
        tensor: damaged.tensor.clone(),
        bytes: damaged.bytes.as_ref().map(|bytes| [bytes.start, bytes.end]),
        workarounds: vec![Workaround { change: "download it again".to_owned(), cured: None }],
        next: Some("compare its SHA-256 with the publisher's; if they agree, the conversion is at fault".to_owned()),
        ..Diagnosis::default()
    }
}

/// How the undisturbed run's results differ from sound ones.
pub(super) fn effect(effect: &Distances) -> String {
    let choices =
        format!("the likeliest token is another at {} of {}", effect.changed_choices, count(effect.count(), "place"));
    match effect.largest() {
        largest if largest.is_infinite() => "the results are numbers again".to_owned(),
        largest if effect.changed_choices > 0 => {
            format!("the results change by up to {}, and {choices}", percent(largest))
        }
        largest => format!("the results change by up to {}", percent(largest)),
    }
}

/// `what` says what was put right, as in "with this node corrected".
pub(super) fn proof(what: &str, is_repaired: bool, before: &Distances) -> String {
    match is_repaired {
        false => format!("{what}, the run is still wrong"),
        true if before.count() == 0 => format!("{what}, the run goes on"),
        true if before.far() > 0 => format!("{what}, the garbage goes: {}", effect(before)),
        true if before.is_noticeable() || before.changed_choices > 0 => {
            format!("{what}, the run is sound: {}", effect(before))
        }
        true => format!(
            "{what}, the run is sound; but {}, so this may not be what you see",
            effect(before).replace("by up to", "by only")
        ),
    }
}

/// The version of ggml, and what the devices in use are. An RPC device is described by its address.
pub(super) fn build(version: &str, targets: &[Target], devices: &[&str]) -> String {
    let used = targets.iter().filter(|target| devices.contains(&device(&target.name)) && !target.name.contains("RPC"));
    let mut parts = vec![format!("ggml {version}").trim_end().to_owned()];
    parts.extend(used.map(|target| target.description.clone()).filter(|description| !description.is_empty()));
    parts.dedup();
    parts.join(", ")
}
