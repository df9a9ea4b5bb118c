//! Runs cases on targets, in workers, and has their answers judged.

pub(crate) mod contract;
pub(crate) mod counterpart;
pub(crate) mod probe;
pub(crate) mod run;
pub(crate) mod selftest;
pub(crate) mod targets;
pub(crate) mod worker;
