//! `conform diagnose`.

use std::{fs, path::Path, time::Duration};

use conform_reports::{
    Outcome, Report, html,
    terminal::{self, plain},
    to_json,
};
use indicatif::{ProgressBar, ProgressStyle};

use super::{
    Outputs,
    cli::DiagnoseArguments,
    exit::{Error, Exit},
    output,
    outputs::File,
    session::blank_report,
};
use crate::{
    explain::diagnose::{self, Progress, Request},
    system::privacy::Scrubber,
};

/// A bar on a terminal, and a line for each step anywhere else.
fn show(bar: &ProgressBar, progress: Progress) {
    match progress {
        Progress::Listening => output::stderr(
            "\nconform: send the requests that go wrong, wait for their answers, and then press Ctrl-C\n",
        ),
        Progress::Pass { name, .. } if bar.is_hidden() => output::stderr(&format!("conform: {}\n", plain(name))),
        Progress::Pass { name, tokens } => {
            bar.set_length(tokens.max(1) as u64);
            bar.set_position(0);
            bar.set_message(plain(name));
            bar.enable_steady_tick(Duration::from_millis(500));
        }
        Progress::Tokens(tokens) => bar.set_position(tokens as u64),
    }
}

/// The files that every diagnosis has, found writable before the run.
fn prepare(folder: &Path) -> Result<[File; 3], Error> {
    let refuse =
        |error: std::io::Error| Error::Usage(format!("cannot write in {}: {}", folder.display(), error.kind()));
    fs::create_dir_all(folder.join("logs")).map_err(refuse)?;
    let [answer, json, page] = ["answer.txt", "report.json", "report.html"].map(|name| File::new(&folder.join(name)));
    Ok([answer?, json?, page?])
}

pub(crate) fn diagnose(arguments: &DiagnoseArguments) -> Result<Exit, Error> {
    let (scrubber, folder) = (Scrubber::new(), &arguments.out);
    let [answer, json, page] = prepare(folder)?;
    let outputs = Outputs::new(&arguments.renderings, &[])?;
    let style = ProgressStyle::with_template("conform: {bar:24} {elapsed} {wide_msg}").expect("a valid template");
    let bar = ProgressBar::new(1).with_style(style);
    let request = Request {
        words: &arguments.command,
        budget: arguments.budget,
        folder,
        keeps_stdout: !outputs.has_stdout(),
        scrubber: &scrubber,
        progress: &|progress| show(&bar, progress),
        warn: output::warning,
    };
    let mut report = Report { complete: true, ..blank_report(&scrubber) };
    let finished = diagnose::diagnose(&request, &mut report);
    bar.finish_and_clear();
    // Only what is empty goes.
    _ = fs::remove_dir(folder.join("logs"));
    if let Err(error) = finished {
        _ = fs::remove_dir(folder);
        return Err(Error::CannotTest(error.to_string()));
    }

    scrubber.report(&mut report);
    report.rank_findings();
    let text = report.diagnosed.as_ref().map(terminal::diagnosis).unwrap_or_default();
    outputs.print(&format!("\n{text}"));
    output::stderr(&format!("\nThe details are in {}.\n", plain(&folder.join("report.html").display().to_string())));
    let written = [
        answer.write(&text),
        json.write(&to_json(&report)),
        page.write(&html::report(&report)),
        outputs.publish(&report, None),
    ];
    written.into_iter().collect::<Result<(), Error>>()?;
    Ok(match report.outcome() {
        Outcome::Clean => Exit::Clean,
        Outcome::Findings => Exit::Findings,
        Outcome::Untested => Exit::CannotTest,
    })
}
