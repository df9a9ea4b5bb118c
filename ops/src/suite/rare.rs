//! Forms that models seldom have, and in which hunts and mutants have shown faults. Each is made from the keys' roles.

use crate::{Case, DType, Key, Op, Role, Suite, Value, View, keys};

/// Below, within and above the usual range of an epsilon, a scale or a limit.
const REALS: [f32; 4] = [1e-9, 3e-3, 0.07, 24.0];
/// Sizes of a head that leave a tail after vectors of 8 and of 16 values.
const ODD_HEADS: [i64; 2] = [7, 44];

fn with(case: &Case, key: &Key, value: Value) -> Option<Case> {
    case.with(key.name(), &value).ok()
}

fn keys_in(op: Op, role: Role) -> impl Iterator<Item = &'static Key> {
    op.keys().iter().filter(move |key| key.role() == role)
}

/// The op's first case, with two of whatever it has one of among these roles.
fn base(op: Op, roles: &[Role]) -> Option<Case> {
    let first = if op.is_of_every_backend() { op.case(&keys![]).ok()? } else { Suite::Smoke.cases(op).pop()? };
    let ones =
        op.keys().iter().filter(|key| roles.contains(&key.role()) && first.get(key.name()) == Some(&Value::Int(1)));
    Some(ones.fold(first.clone(), |case, key| with(&case, key, Value::Int(2)).unwrap_or(case)))
}

/// A result that takes the place of a view has that view's gaps, and a kernel may take it for contiguous.
fn in_place_of_views(case: &Case) -> Vec<Case> {
    let Ok(in_place) = case.varied(&keys![inplace = true]) else { return Vec::new() };
    let views =
        keys_in(case.op(), Role::View).take(1).flat_map(|key| key.listed().into_iter().map(move |view| (key, view)));
    views.filter_map(|(key, view)| with(&in_place, key, view)).collect()
}

/// Indices are cut out of larger tensors at any place, so nothing aligns them.
fn unaligned_indices(case: &Case) -> Option<Case> {
    case.varied(&keys![view_ids = View::with_gaps([1, 0, 0]).skipping([1, 0])]).ok()
}

/// A kernel for one type of weights may take a dimension for 1 that another kernel does not.
fn each_batch_alone(op: Op) -> Vec<Case> {
    let Some(case) = base(op, &[]).filter(|_| op.has_weights() && op.is_of_every_backend()) else { return Vec::new() };
    let each_type = |key: &'static Key| DType::WEIGHTS.map(|dtype| keys![r#type = dtype, m = 16].with(key.name(), 2));
    keys_in(op, Role::Batch).flat_map(each_type).flat_map(|keys| case.varied(&keys)).collect()
}

/// Each real parameter at sizes between which a fault could hide, and each type.
fn parameters(case: &Case) -> Vec<Case> {
    let keys = case.op().keys().iter();
    let reals = keys.filter(|key| key.is_real()).flat_map(|key| REALS.map(|real| keys![].with(key.name(), real)));
    let types = keys_in(case.op(), Role::Type).filter(|key| key.listed().len() < DType::CACHE.len());
    let types = types.flat_map(|key| key.listed().into_iter().map(|dtype| keys![].with(key.name(), dtype)));
    reals.chain(types).flat_map(|keys| case.varied(&keys)).collect()
}

/// A kernel for a narrow type is often a copy of that for f32, with index arithmetic of its own.
fn views_in_each_type(case: &Case) -> Vec<Case> {
    let first = |role: Role| keys_in(case.op(), role).next().filter(|_| !case.op().is_of_every_backend());
    let Some((type_key, view_key)) = first(Role::Type).zip(first(Role::View)) else { return Vec::new() };
    let Some(viewed) = with(case, view_key, view_key.listed()[1].clone()) else { return Vec::new() };
    [DType::F16, DType::BF16].into_iter().filter_map(|dtype| with(&viewed, type_key, Value::Type(dtype))).collect()
}

fn others(case: &Case) -> Vec<Case> {
    let keys = match case.op() {
        Op::RwkvWkv6 | Op::RwkvWkv7 | Op::GatedLinearAttn => ODD_HEADS.map(|d| keys![d, n = 6]).to_vec(),
        Op::Upscale => vec![keys![batch_to = 5, outer_to = 3], keys![batch_to = 1, outer_to = 7]],
        // Tiles of any width up to 8, with each remainder.
        Op::MulMat => (10..=57).map(|n| keys![r#type = DType::F16, m = 16, n, k = 64]).collect(),
        _ => Vec::new(),
    };
    keys.iter().flat_map(|keys| case.varied(keys)).collect()
}

pub(super) fn cases(op: Op) -> Vec<Case> {
    let Some(roomy) = base(op, &[Role::Tokens, Role::Batch]).filter(|_| op != Op::Elementwise) else {
        return Vec::new();
    };
    let unaligned = Vec::from_iter(unaligned_indices(&roomy));
    [
        in_place_of_views(&roomy),
        unaligned,
        each_batch_alone(op),
        parameters(&roomy),
        views_in_each_type(&roomy),
        others(&roomy),
    ]
    .concat()
}
