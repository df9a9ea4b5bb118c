//! A matrix times tokens that lie side by side.

use conform_ops::{Width, vectorized};

use super::{
    LANES, Lanes, Matrix, Real, TILE,
    vector::{Vector, prefetch},
};

/// Columns of the tokens that stay in the nearest cache while rows stream past.
const DEPTH_BYTES: usize = 16 << 10;

const LINE_BYTES: usize = 64;

/// Steps that are written out one after another.
const RUN: usize = 8;

/// For so many sums it pays to copy tokens to where no load of them straddles two cache lines.
const COPIED_FROM: usize = 64;

#[repr(C, align(64))]
struct Aligned([u8; DEPTH_BYTES]);

/// Where a tile's factors are: the one for sum `i` and a step is `values[i * per_sum + step * per_step]`.
#[derive(Clone, Copy)]
struct Factors<'a, T> {
    values: &'a [T],
    per_sum: usize,
    per_step: usize,
}

/// Takes some steps of a tile.
///
/// # Safety
/// As for [`tiles`], and each start must have a factor for each step.
#[inline(always)]
unsafe fn advance<T: Real, V: Vector<T>, const COUNT: usize, const PARTS: usize, const STEPS: usize>(
    sums: &mut [[V; PARTS]; COUNT],
    starts: &mut [*const T; COUNT],
    per_step: usize,
    tokens: &[Lanes<T>; STEPS],
) {
    for (step, token) in tokens.iter().enumerate() {
        // SAFETY: as the caller vouches.
        unsafe {
            let token = token.as_ptr().cast::<[V; PARTS]>().read_unaligned();
            for i in 0..COUNT {
                for part in 0..PARTS {
                    sums[i][part] = token[part].add_times(*starts[i].add(step * per_step), sums[i][part]);
                }
            }
        }
    }
    for start in starts {
        *start = start.wrapping_add(STEPS * per_step);
    }
}

/// Adds the factors times `tokens[step]` to the sums, `COUNT` of which stay in `PARTS` registers each. Meanwhile it
/// fetches the tokens at `later`, which would otherwise be waited for: all of them together fit no cache.
///
/// # Safety
/// The processor must have such vectors.
#[inline(always)]
unsafe fn tiles<T: Real, V: Vector<T>, const COUNT: usize, const PARTS: usize>(
    Factors { values, per_sum, per_step }: Factors<T>,
    tokens: &[Lanes<T>],
    sums: &mut [Lanes<T>],
    mut later: *const u8,
) {
    assert!(PARTS * V::LEN == LANES && sums.len().is_multiple_of(COUNT));
    assert!((sums.len() - 1) * per_sum + (tokens.len() - 1) * per_step < values.len());
    for (index, sums) in sums.as_chunks_mut::<COUNT>().0.iter_mut().enumerate() {
        // SAFETY: the vectors are as long as the lanes, and the last factor is within the values, as asserted above.
        unsafe {
            let place = sums.as_mut_ptr().cast::<[[V; PARTS]; COUNT]>();
            let mut held = place.read_unaligned();
            // Fixed offsets from a pointer for each sum are the cheapest addresses.
            let mut starts = [values.as_ptr(); COUNT];
            for (i, start) in starts.iter_mut().enumerate() {
                *start = start.add((index * COUNT + i) * per_sum);
            }
            let (runs, rest) = tokens.as_chunks::<RUN>();
            for run in runs {
                prefetch(later);
                later = later.wrapping_add(LINE_BYTES);
                advance(&mut held, &mut starts, per_step, run);
            }
            for token in rest {
                advance(&mut held, &mut starts, per_step, std::array::from_ref(token));
            }
            place.write_unaligned(held);
        }
    }
}

