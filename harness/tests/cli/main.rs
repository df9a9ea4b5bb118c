//! Tests of the real binary. They are one program, so that it is linked once.

mod builds;
mod cuda;
mod faults;
mod gate;
mod ggml;
mod import;
mod known;
mod layout;
mod left_out;
mod ours;
mod revision;
mod robust;
mod rpc;
mod search;
mod stored;
mod support;
mod trace;
mod triage;
mod usage;
