//! What `rms_norm` and `l2_norm` share. The first input is `x [d, heads, n, seqs]`, f32 like the output.

use crate::{
    Case, Cost, DType, Input, Key, Keys, Layout, Role,
    data::{Source, pow2},
    keys,
    layout::VIEWS,
    operand::{F32, Freedom, Operand, Size::Of},
    suite::cycle,
};

pub(super) const D: Key = Key::size("d", 128, "length of a row").with_role(Role::Depth).printed();
pub(super) const HEADS: Key = Key::size("heads", 1, "rows for each token").with_role(Role::Batch);
pub(super) const EPS: Key = Key::number("eps", "1e-6", "epsilon");
pub(super) const VIEW: Key = Key::view("view", VIEWS, "how x lies in memory");
pub(super) const MAG: Key = Key::magnitude("mag", "x is multiplied by 2^mag");
pub(super) const DATA: Key = Key::data(&["normal", "outliers", "spread"]);

pub(super) const X: Operand =
    Operand::new("x", F32, [Of("d"), Of("heads"), Of("n"), Of("seqs")], Freedom::Rows).viewed_by("view").unscaled();

/// The epsilon of a norm's case.
pub fn epsilon(case: &Case) -> f32 {
    case.parameter_or("eps", case.number("eps"))
}

pub(super) fn shape(case: &Case) -> [usize; 4] {
    case.sizes(["d", "heads", "n", "seqs"])
}

pub(super) fn cost(case: &Case) -> Cost {
    Cost::elementwise(shape(case), case.choice("view"))
}

pub(super) fn x(case: &Case, source: Source) -> Input {
    let (data, magnitude) = (case.choice("data").to_owned(), case.int("mag"));
    source.deferred("x", Layout::view(DType::F32, shape(case), case.choice("view")), move |_, index, rng, row| {
        // Spread rows lie on both sides of every epsilon, and some are zero.
        let scale = match &data[..] {
            "spread" if index % 8 == 7 => 0.0,
            "spread" => pow2(magnitude + 12 - (index * 7 % 57) as i64),
            _ => pow2(magnitude),
        };
        row.fill_with(|| scale * rng.normal());
        if data == "outliers" {
            // One value dominates, and moves along from the end of the row.
            row[row.len() - 1 - index * 37 % row.len()] = 3000.0 * scale * rng.sign();
        }
    })
}

pub(super) fn smoke_keys() -> Vec<Keys> {
    [keys![d = 128, heads = 3, n = 5, data = "normal"], keys![d = 1025, n = 9, data = "outliers"]].into()
}

pub(super) fn standard_keys() -> Vec<Keys> {
    let lengths = [1, 3, 31, 32, 33, 64, 127, 256, 511, 513, 1023, 1024, 1025, 2048, 5120, 16385];
    let mut keys = Vec::new();
    for (turn, d) in lengths.into_iter().enumerate() {
        keys.push(keys![d, n = 1, data = "normal"]);
        keys.push(keys![d, heads = cycle(&[1, 3], turn), n = cycle(&[2, 9, 33], turn), data = "outliers"]);
    }
    keys.extend(["1e-6", "1e-5", "1e-12", "1e-1"].map(|eps| keys![d = 128, n = 64, eps, data = "spread"]));
    keys.extend(VIEWS[1..].iter().map(|view| keys![d = 64, heads = 5, n = 3, seqs = 2, view, data = "normal"]));
    keys.extend([
        keys![d = 16, n = 70000, data = "normal"],
        keys![d = 128, heads = 16, n = 7, threads = 3, data = "normal"],
    ]);
    keys
}
