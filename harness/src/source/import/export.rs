//! The other way: tests of `test-backend-ops` that are like a case. Each is imported again, so what it means is never guessed.

use conform_ops::{Case, Op, Value};

use super::fields::Fields;

/// One of the peer's tests.
pub(crate) struct Test {
    /// The statement that adds it in `make_test_cases_eval`.
    pub line: String,
    /// What it is as one of ours.
    pub case: Case,
}

/// The unary ops that share one test.
const UNARY: &str = "abs sgn neg step tanh elu relu sigmoid gelu gelu_quick gelu_erf silu hardswish hardsigmoid exp expm1 \
                     softplus floor ceil round trunc";

/// The start of a test's constructor, and its fields in the order of the arguments. `|` parts a field's alternatives. A
/// field without a name is only an argument.
fn form(case: &Case) -> Option<(String, String)> {
    let text = |key: &str| case.get(key).map(Value::to_string).unwrap_or_default();
    let int = |key: &str| if let Some(Value::Int(value)) = case.get(key) { *value } else { 1 };
    let or = |key: &str, otherwise: i64| if int(key) == 0 { otherwise } else { int(key) };
    let is = |key: &str, value: &str| u8::from(text(key) == value);
    let number = |key: &str, otherwise: &str| if text(key) == "0" { otherwise.to_owned() } else { text(key) };
    let list =
        |keys: &str| format!("[{}]", keys.split(' ').map(|key| int(key).to_string()).collect::<Vec<_>>().join(","));
    let dtype = case.get("type").map_or("f32".to_owned(), Value::to_string);
    let (op, name, shape) = (case.op(), case.op().name(), list("d n batch outer"));
    let (d, n, heads, seqs, inplace) = (int("d"), int("n"), int("heads"), int("seqs"), is("inplace", "yes"));
    let (rows, tokens) = (list("d heads n seqs"), format!("n_seq_tokens={n} n_seqs={seqs}"));
    let halved = |keys: &str| {
        format!(
            "{}|[{}]",
            list(keys),
            keys.split(' ').map(|key| (2 * int(key)).to_string()).collect::<Vec<_>>().join(",")
        )
    };
    let test = |name: &str, fields: String| Some((format!("test_{name}("), fields));
    let of_shape = |more: String| test(name, format!("type={dtype} ne={shape} {more}"));
    match op {
        Op::MulMat => test(
            name,
            format!(
                "type_a={dtype} type_b={} m={} n={n} k={} bs={} nr={} per=[0,1,2,3]|[0,2,1,3]|[0,1,3,2]|[0,3,2,1] k_v=0|{}",
                text("type_x"),
                int("m"),
                int("k"),
                list("batch outer"),
                list("broadcast broadcast_outer"),
                2 * int("k"),
            ),
        ),
        Op::MulMatId => test(
            name,
            format!(
                "type_a={dtype} type_b=f32 n_mats={} n_used={} b={} m={} n={n} k={}",
                int("experts"),
                int("used"),
                is("x", "shared"),
                int("m"),
                int("k"),
            ),
        ),
        Op::FlashAttn => {
            let kv_heads = or("kv_heads", heads);
            let sizes = format!(
                "hsk={d} hsv={} nh={kv_heads} nr23=[{},{seqs}] kv={} nb={n}",
                or("d_v", d),
                heads / kv_heads,
                int("kv")
            );
            let logits = format!(
                "mask={} sinks={} max_bias={} logit_softcap={}",
                1 - is("mask", "none"),
                is("sinks", "yes"),
                int("alibi"),
                int("softcap")
            );
            let types = format!("prec={} type_K={} type_V={}", text("prec"), text("type_k"), text("type_v"));
            test(
                "flash_attn_ext",
                format!(
                    "{sizes} {logits} {types} permute=[0,1,2,3]|[0,2,1,3] kv_view=0|1 v_is_view_of_k={}",
                    is("v", "keys")
                ),
            )
        }
        Op::Gdn => {
            let kv_heads = or("kv_heads", heads);
            let options = format!("permuted=0|1 kda={} K={}", is("gate", "channel"), int("snapshots"));
            test(
                "gated_delta_net",
                format!(
                    "type=f32 head_count={kv_heads} head_size={d} {tokens} v_repeat={} {options}",
                    heads / kv_heads
                ),
            )
        }
        Op::SsmScan => {
            let sizes = format!(
                "d_state={d} head_dim={} n_head={heads} n_group={}",
                or("channels", if int("mamba") == 1 { 1 } else { 64 }),
                int("groups")
            );
            test(
                name,
                format!(
                    "type=f32 {sizes} {tokens} xbc_overlap=0 K={} weak_decay={}",
                    int("snapshots"),
                    is("decay", "slow")
                ),
            )
        }
        Op::SsmConv => {
            test(name, format!("type=f32 ne_a=[{},{d},{seqs},1] ne_b=[{},{d},1,1]", n + int("width") - 1, int("width")))
        }
        Op::RmsNorm => {
            test(name, format!("type=f32 ne={} v=0|1 eps={} inplace={inplace}", halved("d heads n seqs"), text("eps")))
        }
        Op::L2Norm => test(name, format!("type=f32 ne={} eps={} v=0|1", halved("d heads n seqs"), text("eps"))),
        Op::Norm => test(name, format!("type=f32 ne={} v=0|1 eps={}", halved("d n batch outer"), text("eps"))),
        Op::SoftMax => {
            let (has_mask, kv) = (1 - is("mask", "none"), int("kv"));
            let sizes = format!("ne=[{kv},{n},{heads},{seqs}]|[{kv},{n},1,{seqs}]|[{kv},{n},1,1]");
            let mask = format!(
                "mask={has_mask} sinks={} m_prec={} nr23=[1,1]|[{heads},1]|[{heads},{seqs}]",
                is("sinks", "yes"),
                text("type_mask")
            );
            let scale = number("scale", if has_mask == 1 { "0.3" } else { "1" });
            test(name, format!("type=f32 {sizes} {mask} scale={scale} max_bias={} inplace={inplace}", int("alibi")))
        }
        Op::Rope => {
            let modes = [("neox", 2), ("mrope", 8), ("imrope", 40), ("vision", 24)];
            let mode = modes.iter().find(|(name, _)| text("mode") == *name).map_or(0, |(_, number)| *number);
            let turned = format!(
                "n_dims={} mode={mode} n_ctx={}",
                or("dims", if mode == 24 { d / 2 } else { d }),
                int("pos") + n
            );
            let yarn =
                format!("fs={} ef={} af={}", number("freq_scale", "1"), text("ext_factor"), number("attn_factor", "1"));
            let options =
                format!("ff={} v=0|1|2 true inplace={inplace} n_offs={}", is("factors", "yes"), int("offset"));
            test(name, format!("type={dtype} ne_a={rows} {turned} {yarn} {options}"))
        }
        Op::Glu if text("kind") == "swiglu_oai" => test(
            "swiglu_oai",
            format!("type={dtype} ne_a={} v=0|1 alpha={} limit={}", list("d n seqs -"), text("alpha"), text("limit")),
        ),
        Op::Glu => {
            let kind = format!("GGML_GLU_OP_{}", text("kind").to_uppercase());
            match &text("split")[..] {
                "yes" => test("glu_split", format!("{kind} type={dtype} ne_a={} v=0|1", list("d n seqs -"))),
                _ => test(
                    name,
                    format!(
                        "{kind} type={dtype} ne_a=[{},{n},{seqs},1] v=0|1 swapped={}",
                        2 * d,
                        is("split", "swapped")
                    ),
                ),
            }
        }
        Op::GetRows => test(
            name,
            format!(
                "type={dtype} n={} m={} r={n}|{} be1={} be2=1 v=0|1 vs0=0|1",
                int("k"),
                int("m"),
                2 * n,
                int("batch")
            ),
        ),
        Op::SetRows => {
            let types = format!("type_src={} type_dst={dtype} type_idx={}", text("type_x"), text("ids"));
            test(
                name,
                format!(
                    "{types} ne={} nr23={} r={n}|{} v=0|1",
                    list("d kv seqs outer"),
                    list("broadcast broadcast_outer"),
                    2 * n
                ),
            )
        }
        Op::Add | Op::Sub | Op::Mul | Op::Div => {
            let sizes = ["d", "n", "batch", "outer"].map(|key| (int(key), or(&format!("{key}_y"), int(key))));
            let [own, repeats] = [sizes.map(|(_, own)| own), sizes.map(|(whole, own)| whole / own)]
                .map(|sizes| format!("{sizes:?}").replace(' ', ""));
            test("bin_bcast", format!("ggml_{name} type={dtype} ne={own} nr={repeats} nf=1 perm1=0|1"))
        }
        Op::AddId => test(
            name,
            format!(
                "type_a=f32 type_b=f32 n_embd={d} n_experts={} n_experts_used={} n_token={n}",
                int("experts"),
                int("used")
            ),
        ),
        Op::Sqr | Op::Sqrt | Op::Log | Op::Sin | Op::Cos | Op::Cumsum | Op::Sum | Op::Argmax => of_shape(String::new()),
        Op::SumRows | Op::Mean => of_shape(String::new()),
        Op::Scale => of_shape(format!("scale={} bias={} inplace={inplace}", text("scale"), text("bias"))),
        Op::Clamp => of_shape(format!("min={} max={}", text("min"), text("max"))),
        Op::LeakyRelu => of_shape(format!("negative_slope={}", text("slope"))),
        Op::GroupNorm => of_shape(format!("num_groups={} eps={}", int("groups"), text("eps"))),
        Op::Argsort => of_shape(format!("order={}", is("order", "descending"))),
        Op::TopK => of_shape(format!("k={} ties={}", int("k"), is("data", "edges"))),
        Op::DiagMaskInf => of_shape(format!("n_past={}", int("past"))),
        Op::Concat => {
            test(name, format!("type={dtype} ne_a={shape} ne_b_d={} dim={} v=0|1|2|3", int("len_y"), int("dim")))
        }
        Op::Cpy => test(name, format!("type_src={dtype} type_dst={} ne_src={shape}", text("type_to"))),
        Op::RwkvWkv6 | Op::RwkvWkv7 | Op::GatedLinearAttn => {
            let name = if op == Op::GatedLinearAttn { "gla" } else { name };
            test(name, format!("type=f32 head_count={heads} head_size={d} n_seq_tokens={} n_seqs={seqs}", n / seqs))
        }
        _ if UNARY.split(' ').any(|unary| unary == name) => {
            test("unary", format!("GGML_UNARY_OP_{} type={dtype} ne_a={shape} v=0|1", name.to_uppercase()))
        }
        _ => None,
    }
}

