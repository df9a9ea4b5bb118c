//! Draws where the errors lie in one of a finding's cases.

use conform_backends::Target;
use conform_reference::decode;
use conform_reports::ErrorMap;

use super::group::{Member, usual_pattern};
use crate::{
    exec::run::{Preparer, Runner, Settings},
    system,
};

/// The most cells across and down.
const SIZE: [usize; 2] = [64, 32];
/// An output needs about this many values to show a pattern, and a map is not worth more work than this.
const TELLING_VALUES: f64 = 512.0;
const MAX_WORK: f64 = 1e9;

fn lines(width: usize, got: &[f64], want: &[f64]) -> Vec<String> {
    let known = || want.iter().filter(|value| value.is_finite());
    let rms = (known().map(|value| value * value).sum::<f64>() / known().count() as f64).sqrt();
    let (rms, height) = (if rms > 0.0 { rms } else { 1.0 }, want.len() / width);
    let (across, down) = (width.min(SIZE[0]), height.min(SIZE[1]));
    let mut cells = vec![0.0f64; across * down];
    for (index, (got, want)) in
        got.iter().zip(want).enumerate().filter(|(_, (got, want))| !want.is_nan() && got != want)
    {
        let cell = &mut cells[index / width * down / height * across + index % width * across / width];
        *cell = cell.max(if got.is_finite() { (got - want).abs() / rms } else { f64::INFINITY });
    }
    let level = |error: &f64| match error.is_finite() {
        true => char::from(b'0' + (error.log10().floor() + 8.0).clamp(0.0, 9.0) as u8),
        false => 'x',
    };
    cells.chunks(across).map(|line| line.iter().map(level).collect()).collect()
}

/// Runs a member again. `None` if none has wrong numbers, or if it is right this time.
pub(super) fn draw(target: &Target, settings: &Settings, members: &[Member]) -> Option<ErrorMap> {
    let usual = usual_pattern(members).map(|pattern| pattern.kind);
    let unfitness = |member: &&Member| {
        let (cost, kind) = (member.case().cost(), member.result.pattern.as_ref().map(|pattern| &pattern.kind));
        (cost.work > MAX_WORK, (TELLING_VALUES - cost.values).max(0.0) as u64, kind != usual.as_ref())
    };
    let member = members
        .iter()
        .filter(|member| member.result.worst.is_some() && !system::interrupted())
        .filter(|member| !member.case().is_recorded() || settings.bundle(member.case()).is_some())
        .min_by_key(unfitness)?;
    let (mut preparer, mut runner) = (Preparer::new(settings), Runner::new(target, settings));
    for case in &member.sequence[..member.sequence.len() - 1] {
        _ = runner.ask(case, &preparer.frame(case).ok()?);
    }
    let problem = preparer.problem(member.case()).ok()?;
    let prepared = preparer.with_reference(&problem).ok()?;
    let answer = runner.ask(member.case(), &prepared.problem).ok()?;
    let worst = runner.judge(&prepared, &answer).worst?;

    let index = problem.outputs.iter().position(|output| output.name == worst.tensor).unwrap_or(0);
    let (output, want) = (&problem.outputs[index], &prepared.reference.values()[index]);
    let got = decode(output.layout.dtype, &answer.outputs[index]);
    let round = worst.round * output.layout.elements()..(worst.round + 1) * output.layout.elements();
    let lines = lines(output.layout.shape[0], got.get(round.clone())?, want.get(round)?);
    Some(ErrorMap { case: member.result.case.clone(), tensor: output.name.clone(), shape: output.layout.shape, lines })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cell_shows_its_worst_value() {
        let mut got = [1.0; 256];
        (got[1], got[130], got[255]) = (1.02, f64::NAN, -20.0);
        let lines = super::lines(128, &got, &[1.0; 256]);
        assert_eq!(lines, [format!("6{}", "0".repeat(63)), format!("0x{}9", "0".repeat(61))]);
    }
}
