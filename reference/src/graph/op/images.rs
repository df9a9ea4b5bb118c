//! Convolutions, pooling and resizing.

use conform_ops::Op;

use super::{
    Call, Values,
    dots::{Rows, Strip},
};
use crate::{
    dense::{LANES, Lanes, lanes},
    precision::{Bounded, dot::dot, exact, resample},
};

/// How a window moves along one dimension.
#[derive(Clone, Copy)]
struct Window {
    taps: usize,
    stride: usize,
    pad: usize,
    dilation: usize,
    /// The size of the source.
    len: usize,
}

impl Window {
    /// Across and down, for an op whose parameters are the strides, the pads and the dilations.
    fn both(call: &Call, kernel: &Values, x: &Values) -> [Window; 2] {
        [0, 1].map(|axis| {
            let [stride, pad, dilation] = [0, 2, 4].map(|first| call.params.size(first + axis));
            Window { taps: kernel.shape[axis], stride, pad, dilation, len: x.shape[axis] }
        })
    }

    /// The index that a tap reads at a place of the window, unless that is in the padding.
    fn source(self, place: usize, tap: usize) -> Option<usize> {
        (place * self.stride + tap * self.dilation).checked_sub(self.pad).filter(|index| *index < self.len)
    }

    /// The taps that are not in the padding, each with its index.
    fn taps(self, place: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
        (0..self.taps).filter_map(move |tap| Some((tap, self.source(place, tap)?)))
    }
}

pub(super) fn im2col(call: &Call) -> Vec<Bounded> {
    let [kernel, x] = call.first();
    let [across, down] = Window::both(call, kernel, x);
    call.each(|[tap, column, row, image]| {
        let (tap_across, rest) = (tap % across.taps, tap / across.taps);
        let read = || match call.params.int(6) {
            0 => Some([across.source(column, tap_across)?, rest, row, 0]),
            _ => {
                Some([across.source(column, tap_across)?, down.source(row, rest % down.taps)?, rest / down.taps, image])
            }
        };
        read().map_or(exact(0.0), |place| x.at(place))
    })
}

/// For each tap of a channel, where it reads at some places of the window, which are counted row after row.
fn reads([across, down]: [Window; 2], columns: usize, first_place: usize) -> Vec<Lanes<Option<usize>>> {
    let places = lanes(|lane| ((first_place + lane) % columns, (first_place + lane) / columns));
    let read = |(column, row): (usize, usize), [tap_across, tap_down, ..]: [usize; 4]| {
        Some(down.source(row, tap_down)? * across.len + across.source(column, tap_across)?)
    };
    super::places([across.taps, down.taps, 1, 1]).map(|tap| places.map(|place| read(place, tap))).collect()
}

pub(super) fn conv_2d(call: &Call) -> Vec<Bounded> {
    let ([kernel, x], [columns, rows, filters, _]) = (call.first(), call.shape);
    let ([width, height, channels, _], plane) = (x.shape, columns * rows);
    let weights = Rows::new(&kernel.data, kernel.data.len() / filters, call.shortcuts);
    let mut out = vec![Bounded::default(); call.shape.iter().product()];
    for first in (0..plane).step_by(LANES) {
        let reads = reads(Window::both(call, kernel, x), columns, first);
        let terms = lanes(|lane| (channels * reads.iter().filter(|read| read[lane].is_some()).count()) as f64);
        for (image, out) in x.data.chunks(width * height * channels).zip(out.chunks_mut(plane * filters)) {
            let mut patches = Vec::with_capacity(channels * reads.len());
            for channel in image.chunks(width * height) {
                patches.extend(reads.iter().map(|read| lanes(|lane| read[lane].map_or(0.0, |at| channel[at].value))));
            }
            let sums = weights.times(&Strip::new(patches, terms, call.shortcuts), |_, sum| sum);
            for (out, sums) in out.chunks_mut(plane).zip(sums) {
                out[first..].iter_mut().zip(sums).for_each(|(out, sum)| *out = sum);
            }
        }
    }
    out
}

/// Each channel has a kernel of its own.
pub(super) fn conv_2d_dw(call: &Call) -> Vec<Bounded> {
    let [kernel, x] = call.first();
    let [across, down] = Window::both(call, kernel, x);
    call.each(|[column, row, channel, image]| {
        let lines = down.taps(row).map(|(tap, line)| (kernel.row([tap, 0, channel]), x.row([line, channel, image])));
        let pairs =
            lines.flat_map(|(taps, line)| across.taps(column).map(move |(tap, at)| (taps[tap].value, line[at].value)));
        dot(pairs, call.shortcuts)
    })
}

/// The steps of a transposed convolution that reach an index, each with the tap that does.
fn reaching(index: usize, taps: usize, stride: usize, steps: usize) -> impl Iterator<Item = (usize, usize)> {
    let first = index - (index / stride).min(steps - 1) * stride;
    (first..taps.min(index + 1)).step_by(stride).map(move |tap| ((index - tap) / stride, tap))
}

pub(super) fn conv_transpose_1d(call: &Call) -> Vec<Bounded> {
    let [kernel, x] = call.first();
    call.each(|[index, filter, ..]| {
        let pairs = reaching(index, kernel.shape[0], call.params.size(0), x.shape[0]).flat_map(|(step, tap)| {
            (0..x.shape[1])
                .map(move |channel| (kernel.at([tap, filter, channel, 0]).value, x.at([step, channel, 0, 0]).value))
        });
        dot(pairs, call.shortcuts)
    })
}

