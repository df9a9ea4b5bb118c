//! Tests of the real binary. They are one program, so that it is linked once.

mod builds;
mod cuda;
mod faults;
mod ggml;
mod layout;
mod ours;
mod search;
mod support;
mod usage;
