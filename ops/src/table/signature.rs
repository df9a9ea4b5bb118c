//! What one of ggml's ops takes, and how its constructors are called.

use crate::{
    Case, Op,
    graph::{Node, Params},
};

/// What one of a node's parameters means.
#[derive(Clone, Copy)]
pub enum Param {
    /// An integer. In an entry, the key of this name gives it.
    Int(&'static str),
    /// The same for a float.
    Real(&'static str),
    /// One of these values, which the key's choices stand for in their order.
    Choice(&'static str, &'static [i32]),
    /// An integer that follows from several keys.
    From(fn(&Case) -> i32),
    /// ggml's number for the op within its family, which its name tells too.
    Selector,
    /// It is zero.
    Unused,
}

/// One argument of a constructor, after the context. Numbers are places among a node's sources or parameters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Argument {
    /// A tensor, or null.
    Source(usize),
    /// A new tensor of the result's type and shape.
    LikeResult,
    /// An `int`.
    Int(usize),
    /// A `float`.
    Real(usize),
    /// An integer parameter as a `float`.
    IntAsReal(usize),
    /// An integer parameter as a `size_t`.
    Bytes(usize),
    /// An integer parameter as an `int64_t`.
    Long(usize),
    /// An integer parameter as a `bool`.
    Flag(usize),
    /// A pointer to four integer parameters.
    FourInts(usize),
    /// One of the result's sizes as an `int64_t`.
    Size(usize),
    /// The length of the result's rows as an `int`.
    RowLength,
    /// The result's type.
    ResultType,
    /// A `bool` that never changes.
    Always(bool),
    /// A `bool` that says whether it works in place. Without one, the function's name says so.
    InPlace,
}

/// One way of making a node.
#[derive(Debug, Clone, Copy)]
pub struct Call {
    /// Without `ggml_`. `None` is the op's name.
    function: Option<&'static str>,
    /// After the context.
    pub arguments: &'static [Argument],
    /// The parameters that it sets by itself, with their values.
    implies: &'static [(usize, i32)],
    /// Whether it stores a function of its arguments, so that the parameters must be set afterwards.
    pub transforms: bool,
}

impl Call {
    pub(crate) const fn new(arguments: &'static [Argument]) -> Call {
        Call { function: None, arguments, implies: &[], transforms: false }
    }

    pub(crate) const fn named(function: &'static str, arguments: &'static [Argument]) -> Call {
        Call { function: Some(function), ..Call::new(arguments) }
    }

    pub(crate) const fn implying(self, implies: &'static [(usize, i32)]) -> Call {
        Call { implies, ..self }
    }

    pub(crate) const fn transforming(self) -> Call {
        Call { transforms: true, ..self }
    }

    /// The name of the C function that makes a node.
    pub fn function(&self, node: &Node) -> String {
        let is_in_place = node.target.is_some() && node.sources.first() == Some(&node.target);
        let suffix = if is_in_place && !self.arguments.contains(&Argument::InPlace) { "_inplace" } else { "" };
        format!("ggml_{}{suffix}", self.function.unwrap_or(node.op.name()))
    }

    fn passes(&self, param: usize) -> bool {
        self.arguments.iter().any(|argument| match *argument {
            Argument::Int(own)
            | Argument::Real(own)
            | Argument::IntAsReal(own)
            | Argument::Bytes(own)
            | Argument::Long(own)
            | Argument::Flag(own) => own == param,
            Argument::FourInts(first) => (first..first + 4).contains(&param),
            _ => false,
        })
    }

    /// Whether it loses none of a node's sources and parameters.
    pub fn makes(&self, node: &Node) -> bool {
        let implied = |param: usize| self.implies.iter().find(|(own, _)| *own == param).map_or(0, |(_, value)| *value);
        let has_params = (0..16).all(|param| self.passes(param) || node.params.int(param) == implied(param));
        let mut sources = (0..node.sources.len()).filter(|&slot| node.sources[slot].is_some());
        has_params && sources.all(|slot| self.arguments.contains(&Argument::Source(slot)))
    }
}

/// Something that a node has and the table lacks. ggml and its forks extend ops in place, and judging such a node as if it
/// had nothing more would accuse a correct kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Unknown {
    #[error("it has a source that conform does not know, in slot {0}")]
    Source(usize),
    #[error("it has a parameter that conform does not know, number {0}")]
    Param(usize),
}

/// One of ggml's ops.
#[derive(Clone, Copy)]
pub struct Signature {
    /// The most that it has.
    pub sources: usize,
    /// Any later ones are zero.
    pub params: &'static [Param],
    /// Those that the oldest builds have come first.
    pub calls: &'static [Call],
}

impl Signature {
    /// Checks a node that has sources in these slots.
    pub fn check(&self, mut slots: impl Iterator<Item = usize>, params: &Params) -> Result<(), Unknown> {
        if let Some(slot) = slots.find(|slot| *slot >= self.sources) {
            return Err(Unknown::Source(slot));
        }
        let is_known = |index: usize| match self.params.get(index) {
            None | Some(Param::Unused) => params.int(index) == 0,
            Some(Param::Choice(_, values)) => values.contains(&params.int(index)),
            Some(_) => true,
        };
        (0..16).find(|&index| !is_known(index)).map_or(Ok(()), |index| Err(Unknown::Param(index)))
    }
}

impl Op {
    /// `None` unless it is a single op of ggml's.
    #[doc(hidden)]
    pub fn signature(self) -> Option<Signature> {
        match self.spec().entry {
            Some(entry) if entry.group.is_some() => None,
            Some(entry) => Some(Signature { sources: entry.operands.len(), params: entry.params, calls: entry.calls }),
            None => super::sixteen::signature(self),
        }
    }

    /// The op of a node that ggml describes by this name, such as `MUL_MAT`, `SILU` or `SWIGLU`.
    #[doc(hidden)]
    pub fn of_ggml(name: &str) -> Option<Op> {
        let name = name.to_ascii_lowercase();
        if super::GLUS.contains(&&name[..]) {
            return Some(Op::Glu);
        }
        Op::named(&name).ok()?.into_iter().find(|op| op.signature().is_some())
    }
}
