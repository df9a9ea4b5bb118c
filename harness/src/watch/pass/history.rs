//! Names each token by all that came before it in its sequence, however the tokens are divided into graphs.
//!
//! A graph does not say which sequence a token is of, so that is told from the positions.

use std::collections::HashMap;

use crate::watch::{digest, wire::Batch};

/// Stands for a token with its history.
pub(super) type Key = u64;

pub(super) fn extended(key: Key, with: u64) -> Key {
    digest::hash(&[key.to_le_bytes(), with.to_le_bytes()].concat())
}

/// A token that no other has followed yet.
struct Tail {
    key: Key,
    graph: usize,
    has_output: bool,
    /// Whether a sampler chose it, and is to choose the next.
    is_generated: bool,
    /// The token that a sampler was seen to pick for it.
    pick: Option<i32>,
}

#[derive(Default)]
pub(super) struct History {
    tails: HashMap<i32, Vec<Tail>>,
    /// The last token at each position, for a prompt that starts within an earlier one.
    latest: HashMap<i32, Key>,
    previous: Key,
    graphs: usize,
}

/// The tokens of one graph.
#[derive(Default)]
pub(super) struct Named {
    pub keys: Vec<Key>,
    /// Tokens of earlier graphs, each with the one that was chosen to follow it.
    pub choices: Vec<(Key, i32)>,
}

impl History {
    /// The token at a position that this one follows.
    fn take_tail(&mut self, position: i32, token: i32) -> Option<Tail> {
        let (tails, now) = (self.tails.get_mut(&position)?, self.graphs);
        // Sequences that are generated side by side keep their order, and may be just one position apart.
        let recency = |tail: &Tail| if tail.graph == now && tail.is_generated { 2 * now - 3 } else { 2 * tail.graph };
        // A token without an output is within a prompt, which must go on.
        let rank = |tail: &Tail| (tail.pick == Some(token), !tail.has_output, tail.pick.is_none(), recency(tail));
        let (best, _) = tails.iter().enumerate().rev().max_by_key(|(_, tail)| rank(tail))?;
        Some(tails.remove(best))
    }

    pub fn add(&mut self, batch: &Batch) -> Named {
        self.graphs = self.graphs.max(1) + 1;
        let (mut named, count) = (Named::default(), batch.tokens.len());
        for (at, &token) in batch.tokens.iter().enumerate() {
            let position = batch.positions.get(at).copied();
            let tail =
                position.filter(|position| *position > 0).and_then(|position| self.take_tail(position - 1, token));
            let (earlier, is_chosen) = match position {
                None => (self.previous, count == 1),
                Some(0) => (0, false),
                Some(position) => match &tail {
                    Some(tail) => (tail.key, tail.graph < self.graphs),
                    None => (self.latest.get(&(position - 1)).copied().unwrap_or(self.previous), false),
                },
            };
            named.choices.extend(is_chosen.then_some((earlier, token)));
            let key = extended(earlier, token as u64);
            if let Some(position) = position {
                let has_output = batch.outputs.contains(&(at as i32));
                let is_generated = is_chosen && has_output && tail.is_some_and(|tail| tail.has_output);
                self.tails.entry(position).or_default().push(Tail {
                    key,
                    graph: self.graphs,
                    has_output,
                    is_generated,
                    pick: None,
                });
                self.latest.insert(position, key);
            }
            named.keys.push(key);
            self.previous = key;
        }
        self.tails.retain(|_, tails| !tails.is_empty());
        named
    }

    /// Notes what a sampler has picked to follow a token.
    pub fn pick(&mut self, key: Key, token: i32) {
        let tail = self.tails.values_mut().flatten().find(|tail| tail.key == key && tail.pick.is_none());
        tail.into_iter().for_each(|tail| tail.pick = Some(token));
    }

    /// For a graph that has no tokens, such as an encoder's.
    pub fn last(&self) -> Key {
        self.previous
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(graphs: &[&[(i32, i32)]]) -> (Vec<Key>, Vec<(Key, i32)>) {
        let mut history = History::default();
        let (mut keys, mut choices) = (Vec::new(), Vec::new());
        for graph in graphs {
            let (tokens, positions) = graph.iter().copied().unzip();
            let named = history.add(&Batch {
                tokens,
                positions,
                outputs: (0..graph.len() as i32).collect(),
                form: 0,
                is_divided: false,
            });
            keys.extend(named.keys);
            choices.extend(named.choices);
        }
        (keys, choices)
    }

    #[test]
    fn keys_go_by_history_and_not_by_batches() {
        let (whole, _) = name(&[&[(7, 0), (8, 1), (9, 2)]]);
        assert_eq!(whole, name(&[&[(7, 0)], &[(8, 1), (9, 2)]]).0);
        assert_eq!(whole, name(&[&[(1, 0), (2, 1)], &[(7, 0), (8, 1), (9, 2)]]).0[2..]);
        assert_ne!(whole[2], name(&[&[(6, 0), (8, 1), (9, 2)]]).0[2]);
    }

    #[test]
    fn parallel_sequences_keep_their_own_choices() {
        let (keys, choices) = name(&[&[(1, 0), (2, 0)], &[(3, 1), (4, 1)]]);
        assert_eq!(choices, [(keys[0], 3), (keys[1], 4)]);
        let (keys, choices) = name(&[&[(2, 0)], &[(5, 1), (1, 0)], &[(3, 1), (4, 2)]]);
        assert_eq!(choices[1..], [(keys[2], 3), (keys[1], 4)]);
    }
}
