//! `glu`: `activation(gate) * up`, value by value.
//!
//! Inputs: `gate` and `up`, each `[d, n, seqs]`; or with `split=no|swapped` one tensor of rows twice as long, with
//! the gate in the first or the second half. The output has their type.

use super::Spec;
use crate::{
    Case, CaseError, Cost, DType, Key, Keys, Layout, Output, Problem, Role, Suite,
    data::{Rng, Source, pow2},
    error::require,
    keys,
    operand::{
        Freedom, ONE, Operand,
        Size::{From, Of},
        TYPE,
    },
    suite::cycle,
};

pub(crate) const SPEC: Spec =
    Spec { name: "glu", keys: KEYS, operands: OPERANDS, check, cost, generate, suite, ..Spec::BASE };

const KINDS: &[&str] = &["swiglu", "reglu", "swiglu_oai", "geglu", "geglu_erf", "geglu_quick"];

const KEYS: &[Key] = &[
    Key::dtype("type", DType::F32, &[DType::F32, DType::F16, DType::BF16], "type of the tensors").printed(),
    Key::choice("kind", KINDS, "the activation").printed(),
    Key::size("d", 512, "length of a row").with_role(Role::Depth).printed(),
    Key::N,
    Key::SEQS,
    Key::choice("split", &["yes", "no", "swapped"], "two tensors, or the halves of one"),
    Key::view("view", &["none", "pad0"], "how the inputs lie in memory"),
    Key::THREADS,
    Key::data(&["normal", "spread"]),
    Key::number("alpha", "1.702", "the slope of swiglu_oai's sigmoid"),
    Key::number("limit", "7", "where swiglu_oai clamps"),
];

const OPERANDS: &[Operand] = &[
    Operand::new("gate", TYPE, [Of("d"), Of("n"), Of("seqs"), ONE], Freedom::EvenRows)
        .viewed_by("view")
        .only_if(|case| case.is_on("split")),
    Operand::new("up", TYPE, [Of("d"), Of("n"), Of("seqs"), ONE], Freedom::EvenRows)
        .viewed_by("view")
        .only_if(|case| case.is_on("split")),
    Operand::new("x", TYPE, [From(|case| 2 * case.size("d")), Of("n"), Of("seqs"), ONE], Freedom::EvenRows)
        .viewed_by("view")
        .only_if(|case| !case.is_on("split")),
];

/// The activation of the gate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// `x * sigmoid(x)`.
    Swiglu,
    /// `max(x, 0)`.
    Reglu,
    /// gpt-oss: `x * sigmoid(ALPHA * x)` of the gate cut at `LIMIT`, times one more than `up` held within `±LIMIT`.
    SwigluOai,
    /// GELU by way of `tanh`.
    Geglu,
    /// GELU by way of `erf`.
    GegluErf,
    /// `x * sigmoid(ALPHA * x)`.
    GegluQuick,
}

/// The slope of the sigmoid that stands in for GELU.
pub const ALPHA: f32 = 1.702;
/// Where [`Kind::SwigluOai`] clamps.
pub const LIMIT: f32 = 7.0;

/// The parameters of a `glu` case.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Params {
    /// The activation.
    pub kind: Kind,
    /// Whether the gate is the second half of the one input.
    pub swapped: bool,
}

impl Params {
    /// Reads them from a `glu` case.
    pub fn of(case: &Case) -> Params {
        let kind = match case.choice("kind") {
            "swiglu" => Kind::Swiglu,
            "reglu" => Kind::Reglu,
            "swiglu_oai" => Kind::SwigluOai,
            "geglu" => Kind::Geglu,
            "geglu_erf" => Kind::GegluErf,
            _ => Kind::GegluQuick,
        };
        Params { kind, swapped: case.choice("split") == "swapped" }
    }
}

/// The slope and the limit of a case of [`Kind::SwigluOai`].
#[doc(hidden)]
pub fn alpha_and_limit(case: &Case) -> [f32; 2] {
    [case.number("alpha"), case.number("limit")]
}

fn check(case: &Case) -> Result<(), CaseError> {
    if Params::of(case).kind == Kind::SwigluOai && (!case.is_on("split") || case.dtype("type") != DType::F32) {
        return Err(CaseError::Impossible("swiglu_oai exists only with split=yes and type=f32".to_owned()));
    }
    require(
        Params::of(case).kind == Kind::SwigluOai || alpha_and_limit(case) == [ALPHA, LIMIT],
        || "only swiglu_oai has an alpha and a limit",
    )
}

fn cost(case: &Case) -> Cost {
    let [d, n, seqs] = case.sizes(["d", "n", "seqs"]);
    Cost::elementwise([2 * d, n, seqs, 1], case.choice("view"))
}

fn generate(case: &Case, rng: Rng) -> Problem {
    let (source, dtype, spread) = (Source::new(case, rng, 1), case.dtype("type"), case.choice("data") == "spread");
    let [d, n, seqs] = case.sizes(["d", "n", "seqs"]);
    let input = |name, len| {
        source.deferred(name, Layout::view(dtype, [len, n, seqs, 1], case.choice("view")), move |_, _, rng, row| {
            // Spread values reach where exp overflows, and their products stay within f16.
            row.fill_with(|| rng.normal() * if spread { pow2(rng.int(-12, 6)) } else { 3.0 });
        })
    };
    let inputs = if case.is_on("split") { vec![input("gate", d), input("up", d)] } else { vec![input("x", 2 * d)] };
    Problem {
        case: case.clone(),
        inputs,
        outputs: vec![Output::new("out", Layout::contiguous(dtype, [d, n, seqs, 1]))],
    }
}

fn suite(suite: Suite) -> Vec<Keys> {
    let mut keys: Vec<Keys> = [keys![d = 512, n = 3], keys![d = 33, n = 9, split = "no", data = "spread"]].into();
    if suite < Suite::Standard {
        return keys;
    }
    for (index, kind) in KINDS.iter().enumerate() {
        for (step, d) in [1, 7, 31, 33, 64, 255, 257, 1024, 2880].into_iter().enumerate() {
            let turn = index + step;
            let (dtype, split) = match *kind {
                "swiglu_oai" => (DType::F32, "yes"),
                _ => (
                    cycle(&[DType::F32, DType::F32, DType::F16, DType::F32], turn),
                    cycle(&["yes", "no", "swapped"], turn),
                ),
            };
            let rest = cycle(
                &[
                    keys![n = 1],
                    keys![n = 5, view = "pad0"],
                    keys![n = 9, seqs = 2],
                    keys![n = 33, threads = 3],
                    keys![n = 4, seqs = 3, view = "pad0"],
                ],
                turn,
            );
            keys.push(keys![r#type = dtype, kind, d, ..rest, split, data = cycle(&["normal", "spread"], step)]);
        }
    }
    keys.extend([keys![d = 17408, n = 17, data = "spread"], keys![d = 8, n = 70000]]);
    keys
}
