//! `conform devices`.

use std::collections::BTreeMap;

use conform_reports::{FORMAT, terminal};

use super::Outputs;
use crate::{
    command::{
        cli::DevicesArguments,
        exit::{Error, Exit},
        output,
    },
    exec::{
        counterpart::Counterparts,
        targets::{Selection, record},
    },
    system::privacy::Scrubber,
};

pub(crate) fn devices(arguments: &DevicesArguments) -> Result<Exit, Error> {
    let outputs = Outputs::json(arguments.json.as_deref())?;
    let Selection { targets, absent, warnings, .. } =
        Selection::find(&[], arguments.build.lib.as_deref(), &arguments.build.servers, true, arguments.timeout)?;
    let (mut counterparts, scrubber) = (Counterparts::default(), Scrubber::new());
    let targets: Vec<_> = targets.iter().map(|target| record(target, &mut counterparts, &scrubber)).collect();
    outputs.print(&terminal::targets(&targets));
    for (family, reason) in &absent {
        outputs.print(&format!("no {family} target: {}\n", terminal::plain(reason)));
    }
    let installed = if arguments.build.lib.is_some() { Vec::new() } else { conform_backends::installations() };
    if !installed.is_empty() {
        outputs.print("\nBuilds of llama.cpp that are installed here:\n");
    }
    let mut installations = Vec::new();
    for (folder, backends) in installed {
        let word = scrubber.shell_word(&folder);
        outputs.print(&format!("  {}\n", terminal::plain(&format!("--lib {word}  # {}", backends.join(", ")))));
        installations.push(serde_json::json!({"lib": scrubber.text(&folder.to_string_lossy()), "backends": backends}));
    }
    warnings.iter().for_each(|warning| output::warning(warning));
    let absent: BTreeMap<_, _> =
        absent.into_iter().map(|(family, reason)| (family.to_string(), scrubber.text(&reason))).collect();
    let warnings: Vec<String> = warnings.iter().map(|warning| scrubber.text(warning)).collect();
    outputs.save(&serde_json::json!({"format": FORMAT, "targets": targets, "absent": absent, "warnings": warnings, "installations": installations}))?;
    Ok(Exit::Clean)
}
