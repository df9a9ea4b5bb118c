//! Calls the constructors that the table describes. C has no call with a list of arguments, so each signature is here.

use conform_ops::{
    Layout,
    graph::Node,
    table::{Argument, Call},
};

use super::{api::Tensor, context::Context, transcript::Step};
use crate::Refusal;

/// An argument as C gets it.
#[derive(Clone, Copy)]
enum Value {
    Tensor(Tensor),
    FourInts(*const i32),
    Int(i32),
    /// An `int64_t`, or a `size_t` on the 64-bit systems that llama.cpp runs on.
    Long(i64),
    Float(f32),
    Bool(bool),
}

/// Calls a constructor with the first of these signatures that the values have.
macro_rules! call_as {
    ($context:ident, $name:ident, $values:ident: $([$($kind:ident)*])*) => {{
        $(
            let mut rest = $values.iter();
            let mut tuple = || Some(($(if let Value::$kind(value) = rest.next()? { *value } else { return None },)*));
            if let Some(arguments) = tuple().filter(|_| rest.next().is_none()) {
                // SAFETY: the table gives the constructor's arguments in their order and with their types.
                return unsafe { $context.node($name, arguments) };
            }
        )*
        unreachable!("the signature of {} is not listed", $name)
    }};
}

fn invoke(context: &Context, name: &str, values: &[Value]) -> Result<Tensor, Refusal> {
    call_as! { context, name, values:
        [Tensor]
        [Tensor Tensor]
        [Tensor Tensor Tensor]
        [Tensor Tensor Tensor Tensor]
        [Tensor Tensor Tensor Tensor Tensor Tensor]
        [Tensor Tensor Tensor Tensor Tensor Tensor Tensor]
        [Tensor Tensor Tensor Tensor Tensor Tensor Long]
        [Tensor Tensor Tensor Tensor Tensor Float]
        [Tensor Tensor Tensor Float Int]
        [Tensor Tensor Tensor Int Int Int Float Float Float Float Float Float]
        [Tensor Tensor Tensor Int FourInts Int Int Float Float Float Float Float Float]
        [Tensor Tensor Float]
        [Tensor Tensor Float Float]
        [Tensor Tensor Int]
        [Tensor Tensor Int Int Int]
        [Tensor Tensor Int Int Int Int Int Int]
        [Tensor Tensor Int Int Int Int Int Int Bool Int]
        [Tensor Tensor Long Long Long Long]
        [Tensor Tensor Bool Bool Bool]
        [Tensor Float]
        [Tensor Float Float]
        [Tensor Float Float Float Float]
        [Tensor Float Bool]
        [Tensor Int]
        [Tensor Int Float]
        [Tensor Int Int]
        [Tensor Int Int Int]
        [Tensor Int Int Int Int]
        [Tensor Int Int Int Int Int Float Float]
        [Tensor Int Int Int Int Int Int Int Int]
        [Tensor Long Long Long Long]
        [Tensor Long Long Long Long Int]
        [Float Float Float]
    }
}

/// Makes a node with the first of its op's constructors that loses nothing of it and that the build has.
pub(super) fn call(
    context: &Context,
    node: &Node,
    result: Layout,
    sources: &[Option<Tensor>],
) -> Result<Tensor, Refusal> {
    let calls = node.op.signature().map_or(&[][..], |signature| signature.calls);
    let fitting: Vec<&Call> = calls.iter().filter(|call| call.makes(node)).collect();
    let Some(call) = fitting.iter().find(|call| context.has(&call.function(node))).or(fitting.first()) else {
        return Err(Refusal::Skipped(format!("conform has no constructor for this form of {}", node.op)));
    };
    let params = &node.params;
    let value = |argument: &Argument| {
        Ok(match *argument {
            Argument::Source(slot) => Value::Tensor(sources.get(slot).copied().flatten().unwrap_or_default()),
            Argument::LikeResult => Value::Tensor(context.tensor(result.dtype, result.shape)?),
            Argument::Int(index) => Value::Int(params.int(index)),
            Argument::Real(index) => Value::Float(params.real(index)),
            Argument::IntAsReal(index) => Value::Float(params.int(index) as f32),
            Argument::Bytes(index) | Argument::Long(index) => Value::Long(params.int(index).into()),
            Argument::Flag(index) => Value::Bool(params.int(index) != 0),
            Argument::FourInts(first) => Value::FourInts(params.0[first..first + 4].as_ptr()),
            Argument::Size(axis) => Value::Long(result.shape[axis] as i64),
            Argument::RowLength => Value::Int(result.shape[0] as i32),
            Argument::ResultType => Value::Int(context.build.type_id(result.dtype)?),
            Argument::Always(flag) => Value::Bool(flag),
            Argument::InPlace => Value::Bool(node.target.is_some()),
        })
    };
    let values = call.arguments.iter().map(value).collect::<Result<Vec<_>, Refusal>>()?;
    let tensor = invoke(context, &call.function(node), &values)?;
    for argument in call.arguments.iter().filter(|_| call.transforms) {
        if let Argument::Real(index) = *argument {
            // SAFETY: the tensor lives in this context.
            unsafe { (*tensor).op_params[index] = params.int(index) };
            context.note(|| Step::Parameter { tensor: tensor.addr(), index, bits: params.int(index) });
        }
    }
    Ok(tensor)
}
