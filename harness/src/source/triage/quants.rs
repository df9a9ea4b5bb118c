//! The tensor types behind the name of a quantization, such as `UD-Q5_K_XL`.

use conform_ops::DType;

use super::{note, pattern};

/// The names that are no type, or whose files are mostly of another, with their types, the commonest first.
const MIXES: [(&str, &str); 19] = [
    ("q2_k", "q2_K q3_K q4_K"),
    ("q3_k_s", "q3_K"),
    ("q3_k", "q3_K q4_K q5_K"),
    ("q4_k_s", "q4_K q5_K"),
    ("q4_k", "q4_K"),
    ("q5_k", "q5_K"),
    ("q6_k", "q6_K"),
    ("q8_k", "q8_0 bf16"),
    ("iq1_s", "iq1_s iq2_xxs q2_K"),
    ("iq1_m", "iq1_m iq2_xxs q2_K"),
    ("iq2_xxs", "iq2_xxs q2_K"),
    ("iq2_s", "iq2_xs iq2_s iq3_s"),
    ("iq2_m", "iq2_s iq3_s q4_K"),
    ("iq3_xxs", "iq3_xxs iq3_s iq2_s q4_K"),
    ("iq3_xs", "iq3_s iq3_xxs q4_K"),
    ("iq3_s", "iq3_s q4_K"),
    ("iq3_m", "iq3_s q4_K"),
    ("iq4_xs", "iq4_xs q5_K"),
    ("mxfp4", "mxfp4 q8_0"),
];

/// A type's name as ids spell it, or as it is if it could be a fork's.
pub(super) fn type_name(word: &str) -> Option<String> {
    let word = word.to_lowercase().replace("fp16", "f16").replace("fp32", "f32");
    let word = if ["q4", "q5", "q8"].contains(&&word[..]) { word + "_0" } else { word };
    match word.parse::<DType>() {
        Ok(dtype) => DType::WEIGHTS.contains(&dtype).then(|| dtype.to_string()),
        Err(_) => pattern!(r"^[a-z][a-z0-9_]{1,24}$").is_match(&word).then_some(word),
    }
}

fn types(word: &str, is_file: bool) -> Vec<String> {
    let name = word.to_lowercase();
    let name = name.trim_end_matches("_moe");
    let (stem, size) = name
        .rsplit_once('_')
        .filter(|(stem, size)| stem.ends_with("_k") && ["s", "m", "l", "xl"].contains(size))
        .unwrap_or((name, ""));
    let mix = [name, stem].iter().find_map(|name| MIXES.iter().find(|(known, _)| known == name));
    // In prose, a type's own name may mean that type alone.
    let mix = mix.filter(|_| is_file || name.parse::<DType>().is_err());
    let mut types: Vec<String> = mix.map_or_else(
        || type_name(name).into_iter().collect(),
        |(_, types)| types.split(' ').map(str::to_owned).collect(),
    );
    let is_coarse = types
        .first()
        .and_then(|name| name.parse().ok())
        .is_some_and(|dtype: DType| dtype.is_quantized() && dtype != DType::Q8_0);
    // The output is kept finer than the rest, and large mixes keep more.
    let finer: &[&str] = match size {
        _ if !is_coarse || (mix.is_none() && !is_file) => &[],
        "xl" => &["q4_K", "q5_K", "q6_K", "q8_0"],
        "l" => &["q6_K", "q8_0"],
        _ => &["q6_K"],
    };
    let bits = |name: &str| name.parse().map_or(0, |dtype: DType| 64 * dtype.block_bytes() / dtype.block_len());
    let least = types.first().map_or(0, |name| bits(name));
    finer.iter().filter(|name| bits(name) > least).for_each(|name| note(&mut types, (*name).to_owned()));
    types
}

/// Each quantization that a text names, with its place. Outside the name of a file, f16 and its like mean arithmetic.
pub(super) fn in_text(text: &str, is_file: bool) -> Vec<(usize, Vec<String>)> {
    let names = pattern!(
        r"(?i)(?:^|[^a-z0-9])((?:[it]?q[1-8](?:_[a-z0-9]{1,3}){1,3}|(?:mx|nv)fp4(?:_moe)?)|(b?fp?16|fp?32))\b"
    );
    let is_type =
        |found: &regex::Captures| (is_file || found.get(2).is_none()) && !found[1].eq_ignore_ascii_case("q8_1");
    let found = names.captures_iter(text).filter(is_type).filter_map(|found| found.get(1));
    found.take(32).map(|word| (word.start(), types(word.as_str(), is_file))).collect()
}
