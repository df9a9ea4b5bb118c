//! Routing. Any choice among near-ties is right, so the right weights depend on the answer's own choice.

use conform_ops::{
    Problem,
    moe_route::{Gating, MIN_SUM, Params},
};

use super::Oracle;
use crate::{
    Class, Judgement, decode,
    judge::{Leeway, Limits},
    precision::{Bounded, exact, exp::weight_error},
};

/// One token's experts.
pub(super) struct Token {
    scores: Vec<Bounded>,
    /// With the bias.
    ranked: Vec<Bounded>,
    /// The best, best first.
    pub choice: Vec<usize>,
}

impl Token {
    fn new(params: Params, logits: &[f64], bias: Option<&[f64]>) -> Token {
        let logits: Vec<Bounded> = logits.iter().copied().map(exact).collect();
        let scores = match params.gating {
            Gating::Softmax => Bounded::softmax(&logits, None),
            Gating::Sigmoid => logits.iter().map(|logit| logit.sigmoid()).collect(),
            Gating::LateSoftmax => logits,
            Gating::SqrtSoftplus => logits.iter().map(|logit| logit.softplus().sqrt()).collect(),
        };
        let biased = |(expert, &score): (usize, &Bounded)| {
            // Scores from a native `exp` can change the order of two that are nearly tied.
            let score = if params.gating == Gating::Softmax { score.widened(weight_error(score.value)) } else { score };
            bias.map_or(score, |bias| score + exact(bias[expert]))
        };
        let ranked: Vec<Bounded> = scores.iter().enumerate().map(biased).collect();
        let mut choice: Vec<usize> = (0..ranked.len()).collect();
        choice.sort_by(|&a, &b| ranked[b].value.total_cmp(&ranked[a].value));
        choice.truncate(params.used);
        choice.shrink_to_fit();
        Token { scores, ranked, choice }
    }

    /// The given ids as a choice, if they are distinct experts and none that was left out is surely better.
    fn accept(&self, ids: &[f64]) -> Option<Vec<usize>> {
        let mut is_chosen = vec![false; self.ranked.len()];
        for &id in ids {
            if id < 0.0 || std::mem::replace(is_chosen.get_mut(id as usize)?, true) {
                return None;
            }
        }
        let among = |chosen: bool| self.ranked.iter().zip(&is_chosen).filter(move |(_, is)| **is == chosen);
        let weakest = among(true).map(|(score, _)| score.value + score.error).fold(f64::MAX, f64::min);
        let is_best = among(false).all(|(score, _)| score.value - score.error <= weakest);
        is_best.then(|| ids.iter().map(|&id| id as usize).collect())
    }

    pub fn weights(&self, params: Params, choice: &[usize]) -> Vec<Bounded> {
        let mut weights: Vec<Bounded> = choice.iter().map(|&expert| self.scores[expert]).collect();
        if params.gating == Gating::LateSoftmax {
            weights = Bounded::softmax(&weights, None);
        }
        let sum = Bounded::sum(weights.iter().copied()).clamp(MIN_SUM.into(), f64::MAX);
        weights
            .into_iter()
            .map(|weight| if params.normalize { weight / sum } else { weight } * exact(params.scale))
            .collect()
    }
}

/// Each token of each round of a problem that has `logits`, and perhaps a `bias`.
pub(super) fn tokens(problem: &Problem) -> Vec<Token> {
    let (params, logits) = (Params::of(&problem.case), problem.input("logits").expect("a routing problem"));
    let mut tokens = Vec::new();
    for round in 0..problem.rounds() {
        let (bias, values) = (decode::named(problem, "bias", round), decode::flat(logits, round));
        tokens.extend(values.chunks(logits.layout.shape[0]).map(|row| Token::new(params, row, bias.as_deref())));
    }
    tokens
}

struct Routing {
    params: Params,
    shape: [usize; 4],
    tokens: Vec<Token>,
}

impl Routing {
    /// The ids and the weights, with each token's given choice where that is acceptable.
    fn limits(&self, given: Option<&[f64]>) -> [Limits; 2] {
        let used = self.params.used;
        let (mut ids, mut weights) = (Vec::new(), Vec::new());
        for (index, token) in self.tokens.iter().enumerate() {
            let accepted = given.and_then(|given| token.accept(&given[index * used..][..used]));
            let choice = accepted.as_ref().unwrap_or(&token.choice);
            ids.extend(choice.iter().map(|&expert| exact(expert as f64)));
            weights.extend(token.weights(self.params, choice));
        }
        let limits = |name, values| Limits::new(name, self.shape, ["place", "token", "", ""], values);
        let (ids, weights) = (limits("ids", ids), limits("weights", weights));
        if !matches!(self.params.gating, Gating::Softmax | Gating::LateSoftmax) {
            return [ids, weights];
        }
        // Weights that are divided by their own sum add up to the scale, however coarse they are.
        let scale = f64::from(self.params.scale);
        let of_sum = |sum: f64| if (sum - scale).abs() < 1e-12 { 0.0 } else { weight_error(sum) };
        [ids, weights.or_with_native_exp(weight_error, of_sum)]
    }
}

impl Oracle for Routing {
    fn leeways(&self) -> Vec<Vec<Leeway>> {
        self.limits(None).map(|limits| limits.leeways().collect()).into()
    }

    fn values(&self) -> Vec<Vec<f64>> {
        self.limits(None).map(|limits| limits.expected.values).into()
    }

    fn judge(&self, got: &[Vec<f64>], loosest: Class) -> Judgement {
        let [ids, weights] = self.limits(Some(&got[0]));
        Judgement::worst_of([ids.judge(&got[0], loosest), weights.judge(&got[1], loosest)])
    }
}

pub(super) fn oracle(problem: &Problem) -> impl Oracle + use<> {
    Routing { params: Params::of(&problem.case), shape: problem.outputs[0].layout.shape, tokens: tokens(problem) }
}
