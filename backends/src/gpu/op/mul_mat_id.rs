//! Products with each token's own experts. Many tokens are first sorted by expert, so that they fill tiles.

use conform_ops::DType;

use super::{
    Dispatch, LANES, Plan, Tensor,
    mul_mat::{Product, VECTOR_TOKENS, activations},
    source,
};

/// Which expert makes each row of an output.
pub(super) struct Routes {
    ids: Tensor,
    members: Option<Tensor>,
}

impl Routes {
    pub fn new(plan: &mut Plan, ids: Tensor, experts: usize) -> Routes {
        let [used, n, ..] = ids.shape;
        let members = (n > VECTOR_TOKENS).then(|| {
            let members = plan.scratch(DType::I32, [1 + n, experts, 1, 1]);
            let dispatch = Dispatch::new(source!("group_by_expert"), [experts, 1, 1, 1]);
            let dispatch = dispatch.read("ids", ids).write("members", members).counts([("used", used), ("n", n)]);
            plan.run(dispatch.looping(2 * (n * used).div_ceil(LANES) + LANES));
            members
        });
        Routes { ids, members }
    }

    /// `x` has been through [`activations`].
    pub fn multiply(&self, plan: &mut Plan, w: Tensor, x: Tensor, out: Tensor) {
        let product = Product { w, x: if x.shape[1] == 1 { x.repeated() } else { x }, out, broadcast: [1, 1] };
        match self.members {
            Some(members) => product.by_tiles(plan, Some(members)),
            None => product.by_vectors(plan, Some(self.ids)),
        }
    }
}

pub(super) fn plan(plan: &mut Plan) {
    let [w, x, ids] = plan.inputs();
    let x = activations(plan, w.dtype, x);
    Routes::new(plan, ids, w.shape[2]).multiply(plan, w, x, plan.output(0));
}
