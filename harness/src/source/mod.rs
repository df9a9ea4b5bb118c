//! Where cases come from: suites and ids, the hunt, bundles, logs of `test-backend-ops`, and a reporter's model and flags.

pub(crate) mod bundle;
pub(crate) mod damage;
pub(crate) mod gguf;
pub(crate) mod hunt;
pub(crate) mod import;
pub(crate) mod plan;
pub(crate) mod triage;
