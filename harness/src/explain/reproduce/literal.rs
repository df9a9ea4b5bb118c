//! Values and text as C has them.

/// The shortest that reads back the same. It has a point or an exponent.
pub(super) fn double(value: f64) -> String {
    match value {
        f64::INFINITY => "INFINITY".to_owned(),
        f64::NEG_INFINITY => "-INFINITY".to_owned(),
        _ if value.is_nan() => "NAN".to_owned(),
        _ => format!("{value:?}"),
    }
}

pub(super) fn float(value: f32) -> String {
    if value.is_finite() { format!("{value:?}f") } else { double(value.into()) }
}

/// A question mark could start a trigraph.
pub(super) fn string(text: &str) -> String {
    let escaped = |byte: u8| match byte {
        b' '..=b'~' if !br#""\?"#.contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", text.bytes().map(escaped).collect::<String>())
}

/// One line of a comment, which nothing in the text can end or continue.
pub(super) fn comment(text: &str) -> String {
    let plain: String =
        text.chars().map(|c| if matches!(c, ' '..='~') && !"\\?".contains(c) { c } else { '_' }).collect();
    format!("// {plain}").trim_end().to_owned() + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        assert_eq!(string("a\"\\\n??/1"), r#""a\042\134\012\077\077/1""#);
        assert_eq!(comment("a\nint x; ??/ \\"), "// a_int x; __/ _\n");
    }
}
