//! Where a tensor's elements lie in memory. Dimensions are in ggml's order: the first is the fastest.

use std::{borrow::Cow, ops::Range};

use serde::{Deserialize, Serialize};

use crate::{DType, data::GAP, view::View};

/// The names of the views that [`Layout::view`] builds.
pub(crate) const VIEWS: &[&str] = &["none", "pad0", "pad1", "pad2", "swap12", "swap23", "window"];

/// Devices may require this alignment of a view's first byte, and llama.cpp's views have it.
const OFFSET_ALIGNMENT: usize = 256;

/// Cells of a KV cache beyond those in view.
const CACHE_SLACK: usize = 32;

/// A strided view of a contiguous parent tensor. In the ops of [`Op::all`](crate::Op::all), the
/// elements of a row are always adjacent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    /// The element type, of the view and of its parent.
    pub dtype: DType,
    /// Elements in each dimension.
    pub shape: [usize; 4],
    /// Bytes from one index to the next in each dimension; for the first, from one block to the next.
    pub strides: [usize; 4],
    /// Bytes from the start of the parent to the first element.
    pub offset: usize,
    /// The shape of the parent.
    pub parent: [usize; 4],
}

impl Layout {
    /// A tensor that is its own parent.
    pub fn contiguous(dtype: DType, shape: [usize; 4]) -> Layout {
        let row = dtype.row_bytes(shape[0]);
        let strides = [dtype.block_bytes(), row, row * shape[1], row * shape[1] * shape[2]];
        Layout { dtype, shape, strides, offset: 0, parent: shape }
    }

    pub(crate) fn vector(dtype: DType, len: usize) -> Layout {
        Layout::contiguous(dtype, [len, 1, 1, 1])
    }

    /// The view named by one of [`VIEWS`]: `padN` leaves a gap after dimension N, `swapAB` stores two dimensions
    /// in each other's place, and `window` has all three gaps and starts inside its parent. `cache` is
    /// `swap12` within a longer KV cache.
    pub(crate) fn view(dtype: DType, shape: [usize; 4], name: &str) -> Layout {
        let [len, rows, matrices, outer] = shape;
        // Whole blocks, and whole 16-byte vectors of floats.
        let padded = len + dtype.block_len().max(16);
        let within = |parent| Layout { shape, ..Layout::contiguous(dtype, parent) };
        match name {
            "none" => within(shape),
            "pad0" => within([padded, rows, matrices, outer]),
            "pad1" => within([len, 2 * rows, matrices, outer]),
            "pad2" => within([len, rows, matrices + 1, outer]),
            "cache" => {
                let mut layout = within([len, matrices, rows + CACHE_SLACK, outer]);
                layout.strides.swap(1, 2);
                layout
            }
            "window" => {
                let row = dtype.row_bytes(padded);
                let skipped = (OFFSET_ALIGNMENT >> row.trailing_zeros().min(8)).max(1);
                Layout { offset: skipped * row, ..within([padded, rows + skipped, matrices + 1, outer]) }
            }
            _ => View::parse(name).expect("a key has checked it").layout(dtype, shape),
        }
    }

    /// An upper bound on the bytes of [`Layout::view`]'s parent that cannot overflow.
    pub(crate) fn view_bytes(dtype: DType, shape: [usize; 4], name: &str) -> f64 {
        let [len, rows, matrices, outer] = shape.map(|size| size as f64);
        let padded = len + dtype.block_len().max(16) as f64;
        let elements = match name {
            "pad0" => padded * rows * matrices,
            "pad1" => len * 2.0 * rows * matrices,
            "pad2" => len * rows * (matrices + 1.0),
            "cache" => len * (rows + CACHE_SLACK as f64) * matrices,
            "window" => padded * (rows + OFFSET_ALIGNMENT as f64) * (matrices + 1.0),
            _ => View::parse(name).unwrap_or_default().elements(dtype, shape) / outer,
        };
        elements * outer * dtype.block_bytes() as f64 / dtype.block_len() as f64
    }

    /// Whether the tensor is a plain one and not a view.
    pub fn is_contiguous(&self) -> bool {
        *self == Layout::contiguous(self.dtype, self.shape)
    }

