//! Groups of ops that backends compute in one kernel, node for node as the matchers of CUDA, Vulkan, Metal and SYCL want
//! them. The groups around routing and `ssm_conv`, and a product with its bias, are forms of those ops.
//!
//! Activations and the result pass through copies, so the group runs in memory that ggml's allocator has placed and reuses.

pub(crate) mod heavy;
pub(crate) mod norms;
pub(crate) mod pointwise;

use crate::{Op, graph::Builder};

/// Ends a group.
fn copied_out(builder: &mut Builder, last: usize) -> usize {
    builder.apply(Op::Cont, &[last])
}
