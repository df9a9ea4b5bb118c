//! A view that is spelt out, such as `swap12_gap0x0x4`, `gap1984x0x0_skip0x3` or `order1023_at64`.
//!
//! `order` lists the dimensions as they are stored, the fastest first, and `swapAB` is short for an order that has two in
//! each other's place. `gap` lengthens the dimensions by so many blocks, rows and matrices, and `skip` starts the view so
//! many blocks and rows into those gaps. `at` puts so many blocks before it all.

use std::fmt;

use crate::{DType, Layout};

const USUAL_ORDER: [usize; 4] = [0, 1, 2, 3];
/// So many f32 values are as aligned as any device asks.
const ALIGNED: usize = 64;
const SWAPS: [(&str, [usize; 4]); 3] = [("swap12", [0, 2, 1, 3]), ("swap13", [0, 3, 2, 1]), ("swap23", [0, 1, 3, 2])];

/// How a tensor of any shape lies in memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct View {
    order: [usize; 4],
    gap: [usize; 4],
    skip: [usize; 2],
    at: usize,
}

impl Default for View {
    fn default() -> View {
        View { order: USUAL_ORDER, gap: [0; 4], skip: [0; 2], at: 0 }
    }
}

fn counts<const N: usize>(text: &str) -> Option<[usize; N]> {
    let counts: Option<Vec<usize>> =
        text.split('x').map(|count| count.parse::<u32>().ok().map(|count| count as usize)).collect();
    counts?.try_into().ok()
}

fn digits(order: [usize; 4]) -> String {
    order.map(|axis| axis.to_string()).concat()
}

/// Every order of four dimensions, the usual one first.
fn orders() -> impl Iterator<Item = [usize; 4]> {
    let all = (0..256).map(|code| [code / 64, code / 16 % 4, code / 4 % 4, code % 4]);
    all.filter(|order| USUAL_ORDER.iter().all(|axis| order.contains(axis)))
}

impl View {
    pub(crate) fn parse(text: &str) -> Option<View> {
        let mut view = View::default();
        for part in text.to_ascii_lowercase().split('_') {
            let (word, numbers) = part.split_at(part.find(|c: char| c.is_ascii_digit())?);
            match word {
                "swap" => view.order = SWAPS.iter().find(|(name, _)| *name == part)?.1,
                "order" => view.order = orders().find(|order| digits(*order) == numbers)?,
                "gap" => view.gap = counts(numbers).or_else(|| counts(numbers).map(|[a, b, c]| [a, b, c, 0]))?,
                "skip" => view.skip = counts(numbers)?,
                "at" => view.at = counts::<1>(numbers)?[0],
                _ => return None,
            }
        }
        (view.skip[0] <= view.gap[0] && view.skip[1] <= view.gap[1]).then_some(view)
    }

    /// A view that is spelt out, or one that has the same parts as a view with a name.
    pub fn like(name: &str) -> View {
        View::parse(name).or_else(|| View::of(&Layout::view(DType::F32, [2; 4], name))).unwrap_or_default()
    }

    /// For each part that it has: a word for that part, and the view without it.
    pub fn parts(self) -> Vec<(&'static str, View)> {
        let without_gap = |axis: usize| {
            let mut view = self;
            view.gap[axis] = 0;
            view.skip.iter_mut().skip(axis).take(1).for_each(|skip| *skip = 0);
            view
        };
        let aligned = View { skip: [0; 2], at: self.at / ALIGNED * ALIGNED, ..self };
        let others = [
            ("order", self.in_order(USUAL_ORDER)),
            ("offset", View { skip: [0; 2], at: 0, ..self }),
            ("odd offset", aligned),
        ];
        let gaps = ["gap0", "gap1", "gap2", "gap3"].into_iter().zip((0..4).map(without_gap));
        others.into_iter().chain(gaps).filter(|(_, view)| *view != self).collect()
    }

    /// Gaps of so many blocks, rows and matrices.
    pub fn with_gaps([blocks, rows, matrices]: [usize; 3]) -> View {
        View { gap: [blocks, rows, matrices, 0], ..View::default() }
    }

    /// The same, starting so many blocks and rows into its gaps.
    pub fn skipping(self, skip: [usize; 2]) -> View {
        View { skip, ..self }
    }

    /// The same, with so many blocks before it.
    pub fn after(self, at: usize) -> View {
        View { at, ..self }
    }

