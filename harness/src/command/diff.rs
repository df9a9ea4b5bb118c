//! `conform diff`.

use conform_reports::{
    Report,
    diff::{Diff, Strictness},
    terminal,
};

use super::{Outputs, report::BaselineCheck};
use crate::command::{
    cli::{DiffArguments, Regression},
    exit::{Error, Exit},
};

pub(crate) fn diff(arguments: &DiffArguments) -> Result<Exit, Error> {
    let outputs = Outputs::json(arguments.json.as_deref())?;
    let (a, b) = (Report::open(&arguments.a)?, Report::open(&arguments.b)?);
    let under = |strictness| Diff::new(&a, &b, &arguments.pairs, strictness);
    let diff = match arguments.fail_on {
        Regression::Precision => under(Strictness::Precision),
        Regression::Hazard => under(Strictness::Hazard),
        Regression::Fail => under(Strictness::Fail),
        Regression::New => Diff::allowing_known(&a, &b, &arguments.pairs),
    };
    let diff = diff.map_err(Error::Usage)?;
    outputs.print(&terminal::diff(&diff));
    outputs.save(&diff)?;
    BaselineCheck::exit(diff.outcome(), diff.untested.as_deref())
}
