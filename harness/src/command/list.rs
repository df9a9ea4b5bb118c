//! `conform list`.

use conform_ops::Op;

use crate::{
    command::{
        cli::ListArguments,
        exit::{Error, Exit},
        output,
    },
    source::plan::Plan,
};

pub(crate) fn list(mut arguments: ListArguments) -> Result<Exit, Error> {
    arguments.filters.resolve();
    let ops = &arguments.filters.ops;
    let text: String = if arguments.keys {
        Op::every()
            .filter(|op| *op != Op::Elementwise)
            .filter(|_| ops.is_empty())
            .chain(ops.iter().copied())
            .map(describe_keys)
            .collect()
    } else {
        let imported = super::run::import(&arguments.filters)?;
        Plan::new(&[], &imported.cases, &[], &arguments.filters.choice(), &[])?
            .cases
            .iter()
            .map(|case| format!("{case}\n"))
            .collect()
    };
    if text.is_empty() {
        output::warning("no case matches these filters");
    }
    output::stdout(&text);
    Ok(Exit::Clean)
}

fn describe_keys(op: Op) -> String {
    let line = |key: &conform_ops::Key| {
        format!("  {:<20} {} [{}]\n", format!("{}={}", key.name(), key.default()), key.help(), key.accepts())
    };
    format!("{op}\n{}", op.keys().iter().map(line).collect::<String>())
}
