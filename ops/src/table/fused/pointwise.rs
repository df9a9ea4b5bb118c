//! Chains of arithmetic and of functions.

use super::copied_out;
use crate::{
    DType, Key, Op,
    data::profile,
    graph::{Builder, Params},
    keys,
    operand::{
        F32, Freedom, ONE, Operand, Shape,
        Size::{self, From, Of, Or},
        TYPE, Typed,
    },
    table::{
        BATCH, D, Entry, FLOATS, N, OUTER, SIZES, Y_KEYS, Y_SIZES,
        arithmetic::{TYPE_X, TYPE_Y, check_types},
        mixing::DSV4_HC_POST,
        newer, repeated, x, x_f32,
    },
};

/// `x + y + z`.
pub(crate) const ADD_ADD: Entry = Entry {
    name: "add_add",
    keys: &[
        TYPE_X,
        TYPE_Y,
        D,
        N,
        BATCH,
        OUTER,
        repeated("n_z", "n"),
        repeated("batch_z", "batch"),
        repeated("outer_z", "outer"),
    ],
    operands: &[
        x(Freedom::Rows),
        Operand::new("y", Typed::Of("type_y"), SIZES, Freedom::Rows),
        Operand::new(
            "z",
            Typed::Of("type_y"),
            [Of("d"), Or("n_z", "n"), Or("batch_z", "batch"), Or("outer_z", "outer")],
            Freedom::Rows,
        ),
    ],
    group: Some(|builder| {
        let [x, y, z] = ["x", "y", "z"].map(|name| builder.activation(name));
        let first = builder.apply(Op::Add, &[x, y]);
        let second = builder.apply(Op::Add, &[first, z]);
        copied_out(builder, second)
    }),
    check: check_types,
    samples: || vec![keys![], keys![r#type = DType::F16, type_y = DType::F16]],
    ..Entry::BASE
};

/// Applies an op to `x` and each of the tensors that are stacked in `y`.
fn chain(builder: &mut Builder, op: Op) -> usize {
    let (shape, stack) = (Shape(F32, Y_SIZES).sizes(builder.case), builder.operand("y"));
    let bytes = 4 * shape.iter().product::<usize>();
    let mut operands = Vec::new();
    for index in 0..builder.case.size("count") {
        let part = builder.part(stack, shape, index * bytes);
        operands.push(builder.apply(Op::Cont, &[part]));
    }
    let x = builder.activation("x");
    let last = operands.into_iter().fold(x, |so_far, y| builder.apply(op, &[so_far, y]));
    copied_out(builder, last)
}

pub(crate) const ADD_CHAIN: Entry = Entry {
    name: "add_chain",
    keys: &[
        Key::int("count", 3, 2, 16, "nodes in a row").printed(),
        D,
        N,
        BATCH,
        OUTER,
        Y_KEYS[0],
        Y_KEYS[1],
        Y_KEYS[2],
        Y_KEYS[3],
    ],
    operands: &[
        x_f32(Freedom::Rows),
        Operand::new(
            "y",
            F32,
            [
                Y_SIZES[0],
                Y_SIZES[1],
                Y_SIZES[2],
                From(|case| case.size_or("outer_y", case.size("outer")) * case.size("count")),
            ],
            Freedom::Contiguous,
        )
        .scaled_within(-4, 4),
    ],
    result: Shape(F32, SIZES),
    group: Some(|builder| chain(builder, Op::Add)),
    // Backends have a kernel for each count up to 8 or 9, and then start again.
    samples: || (2..=10).chain([16]).map(|count| keys![count]).collect(),
    ..Entry::BASE
};

pub(crate) const MUL_CHAIN: Entry =
    Entry { name: "mul_chain", group: Some(|builder| chain(builder, Op::Mul)), ..ADD_CHAIN };

/// `cap * tanh(x / cap)`.
pub(crate) const SOFTCAP: Entry = Entry {
    name: "softcap",
    keys: &[D, N, BATCH, OUTER, Key::int("cap", 30, 1, 1000, "the largest result")],
    operands: &[x_f32(Freedom::Contiguous)],
    result: Shape(F32, SIZES),
    group: Some(|builder| {
        let (x, cap) = (builder.activation("x"), builder.case.int("cap") as f32);
        let divided = builder.scale(x, 1.0 / cap);
        let bent = builder.apply(Op::Tanh, &[divided]);
        let capped = builder.scale(bent, cap);
        copied_out(builder, capped)
    }),
    samples: || vec![keys![], keys![cap = 2]],
    ..Entry::BASE
};

pub(crate) const RELU_SQR: Entry = Entry {
    name: "relu_sqr",
    keys: &[FLOATS, D, N, BATCH, OUTER],
    operands: &[x(Freedom::Rows)],
    group: Some(|builder| {
        let x = builder.activation("x");
        let positive = builder.apply(Op::Relu, &[x]);
        let squared = builder.apply(Op::Sqr, &[positive]);
        copied_out(builder, squared)
    }),
    ..Entry::BASE
};

fn unary_mul(builder: &mut Builder) -> usize {
    let case = builder.case;
    let function = Op::of_ggml(case.choice("function")).expect("each is in the table");
    let [x, y] = ["x", "y"].map(|name| builder.activation(name));
    // A gate is the operand that is repeated.
    let (argument, other) = if case.choice("of") == "x" { (x, y) } else { (y, x) };
    let activated = builder.apply(function, &[argument]);
    let product = builder.apply(Op::Mul, &if argument == x { [activated, other] } else { [other, activated] });
    let last = match case.choice("then") {
        "none" => product,
        "add_function" => builder.apply(Op::Add, &[product, activated]),
        _ => builder.apply(Op::Add, &[product, other]),
    };
    copied_out(builder, last)
}

/// `x * y`, with a function on one of them.
pub(crate) const UNARY_MUL: Entry = Entry {
    name: "unary_mul",
    keys: &[
        TYPE_X,
        Key::choice("function", &["silu", "sigmoid", "softplus", "gelu", "relu"], "the function").printed(),
        Key::choice("of", &["x", "y"], "its argument"),
        Key::choice(
            "then",
            &["none", "add_function", "add_other"],
            "a later use of a factor, which must still be there",
        ),
        D,
        N,
        BATCH,
        OUTER,
        Y_KEYS[0],
        Y_KEYS[1],
        Y_KEYS[2],
        Y_KEYS[3],
    ],
    operands: &[x(Freedom::Rows), Operand::new("y", TYPE, Y_SIZES, Freedom::Rows)],
    group: Some(unary_mul),
    samples: || vec![keys![], keys![function = "sigmoid", of = "y", d_y = 1]],
    since: |case| newer(case.dtype("type") == DType::BF16, [0, 25, 0]),
    ..Entry::BASE
};

const PER_CHANNEL: [Size; 4] = [ONE, Of("n"), ONE, ONE];

/// `x + b sin²(a x)`, with an `a` and a `b` for each row.
pub(crate) const SNAKE: Entry = Entry {
    name: "snake",
    keys: &[TYPE_X, D, N, BATCH, OUTER],
    operands: &[
        x(Freedom::Contiguous).scaled_within(-24, 4),
        Operand::new("a", F32, PER_CHANNEL, Freedom::Contiguous).filled_by(profile::small).scaled_within(-24, 4),
        Operand::new("b", F32, PER_CHANNEL, Freedom::Contiguous),
    ],
    group: Some(|builder| {
        let (x, a, b) = (builder.activation("x"), builder.operand("a"), builder.operand("b"));
        let angle = builder.apply(Op::Mul, &[x, a]);
        let sine = builder.apply(Op::Sin, &[angle]);
        let square = builder.apply(Op::Sqr, &[sine]);
        let wave = builder.apply(Op::Mul, &[square, b]);
        let sum = builder.apply(Op::Add, &[x, wave]);
        copied_out(builder, sum)
    }),
    ..Entry::BASE
};

fn moe_reduce(builder: &mut Builder) -> usize {
    let [d, used, n] = builder.case.sizes(["d", "used", "n"]);
    let [x, weights] = ["x", "weights"].map(|name| builder.activation(name));
    let scale = builder.has("scale").then(|| builder.activation("scale"));
    let weighted =
        scale.into_iter().chain([weights]).fold(x, |so_far, factor| builder.apply(Op::Mul, &[so_far, factor]));
    let expert = |builder: &mut Builder, index: usize| {
        builder.view(weighted, [d, n, 1, 1], [4 * d * used, 4 * d * used * n, 4 * d * used * n], 4 * d * index)
    };
    let first_views = if builder.case.choice("views") == "first" { used } else { 1 };
    let views: Vec<usize> = (0..first_views).map(|index| expert(builder, index)).collect();
    let mut sum = views[0];
    for index in 1..used {
        let view = views.get(index).copied().unwrap_or_else(|| expert(builder, index));
        sum = builder.apply(Op::Add, &[sum, view]);
    }
    copied_out(builder, sum)
}

const PER_EXPERT: [Size; 4] = [ONE, Of("used"), Of("n"), ONE];

/// The weighted sum of each token's experts.
pub(crate) const MOE_REDUCE: Entry = Entry {
    name: "moe_reduce",
    keys: &[
        D,
        Key::int("used", 2, 1, 64, "experts that each token goes to").printed(),
        N,
        Key::choice("scale", &["no", "yes"], "a second factor for each expert"),
        Key::choice("views", &["first", "between"], "where the views of the experts come among the additions"),
    ],
    operands: &[
        Operand::new("x", F32, [Of("d"), Of("used"), Of("n"), ONE], Freedom::Contiguous),
        Operand::new("weights", F32, PER_EXPERT, Freedom::Contiguous),
        Operand::new("scale", F32, PER_EXPERT, Freedom::Contiguous).only_if(|case| case.is_on("scale")),
    ],
    result: Shape(F32, [Of("d"), Of("n"), ONE, ONE]),
    group: Some(moe_reduce),
    samples: || (2..=10).chain([16]).map(|used| keys![used]).collect(),
    ..Entry::BASE
};

/// `dsv4_hc_post` with the sigmoid that makes its `post`.
pub(crate) const DSV4_HC_POST_GATED: Entry = Entry {
    name: "dsv4_hc_post_gated",
    group: Some(|builder| {
        let [x, residual, logits] = ["x", "residual", "post"].map(|name| builder.activation(name));
        let comb = builder.has("comb").then(|| builder.activation("comb"));
        let mean = builder.scale(logits, 1.0 / builder.case.size("streams") as f32);
        let gate = builder.apply(Op::Sigmoid, &[mean]);
        let post = builder.scale(gate, 2.0);
        let sources: Vec<usize> = [x, residual, post].into_iter().chain(comb).collect();
        let shape = builder.layout(residual).shape;
        let mixed = builder.node_as(Op::Dsv4HcPost, &sources, Params::NONE, DType::F32, shape);
        copied_out(builder, mixed)
    }),
    operands: &[
        DSV4_HC_POST.operands[0],
        DSV4_HC_POST.operands[1],
        Operand { freedom: Freedom::Contiguous, ..DSV4_HC_POST.operands[2] },
        DSV4_HC_POST.operands[3],
    ],
    ..DSV4_HC_POST
};
