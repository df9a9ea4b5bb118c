//! A random value for one key, by its role.

use std::ops::RangeInclusive;

use conform_ops::{Case, DType, Key, Role, Setting, Value, View};
use fastrand::Rng;

/// The orders of dimensions that models give their tensors, the usual one most often.
const ORDERS: [[usize; 4]; 4] = [[0, 1, 2, 3], [0, 1, 2, 3], [0, 2, 1, 3], [0, 1, 3, 2]];

pub(super) fn pick<T: Clone>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())].clone()
}

pub(super) fn one_in(rng: &mut Rng, count: u32) -> bool {
    rng.u32(..count) == 0
}

/// The keys of a case that hold integers, with their values.
pub(super) fn integers(case: &Case) -> impl Iterator<Item = (&'static Key, i64)> {
    case.values().filter_map(|(key, value)| if let Value::Int(int) = value { Some((key, *int)) } else { None })
}

/// A few whole tiles of a power of two, or one value more or less.
fn edge(rng: &mut Rng, bits: RangeInclusive<u32>) -> i64 {
    (pick(rng, &[1, 1, 1, 1, 3, 3, 5, 7]) << rng.u32(bits)) + pick(rng, &[-1, 0, 0, 0, 1, 1])
}

/// As likely within each doubling.
fn scattered(rng: &mut Rng, most: i64) -> i64 {
    let low = 1i64 << rng.u32(..=most.max(1).ilog2());
    rng.i64(low..2 * low).min(most)
}

fn extent(rng: &mut Rng, role: Role) -> i64 {
    match (role, rng.u32(..100)) {
        // Past a grid, or a 16-bit index.
        (_, 0..2) => edge(rng, 12..=16),
        (Role::Batch, 2..85) => rng.i64(1..=4),
        (Role::Batch, _) => edge(rng, 2..=5),
        (Role::Depth, 2..45) => 32 * pick(rng, &[1, 2, 2, 3, 4, 4, 6, 8, 8, 16, 24]),
        (Role::Tokens, 2..50) | (_, 45..55) => rng.i64(1..=9),
        (_, 85..) => scattered(rng, 2048),
        _ => edge(rng, 2..=9),
    }
}

/// A parameter is often at an edge of its own range, or of another key.
fn parameter(rng: &mut Rng, case: &Case, range: &RangeInclusive<i64>) -> i64 {
    let others: Vec<i64> = integers(case).map(|(_, value)| value).collect();
    let size = match rng.u32(..10) {
        _ if range.end() - range.start() <= 16 => return rng.i64(range.clone()),
        0..4 => rng.i64(0..=9),
        4..6 => edge(rng, 2..=7),
        6 => pick(rng, &others) + rng.i64(-1..=1),
        7 => pick(rng, &others) / pick(rng, &[2, 4]),
        _ => scattered(rng, *range.end()),
    };
    if *range.start() < 0 && rng.bool() { -size } else { size }
}

fn integer(rng: &mut Rng, case: &Case, key: &Key, range: RangeInclusive<i64>) -> i64 {
    let value = match key.role() {
        _ if key.name() == "threads" => pick(rng, &[1, 1, 2, 3, 3, 4, 7]),
        Role::Magnitude => rng.i64(range.clone()),
        Role::Broadcast(_) => pick(rng, &[1, 1, 1, 2, 3, 4, 16]),
        role if role.is_extent() => extent(rng, role),
        _ => parameter(rng, case, &range),
    };
    value.clamp(*range.start(), *range.end())
}

/// Any size from far below an epsilon to far above a clamp, since a fault can hide between two values that a suite lists.
fn real(rng: &mut Rng) -> String {
    let exponent = if rng.bool() { rng.i32(-2..=0) } else { rng.i32(-13..=2) };
    match rng.u32(..12) {
        0 => "0".to_owned(),
        1 => "1".to_owned(),
        2 | 3 => format!("-{}e{exponent}", rng.u32(10..100)),
        _ => format!("{}e{exponent}", rng.u32(10..100)),
    }
}

fn view(rng: &mut Rng) -> View {
    let mut gap = || if rng.bool() { 0 } else { pick(rng, &[1, 1, 2, 3, 4, 8, 17]) };
    let gaps = [gap(), gap(), gap()];
    let mut order = pick(rng, &ORDERS);
    if one_in(rng, 8) {
        rng.shuffle(&mut order);
    }
    let view = View::with_gaps(gaps).in_order(order);
    match rng.u32(..6) {
        0 => view.skipping([rng.usize(..=gaps[0]), rng.usize(..=gaps[1])]),
        1 => view.after(pick(rng, &[1, 4, 8, 64, 256])),
        2 => View::default().after(pick(rng, &[1, 2, 4, 8, 64])),
        _ => view,
    }
}

/// The types that most kernels are written for come up more often. `foreign` are a library's own.
fn dtype(rng: &mut Rng, mut listed: Vec<Value>, foreign: &[DType]) -> Value {
    if listed.len() >= DType::WEIGHTS.len() {
        listed.extend(foreign.iter().map(Setting::value));
    }
    let common: Vec<Value> = DType::CACHE.iter().map(Setting::value).filter(|dtype| listed.contains(dtype)).collect();
    let is_common = !common.is_empty() && one_in(rng, 3);
    pick(rng, if is_common { &common } else { &listed })
}

/// It need not make the case valid.
pub(super) fn draw(rng: &mut Rng, case: &Case, key: &Key, foreign: &[DType]) -> Value {
    match (key.range(), key.role()) {
        (Some(range), _) => integer(rng, case, key, range).value(),
        _ if key.is_real() => real(rng).value(),
        (_, Role::Type) => dtype(rng, key.listed(), foreign),
        (_, Role::View) if one_in(rng, 2) => view(rng).value(),
        _ => pick(rng, &key.listed()),
    }
}
