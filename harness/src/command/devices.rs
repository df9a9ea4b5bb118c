//! `conform devices`.

use std::collections::BTreeMap;

use conform_reports::{FORMAT, terminal};

use super::Outputs;
use crate::{
    cli::DevicesArguments,
    exit::{Error, Exit},
    output,
    targets::{Selection, record},
};

pub(crate) fn devices(arguments: &DevicesArguments) -> Result<Exit, Error> {
    let outputs = Outputs::new(arguments.common.json.as_deref())?;
    let Selection { targets, absent, warnings, .. } = Selection::find(&[], arguments.common.lib.as_deref(), true)?;
    let targets: Vec<_> = targets.iter().map(record).collect();
    outputs.print(&terminal::targets(&targets));
    for (family, reason) in &absent {
        outputs.print(&format!("no {family} target: {}\n", terminal::plain(reason)));
    }
    warnings.iter().for_each(|warning| output::warning(warning));
    let absent: BTreeMap<_, _> = absent.into_iter().map(|(family, reason)| (family.to_string(), reason)).collect();
    outputs.save(&serde_json::json!({"format": FORMAT, "targets": targets, "absent": absent, "warnings": warnings}))?;
    Ok(Exit::Clean)
}
