//! Values on the command line that need more than clap's own parsing.

use std::{ops::RangeInclusive, str::FromStr, time::Duration};

use conform_reports::Shard;

/// A key, and the values that a sweep gives it.
#[derive(Debug, Clone)]
pub(crate) struct Over {
    pub key: String,
    pub range: RangeInclusive<i64>,
}

impl FromStr for Over {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Over, Self::Err> {
        let parse = || {
            let (key, range) = text.split_once('=')?;
            let (first, last) = range.split_once("..")?;
            let range = first.trim().parse().ok()?..=last.trim_start_matches('=').trim().parse().ok()?;
            (!range.is_empty()).then(|| Over { key: key.trim().to_owned(), range })
        };
        parse().ok_or("expected KEY=FIRST..LAST with FIRST at most LAST, such as n=1..16384")
    }
}

/// Seconds, or a time with its unit, such as `5m`.
pub(super) fn seconds(text: &str) -> Result<Duration, &'static str> {
    let bare = text.parse().ok().and_then(|seconds: f64| Duration::try_from_secs_f64(seconds + 0.0).ok());
    let time = bare.or_else(|| humantime::parse_duration(text).ok()).filter(|time| time.as_secs() <= 1_000_000);
    time.ok_or("expected a number of seconds, up to 1000000")
}

/// `3`, `0..7`, `100..` or `..15`, with both ends included.
pub(super) fn span(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let (first, last) = text.split_once("..").or(text.split_once('-')).unwrap_or((text, text));
    let end = |text: &str, open| if text.is_empty() { Some(open) } else { text.trim_start_matches('=').parse().ok() };
    let span = end(first, 0)
        .zip(end(last, u64::MAX))
        .map(|(first, last)| first..=last)
        .filter(|span| !span.is_empty() && !text.is_empty());
    span.ok_or("expected a number or a range, such as 3, 0..7 or 100..")
}

pub(super) fn positive_seconds(text: &str) -> Result<Duration, &'static str> {
    seconds(text).ok().filter(|time| !time.is_zero()).ok_or("expected a number of seconds above 0, up to 1000000")
}

pub(super) fn shard(text: &str) -> Result<Shard, &'static str> {
    let parse = |(index, count): (&str, &str)| Some(Shard { index: index.parse().ok()?, count: count.parse().ok()? });
    let shard = text.split_once('/').and_then(parse).filter(|shard| (1..=shard.count).contains(&shard.index));
    shard.ok_or("expected I/N with I from 1 to N, such as 2/4")
}

/// A pattern that would match any device is what an unset variable leaves.
pub(super) fn device_pattern(text: &str) -> Result<String, &'static str> {
    let is_blank = text.split('|').any(|part| part.trim().is_empty());
    if is_blank { Err("expected a part of the device's name, such as 'RTX 4090'") } else { Ok(text.to_owned()) }
}

/// ggml splits an address at its first colon, and aborts on what it cannot read.
pub(super) fn server(text: &str) -> Result<String, &'static str> {
    let is_host = |host: &str| !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    match text.trim().split_once(':').map(|(host, port)| (host, port.parse::<u16>())) {
        Some((host, Ok(port @ 1..))) if is_host(host) => Ok(format!("{host}:{port}")),
        _ => Err("expected HOST:PORT, such as 127.0.0.1:50052"),
    }
}

pub(super) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let names = text.split_once('=').map(|(a, b)| (a.trim().to_owned(), b.trim().to_owned()));
    names.ok_or("expected two targets, such as ggml:CUDA0=ggml:Vulkan0")
}

/// Bytes, or a number with a unit. Every unit is a power of 1024.
pub(super) fn memory(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|name| ["", "b", "i", "ib"].iter().any(|end| unit == format!("{name}{end}")));
    let bytes = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(number, power)| (number * 1024f64.powi(power as i32)) as u64);
    bytes
        .filter(|&bytes| bytes > crate::exec::run::OWN_BYTES)
        .ok_or("expected a size above 64MiB, such as 2GiB or 500M")
}
