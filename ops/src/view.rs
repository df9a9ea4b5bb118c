//! A view that is spelt out, such as `swap12_gap0x0x4` or `gap1984x0x0_skip0x3`.
//!
//! `swapAB` stores two dimensions in each other's place. `gap` lengthens the first three by so many blocks, rows and
//! matrices, and `skip` starts the view so many blocks and rows into those gaps.

use std::fmt;

use crate::{DType, Layout};

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct View {
    swap: Option<(usize, usize)>,
    gap: [usize; 3],
    skip: [usize; 2],
}

fn counts<const N: usize>(text: &str) -> Option<[usize; N]> {
    let counts: Option<Vec<usize>> =
        text.split('x').map(|count| count.parse::<u32>().ok().map(|count| count as usize)).collect();
    counts?.try_into().ok()
}

impl View {
    pub fn parse(text: &str) -> Option<View> {
        let mut view = View::default();
        for part in text.to_ascii_lowercase().split('_') {
            match part {
                "swap12" => view.swap = Some((1, 2)),
                "swap13" => view.swap = Some((1, 3)),
                "swap23" => view.swap = Some((2, 3)),
                _ if part.starts_with("skip") => view.skip = counts(&part[4..])?,
                _ => view.gap = counts(part.strip_prefix("gap")?)?,
            }
        }
        (view.skip[0] <= view.gap[0] && view.skip[1] <= view.gap[1]).then_some(view)
    }

    /// The sizes of the parent, in the view's order of dimensions.
    pub fn extent(&self, dtype: DType, [len, rows, matrices, outer]: [usize; 4]) -> [usize; 4] {
        [len + self.gap[0] * dtype.block_len(), rows + self.gap[1], matrices + self.gap[2], outer]
    }

    pub fn layout(&self, dtype: DType, shape: [usize; 4]) -> Layout {
        let (mut parent, (a, b)) = (self.extent(dtype, shape), self.swap.unwrap_or_default());
        parent.swap(a, b);
        let mut layout = Layout { shape, ..Layout::contiguous(dtype, parent) };
        layout.strides.swap(a, b);
        Layout { offset: self.skip[0] * layout.strides[0] + self.skip[1] * layout.strides[1], ..layout }
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let View { swap, gap: [blocks, rows, matrices], skip } = *self;
        let parts = [
            swap.map(|(a, b)| format!("swap{a}{b}")),
            (self.gap != [0; 3]).then(|| format!("gap{blocks}x{rows}x{matrices}")),
            (skip != [0; 2]).then(|| format!("skip{}x{}", skip[0], skip[1])),
        ];
        let text = parts.into_iter().flatten().collect::<Vec<_>>().join("_");
        f.write_str(if text.is_empty() { "none" } else { &text })
    }
}
