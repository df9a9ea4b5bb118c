//! Tests of the real binary. They are one program, so that it is linked once.

mod builds;
mod causes;
mod contracts;
mod cuda;
mod diagnose;
mod faults;
mod gate;
mod ggml;
mod import;
mod known;
mod layout;
mod left_out;
mod ours;
mod random;
mod released;
mod reproduce;
mod revision;
mod robust;
mod rpc;
mod search;
mod stand_in;
mod stored;
mod support;
mod trace;
mod triage;
mod usage;
