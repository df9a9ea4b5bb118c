//! `mul_mat`: `out[i, j] = sum over p of w[p, i] * x[p, j]`, for each matrix of a batch.
//!
//! Inputs: weights `w [k, m, batch, outer]` and activations `x [k, n, batch * broadcast, outer * broadcast_outer]`.
//! With `fuse`, f32 `bias [m]` is added, and with `fuse=bias_add` also `addend`, shaped like the output.
//! Output: f32 `[m, n, ..]` with the batch dimensions of `x`. Consecutive matrices of `x` share a weight matrix.

use super::{Spec, require_blocks};
use crate::{
    Case, CaseError, Cost, DType, Key, Keys, Layout, Output, Problem, Role, Suite,
    data::{GRAPH_ROUNDS, Rng, Source, activations::Activations},
    keys,
    layout::VIEWS,
    operand::{
        F32, Freedom, ONE, Operand,
        Size::{From, Of},
        TYPE, Typed,
    },
    problem::volume,
    suite::cycle,
};

pub(crate) const SPEC: Spec =
    Spec { name: "mul_mat", keys: KEYS, operands: OPERANDS, check, cost, generate, suite, foreign, ..Spec::BASE };

const KEYS: &[Key] = &[
    Key::weights("type", DType::F32, "type of the weights").printed(),
    Key::dtype("type_x", DType::F32, &[DType::F32, DType::F16], "type of the activations"),
    Key::size("m", 64, "rows of weights: outputs for each token").with_role(Role::Rows).printed(),
    Key::N,
    Key::size("k", 256, "length of a row").with_role(Role::Depth).printed(),
    Key::size("batch", 1, "weight matrices in the third dimension").with_role(Role::Batch),
    Key::size("broadcast", 1, "activation matrices for each of those").with_role(Role::Batch),
    Key::size("outer", 1, "weight matrices in the fourth dimension").with_role(Role::Batch),
    Key::size("broadcast_outer", 1, "activation matrices for each of those").with_role(Role::Batch),
    Key::view("view_w", VIEWS, "how the weights lie in memory"),
    Key::view("view_x", VIEWS, "how the activations lie in memory"),
    Key::choice("prec", &["default", "f32"], "f32 asks for an f32 accumulator"),
    Key::choice("fuse", &["none", "bias", "bias_add"], "the additions that follow it in one graph"),
    Key::THREADS,
    Key::magnitude("mag", "activations are multiplied by 2^mag"),
    Key::magnitude("mag_w", "weights are multiplied by 2^mag_w"),
    Key::data(Activations::PROFILES),
];

const OPERANDS: &[Operand] = &[
    Operand::new("w", TYPE, [Of("k"), Of("m"), Of("batch"), Of("outer")], Freedom::Rows).viewed_by("view_w").unscaled(),
    Operand::new(
        "x",
        Typed::Of("type_x"),
        [Of("k"), Of("n"), From(|case| shapes(case)[1][2]), From(|case| shapes(case)[1][3])],
        Freedom::Rows,
    )
    .viewed_by("view_x")
    .unscaled(),
    Operand::new("bias", F32, [Of("m"), ONE, ONE, ONE], Freedom::Contiguous)
        .only_if(|case| case.choice("fuse") != "none"),
    Operand::new(
        "addend",
        F32,
        [Of("m"), Of("n"), From(|case| shapes(case)[1][2]), From(|case| shapes(case)[1][3])],
        Freedom::Rows,
    )
    .only_if(|case| case.choice("fuse") == "bias_add"),
];

/// The parameters of a `mul_mat` case that its tensors' layouts do not give.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Params {
    /// Whether the case asks for an f32 accumulator.
    pub f32_precision: bool,
}

impl Params {
    /// Reads them from a `mul_mat` case.
    pub fn of(case: &Case) -> Params {
        Params { f32_precision: case.choice("prec") == "f32" }
    }
}

/// Which weight matrix a matrix of activations is multiplied with; both are counted through dimensions 2 and 3.
pub fn weight_matrix(w: &Layout, x: &Layout, matrix: usize) -> usize {
    let (inner, outer) = (matrix % x.shape[2], matrix / x.shape[2]);
    inner / (x.shape[2] / w.shape[2]) + outer / (x.shape[3] / w.shape[3]) * w.shape[2]
}

fn check(case: &Case) -> Result<(), CaseError> {
    require_blocks(case, "k", "type")
}