/// A field as the constructor takes it.
fn argument(field: &str) -> String {
    match field.split_once('=') {
        Some((name, dtype)) if name.starts_with("type") || name == "m_prec" => {
            format!("GGML_TYPE_{}", dtype.to_uppercase())
        }
        Some(("prec", precision)) => format!("GGML_PREC_{}", precision.to_uppercase()),
        Some(("order", "0")) => "GGML_SORT_ORDER_ASC".to_owned(),
        Some(("order", _)) => "GGML_SORT_ORDER_DESC".to_owned(),
        Some((_, value)) => value.replace('[', "{").replace(']', "}").replace(',', ", "),
        None => field.to_owned(),
    }
}

/// Each way to choose among the fields' alternatives.
fn choices(fields: &str) -> Vec<Vec<String>> {
    fields.split_whitespace().fold(vec![Vec::new()], |chosen, field| {
        let (name, values) = field.split_at(field.find('=').map_or(0, |at| at + 1));
        let with_each = |earlier: &Vec<String>| {
            values
                .split('|')
                .map(|value| [earlier.clone(), vec![format!("{name}{value}")]].concat())
                .collect::<Vec<_>>()
        };
        chosen.iter().flat_map(with_each).collect()
    })
}

/// The tests that have a case's op, types and sizes, in each layout that the peer has. It has none for most fused groups.
pub(crate) fn tests(case: &Case) -> Vec<Test> {
    let Some((constructor, fields)) = form(case) else { return Vec::new() };
    let name = match case.op() {
        Op::Glu => case.get("kind").map(Value::to_string).unwrap_or_default(),
        Op::FlashAttn => "flash_attn_ext".to_owned(),
        Op::Gdn => "gated_delta_net".to_owned(),
        op => op.name().to_owned(),
    };
    let test = |fields: Vec<String>| {
        let named: Vec<&str> = fields.iter().filter(|field| field.contains('=')).map(String::as_str).collect();
        let case = super::case(&name, &Fields::parse(&named.join(","))).ok()?;
        let arguments: Vec<String> = fields.iter().map(|field| argument(field)).collect();
        Some(Test { line: format!("test_cases.emplace_back(new {constructor}{}));", arguments.join(", ")), case })
    };
    choices(&fields).into_iter().filter_map(test).collect()
}
