//! `conform completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::command::{cli::Cli, exit::Exit, output};

pub(crate) fn completions(shell: Shell) -> Exit {
    // The generators offer hidden verbs too.
    let all = Cli::command();
    let verbs = all.get_subcommands().filter(|verb| !verb.is_hide_set()).cloned();
    let mut shown = clap::Command::new("conform").version(env!("CARGO_PKG_VERSION")).subcommands(verbs);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut shown, "conform", &mut script);
    output::stdout(&String::from_utf8_lossy(&script));
    Exit::Clean
}