    /// Whether the elements of a row are next to each other.
    pub(crate) fn has_whole_rows(&self) -> bool {
        self.strides[0] == self.dtype.block_bytes() || self.shape[0] == self.dtype.block_len()
    }

    /// The parent's bytes that hold the elements, in their order and in runs that have no gap.
    #[doc(hidden)]
    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (layout, blocks) = (*self, self.shape[0] / self.dtype.block_len());
        let per_row = if self.has_whole_rows() { 1 } else { blocks };
        let len = self.dtype.row_bytes(self.shape[0]) / per_row;
        (0..self.rows()).flat_map(move |row| {
            let first = layout.row(row).start;
            (0..per_row).map(move |run| first + run * layout.strides[0]).map(move |start| start..start + len)
        })
    }

    /// The elements out of the parent's bytes, without gaps.
    #[doc(hidden)]
    pub fn gather(&self, parent: &[u8]) -> Vec<u8> {
        let mut dense = Vec::with_capacity(self.dtype.row_bytes(self.elements()));
        self.runs().for_each(|run| dense.extend_from_slice(&parent[run]));
        dense
    }

    /// The reverse: puts elements that have no gaps into the parent's bytes.
    pub(crate) fn scatter(&self, mut dense: &[u8], parent: &mut [u8]) {
        for run in self.runs() {
            let (taken, rest) = dense.split_at(run.len());
            parent[run].copy_from_slice(taken);
            dense = rest;
        }
    }

    /// A parent that holds these elements, and NaN in its gaps.
    pub(crate) fn spread(&self, dense: Cow<[u8]>) -> Vec<u8> {
        if self.is_contiguous() {
            return dense.into_owned();
        }
        let mut parent = vec![GAP; self.bytes()];
        self.scatter(&dense, &mut parent);
        parent
    }

    /// The bytes from the start of the parent to the end of the last element, unless that overflows.
    #[doc(hidden)]
    pub fn end(&self) -> Option<usize> {
        let mut sizes = self.shape;
        sizes[0] /= self.dtype.block_len();
        let reach =
            |end: usize, (size, stride): (usize, usize)| end.checked_add(size.checked_sub(1)?.checked_mul(stride)?);
        sizes.into_iter().zip(self.strides).try_fold(self.offset.checked_add(self.dtype.block_bytes())?, reach)
    }

    /// Bytes in the parent, gaps included.
    pub fn bytes(&self) -> usize {
        self.dtype.row_bytes(self.parent[0]) * self.parent[1..].iter().product::<usize>()
    }

    /// The number of elements in the view.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The number of rows in the view.
    pub fn rows(&self) -> usize {
        self.shape[1..].iter().product()
    }

    /// The parent's bytes that hold the row with these indices in dimensions 1, 2 and 3.
    pub fn row_at(&self, [i1, i2, i3]: [usize; 3]) -> Range<usize> {
        let start = self.offset + i1 * self.strides[1] + i2 * self.strides[2] + i3 * self.strides[3];
        start..start + self.dtype.row_bytes(self.shape[0])
    }

    /// The parent's bytes that hold a row, counting rows through dimensions 1, 2 and 3.
    pub fn row(&self, index: usize) -> Range<usize> {
        let [_, rows, matrices, _] = self.shape;
        self.row_at([index % rows, index / rows % matrices, index / rows / matrices])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_of_every_view_are_disjoint_and_inside_the_parent() {
        for dtype in DType::WEIGHTS {
            for name in VIEWS.iter().chain(&["cache", "swap13_gap2x3x1_skip0x0"]) {
                let shape = [3 * dtype.block_len(), 5, 3, 2];
                let layout = Layout::view(dtype, shape, name);
                let mut rows: Vec<_> = (0..layout.rows()).map(|row| layout.row(row)).collect();
                rows.sort_by_key(|row| row.start);
                assert!(rows.windows(2).all(|pair| pair[0].end <= pair[1].start), "{dtype} {name}");
                assert!(rows.last().unwrap().end <= layout.bytes(), "{dtype} {name}");
                assert!(layout.bytes() as f64 <= Layout::view_bytes(dtype, shape, name));
                assert_eq!(layout.offset % OFFSET_ALIGNMENT, 0);
                assert_eq!(layout.is_contiguous(), *name == "none");
            }
        }
    }
}
