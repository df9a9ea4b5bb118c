//! `rope`: turns pairs among the first `dims` values of each head by `position * base^(-2 pair / dims)`.
//!
//! Inputs: `x [d, heads, n, seqs]`; `positions`, i32 `[n]`, or four such runs in the multi-section modes; with
//! `factors=yes`, `factors [dims / 2]`, which divide the angles. The output has the type and shape of `x`.

use super::Spec;
use crate::{
    Case, CaseError, Cost, DType, Key, Keys, Layout, Op, Output, Problem, Role, Suite,
    data::{Rng, Source},
    keys,
    layout::VIEWS,
    operand::{
        F32, Freedom, I32, ONE, Operand,
        Size::{Is, Of},
        TYPE,
    },
    suite::cycle,
};

pub(crate) const SPEC: Spec = Spec {
    name: "rope",
    aliases: &["rope_ext", "rope_multi"],
    keys: KEYS,
    operands: OPERANDS,
    check,
    cost,
    generate,
    suite,
    ..Spec::BASE
};

/// The same turns the other way.
pub(crate) const BACK: Spec = Spec { name: "rope_back", aliases: &[], revision: 3, suite: back_suite, ..SPEC };

const MODES: &[&str] = &["normal", "neox", "mrope", "imrope"];

const KEYS: &[Key] = &[
    Key::dtype("type", DType::F32, &[DType::F32, DType::F16], "type of x").printed(),
    Key::int("d", 128, 2, 4096, "head size").with_role(Role::Depth).printed(),
    Key::int("dims", 0, 0, 4096, "values of a head that are turned; 0 is all"),
    Key::size("heads", 4, "heads").with_role(Role::Batch).printed(),
    Key::N,
    Key::SEQS,
    Key::choice(
        "mode",
        &["normal", "neox", "mrope", "imrope", "vision"],
        "normal pairs neighbours, the others halves; mrope has sections, imrope interleaves them, vision restarts in each",
    ),
    Key::int("pos", 1, 0, 1 << 24, "position of the first token"),
    Key::int("base", 10_000, 2, 1_000_000_000, "base of the frequencies"),
    Key::int("yarn", 1, 1, 128, "YaRN stretches a context of 32768 by this; 1 is no YaRN"),
    Key::number("freq_scale", "0", "ggml's parameter; 0, here and in the next two, is what yarn implies"),
    Key::number("ext_factor", "0", "ggml's parameter"),
    Key::number("attn_factor", "0", "ggml's parameter"),
    Key::int("context", 32768, 0, 1 << 24, "YaRN's original context"),
    Key::int("section", 0, 0, 4096, "pairs in each section; 0 divides them evenly"),
    Key::IN_PLACE,
    Key::choice("factors", &["no", "yes"], "a divisor for each frequency"),
    Key::view("view", VIEWS, "how x lies in memory"),
    Key::THREADS,
    Key::data(&["normal"]),
    Key::int("offset", 0, 0, 4096, "values of a head that come before those that are turned"),
];

const OPERANDS: &[Operand] = &[
    Operand::new("x", TYPE, [Of("d"), Of("heads"), Of("n"), Of("seqs")], Freedom::Rows).viewed_by("view"),
    Operand::new("positions", I32, [Of("n"), Is(4), ONE, ONE], Freedom::Contiguous).unscaled(),
    Operand::new("factors", F32, [Of("d"), ONE, ONE, ONE], Freedom::Contiguous)
        .scaled_within(-4, 24)
        .only_if(|case| case.is_on("factors")),
];

/// Which values form a pair, and which position turns it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Neighbours.
    Normal,
    /// `i` and `i + dims / 2`, as in the modes below.
    Neox,
    /// Pairs are divided into consecutive sections, each with its own position.
    Sections,
    /// Pairs take the first three sections' positions in turn.
    Interleaved,
    /// The first two sections take turns, and the frequencies start again in each.
    Vision,
}

