//! Products and scans with what follows them.

use super::copied_out;
use crate::{
    Case, DType, Key, Keys, Op, Role,
    data::profile,
    error::require,
    glu::{ALPHA, LIMIT},
    graph::{Builder, Params},
    keys,
    keys::cycle,
    operand::{
        F32, Freedom, I32, ONE, Operand, Shape,
        Size::{self, From, Of},
        TYPE,
    },
    problem::volume,
    table::{BATCH, Entry, GLUS, N, OUTER},
};

fn is_routed(case: &Case) -> bool {
    case.size("experts") > 0
}

/// A size that depends on whether the product has experts.
fn either(case: &Case, routed: &str, dense: &str) -> usize {
    case.size(if is_routed(case) { routed } else { dense })
}

fn has_gate(case: &Case) -> bool {
    case.choice("join") != "none"
}

const WEIGHTS: [Size; 4] = [Of("k"), Of("m"), From(|case| either(case, "experts", "batch")), Of("outer")];
const RESULT: [Size; 4] =
    [Of("m"), From(|case| either(case, "used", "n")), From(|case| either(case, "n", "batch")), Of("outer")];
const BIAS: [Size; 4] = [Of("m"), From(|case| case.size("experts").max(1)), Of("batch"), Of("outer")];
const SCALES: [Size; 4] = [ONE, From(|case| case.size("experts").max(1)), ONE, ONE];

/// The range of f16 is judged in `mul_mat`, where a hazard can be named.
const fn in_range(name: &'static str, sizes: [Size; 4]) -> Operand {
    Operand::new(name, F32, sizes, Freedom::Contiguous).scaled_within(-2, 2)
}

const fn weights(name: &'static str) -> Operand {
    Operand::new(name, TYPE, WEIGHTS, Freedom::Contiguous).filled_by(profile::small).scaled_within(-2, 2).weight()
}

/// One product with its scale and its bias. The names are those of its three operands.
fn lane(builder: &mut Builder, x: usize, ids: Option<usize>, [weights, scale, bias]: [&str; 3]) -> usize {
    let (case, weights) = (builder.case, builder.operand(weights));
    let (shape, op) = (Shape(F32, RESULT).sizes(case), if ids.is_some() { Op::MulMatId } else { Op::MulMat });
    let sources: Vec<usize> = [weights, x].into_iter().chain(ids).collect();
    let mut last = builder.node_as(op, &sources, Params::NONE, DType::F32, shape);
    if builder.has(scale) {
        let mut factor = builder.operand(scale);
        if let Some(ids) = ids {
            let [experts, used, n] = case.sizes(["experts", "used", "n"]);
            let table = builder.node_as(Op::Repeat, &[factor], Params::NONE, DType::F32, [1, experts, n, 1]);
            factor = builder.node_as(Op::GetRows, &[table, ids], Params::NONE, DType::F32, [1, used, n, 1]);
        }
        last = builder.apply(Op::Mul, &[last, factor]);
    }
    if builder.has(bias) {
        let sources: Vec<usize> = [last, builder.operand(bias)].into_iter().chain(ids).collect();
        last = builder.apply(if ids.is_some() { Op::AddId } else { Op::Add }, &sources);
    }
    last
}

fn mul_mat_fused(builder: &mut Builder) -> usize {
    let x = builder.activation("x");
    let ids = builder.has("ids").then(|| builder.operand("ids"));
    let factor = builder.has("last").then(|| builder.activation("last"));
    let gate = builder.has("gate").then(|| lane(builder, x, ids, ["gate", "gate_scale", "gate_bias"]));
    let mut last = lane(builder, x, ids, ["up", "up_scale", "up_bias"]);
    if let Some(gate) = gate {
        let join = builder.case.choice("join");
        let glu = Params::NONE.with_int(0, GLUS.iter().position(|kind| *kind == join).unwrap_or(0) as i32);
        let (op, params) = match join {
            "add" => (Op::Add, Params::NONE),
            "swiglu_clamp" => (Op::SwigluClamp, Params::NONE.with_real(3, LIMIT)),
            "swiglu_oai" => (Op::Glu, glu.with_real(2, ALPHA).with_real(3, LIMIT)),
            _ => (Op::Glu, glu),
        };
        last = builder.node(op, &[gate, last], params);
    }
    if let Some(factor) = factor {
        last = builder.apply(if ids.is_some() { Op::Mul } else { Op::Add }, &[last, factor]);
    }
    copied_out(builder, last)
}

