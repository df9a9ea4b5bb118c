//! `conform diff`.

use conform_reports::{
    Report,
    diff::{Diff, Strictness},
    terminal,
};

use super::{Outputs, report::Gatekeeper};
use crate::{
    cli::{DiffArguments, Regression},
    exit::{Error, Exit},
};

pub(crate) fn diff(arguments: &DiffArguments) -> Result<Exit, Error> {
    let outputs = Outputs::json(arguments.json.as_deref())?;
    let strictness = match arguments.fail_on {
        Regression::Precision => Strictness::Precision,
        Regression::Hazard => Strictness::Hazard,
        Regression::Fail => Strictness::Fail,
    };
    let (a, b) = (Report::open(&arguments.a)?, Report::open(&arguments.b)?);
    let diff = Diff::new(&a, &b, &arguments.pairs, strictness).map_err(Error::Usage)?;
    outputs.print(&terminal::diff(&diff));
    outputs.save(&diff)?;
    Gatekeeper::exit(diff.outcome(), diff.untested.as_deref())
}
