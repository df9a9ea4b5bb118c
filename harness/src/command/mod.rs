//! The verbs.

mod baseline;
mod devices;
mod diff;
mod list;
mod outputs;
mod report;
mod resume;
mod run;
mod selftest;
mod session;
mod site;
mod sweep;

pub(crate) use baseline::baseline;
pub(crate) use devices::devices;
pub(crate) use diff::diff;
pub(crate) use list::list;
use outputs::Outputs;
pub(crate) use report::{merge, report};
pub(crate) use run::run;
pub(crate) use selftest::selftest;
pub(crate) use sweep::sweep;
