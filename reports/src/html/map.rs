//! An error map as SVG.

use std::fmt::{self, Write};

use crate::{ErrorMap, text::escaped};

/// What is drawn of a map that some other program made larger than ours.
const MAX_CELLS: usize = 256;

pub(super) fn write(out: &mut String, map: &ErrorMap) -> fmt::Result {
    let lines = &map.lines[..map.lines.len().min(MAX_CELLS)];
    let width = lines.iter().map(String::len).max().unwrap_or(0).min(MAX_CELLS);
    writeln!(
        out,
        "<figure class=\"map\"><svg viewBox=\"0 0 {width} {}\" preserveAspectRatio=\"none\" role=\"img\" aria-label=\"Error map\">",
        lines.len()
    )?;
    for level in b"0123456789x" {
        let mut path = String::new();
        for (y, line) in lines.iter().enumerate() {
            let mut x = 0;
            for run in line.as_bytes().chunk_by(|a, b| a == b) {
                if run[0] == *level {
                    write!(path, "M{x} {y}h{0}v1h-{0}z", run.len())?;
                }
                x += run.len();
            }
        }
        if !path.is_empty() {
            writeln!(out, "<path class=\"e{}\" d=\"{path}\"/>", *level as char)?;
        }
    }
    let steps =
        [('0', "0"), ('3', "1e-5"), ('5', "1e-3"), ('6', "1%"), ('7', "10%"), ('8', "100%"), ('x', "not finite")];
    let legend = steps.map(|(level, text)| format!("<i class=\"e{level}\"></i>{text}")).join(" ");
    let [across, rest @ ..] = map.shape;
    let mut down: Vec<String> = rest.iter().filter(|&&size| size > 1).map(usize::to_string).collect();
    down.extend(down.is_empty().then(|| "1".to_owned()));
    writeln!(
        out,
        "</svg><figcaption>{legend}<br>Error over the RMS of <code>{}</code>: {across} values across, {} down, in <code>{}</code>\
         </figcaption></figure>",
        escaped(&map.tensor),
        down.join(" × "),
        escaped(&map.case)
    )
}