/// The shapes of `w` and `x`.
fn shapes(case: &Case) -> [[usize; 4]; 2] {
    let [m, n, k, batch, outer] = case.sizes(["m", "n", "k", "batch", "outer"]);
    [[k, m, batch, outer], [k, n, batch * case.size("broadcast"), outer * case.size("broadcast_outer")]]
}

fn activations(case: &Case) -> Activations {
    let [w, x] = shapes(case);
    Activations::new(case.choice("data"), case.dtype("type"), x[0], x[1], volume(&x) * w[1] as f64, case.int("mag"))
        .with_dense_rounds(if case.choice("fuse") == "none" { 1 } else { GRAPH_ROUNDS })
}

fn cost(case: &Case) -> Cost {
    let ([w, x], rounds) = (shapes(case), activations(case).rounds() as f64);
    let (tokens, m, k) = (rounds * volume(&x[1..]), w[1] as f64, w[0] as f64);
    let bytes = Layout::view_bytes(case.dtype("type_x"), x, case.choice("view_x")) * rounds + 8.0 * m * tokens;
    Cost { bytes, values: tokens * (m + k / 2.0), work: tokens * m * k }.with_input(
        case.dtype("type"),
        w,
        case.choice("view_w"),
    )
}

fn generate(case: &Case, rng: Rng) -> Problem {
    let [w_shape, x_shape] = shapes(case);
    let w = Layout::view(case.dtype("type"), w_shape, case.choice("view_w"));
    let x = Layout::view(case.dtype("type_x"), x_shape, case.choice("view_x"));
    let out = Layout::contiguous(DType::F32, [w_shape[1], x_shape[1], x_shape[2], x_shape[3]]);
    let rng = rng.at(w_shape[0]);
    let source = Source::new(case, rng, 1);
    let mut inputs = vec![
        source.blocks("w", w, case.choice("data"), case.int("mag_w")).weight(),
        activations(case).input(x, rng.named("x")),
    ];
    if case.choice("fuse") != "none" {
        inputs.push(source.normal("bias", Layout::vector(DType::F32, w_shape[1]), 4.0));
    }
    if case.choice("fuse") == "bias_add" {
        inputs.push(source.normal("addend", out, 4.0));
    }
    Problem { case: case.clone(), inputs, outputs: vec![Output::new("out", out)] }
}

