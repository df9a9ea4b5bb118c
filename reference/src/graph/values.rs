//! A tensor's values without gaps, and a node with those of its sources.

use conform_ops::{DType, Op, graph::Params};

use crate::precision::{Bounded, Shortcuts};

/// The indices of each element of a shape, in order.
pub(super) fn places(shape: [usize; 4]) -> impl Iterator<Item = [usize; 4]> {
    let mut next = [0; 4];
    (0..shape.iter().product()).map(move |_| {
        let place = next;
        for (index, size) in next.iter_mut().zip(shape) {
            *index += 1;
            if *index < size {
                break;
            }
            *index = 0;
        }
        place
    })
}

#[derive(Clone)]
pub(super) struct Values {
    pub dtype: DType,
    pub shape: [usize; 4],
    /// Empty for a source whose contents have no part in the result.
    pub data: Vec<Bounded>,
}

impl Values {
    pub fn at(&self, [i0, i1, i2, i3]: [usize; 4]) -> Bounded {
        let [n0, n1, n2, _] = self.shape;
        self.data[i0 + n0 * (i1 + n1 * (i2 + n2 * i3))]
    }

    /// The same in a tensor that is repeated as often as the indices need.
    pub fn repeated(&self, place: [usize; 4]) -> Bounded {
        let wrap = |index: usize, size: usize| if index < size { index } else { index % size };
        self.at(std::array::from_fn(|axis| wrap(place[axis], self.shape[axis])))
    }

    pub fn rows(&self) -> impl Iterator<Item = &[Bounded]> {
        self.data.chunks(self.shape[0])
    }

    pub fn row(&self, [i1, i2, i3]: [usize; 3]) -> &[Bounded] {
        let [n0, n1, n2, _] = self.shape;
        &self.data[n0 * (i1 + n1 * (i2 + n2 * i3))..][..n0]
    }

    /// For an op that reads only the problem's inputs, which have no errors.
    pub fn numbers(&self) -> Vec<f64> {
        self.data.iter().map(|one| one.value).collect()
    }
}

/// A node that is being evaluated.
#[derive(Clone)]
pub(super) struct Call {
    pub op: Op,
    pub params: Params,
    pub sources: Vec<Values>,
    /// Of the result.
    pub dtype: DType,
    pub shape: [usize; 4],
    pub shortcuts: Shortcuts,
}

impl Call {
    /// The first sources, which every node of the op has.
    pub fn first<const N: usize>(&self) -> [&Values; N] {
        std::array::from_fn(|slot| &self.sources[slot])
    }

    /// The result from a function of each place in it.
    pub fn each(&self, value: impl FnMut([usize; 4]) -> Bounded) -> Vec<Bounded> {
        places(self.shape).map(value).collect()
    }

    /// Whether functions may be coarse, and operands rounded.
    pub fn is_coarse(&self) -> bool {
        self.shortcuts.f16_operands
    }
}
