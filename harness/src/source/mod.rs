//! Where cases come from: suites and ids, bundles, logs of `test-backend-ops`, and a reporter's model and flags.

pub(crate) mod bundle;
pub(crate) mod gguf;
pub(crate) mod import;
pub(crate) mod plan;
pub(crate) mod triage;