/// The parameters of a `rope` case, under ggml's names.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "ggml's and YaRN's names")]
pub struct Params {
    pub dims: usize,
    pub mode: Mode,
    pub sections: [usize; 4],
    pub original_context: usize,
    pub freq_base: f32,
    pub freq_scale: f32,
    pub ext_factor: f32,
    pub attn_factor: f32,
    pub beta_fast: f32,
    pub beta_slow: f32,
    pub offset: usize,
}

impl Params {
    /// Reads them from a `rope` case.
    pub fn of(case: &Case) -> Params {
        let dims = case.size_or("dims", case.size("d"));
        let mode = match case.choice("mode") {
            "normal" => Mode::Normal,
            "neox" => Mode::Neox,
            "mrope" => Mode::Sections,
            "imrope" => Mode::Interleaved,
            _ => Mode::Vision,
        };
        let (pairs, yarn) = (dims / 2, case.int("yarn") > 1);
        Params {
            dims,
            mode,
            // Qwen3.5 has 11, 11, 10 and 0.
            sections: std::array::from_fn(|at| {
                let even = if mode == Mode::Vision {
                    [pairs.div_ceil(2), pairs / 2, 0, 0]
                } else {
                    [pairs.div_ceil(3), (pairs + 1) / 3, pairs / 3, 0]
                };
                let usual = if at < 2 || even[at] > 0 { case.size_or("section", even[at]) } else { 0 };
                case.parameter_or(&format!("section{at}"), usual as f32) as usize
            }),
            original_context: case.parameter_or("original_context", case.int("context") as f32) as usize,
            freq_base: case.parameter_or("freq_base", case.int("base") as f32),
            freq_scale: case.parameter_or("freq_scale", case.number_or("freq_scale", 1.0 / case.int("yarn") as f32)),
            ext_factor: case.parameter_or("ext_factor", case.number_or("ext_factor", if yarn { 1.0 } else { 0.0 })),
            attn_factor: case
                .parameter_or("attn_factor", case.number_or("attn_factor", if yarn { 1.125 } else { 1.0 })),
            beta_fast: case.parameter_or("beta_fast", 32.0),
            beta_slow: case.parameter_or("beta_slow", 1.0),
            offset: case.size("offset"),
        }
    }

    /// Reads them from a node.
    #[doc(hidden)]
    pub fn of_node(params: &crate::graph::Params) -> Params {
        let mode = match params.int(2) {
            0 => Mode::Normal,
            2 => Mode::Neox,
            8 => Mode::Sections,
            40 => Mode::Interleaved,
            _ => Mode::Vision,
        };
        Params {
            // In this mode ggml counts pairs.
            dims: params.size(1) * if mode == Mode::Vision { 2 } else { 1 },
            mode,
            sections: [11, 12, 13, 14].map(|index| params.size(index)),
            original_context: params.size(4),
            freq_base: params.real(5),
            freq_scale: params.real(6),
            ext_factor: params.real(7),
            attn_factor: params.real(8),
            beta_fast: params.real(9),
            beta_slow: params.real(10),
            offset: params.size(15),
        }
    }

    /// Whether each token has four positions.
    pub fn has_sections(&self) -> bool {
        matches!(self.mode, Mode::Sections | Mode::Interleaved | Mode::Vision)
    }
}

fn check(case: &Case) -> Result<(), CaseError> {
    match (Params::of(case).dims, case.size("d")) {
        (dims, d) if dims % 2 + d % 2 > 0 || dims > d => {
            Err(CaseError::Impossible(format!("d and dims must be even, and dims at most d; they are {d} and {dims}")))
        }
        (dims, d) if dims < d && case.choice("mode") == "vision" => {
            Err(CaseError::Impossible("mode=vision turns the whole head".to_owned()))
        }
        // ggml counts pairs in this mode, and requires an even count.
        (_, d) if d % 4 > 0 && case.choice("mode") == "vision" => {
            Err(CaseError::Impossible(format!("d must be a multiple of 4 with mode=vision, and {d} is not")))
        }
        _ if case.int("section") > Params::of(case).dims as i64 / 3 => {
            Err(CaseError::Impossible("section must be at most a third of dims".to_owned()))
        }
        (dims, d) if !case.size("offset").is_multiple_of(2) || case.size("offset") + dims > d => {
            Err(CaseError::Impossible("offset must be even, and leave room for dims".to_owned()))
        }
        _ if case.op() == Op::RopeBack && case.is_in_place() => {
            Err(CaseError::Impossible("rope_back has no form that works in place".to_owned()))
        }
        _ => Ok(()),
    }
}

