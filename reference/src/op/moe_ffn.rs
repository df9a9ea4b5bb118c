//! A whole expert layer: routing, two products, the gate, a third product, and the weighted sum.

use conform_ops::{DType, Input, Layout, Problem, moe_route::Params};

use super::{Oracle, moe_route, mul_mat::Product, mul_mat_id::product};
use crate::{
    Class, Judgement,
    judge::{Expected, Leeway, Model, Pooling, range},
    precision::{
        Allowance, Bounded, Shortcuts, exact,
        moe_ffn::Hidden,
        mul_mat::{Fingerprint, ladder, widest_ladder},
    },
};

struct Layer {
    dtype: DType,
    used: usize,
    gate: Product,
    up: Product,
    down: Product,
    /// One for each expert of each token.
    weights: Vec<Bounded>,
    /// For each of those, the mean square that such gates and such operands usually give its hidden values.
    usual_hidden: Vec<f64>,
    expected: Expected,
}

pub(super) fn oracle(problem: &Problem) -> impl Oracle + use<> {
    let (params, tokens) = (Params::of(&problem.case), moe_route::tokens(problem));
    let [gate, up, down, x] = std::array::from_fn(|slot| &problem.inputs[slot]);
    let ([k, n, ..], ff, used) = (x.layout.shape, down.layout.shape[0], params.used);
    let experts: Vec<usize> = tokens.iter().flat_map(|token| &token.choice).copied().collect();
    let weights: Vec<Bounded> = tokens.iter().flat_map(|token| token.weights(params, &token.choice)).collect();

    let rounds = (0..problem.rounds()).map(|round| x.dense(round).into_owned()).collect();
    let x = Input::new("x", Layout::contiguous(DType::F32, [k, 1, n, 1]), rounds);
    let [gate, up] = [gate, up].map(|w| product(w, &x, used, &experts));
    // Rounding these to f32 is among the errors that `Hidden` allows for.
    let hidden = gate.expected.values.iter().zip(&up.expected.values).map(|(&gate, up)| exact(gate).silu().value * up);
    let hidden: Vec<u8> = hidden.flat_map(|value| (value as f32).to_le_bytes()).collect();
    let layout = Layout::contiguous(DType::F32, [ff, used, n, 1]);
    let hidden = Input::new("hidden", layout, hidden.chunks(layout.bytes()).map(<[u8]>::to_vec).collect());
    let (dtype, down) = (down.layout.dtype, product(down, &hidden, used, &experts));

    let value =
        |index: usize| places(index, k, used).map(|(place, at)| weights[place].value * down.expected.values[at]).sum();
    let values = (0..tokens.len() * k).map(value).collect();
    let pooling = Pooling::Noise { sources: tokens.len() as f64 };
    let expected = Expected { name: "out", shape: [k, n, 1, 1], axes: ["row", "token", "", ""], values, pooling };
    // SiLU keeps at least a quarter of the energy of a gate of random sign.
    let usual = |at: usize| (gate.scale(at) * up.scale(at)).powi(2) / 4.0;
    let mean = |place: usize| (place * ff..(place + 1) * ff).map(usual).sum::<f64>() / ff as f64;
    let usual_hidden = (0..weights.len()).map(mean).collect();
    Layer { dtype, used, gate, up, down, weights, usual_hidden, expected }
}

/// For an output value, each of its token's places among all tokens' experts, and its index in the last product.
fn places(index: usize, k: usize, used: usize) -> impl Iterator<Item = (usize, usize)> {
    (index / k * used..(index / k + 1) * used).map(move |place| (place, place * k + index % k))
}

impl Model for Layer {
    fn allowances(&self, shortcuts: Shortcuts) -> impl Fn(usize) -> Allowance {
        let (k, ff) = (self.expected.shape[0], self.gate.expected.shape[0]);
        let mut hidden = vec![Hidden::default(); self.weights.len()];
        for index in 0..self.gate.expected.values.len() {
            let [gate, up] = [&self.gate, &self.up].map(|product| product.site(index));
            hidden[index / ff].add((gate.value, gate.allowance(shortcuts)), (up.value, up.allowance(shortcuts)));
        }
        move |index: usize| {
            let (mut total, mut terms) = (Allowance::default(), Vec::with_capacity(self.used));
            for (place, at) in places(index, k, self.used) {
                let (site, weight) = (self.down.site(at), self.weights[place]);
                let part = hidden[place].carry(site.row, site.value, site.allowance(shortcuts));
                total.sigma += (weight.value * part.sigma).powi(2);
                total.bias += weight.value * part.bias;
                total.drift += weight.value * part.drift;
                terms.push(weight * exact(site.value));
            }
            Allowance { sigma: total.sigma.sqrt(), bias: total.bias + Bounded::sum(terms).error, ..total }
        }
    }

    /// A few hidden values may all be small by chance, as a product's sum may cancel.
    fn scale(&self, position: usize) -> f64 {
        let square = |(place, at): (usize, usize)| {
            let usual = self.down.site(at).row.energy * self.usual_hidden[place];
            self.weights[place].value.powi(2) * self.down.scale(at).powi(2).max(usual)
        };
        places(position, self.expected.shape[0], self.used).map(square).sum::<f64>().sqrt()
    }

    fn may_underflow(&self, shortcuts: Shortcuts, position: usize) -> bool {
        places(position, self.expected.shape[0], self.used).any(|(_, at)| self.down.may_underflow(shortcuts, at))
    }
}

impl Layer {
    /// Whether any product of an output's token can leave the range of f16.
    fn exposed_tokens(&self) -> Vec<bool> {
        let mut exposed = vec![false; self.weights.len() / self.used];
        for product in [&self.gate, &self.up, &self.down] {
            let per_token = product.expected.values.len() / exposed.len();
            (0..product.expected.values.len())
                .for_each(|index| exposed[index / per_token] |= product.site(index).may_overflow());
        }
        exposed
    }
}

impl Oracle for Layer {
    fn leeways(&self) -> Vec<Vec<Leeway>> {
        let products = Fingerprint { all_f16: false, all_bf16: self.dtype == DType::BF16 };
        let (_, widest) = ladder(self.dtype, false, products).pop().expect("a ladder has a rung");
        vec![Leeway::of_model(&self.expected, self, widest)]
    }

    fn values(&self) -> Vec<Vec<f64>> {
        vec![self.expected.values.clone()]
    }

    fn judge(&self, got: &[Vec<f64>], loosest: Class) -> Judgement {
        let (got, k) = (&got[0], self.expected.shape[0]);
        // The products' own answers are not seen, and cuBLAS may have returned those of bf16 weights in bf16.
        let products = Fingerprint { all_f16: false, all_bf16: self.dtype == DType::BF16 };
        let ladders = [ladder(self.dtype, false, products), widest_ladder(self.dtype, products)];
        let out_of_range = |misfit: &_, allowances: &dyn Fn(usize) -> Allowance| {
            let exposed = self.exposed_tokens();
            let wrong = range::wrong_where_exposed(&self.expected, got, misfit, |at| exposed[at / k], allowances)?;
            range::overflow_cause(&self.expected, got, &wrong, |_| true)
        };
        range::rule(&self.expected, got, range::at_most(loosest, ladders), self, out_of_range)
    }
}
