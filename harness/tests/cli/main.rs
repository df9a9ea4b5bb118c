//! Tests of the real binary. They are one program, so that it is linked once.

mod builds;
mod cuda;
mod faults;
mod gate;
mod ggml;
mod import;
mod layout;
mod ours;
mod robust;
mod search;
mod stored;
mod support;
mod trace;
mod triage;
mod usage;