/// Backends fuse for one token, in the kernel of each type.
fn product_samples() -> Vec<Keys> {
    let forms = [
        keys![join = "swiglu"],
        keys![join = "swiglu_oai", bias = true, experts = 8],
        keys![join = "geglu", bias = true, last = true],
        keys![join = "none", bias = true, last = true, experts = 4, x = "each"],
        keys![join = "swiglu", experts = 16, used = 4, last = true],
    ];
    let mut samples = vec![
        keys![],
        keys![join = "swiglu", scale = true, bias = true],
        keys![join = "swiglu", scale = true, experts = 4],
    ];
    for (turn, dtype) in DType::WEIGHTS.into_iter().enumerate() {
        samples.extend([turn, turn + 1].map(|turn| keys![r#type = dtype, ..cycle(&forms, turn)]));
    }
    samples.into_iter().map(|keys| keys![..keys, n = 1]).collect()
}

/// A feed-forward layer's products `gate` and `up`, each with its scale and bias, and what joins them.
pub(crate) const MUL_MAT_FUSED: Entry = Entry {
    name: "mul_mat_fused",
    keys: &[
        Key::dtype("type", DType::Q8_0, &DType::WEIGHTS, "type of the weights").printed(),
        Key::choice(
            "join",
            &["swiglu", "geglu", "reglu", "swiglu_oai", "swiglu_clamp", "add", "none"],
            "what joins gate and up; none has no gate",
        )
        .printed(),
        Key::size("m", 32, "rows of weights").with_role(Role::Rows).printed(),
        N,
        Key::size("k", 256, "length of a row").with_role(Role::Depth).printed(),
        BATCH,
        OUTER,
        Key::int("experts", 0, 0, 4096, "experts; 0 is a dense layer"),
        Key::int("used", 2, 1, 256, "experts that each token goes to"),
        Key::choice("x", &["shared", "each"], "a token's experts share its activations, or each has its own"),
        Key::choice("scale", &["no", "yes"], "each product is multiplied by a scale of its weights"),
        Key::choice("bias", &["no", "yes"], "each product has a bias"),
        Key::choice("last", &["no", "yes"], "the result gets one more bias, or with experts their weights"),
    ],
    operands: &[
        weights("up"),
        weights("gate").only_if(has_gate),
        in_range(
            "x",
            [
                Of("k"),
                From(
                    |case| if is_routed(case) && case.choice("x") == "shared" { 1 } else { either(case, "used", "n") },
                ),
                RESULT[2],
                Of("outer"),
            ],
        )
        .filled_by(profile::small),
        Operand::new("ids", I32, [Of("used"), Of("n"), ONE, ONE], Freedom::EvenRows)
            .unscaled()
            .filled_by(profile::experts)
            .only_if(is_routed),
        in_range("up_scale", SCALES).filled_by(profile::decays).only_if(|case| case.is_on("scale")),
        in_range("gate_scale", SCALES).filled_by(profile::decays).only_if(|case| case.is_on("scale") && has_gate(case)),
        in_range("up_bias", BIAS).only_if(|case| case.is_on("bias")),
        in_range("gate_bias", BIAS).only_if(|case| case.is_on("bias") && has_gate(case)),
        in_range(
            "last",
            [
                From(|case| if is_routed(case) { 1 } else { case.size("m") }),
                From(|case| if is_routed(case) { case.size("used") } else { 1 }),
                RESULT[2],
                Of("outer"),
            ],
        )
        .only_if(|case| case.is_on("last")),
    ],
    result: Shape(F32, RESULT),
    group: Some(mul_mat_fused),
    check: |case| {
        let is_flat = case.size("batch") == 1 && case.size("outer") == 1;
        require(
            !is_routed(case) || (is_flat && case.size("used") <= case.size("experts")),
            || "with experts, batch and outer must be 1 and used at most experts",
        )
    },
    work: |case| 2.0 * volume(&Shape(F32, RESULT).sizes(case)) * case.size("k") as f64,
    samples: product_samples,
    ..Entry::BASE
};

const fn per_token(name: &'static str, len: Size) -> Operand {
    Operand::new(name, F32, [len, Of("heads"), Of("n"), Of("seqs")], Freedom::Contiguous)
}

fn written(case: &Case) -> usize {
    case.size("snapshots").min(case.size("n"))
}

const STATES: [Size; 4] = [From(|case| case.size("d").pow(2) * case.size("heads")), Of("seqs"), From(written), ONE];

/// DeltaNet, and the copy of its snapshots into the cache of states.
pub(crate) const GDN_CPY: Entry = Entry {
    name: "gdn_cpy",
    keys: &[
        Key::int("d", 32, 1, 1024, "head size").printed(),
        Key::size("heads", 1, "heads").with_role(Role::Batch),
        N,
        Key::SEQS,
        Key::int("snapshots", 1, 1, 64, "states to return"),
    ],
    operands: &[
        per_token("q", Of("d")).filled_by(profile::unit_vector),
        per_token("k", Of("d")).filled_by(profile::unit_vector).scaled_within(-24, 0),
        per_token("v", Of("d")),
        per_token("g", ONE).filled_by(|_, _, rng, row| row[0] = -rng.uniform() / 4.0),
        per_token("beta", ONE).filled_by(|_, _, rng, row| row[0] = rng.uniform()).scaled_within(-24, 0),
        Operand::new("state", F32, [Of("d"), Of("d"), Of("heads"), Of("seqs")], Freedom::Contiguous),
        Operand::new("cache", F32, STATES, Freedom::Matrices).unread(),
    ],
    result: Shape(F32, STATES),
    group: Some(|builder| {
        let [d, heads, n, seqs, snapshots] = builder.case.sizes(["d", "heads", "n", "seqs", "snapshots"]);
        let sources = ["q", "k", "v", "g", "beta", "state"].map(|name| builder.operand(name));
        let (params, shape) =
            (Params::NONE.with_int(0, snapshots as i32), [d * heads, (n + d * snapshots) * seqs, 1, 1]);
        let scan = builder.node_as(Op::Gdn, &sources, params, DType::F32, shape);
        let states = builder.part(scan, Shape(F32, STATES).sizes(builder.case), 4 * d * heads * n * seqs);
        let cache = builder.destination("cache");
        builder.node_in(cache, Op::Cpy, &[states, cache], Params::NONE)
    }),
    // ggml 1.0 promises no older snapshots beyond that.
    check: |case| {
        require(
            case.size("snapshots") == 1 || case.size("n") <= case.size("snapshots"),
            || "n must be at most snapshots, unless that is 1",
        )
    },
    since: |_| [0, 20, 0],
    work: |case| 4.0 * volume(&case.sizes(["d", "d", "heads", "n", "seqs"])),
    samples: || vec![keys![], keys![d = 64, n = 3, snapshots = 4], keys![d = 128, n = 2, snapshots = 2]],
    ..Entry::BASE
};
