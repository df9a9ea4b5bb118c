//! How kernels see memory: rows of inputs, pieces of outputs, and scratch matrices.

use std::ops::Range;

use bytemuck::cast_slice;
use conform_ops::{DType, Layout};
use half::{bf16, f16, slice::HalfFloatSliceExt};

use super::{
    Kernels,
    format::Codes,
    loops::Strided,
    simd::{LANES, Lanes},
};

/// An input. Rows are counted through dimensions 1, 2 and 3.
#[derive(Clone, Copy)]
pub(super) struct Tensor<'a> {
    pub layout: &'a Layout,
    /// The whole parent, aligned for floats.
    pub bytes: &'a [u8],
}

impl<'a> Tensor<'a> {
    pub fn row(&self, row: usize) -> &'a [u8] {
        &self.bytes[self.layout.row(row)]
    }

    /// Consecutive rows of one matrix, without the divisions that finding each would take.
    pub fn rows(&self, rows: Range<usize>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (first, stride, bytes) = (self.layout.row(rows.start), self.layout.strides[1], self.bytes);
        (0..rows.len()).map(move |row| &bytes[first.start + row * stride..first.end + row * stride])
    }

    /// A row of an f32 tensor.
    pub fn floats(&self, row: usize) -> &'a [f32] {
        cast_slice(self.row(row))
    }

    /// The same by its indices.
    pub fn floats_at(&self, index: [usize; 3]) -> &'a [f32] {
        cast_slice(&self.bytes[self.layout.row_at(index)])
    }

    /// An element of an integer tensor, counted through all its dimensions.
    pub fn id(&self, index: usize) -> usize {
        let len = self.layout.shape[0];
        match (self.layout.dtype, self.row(index / len)) {
            (DType::I64, row) => i64::from_ne_bytes(row.as_chunks().0[index % len]) as usize,
            (_, row) => i32::from_ne_bytes(row.as_chunks().0[index % len]) as usize,
        }
    }
}

/// Reads rows of any type as floats.
pub(super) struct Decoder<'a> {
    kernels: &'a dyn Kernels,
    tensor: Tensor<'a>,
    codes: Codes,
    floats: Vec<f32>,
}

impl<'a> Decoder<'a> {
    pub fn new(kernels: &'a dyn Kernels, tensor: Tensor<'a>) -> Self {
        Decoder { kernels, tensor, codes: Codes::default(), floats: Vec::new() }
    }

    /// Fills `out` from the block that starts at `column` on.
    pub fn read(&mut self, row: usize, column: usize, out: &mut [f32]) {
        let dtype = self.tensor.layout.dtype;
        let bytes = &self.tensor.row(row)[dtype.row_bytes(column)..][..dtype.row_bytes(out.len())];
        match dtype {
            DType::F32 => out.copy_from_slice(cast_slice(bytes)),
            DType::F16 => cast_slice::<u8, f16>(bytes).convert_to_f32_slice(out),
            DType::BF16 => cast_slice::<u8, bf16>(bytes).convert_to_f32_slice(out),
            _ => {
                self.codes.unpack(dtype, bytes);
                self.kernels.expand(&self.codes, out);
            }
        }
    }

    /// A whole row, which is not copied if it is f32.
    pub fn row(&mut self, row: usize) -> &[f32] {
        if self.tensor.layout.dtype == DType::F32 {
            return self.tensor.floats(row);
        }
        let mut floats = std::mem::take(&mut self.floats);
        floats.resize(self.tensor.layout.shape[0], 0.0);
        self.read(row, 0, &mut floats);
        self.floats = floats;
        &self.floats
    }
}

/// Hands pieces of an output to the tasks that write them, in order. That lets tasks own interleaved memory in safe
/// code.
pub(super) fn deal<T>(pieces: impl Iterator<Item = T>, tasks: usize, owner: impl Fn(usize) -> usize) -> Vec<Vec<T>> {
    let share = pieces.size_hint().0 / tasks;
    let mut hands: Vec<Vec<T>> = (0..tasks).map(|_| Vec::with_capacity(share)).collect();
    pieces.enumerate().for_each(|(index, piece)| hands[owner(index)].push(piece));
    hands
}

/// Scratch whose rows are padded to whole vectors, as `gemm` needs. It starts as zeros.
pub(super) struct Matrix {
    pub vectors: Vec<Lanes>,
    /// Vectors in a row.
    pub width: usize,
    columns: usize,
}

impl Matrix {
    pub fn new(rows: usize, columns: usize) -> Matrix {
        let width = columns.div_ceil(LANES);
        Matrix { vectors: vec![[0.0; LANES]; rows * width], width, columns }
    }

    pub fn row(&self, row: usize) -> &[f32] {
        &self.vectors[row * self.width..].as_flattened()[..self.columns]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.vectors[row * self.width..].as_flattened_mut()[..self.columns]
    }

    pub fn set_column(&mut self, column: usize, values: &[f32]) {
        let rows = self.vectors.chunks_exact_mut(self.width);
        rows.zip(values).for_each(|(row, value)| row.as_flattened_mut()[column] = *value);
    }

    pub fn get_column(&self, column: usize, out: &mut [f32]) {
        self.vectors.chunks_exact(self.width).zip(out).for_each(|(row, out)| *out = row.as_flattened()[column]);
    }

    pub fn clear(&mut self) {
        self.vectors.fill([0.0; LANES]);
    }

    /// The matrix as a left operand.
    pub fn strided(&self) -> Strided<'_> {
        Strided { values: self.vectors.as_flattened(), row_step: self.width * LANES, column_step: 1 }
    }

    /// Adds `a` times some rows of `b`.
    pub fn add_product(&mut self, kernels: &dyn Kernels, a: Strided, b: &Matrix, rows: Range<usize>) {
        assert_eq!(self.width, b.width);
        kernels.gemm(a, &b.vectors[rows.start * b.width..rows.end * b.width], &mut self.vectors, self.width);
    }
}