fn keys_of(dtype: DType, turn: usize, suite: Suite) -> Vec<Keys> {
    let mut keys = smoke_keys(dtype);
    if suite >= Suite::Standard {
        keys.extend(size_keys(dtype, turn));
        keys.extend(layout_keys(dtype, turn));
        // Backends fuse a bias into the kernels for one token and for few.
        let fused = [
            (keys![m = 48, n = 1], "bias"),
            (keys![m = 33, n = 1], "bias_add"),
            (cycle(&[keys![m = 16, n = 4], keys![m = 32, n = 9]], turn), "bias"),
        ];
        keys.extend(fused.map(|(sizes, fuse)| keys![..sizes, k = 256, fuse, data = "exact"]));
    }
    keys.into_iter().map(|keys| keys![r#type = dtype, ..keys]).collect()
}

fn suite(suite: Suite) -> Vec<Keys> {
    DType::WEIGHTS.into_iter().enumerate().flat_map(|(turn, dtype)| keys_of(dtype, turn, suite)).collect()
}

fn foreign(dtype: DType) -> Vec<Keys> {
    keys_of(dtype, 0, Suite::Standard)
}

/// Both sides of the commonest kernel switch, n = 8 | 9, and a size at which BLAS takes over.
fn smoke_keys(dtype: DType) -> Vec<Keys> {
    let mut keys: Vec<Keys> = [
        keys![m = 16, n = 1, k = 512, data = "exact"],
        keys![m = 64, n = 8, k = 1024, data = "normal"],
        keys![m = 64, n = 9, k = 1024, data = "normal"],
        keys![m = 48, n = 33, k = 512, data = "exact"],
    ]
    .into();
    if matches!(dtype, DType::F16 | DType::Q8_0) {
        keys.push(keys![m = 19, n = 9, k = 256, batch = 2, broadcast = 3, view_x = "swap12", data = "exact"]);
    }
    keys
}

/// Token counts around the kernel switches of ggml's backends, against row counts and lengths with every tail.
fn size_keys(dtype: DType, turn: usize) -> Vec<Keys> {
    // Repacked layouts take only whole groups of 8 or 16 rows; the other counts leave a tail in every tile size.
    const WHOLE: [usize; 5] = [16, 48, 64, 80, 144];
    const RAGGED: [usize; 7] = [1, 7, 31, 33, 63, 65, 129];
    let lengths: Vec<usize> = match dtype.block_len() {
        1 => vec![1, 7, 31, 33, 63, 64, 66, 127, 257, 520, 1023],
        256 => vec![256, 768, 512, 1280],
        block => [1, 3, 8, 5, 9, 2, 17, 16].map(|blocks| blocks * block).into(),
    };
    let mut keys = Vec::new();
    for (step, n) in (1..=9).chain([16, 17, 31, 32, 63, 64, 65, 128, 129, 257, 513]).enumerate() {
        let turn = turn + step;
        keys.push(keys![m = cycle(&WHOLE, turn), n, k = cycle(&lengths, turn), data = "exact"]);
        if n != 513 {
            keys.push(keys![m = cycle(&RAGGED, turn), n, k = cycle(&lengths, turn + 1), data = "exact"]);
        }
    }
    for n in [1, 9] {
        // Real row lengths, where kernels split k between threads.
        keys.push(keys![m = 32, n, k = 4096, data = "exact"]);
        keys.push(keys![m = 64, n, k = 2048, data = "outliers"]);
        keys.push(keys![type_x = DType::F16, m = 48, n, k = 512, data = "exact"]);
    }
    keys.extend([
        keys![m = 64, n = 1, k = 1024, data = "normal"],
        keys![m = 64, n = 64, k = 1024, data = "normal"],
        keys![m = 32, n = 33, k = 5120, data = "outliers"],
        keys![m = 16, n = 17, k = 17408, data = "normal"],
        keys![m = 528, n = 4, k = 256, threads = 3, data = "exact"],
        keys![m = 64, n = 9, k = 2048, prec = "f32", data = "normal"],
        keys![m = 80, n = 65, k = 768, prec = "f32", data = "exact"],
        keys![type_x = DType::F16, m = 33, n = 17, k = 1024, data = "normal"],
    ]);
    keys
}

/// Each view of each operand, with batches and broadcast, on the kernels for few tokens and for many.
fn layout_keys(dtype: DType, turn: usize) -> Vec<Keys> {
    let batch_shapes = [
        keys![batch = 2, outer = 3],
        keys![batch = 3, broadcast = 2, outer = 2],
        keys![batch = 2, outer = 2, broadcast_outer = 3],
        keys![batch = 2, broadcast = 3],
        keys![batch = 4],
    ];
    let k = 2 * dtype.block_len().max(32);
    let mut keys = Vec::new();
    for n in [1, 3, 17] {
        keys.push(keys![m = 16, n, k, broadcast = 3, data = "exact"]);
        keys.push(keys![m = 21, n, k, ..cycle(&batch_shapes, turn + n), data = "exact"]);
    }
    // Attention multiplies views of the KV cache, so the types that a cache can have get every combination.
    let thorough = matches!(dtype, DType::F32 | DType::F16 | DType::BF16 | DType::Q8_0 | DType::Q4_0);
    for (step, view) in VIEWS[1..].iter().enumerate() {
        let all = [(1, "view_w"), (3, "view_x"), (33, "view_w"), (1, "view_x"), (3, "view_w"), (33, "view_x")];
        let some = [cycle(&all, turn + step), cycle(&all, turn + step + 1)];
        for (index, (n, view_key)) in if thorough { &all[..] } else { &some }.iter().enumerate() {
            // A gap in dimension 2, or a swap of it, changes nothing unless dimension 3 is used.
            let batches = if matches!(*view, "pad2" | "swap23") { &batch_shapes[..3] } else { &batch_shapes };
            let batch = cycle(batches, turn + step + index);
            keys.push(keys![m = 32, n, k, ..batch, data = "exact"].with(view_key, view));
        }
        if thorough {
            for n in [1, 17] {
                keys.push(keys![m = 16, n, k, batch = 2, view_w = view, data = "exact"]);
                keys.push(keys![
                    m = 16,
                    n,
                    k,
                    batch = 2,
                    broadcast = 4,
                    view_w = view,
                    view_x = "swap12",
                    data = "exact"
                ]);
            }
        }
    }
    // Repacked weights are never batched or views, but their activations can be.
    keys.push(keys![m = 16, n = 5, k, view_x = "window", data = "exact"]);
    keys.push(keys![m = 16, n = 6, k, broadcast = 2, view_x = "swap12", data = "exact"]);
    keys
}