/// With as many sums at a time as there are registers for.
///
/// # Safety
/// The processor must have vectors of this width.
#[inline(always)]
unsafe fn at_width<T: Real>(width: Width, factors: Factors<T>, tokens: &[Lanes<T>], sums: &mut [Lanes<T>]) {
    for (part, tokens) in tokens.chunks(Matrix::<T>::DEPTH).enumerate() {
        let factors = Factors { values: &factors.values[part * Matrix::<T>::DEPTH * factors.per_step..], ..factors };
        let mut room = std::mem::MaybeUninit::<Aligned>::uninit();
        // SAFETY: as the caller vouches. The room holds a chunk, and is read only where that has been copied.
        unsafe {
            let (mut tokens, later) = (tokens, tokens.as_ptr().cast::<u8>().wrapping_add(2 * DEPTH_BYTES));
            if sums.len() >= COPIED_FROM {
                let start = room.as_mut_ptr().cast::<Lanes<T>>();
                start.copy_from_nonoverlapping(tokens.as_ptr(), tokens.len());
                tokens = std::slice::from_raw_parts(start, tokens.len());
            }
            match (width, size_of::<T>()) {
                (Width::Avx512, 8) => tiles::<T, T::Avx512, TILE, 2>(factors, tokens, sums, later),
                (Width::Avx512, _) => tiles::<T, T::Avx512, TILE, 1>(factors, tokens, sums, later),
                (Width::Avx2, 8) => tiles::<T, T::Avx2, 2, 4>(factors, tokens, sums, later),
                (Width::Avx2, _) => tiles::<T, T::Avx2, 4, 2>(factors, tokens, sums, later),
                (Width::Baseline, _) => tiles::<T, [T; 4], 2, 4>(factors, tokens, sums, later),
            }
        }
    }
}

fn add<T: Real, const BY_COLUMN: bool>(values: &[T], stride: usize, tokens: &[Lanes<T>], sums: &mut [Lanes<T>]) {
    vectorized(
        #[inline(always)]
        |width| {
            let (per_sum, per_step) = if BY_COLUMN { (1, stride) } else { (stride, 1) };
            // SAFETY: it is given a width that the processor has.
            unsafe { at_width(width, Factors { values, per_sum, per_step }, tokens, sums) }
        },
    );
}

impl<T: Real> Matrix<T> {
    /// How many columns are multiplied at a time.
    pub const DEPTH: usize = DEPTH_BYTES / size_of::<Lanes<T>>();

    /// Adds to each of `sums` the dot products of the tokens with its row, from column `first` on.
    pub fn add_products(&self, first: usize, tokens: &[Lanes<T>], sums: &mut [Lanes<T>]) {
        add::<T, false>(&self.values[first..], self.stride, tokens, sums);
    }

    /// Adds to each of `sums` its column, with each row weighted by the tokens.
    pub fn add_weighted_rows(&self, weights: &[Lanes<T>], sums: &mut [Lanes<T>]) {
        add::<T, true>(&self.values, self.stride, weights, sums);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check<T: Real + From<u8> + PartialEq + std::fmt::Debug>(width: Width) {
        let value = |a: usize, b: usize| T::from(((a * 7 + b * b) % 23) as u8);
        let values: Vec<T> = (0..16 * 302).map(|at| value(at, at / 11)).collect();
        let tokens: Vec<Lanes<T>> = (0..302).map(|step| std::array::from_fn(|lane| value(lane, step))).collect();
        let mut sums = super::super::sums(16);
        // SAFETY: the test asks only for widths that the processor has.
        unsafe { at_width(width, Factors { values: &values, per_sum: 302, per_step: 1 }, &tokens, &mut sums) };
        for (i, lane) in (0..16).flat_map(|i| (0..LANES).map(move |lane| (i, lane))) {
            assert_eq!(
                sums[i][lane],
                (0..302).fold(T::default(), |sum, j| sum + values[i * 302 + j] * tokens[j][lane])
            );
        }
    }

    #[test]
    fn every_width_multiplies_as_the_definition_does() {
        let widest = vectorized(|width| width);
        for width in [Width::Baseline, Width::Avx2, Width::Avx512].into_iter().filter(|width| *width <= widest) {
            check::<f32>(width);
            check::<f64>(width);
        }
    }
}