pub(super) fn col2im_1d(call: &Call) -> Vec<Bounded> {
    let ([x], [stride, filters, pad]) = (call.first(), [0, 1, 2].map(|index| call.params.size(index)));
    let taps = x.shape[0] / filters;
    call.each(|[index, filter, ..]| {
        Bounded::sum(
            reaching(index + pad, taps, stride, x.shape[1]).map(|(step, tap)| x.at([filter * taps + tap, step, 0, 0])),
        )
    })
}

pub(super) fn pool(call: &Call) -> Vec<Bounded> {
    let [x] = call.first();
    let window = |axis: usize, indices: [usize; 3]| {
        let [taps, stride, pad] = indices.map(|index| call.params.size(index));
        Window { taps, stride, pad, dilation: 1, len: x.shape[axis] }
    };
    let [across, down] = match call.op {
        Op::Pool1d => [window(0, [1, 2, 3]), Window { taps: 1, stride: 1, pad: 0, dilation: 1, len: x.shape[1] }],
        _ => [window(0, [1, 3, 5]), window(1, [2, 4, 6])],
    };
    call.each(|[column, row, i2, i3]| {
        let values =
            down.taps(row).flat_map(|(_, line)| across.taps(column).map(move |(_, at)| x.at([at, line, i2, i3])));
        if call.params.int(0) == 0 {
            // A window that is all padding has no largest value.
            return values.reduce(Bounded::max).unwrap_or(Bounded::ANY);
        }
        let count = if call.op == Op::Pool1d { across.taps(column).count().max(1) } else { across.taps * down.taps };
        Bounded::sum(values) / exact(count as f64)
    })
}

/// Keys' cubic, with the slope of -3/4 at 1 that PyTorch has.
fn cubic(distance: f64) -> f64 {
    match distance.abs() {
        near if near <= 1.0 => (1.25 * near - 2.25) * near * near + 1.0,
        far if far < 2.0 => -0.75 * (far - 1.0) * (far - 2.0).powi(2),
        _ => 0.0,
    }
}

/// The samples that a filter takes for an index of the result, with their weights. Some just beyond its reach are among
/// them, since a kernel's position may be a little off.
fn samples(mode: i32, index: usize, from: usize, to: usize) -> Vec<(usize, Bounded)> {
    let (is_cubic, is_aligned, is_antialiased) = (mode & 0xFF == 2, mode & 0x100 != 0, mode & 0x200 != 0);
    let step =
        if is_aligned && from > 1 && to > 1 { (from - 1) as f64 / (to - 1) as f64 } else { from as f64 / to as f64 };
    let position = if is_aligned { index as f64 * step } else { (index as f64 + 0.5) * step - 0.5 };
    let width = if is_antialiased { step.max(1.0) } else { 1.0 };
    let reach = if is_cubic { 2.0 } else { width };
    let weighted = ((position - reach).floor() as i64..=(position + reach).ceil() as i64).map(|at| {
        let distance = (at as f64 - position) / width;
        (at, resample::weight(if is_cubic { cubic(distance) } else { (1.0 - distance.abs()).max(0.0) }, position))
    });
    if !is_antialiased {
        return weighted.map(|(at, weight)| (at.clamp(0, from as i64 - 1) as usize, weight)).collect();
    }
    let inside: Vec<(i64, Bounded)> = weighted.filter(|(at, _)| (0..from as i64).contains(at)).collect();
    let total = Bounded::sum(inside.iter().map(|(_, weight)| *weight));
    inside.into_iter().map(|(at, weight)| (at as usize, weight / total)).collect()
}

pub(super) fn upscale(call: &Call) -> Vec<Bounded> {
    let ([x], mode) = (call.first(), call.params.int(0));
    let along = |axis: usize| -> Vec<_> {
        (0..call.shape[axis]).map(|index| samples(mode, index, x.shape[axis], call.shape[axis])).collect()
    };
    let [across, down] = if mode == 0 { Default::default() } else { [along(0), along(1)] };
    call.each(|place| {
        let ends: [[usize; 2]; 4] =
            std::array::from_fn(|axis| resample::nearest(place[axis], x.shape[axis], call.shape[axis]));
        let value = |[i0, i1, i2, i3]: [usize; 4]| {
            if mode == 0 {
                return x.at([i0, i1, i2, i3]);
            }
            let line = |line: usize| {
                Bounded::sum(across[place[0]].iter().map(|&(at, weight)| weight * x.at([at, line, i2, i3])))
            };
            Bounded::sum(down[place[1]].iter().map(|&(at, weight)| weight * line(at)))
        };
        // Where the nearest index is in doubt, so is the value.
        let right = value(ends.map(|[_, last]| last));
        let choices: [usize; 4] =
            std::array::from_fn(|axis| if mode != 0 && axis < 2 { 1 } else { 1 + ends[axis][1] - ends[axis][0] });
        let others =
            super::places(choices).skip(1).map(|back| value(std::array::from_fn(|axis| ends[axis][1] - back[axis])));
        right.widened(others.map(|other| (other.value - right.value).abs() + other.error).fold(0.0, f64::max))
    })
}
