//! The sixteen ops that our kernels have. Each has a module of the same name in the reference and in each backend.
//! `elementwise` and `kv_cache` run on ggml alone.

pub mod copy;
pub mod elementwise;
pub mod flash_attn;
pub mod gdn;
pub mod get_rows;
pub mod glu;
#[doc(hidden)]
pub mod kv_cache;
pub mod l2_norm;
pub mod moe_ffn;
pub mod moe_route;
pub mod mul_mat;
pub mod mul_mat_id;
mod norm;
pub mod rms_norm;
pub mod rope;
mod scan;
pub mod set_rows;
pub mod soft_max;
pub mod ssm_conv;
pub mod ssm_scan;

use crate::registry::{Spec, require_blocks, require_multiple};
