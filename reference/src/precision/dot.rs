//! Sums of products outside `mul_mat`: convolutions, and attention's indexer. Backends give them to the same hardware.

use conform_ops::vectorized;

use super::{Bounded, ELEMENT_SIGMAS, F16_MIN_NORMAL, Shortcuts, Sum, U_F16, U_F32, exact, rounding_variance};

/// How many sums are best made side by side. Those of more would not fit in registers.
pub(crate) const ABREAST: usize = 4;

/// `N` sums of products side by side, whose terms share their second factors.
struct Dots<const N: usize> {
    terms: f64,
    value: [f64; N],
    in_f32: [f32; N],
    magnitude: [f64; N],
    /// The sum of the terms' squares. This and the next are made only for shortcuts that need them.
    energy: [f64; N],
    /// The magnitudes of the terms that have a factor below the normal range of f16.
    flushed: [f64; N],
}

#[inline(always)]
fn each<T: Copy + Default, const N: usize>(value: impl Fn(usize) -> T) -> [T; N] {
    let mut all = [T::default(); N];
    for (lane, slot) in all.iter_mut().enumerate() {
        *slot = value(lane);
    }
    all
}

impl<const N: usize> Dots<N> {
    const EMPTY: Dots<N> = Dots {
        terms: 0.0,
        value: [0.0; N],
        in_f32: [0.0; N],
        magnitude: [0.0; N],
        energy: [0.0; N],
        flushed: [0.0; N],
    };

    #[inline(always)]
    fn add<const IS_COARSE: bool>(&mut self, factors: &[f64; N], shared: f64) {
        let terms: [f64; N] = each(|lane| factors[lane] * shared);
        self.terms += 1.0;
        self.value = each(|lane| self.value[lane] + terms[lane]);
        self.in_f32 = each(|lane| self.in_f32[lane] + terms[lane] as f32);
        self.magnitude = each(|lane| self.magnitude[lane] + terms[lane].abs());
        if IS_COARSE {
            let least = if shared.abs() < F16_MIN_NORMAL { f64::INFINITY } else { F16_MIN_NORMAL };
            self.energy = each(|lane| self.energy[lane] + terms[lane] * terms[lane]);
            self.flushed =
                each(|lane| self.flushed[lane] + if factors[lane].abs() < least { terms[lane].abs() } else { 0.0 });
        }
        // The compiler must vectorize the lanes, and not the loop over terms.
        std::hint::black_box(());
    }

    #[inline(always)]
    fn sum<const IS_COARSE: bool>(terms: impl Iterator<Item = ([f64; N], f64)>) -> Dots<N> {
        vectorized(
            #[inline(always)]
            |_| {
                let mut sums = Dots::EMPTY;
                for (factors, shared) in terms {
                    sums.add::<IS_COARSE>(&factors, shared);
                }
                sums
            },
        )
    }

    /// One of the sums.
    ///
    /// In f32 it is any sum of rounded products. With operands in f16, each term has two roundings of random sign, or two
    /// truncations that shrink the whole by up to 4 u; and an operand below the normal range may be lost. An accumulator
    /// in f16 loses what [`Sum::rounding`] says.
    fn bounded(&self, lane: usize, shortcuts: Shortcuts) -> Bounded {
        let (value, magnitude, energy) = (self.value[lane], self.magnitude[lane], self.energy[lane]);
        // Each term has one rounding, and those of decoding a quantized operand.
        let total = exact(value).widened(8.0 * U_F32 * magnitude);
        let mut sum = total.summed(self.terms, magnitude, self.in_f32[lane]);
        if shortcuts.f16_operands {
            let noise = (2.0 * rounding_variance(U_F16) * energy).sqrt();
            sum = sum.widened(ELEMENT_SIGMAS * noise + 4.0 * U_F16 * value.abs() + self.flushed[lane]);
        }
        if shortcuts.f16_accumulator {
            let (variance, bias) = Sum { terms: self.terms, value, energy }.rounding(U_F16);
            sum = sum.widened(ELEMENT_SIGMAS * variance.sqrt() + bias);
        }
        sum
    }
}

/// Such sums, from each term's own factors and the one that they share.
pub(crate) fn dots<const N: usize>(terms: impl Iterator<Item = ([f64; N], f64)>, shortcuts: Shortcuts) -> [Bounded; N] {
    let is_coarse = shortcuts.f16_operands || shortcuts.f16_accumulator;
    let sums = if is_coarse { Dots::sum::<true>(terms) } else { Dots::sum::<false>(terms) };
    each(|lane| sums.bounded(lane, shortcuts))
}

/// The sum of the products of some pairs.
pub(crate) fn dot(pairs: impl Iterator<Item = (f64, f64)>, shortcuts: Shortcuts) -> Bounded {
    dots(pairs.map(|(a, b)| ([a], b)), shortcuts)[0]
}

/// Rows of one length, [`ABREAST`] at a time and side by side. Lanes past the last row hold zeros.
pub(crate) fn abreast(rows: &[Bounded], len: usize) -> Vec<Vec<[f64; ABREAST]>> {
    let column = |rows: &[Bounded], at: usize| each(|lane| rows.get(lane * len + at).map_or(0.0, |one| one.value));
    rows.chunks(ABREAST * len).map(|rows| (0..len).map(|at| column(rows, at)).collect()).collect()
}
