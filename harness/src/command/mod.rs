//! The verbs.

mod baseline;
mod completions;
mod devices;
mod diagnosis;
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
#[cfg(target_os = "linux")]
mod trace;
mod triage;

pub(crate) use baseline::baseline;
pub(crate) use completions::completions;
pub(crate) use devices::devices;
pub(crate) use diff::diff;
pub(crate) use list::list;
use outputs::Outputs;
pub(crate) use report::{merge, report};
pub(crate) use run::run;
pub(crate) use selftest::selftest;
pub(crate) use sweep::sweep;
#[cfg(target_os = "linux")]
pub(crate) use trace::trace;
pub(crate) use triage::triage;

#[cfg(not(target_os = "linux"))]
pub(crate) fn trace(_: &crate::cli::TraceArguments) -> Result<crate::exit::Exit, crate::exit::Error> {
    Err(crate::exit::Error::CannotTest("`conform trace` works only on Linux; `conform triage` works here".to_owned()))
}