    /// The same with its dimensions stored in this order.
    pub fn in_order(self, order: [usize; 4]) -> View {
        View { order, ..self }
    }

    /// The view that gives a layout its offset and the strides of its dimensions that are longer than 1, if one does.
    pub fn of(layout: &Layout) -> Option<View> {
        let block = layout.dtype.block_bytes();
        let mut sizes = layout.shape;
        sizes[0] /= layout.dtype.block_len();
        let in_order = |order: [usize; 4]| {
            let mut view = View { order, at: layout.offset / block, ..View::default() };
            // The dimension that takes the next gap, and its stride.
            let (mut last, mut stride) = (order[0], block);
            if sizes[last] > 1 && layout.strides[last] != block {
                return None;
            }
            for axis in order[1..].iter().copied().filter(|&axis| sizes[axis] > 1) {
                if !layout.strides[axis].is_multiple_of(stride) {
                    return None;
                }
                view.gap[last] = (layout.strides[axis] / stride).checked_sub(sizes[last])?;
                (last, stride) = (axis, layout.strides[axis]);
            }
            Some(view)
        };
        orders().find_map(in_order).filter(|_| layout.offset.is_multiple_of(block))
    }

    /// Whether the elements of a row are stored next to each other.
    pub(crate) fn keeps_rows(&self) -> bool {
        self.order[0] == 0
    }

    /// The sizes of the parent, in the view's order of dimensions.
    fn extent(&self, dtype: DType, shape: [usize; 4]) -> [usize; 4] {
        let units = [dtype.block_len(), 1, 1, 1];
        std::array::from_fn(|axis| shape[axis] + self.gap[axis] * units[axis])
    }

    /// The elements of the parent, which cannot overflow.
    pub(crate) fn elements(&self, dtype: DType, shape: [usize; 4]) -> f64 {
        let stored: f64 = self.extent(dtype, shape).iter().map(|&size| size as f64).product();
        stored + (self.at * dtype.block_len()) as f64
    }

    pub(crate) fn layout(&self, dtype: DType, shape: [usize; 4]) -> Layout {
        let extent = self.extent(dtype, shape);
        let stored = Layout::contiguous(dtype, self.order.map(|axis| extent[axis]));
        let mut strides = [0; 4];
        for (axis, stride) in self.order.into_iter().zip(stored.strides) {
            strides[axis] = stride;
        }
        let offset = self.at * dtype.block_bytes() + self.skip[0] * strides[0] + self.skip[1] * strides[1];
        let parent = match self.at {
            0 => stored.shape,
            at => [stored.elements() + at * dtype.block_len(), 1, 1, 1],
        };
        Layout { dtype, shape, strides, offset, parent }
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let View { order, gap: [blocks, rows, matrices, outer], skip, at } = *self;
        let mut parts = Vec::new();
        match SWAPS.iter().find(|(_, swapped)| *swapped == order) {
            Some((name, _)) => parts.push((*name).to_owned()),
            None if order != USUAL_ORDER => parts.push(format!("order{}", digits(order))),
            None => {}
        }
        if outer > 0 {
            parts.push(format!("gap{blocks}x{rows}x{matrices}x{outer}"));
        } else if self.gap != [0; 4] {
            parts.push(format!("gap{blocks}x{rows}x{matrices}"));
        }
        if skip != [0; 2] {
            parts.push(format!("skip{}x{}", skip[0], skip[1]));
        }
        if at > 0 {
            parts.push(format!("at{at}"));
        }
        if parts.is_empty() { f.write_str("none") } else { f.write_str(&parts.join("_")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_view_is_found_again_from_its_strides() {
        for name in ["swap12", "gap3x1x2", "order1023_gap1x2x0", "order2310_gap0x0x1x2_at5", "swap23_gap0x4x0_at64"] {
            let view = View::parse(name).unwrap();
            assert_eq!(view.to_string(), name);
            assert_eq!(View::of(&view.layout(DType::F16, [5, 4, 3, 2])), Some(view), "{name}");
        }
    }

    #[test]
    fn rows_that_overlap_are_no_view() {
        let layout = Layout { strides: [4, 8, 80, 80], ..Layout::contiguous(DType::F32, [4, 5, 1, 1]) };
        assert_eq!(View::of(&layout), None);
    }
}