fn shape(case: &Case) -> [usize; 4] {
    case.sizes(["d", "heads", "n", "seqs"])
}

fn cost(case: &Case) -> Cost {
    Cost::elementwise(shape(case), case.choice("view"))
}

fn generate(case: &Case, rng: Rng) -> Problem {
    let (source, params, dtype) = (Source::new(case, rng, 1), Params::of(case), case.dtype("type"));
    let (n, first) = (case.size("n"), case.size("pos"));
    let positions = Layout::vector(DType::I32, if params.has_sections() { 4 * n } else { n });
    let mut inputs = vec![
        source.normal("x", Layout::view(dtype, shape(case), case.choice("view")), 1.0),
        // The sections differ as an image's do, so that taking the wrong one shows.
        source.deferred("positions", positions, move |_, _, _, row| {
            for (index, position) in row.iter_mut().enumerate() {
                *position = ((first + index % n + index / n * (41 + index % 5)) % (1 << 25)) as f64;
            }
        }),
    ];
    if case.is_on("factors") {
        let layout = Layout::vector(DType::F32, params.dims / 2);
        inputs.push(source.values("factors", layout, |_, rng, row| row.fill_with(|| 1.0 + 7.0 * rng.uniform())));
    }
    Problem { case: case.clone(), inputs, outputs: vec![Output::new("out", Layout::contiguous(dtype, shape(case)))] }
}

fn suite(suite: Suite) -> Vec<Keys> {
    let mut keys: Vec<Keys> = MODES.iter().map(|mode| keys![d = 256, dims = 64, heads = 3, n = 5, mode]).collect();
    if suite < Suite::Standard {
        return keys;
    }
    let options = [
        keys![pos = 0],
        keys![pos = 4090, factors = "yes"],
        keys![pos = 40000, base = 1000000, yarn = 4],
        keys![pos = 262100, base = 10000000],
        keys![pos = 100, yarn = 32, factors = "yes"],
        keys![pos = 65530, base = 500000],
        keys![seqs = 2, threads = 3],
    ];
    let head_shapes = [
        keys![d = 64],
        keys![d = 128],
        keys![d = 256, dims = 64],
        keys![d = 80, dims = 20],
        keys![d = 192, dims = 128],
    ];
    let mut turn = 0;
    for mode in MODES {
        for (dtype, option) in
            [DType::F32, DType::F16].into_iter().flat_map(|dtype| options.each_ref().map(|option| (dtype, option)))
        {
            turn += 1;
            let (head, heads, n) = (cycle(&head_shapes, turn), cycle(&[1, 4, 7], turn), cycle(&[1, 9, 2, 33], turn));
            keys.push(keys![r#type = dtype, ..head, heads, n, mode, ..option]);
        }
        keys.extend(VIEWS[1..].iter().map(|view| keys![d = 64, dims = 32, heads = 3, n = 5, seqs = 2, mode, view]));
    }
    keys.push(keys![d = 16, heads = 2, n = 35000, mode = "neox"]);
    keys
}

/// It shares its kernels with `rope`, so a part of those cases will do.
fn back_suite(size: Suite) -> Vec<Keys> {
    let mut keys: Vec<Keys> = suite(size).into_iter().step_by(3).collect();
    if size >= Suite::Standard {
        keys.extend(offset_keys());
    }
    keys
}

/// Latent attention turns the end of each head.
pub(crate) fn offset_keys() -> Vec<Keys> {
    let shapes = [keys![d = 192, dims = 64, offset = 128, n = 9], keys![d = 66, dims = 32, offset = 2, view = "pad0"]];
    MODES.iter().flat_map(|mode| shapes.iter().map(move |shape| keys![..shape, mode, pos = 4090])).collect()
}
