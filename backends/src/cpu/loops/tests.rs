//! The ends of the loops' ranges, which generated data does not reach, on every level that this processor has.

use conform_ops::DType;
use half::f16;

use super::*;
use crate::cpu::{Level, format::RUN};

fn levels() -> impl Iterator<Item = (Level, Box<dyn Kernels>)> {
    Level::ALL.into_iter().filter_map(|level| Some((level, level.kernels()?)))
}

#[test]
fn the_largest_codes_do_not_saturate() {
    const BLOCKS: usize = 3;
    const LEN: usize = BLOCKS * q8::BLOCK;
    for (level, kernels) in levels() {
        for (w, x) in [(i8::MIN, -127.0), (i8::MIN, 127.0), (i8::MAX, -127.0), (i8::MAX, 127.0)] {
            let row = [&f16::ONE.to_le_bytes()[..], &[w as u8; 32]].concat().repeat(BLOCKS);
            let (mut codes, mut token) = (Codes::default(), [q8::Block::default(); BLOCKS]);
            codes.unpack(DType::Q8_0, &row);
            kernels.quantize(&[x; LEN], &mut token);
            let (spans, mut panel, mut tile) = (q8::spans(&token), [q8::Run::ZERO; LEN / RUN], [[0.0; LANES]]);
            q8::interleave(&token, 5, &mut panel);
            kernels.tiles(std::slice::from_ref(&codes), &panel, &mut tile, 1);
            let got = [kernels.dot_q8_0(&row, &spans), kernels.dot_codes(&codes, &spans), tile[0][5]];
            assert_eq!(got, [f32::from(w) * x * LEN as f32; 3], "{level:?}");
        }
    }
}

#[test]
fn subnormal_activations_keep_their_codes_in_range() {
    for (level, kernels) in levels() {
        let mut token = [q8::Block::default()];
        kernels.quantize(&[f32::from_bits(190); q8::BLOCK], &mut token);
        assert_eq!(token[0].codes, [0; q8::BLOCK], "{level:?}");
    }
}

#[test]
fn exp_is_within_two_ulps_and_keeps_its_limits() {
    let arguments: Vec<f32> = (-87_000..88_000).step_by(7).map(|x| x as f32 / 1000.0).collect();
    for (level, kernels) in levels() {
        let mut powers = arguments.clone();
        kernels.exp(&mut powers, 0.0);
        for (&x, &power) in arguments.iter().zip(&powers) {
            let error = (f64::from(power) / f64::from(x).exp() - 1.0).abs();
            assert!(error < 2.0 * f64::from(f32::EPSILON), "{level:?}: exp({x}) is off by {error}");
        }
        let mut ends = [f32::NEG_INFINITY, 0.0, 1e30, f32::NAN];
        kernels.exp(&mut ends, 0.0);
        assert!(ends[..3] == [0.0, 1.0, f32::INFINITY] && ends[3].is_nan(), "{level:?}: {ends:?}");
    }
}
