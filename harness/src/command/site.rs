//! `conform report` on several reports: a matrix of their targets, with a page for each.

use std::{
    io,
    path::{Path, PathBuf},
};

use conform_reports::{Report, html, markdown, terminal};

use super::outputs::File;
use crate::command::{
    cli::Retelling,
    exit::{Error, Exit},
    output,
};

/// How far below a folder reports are looked for, which also ends a loop of links.
const MAX_DEPTH: usize = 4;

fn json_files(folder: &Path, depth: usize) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.file_name().is_some_and(|name| name.to_string_lossy().starts_with('.')) {
            continue;
        } else if path.is_dir() && depth < MAX_DEPTH {
            files.extend(json_files(&path, depth + 1)?);
        } else if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json")) {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

/// Each report with its name: its path within the folder that was given.
fn collect(paths: &[PathBuf]) -> Result<Vec<(String, Report)>, Error> {
    let mut reports = Vec::new();
    for path in paths {
        let refuse = |error| Error::Usage(format!("{}: cannot be read: {error}", path.display()));
        let files = if path.is_dir() { json_files(path, 0).map_err(refuse)? } else { vec![path.clone()] };
        for file in files {
            let root = if path.is_dir() { path } else { file.parent().unwrap_or(path) };
            let name = file.strip_prefix(root).unwrap_or(&file).with_extension("").to_string_lossy().into_owned();
            match Report::open(&file) {
                Err(error) if error.is_other_json() && path.is_dir() => {
                    output::warning(&format!("passing over {error}"))
                }
                report => reports.push((name, report?)),
            }
        }
    }
    for (_, report) in &mut reports {
        report.note_left_out();
        report.rank_findings();
    }
    match reports.is_empty() {
        true => Err(Error::Usage(format!("{} holds no report", paths[0].display()))),
        false => Ok(reports),
    }
}

/// `place` is a folder, or the name of the front page.
fn write_site(reports: &[(String, Report)], place: &Path) -> Result<(), Error> {
    let is_page = !place.is_dir() && place.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("html"));
    let index = if is_page { place.to_owned() } else { place.join("index.html") };
    let pages = index.with_file_name("pages");
    std::fs::create_dir_all(&pages)
        .map_err(|error| Error::Usage(format!("cannot write to {}: {}", pages.display(), error.kind())))?;
    let mut addresses: Vec<String> = Vec::new();
    for (name, report) in reports {
        let stem: String = name
            .chars()
            .take(100)
            .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' })
            .collect();
        let mut free = [String::new()]
            .into_iter()
            .chain((2..).map(|number| format!("-{number}")))
            .map(|end| format!("pages/{stem}{end}.html"));
        let address = free.find(|address| !addresses.contains(address)).expect("endless");
        File::new(&index.with_file_name(&address))?.write(&html::report(report))?;
        addresses.push(address);
    }
    let listed: Vec<_> =
        reports.iter().zip(&addresses).map(|((name, report), address)| (&name[..], &address[..], report)).collect();
    File::new(&index)?.write(&html::index(&listed))
}

pub(super) fn build(paths: &[PathBuf], how: &Retelling) -> Result<Exit, Error> {
    let wanted = &how.renderings;
    if wanted.json.is_some()
        || wanted.junit.is_some()
        || how.compact
        || how.fail_on.is_some()
        || how.gate.baseline.is_some()
    {
        return Err(Error::Usage(
            "several reports take only --html and --markdown; `conform merge` joins shards".to_owned(),
        ));
    }
    let (reports, table) = (collect(paths)?, wanted.markdown.as_deref().map(File::new).transpose()?);
    wanted.html.iter().try_for_each(|place| write_site(&reports, place))?;
    table.iter().try_for_each(|file| file.write(&markdown::matrix(&reports)))?;
    if !table.is_some_and(|file| file.is_stdout()) {
        output::stdout(&terminal::matrix(&reports));
    }
    Ok(Exit::Clean)
}
