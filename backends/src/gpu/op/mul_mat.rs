//! Products. Quantized weights meet 8-bit activations in integer dots; floats are multiplied in f32.

use conform_ops::DType;

use super::{Arithmetic, Dispatch, Plan, Tensor, blas, source, weights};

/// The most tokens that the vector kernel takes.
pub(super) const VECTOR_TOKENS: usize = 8;
/// Rows of weights in a workgroup of the vector kernel.
const VECTOR_ROWS: usize = 8;
/// Rows and tokens in a workgroup of the tiled kernel.
const TILE: usize = 32;
/// Activations in an 8-bit block, and the words that it takes.
const Q8_LEN: usize = 32;
const Q8_WORDS: usize = 12;

/// `x` in the form in which it is multiplied with weights of this type.
pub(super) fn activations(plan: &mut Plan, weights: DType, x: Tensor) -> Tensor {
    if !weights.is_quantized() {
        return x;
    }
    let [k, rows, matrices, outer] = x.shape;
    let quantized = plan.scratch(DType::I32, [k / Q8_LEN * Q8_WORDS, rows, matrices, outer]);
    let dispatch = Dispatch::over(source!("quantize"), [k / Q8_LEN, rows, matrices, outer]);
    plan.run(dispatch.read("x", x).write("out", quantized).count("blocks", k / Q8_LEN));
    quantized
}

/// A product whose activations are ready.
pub(super) struct Product {
    pub w: Tensor,
    pub x: Tensor,
    pub out: Tensor,
    /// Matrices of the output that share one of weights, in dimensions 2 and 3.
    pub broadcast: [usize; 2],
}

impl Product {
    /// A workgroup for a few rows of weights and one row of the output. `ids` names the expert of each such row.
    pub fn by_vectors(&self, plan: &mut Plan, ids: Option<Tensor>) {
        let [m, rows, matrices, outer] = self.out.shape;
        let dispatch = Dispatch::new(source!("mul_mat_vector"), [m.div_ceil(VECTOR_ROWS), rows, matrices, outer]);
        self.finish(plan, dispatch.maybe("ids", ids).looping(5 * self.w.shape[0].div_ceil(128) + 16));
    }

    /// A workgroup for each tile. `members` lists the rows of the output that each expert makes.
    pub fn by_tiles(&self, plan: &mut Plan, members: Option<Tensor>) {
        let [m, rows, matrices, outer] = self.out.shape;
        let (columns, matrices) = members.map_or((rows, matrices), |members| (matrices, members.shape[1]));
        let dispatch =
            Dispatch::new(source!("mul_mat_tiled"), [m.div_ceil(TILE), columns.div_ceil(TILE), matrices, outer]);
        let dispatch = dispatch.maybe("members", members).count("rows", rows);
        self.finish(plan, dispatch.looping(12 * self.w.shape[0].div_ceil(32) + 32));
    }

    fn finish(&self, plan: &mut Plan, dispatch: Dispatch) {
        let Product { w, x, out, broadcast } = *self;
        let pieces = if w.dtype.is_quantized() { source!("pieces_int8") } else { source!("pieces_float") };
        let dispatch = weights::bind(plan, dispatch, w)
            .include(pieces)
            .read("x", x)
            .maybe("bias", plan.named("bias"))
            .maybe("addend", plan.named("addend"))
            .write("out", out)
            .counts([("m", out.shape[0]), ("broadcast", broadcast[0]), ("broadcast_outer", broadcast[1])]);
        plan.run(Dispatch { f16_sums: plan.arithmetic == Arithmetic::F16Accumulator, ..dispatch });
    }
}

pub(super) fn plan(plan: &mut Plan) {
    let ([w, x], out) = (plan.inputs(), plan.output(0));
    if let Arithmetic::Blas(compute) = plan.arithmetic {
        return blas::product(plan, compute, [w, x, out]);
    }
    let broadcast = [2, 3].map(|dimension| x.shape[dimension] / w.shape[dimension]);
    let product = Product { w, x: activations(plan, w.dtype, x), out, broadcast };
    if x.shape[1] <= VECTOR_TOKENS { product.by_vectors(plan, None) } else { product.by_tiles(plan, None) }
}
