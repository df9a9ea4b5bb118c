//! `conform list`.

use conform_ops::Op;

use crate::{
    cli::ListArguments,
    exit::{Error, Exit},
    import, output,
    plan::Plan,
};

pub(crate) fn list(arguments: &ListArguments) -> Result<Exit, Error> {
    let ops = &arguments.filters.ops;
    let text: String = if arguments.keys {
        Op::all().filter(|_| ops.is_empty()).chain(ops.iter().copied()).map(describe_keys).collect()
    } else {
        let imported = arguments.filters.import.as_deref().map(import::read).transpose()?.unwrap_or_default();
        Plan::new(&imported.ids, &[], &arguments.filters, &[])?.cases.iter().map(|case| format!("{case}\n")).collect()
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
