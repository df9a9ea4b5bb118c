//! Error maps as SVG: of one output, and of a whole run.

use std::fmt::{self, Write};

use crate::{ErrorMap, Profile, text::escaped};

/// What is drawn of a map that some other program made larger than ours.
const MAX_CELLS: usize = 256;

const ERROR_STEPS: [(char, &str); 7] =
    [('0', "0"), ('3', "1e-5"), ('5', "1e-3"), ('6', "1%"), ('7', "10%"), ('8', "100%"), ('x', "not finite")];
const HEADROOM_STEPS: [(char, &str); 5] =
    [('1', "over 1000×"), ('3', "100×"), ('5', "10×"), ('6', "1×"), ('8', "past f16")];

/// Opens a figure with a cell for each character, and begins its caption with the legend.
fn cells(out: &mut String, lines: &[String], steps: &[(char, &str)]) -> fmt::Result {
    let lines = &lines[..lines.len().min(MAX_CELLS)];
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
    let legend: Vec<String> = steps.iter().map(|(level, text)| format!("<i class=\"e{level}\"></i>{text}")).collect();
    write!(out, "</svg><figcaption>{}<br>", legend.join(" "))
}

fn error_level(error: f32) -> char {
    if error == f32::MAX { 'x' } else { char::from(b'0' + (error.log10() + 8.0).clamp(0.0, 9.0) as u8) }
}

fn headroom_level(headroom: f32) -> char {
    HEADROOM_STEPS[[1000.0, 100.0, 10.0, 1.0].iter().filter(|step| headroom < **step).count()].0
}

/// Error and headroom by layer and token.
pub(super) fn profile(out: &mut String, profile: &Profile) -> fmt::Result {
    let levels = |values: &[Vec<Option<f32>>], level: fn(f32) -> char| -> Vec<String> {
        values.iter().map(|line| line.iter().map(|cell| cell.map_or(' ', level)).collect()).collect()
    };
    writeln!(out, "<section id=\"profile\"><h2>By layer and token</h2><div class=\"figures\">")?;
    for (lines, steps, what) in [
        (levels(&profile.error, error_level), &ERROR_STEPS[..], "The largest error of a node"),
        (levels(&profile.headroom, headroom_level), &HEADROOM_STEPS[..], "Headroom to 65504, the end of f16"),
    ] {
        let tokens = lines.first().map_or(0, String::len).saturating_mul(profile.tokens_per_column);
        cells(out, &lines, steps)?;
        writeln!(
            out,
            "{what}. Layers 0 to {} run down, and tokens 0 to {} across. Blank cells were not measured.</figcaption></figure>",
            lines.len().saturating_sub(1),
            tokens.saturating_sub(1)
        )?;
    }
    writeln!(out, "</div></section>")
}

pub(super) fn write(out: &mut String, map: &ErrorMap) -> fmt::Result {
    cells(out, &map.lines, &ERROR_STEPS)?;
    let [across, rest @ ..] = map.shape;
    let mut down: Vec<String> = rest.iter().filter(|&&size| size > 1).map(usize::to_string).collect();
    down.extend(down.is_empty().then(|| "1".to_owned()));
    writeln!(
        out,
        "Error over the RMS of <code>{}</code>: {across} values across, {} down, in <code>{}</code>\
         </figcaption></figure>",
        escaped(&map.tensor),
        down.join(" × "),
        escaped(&map.case)
    )
}
