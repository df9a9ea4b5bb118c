//! `get_rows`: looks rows of a table up, as f32.
//!
//! Inputs: `table [k, m, batch]` of any type and `ids`, i32 `[n, batch]`. Output: `[k, n, batch]`.

use super::{Spec, require_blocks};
use crate::{
    Case, CaseError, Cost, DType, Key, Keys, Layout, Output, Problem, Role, Suite,
    data::{Rng, Source},
    keys,
    operand::{Freedom, I32, ONE, Operand, Size::Of, TYPE},
    suite::cycle,
};

pub(crate) const SPEC: Spec =
    Spec { name: "get_rows", keys: KEYS, operands: OPERANDS, check, cost, generate, suite, foreign, ..Spec::BASE };

const VIEWS: &[&str] = &["none", "pad0", "pad1"];

const KEYS: &[Key] = &[
    Key::weights("type", DType::F32, "type of the table").printed(),
    Key::size("m", 64, "rows in the table").printed(),
    Key::N,
    Key::size("k", 256, "length of a row").with_role(Role::Depth).printed(),
    Key::size("batch", 1, "tables, each with its own ids"),
    Key::view("view", VIEWS, "how the table lies in memory"),
    Key::view("view_ids", &["none", "pad0"], "how the ids lie in memory"),
    Key::THREADS,
    Key::data(&["normal", "exact"]),
];

const OPERANDS: &[Operand] = &[
    Operand::new("table", TYPE, [Of("k"), Of("m"), Of("batch"), ONE], Freedom::Rows)
        .viewed_by("view")
        .scaled_within(-8, 8),
    Operand::new("ids", I32, [Of("n"), Of("batch"), ONE, ONE], Freedom::Rows).viewed_by("view_ids").unscaled(),
];

fn check(case: &Case) -> Result<(), CaseError> {
    require_blocks(case, "k", "type")
}

fn cost(case: &Case) -> Cost {
    let [m, n, k, batch] = case.sizes(["m", "n", "k", "batch"]);
    Cost::elementwise([k, n, batch, 1], "pad0")
        .with_input(DType::I32, [n, batch, 1, 1], case.choice("view_ids"))
        .with_input(case.dtype("type"), [k, m, batch, 1], case.choice("view"))
}

fn generate(case: &Case, rng: Rng) -> Problem {
    let source = Source::new(case, rng, 1);
    let [m, n, k, batch] = case.sizes(["m", "n", "k", "batch"]);
    let table = Layout::view(case.dtype("type"), [k, m, batch, 1], case.choice("view"));
    let ids = source.deferred(
        "ids",
        Layout::view(DType::I32, [n, batch, 1, 1], case.choice("view_ids")),
        move |_, _, rng, row| {
            row.fill_with(|| rng.below(m) as f64);
            row[n / 2] = 0.0;
            row[n - 1] = (m - 1) as f64;
        },
    );
    let out = Output::new("out", Layout::contiguous(DType::F32, [k, n, batch, 1]));
    Problem {
        case: case.clone(),
        inputs: vec![source.blocks("table", table, case.choice("data"), 0), ids],
        outputs: vec![out],
    }
}

fn keys_of(dtype: DType, turn: usize) -> Vec<Keys> {
    let block = dtype.block_len();
    let odd = if block == 1 { cycle(&[1, 33, 255], turn) } else { 3 * block };
    let view = cycle(&VIEWS[1..], turn);
    [
        keys![m = 17, n = 9, k = 256usize.next_multiple_of(block)],
        keys![m = 5, n = 1, k = 2048usize.next_multiple_of(block)],
        keys![m = 33, n = 65, k = odd, data = "exact"],
        keys![m = 7, n = 4, k = 2 * block.max(32), batch = 3, view, view_ids = "pad0"],
    ]
    .map(|keys| keys![r#type = dtype, ..keys])
    .into()
}

fn suite(suite: Suite) -> Vec<Keys> {
    let count = if suite >= Suite::Standard { usize::MAX } else { 1 };
    let by_type = DType::WEIGHTS.into_iter().enumerate();
    let mut keys: Vec<Keys> = by_type.flat_map(|(turn, dtype)| keys_of(dtype, turn).into_iter().take(count)).collect();
    if suite >= Suite::Standard {
        // A vocabulary; more tokens than a grid has rows; the routing weights of as many.
        let edges = [
            keys![r#type = DType::Q8_0, m = 248320, n = 33, k = 32],
            keys![r#type = DType::F16, m = 9, n = 70000, k = 8],
            keys![m = 16, n = 2, k = 1, batch = 70000, view_ids = "pad0"],
        ];
        keys.extend(edges);
    }
    keys
}

fn foreign(dtype: DType) -> Vec<Keys> {
    keys_of(dtype, 0)
}
