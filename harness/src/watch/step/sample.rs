//! Some tokens of a node as a node of their own, which is far cheaper to judge.
//!
//! A sample only raises suspicion. What is accused has been judged whole, unless it is too large for that.

use crate::watch::{graph::Graph, wire::Tensor};

/// The ops that treat each row by itself.
const BY_ROW: &str = "ADD SUB MUL DIV SCALE SQR SQRT LOG CLAMP NORM RMS_NORM L2_NORM SUM_ROWS MEAN ARGSORT TOP_K CONT DUP CPY CONCAT \
                      SILU GELU GELU_ERF GELU_QUICK RELU SIGMOID TANH EXP SOFTPLUS NEG SWIGLU SWIGLU_OAI GEGLU GEGLU_ERF GEGLU_QUICK REGLU";

/// Evenly spaced tokens.
#[derive(Debug, Clone, Copy)]
pub(super) struct Tokens {
    pub first: usize,
    pub step: usize,
    pub count: usize,
}

impl Tokens {
    pub fn all(count: usize) -> Tokens {
        Tokens { first: 0, step: 1, count }
    }

    pub fn pair(one: usize, other: usize) -> Tokens {
        Tokens { first: one.min(other), step: one.abs_diff(other).max(1), count: 1 + usize::from(one != other) }
    }

    /// At most `count` of `all`, up to the last. The step is odd, so that they fall in different places of a tile.
    pub fn spread(count: usize, all: usize) -> Tokens {
        let step = all.div_ceil(count) | 1;
        Tokens { first: (all - 1) % step, step, count: (all - 1) / step + 1 }
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (self.first..).step_by(self.step).take(self.count)
    }
}

/// Along which dimension a node's tokens lie: in its result, if that has them in order, and in each source that has them.
pub(super) struct Axes {
    pub result: Option<usize>,
    sources: Vec<(usize, usize)>,
    pub tokens: usize,
}

fn by_row(graph: &Graph, node: &Tensor) -> Option<(usize, Vec<(usize, usize)>)> {
    let axis = (1..4).max_by_key(|&axis| node.shape[axis])?;
    let mut sources = Vec::new();
    for (slot, source) in (0..node.sources.len()).filter_map(|slot| Some((slot, graph.source(node, slot)?))) {
        let is_reshaped = ["CONT", "DUP", "CPY"].contains(&&node.op[..]) && source.shape != node.shape;
        match source.shape[axis] {
            _ if is_reshaped => return None,
            len if len == node.shape[axis] => sources.push((slot, axis)),
            1 if node.op != "CONCAT" => {}
            _ => return None,
        }
    }
    Some((axis, sources))
}

impl Axes {
    /// `None` for a node whose tokens depend on each other, such as a scan.
    pub fn of(graph: &Graph, node: &Tensor) -> Option<Axes> {
        let (axis, sources) = match &node.op[..] {
            "MUL_MAT" => (1, vec![(1, 1)]),
            "MUL_MAT_ID" => (2, vec![(1, 2), (2, 1)]),
            "ADD_ID" => (2, vec![(0, 2), (2, 1)]),
            "FLASH_ATTN_EXT" => (2, vec![(0, 1), (3, 1)]),
            "SOFT_MAX" => (1, vec![(0, 1), (1, 1)]),
            "ROPE" => (2, vec![(0, 2), (1, 0)]),
            "GET_ROWS" if node.shape[2] > 1 => (2, vec![(0, 2), (1, 1)]),
            "GET_ROWS" => (1, vec![(1, 0)]),
            "SET_ROWS" => {
                return Some(Axes {
                    result: None,
                    sources: vec![(0, 1), (1, 0)],
                    tokens: graph.source(node, 0)?.shape[1],
                });
            }
            op if BY_ROW.split_whitespace().any(|name| name == op) => by_row(graph, node)?,
            _ => return None,
        };
        Some(Axes { result: Some(axis), sources, tokens: node.shape[axis] })
    }

    /// Adds the node for some of the tokens to its graph, and gives its index.
    pub fn cut(&self, graph: &mut Graph, index: usize, tokens: Tokens) -> usize {
        let narrow = |graph: &mut Graph, index: usize, mut part: Tensor, axis: usize| {
            let skipped = tokens.first * part.strides[axis];
            part.shape[axis] = tokens.count;
            part.strides[axis] *= tokens.step;
            graph.add_part(index, skipped, part)
        };
        let mut node = graph.tensor(index).clone();
        for &(slot, axis) in &self.sources {
            let Some(mut source) = graph.source(&node, slot).cloned() else { continue };
            // A rope with sections has several positions for each token, one list after another.
            if node.op == "ROPE" && slot == 1 {
                source.shape = [self.tokens, source.shape[0] / self.tokens, 1, 1];
                source.strides[1] = self.tokens * source.strides[0];
            }
            node.sources[slot] = narrow(graph, node.sources[slot], source, axis);
        }
        match self.result {
            Some(axis) => narrow(graph, index, node, axis),
            None => graph.add_part(index, 0, node),
        }
    }
}
