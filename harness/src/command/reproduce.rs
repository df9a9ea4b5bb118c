//! `conform reproduce`.

use std::path::Path;

use conform_backends::Family;
use conform_reports::terminal::plain;

use super::{
    cli::ReproduceArguments,
    exit::{Error, Exit},
    output,
    outputs::File,
};
use crate::{
    exec::{run::Settings, targets::Selection},
    explain::reproduce::{self, DATA_SUFFIX},
    source::{bundle::Bundle, plan},
};

pub(crate) fn reproduce(arguments: &ReproduceArguments) -> Result<Exit, Error> {
    let ReproduceArguments { case: word, backend, lib, seed, repeat, out } = arguments;
    let (file, name) = (File::new(out)?, out.file_name().unwrap_or_default().to_string_lossy());
    let bundle = Bundle::is_meant(word).then(|| Bundle::open(word)).transpose();
    let bundle = bundle.map_err(|error| Error::Usage(format!("{word}: {error}")))?;
    let selection = Selection::find(std::slice::from_ref(backend), Some(lib), &[], false, None)?;
    let target = match &selection.targets[..] {
        [only] if only.family() == Family::Ggml => only,
        _ => return Err(Error::Usage("--backend must name one device of the build, such as ggml:CUDA0".to_owned())),
    };
    let case = match &bundle {
        Some(bundle) => bundle.case.clone(),
        None => plan::case(word, &selection.foreign_types)?,
    };
    let settings = Settings {
        bundles: Vec::from_iter(bundle).into(),
        library: Some(target.clone()),
        repeat: *repeat as usize,
        ..Settings::new(*seed)
    };
    let written = reproduce::write(target, &settings, &case, &name);
    let written =
        written.map_err(|reason| Error::CannotTest(format!("no C file for {case} on {}: {reason}", target.name())))?;

    let mut files = plain(&out.display().to_string());
    if !written.data.is_empty() {
        if file.is_stdout() {
            return Err(Error::Usage(
                "this case needs a file of data beside its source, so --out must name a file".to_owned(),
            ));
        }
        let mut path = out.clone().into_os_string();
        path.push(DATA_SUFFIX);
        let path = Path::new(&path);
        let refuse = |error: std::io::Error| Error::CannotTest(format!("cannot write {}: {error}", path.display()));
        std::fs::write(path, &written.data).map_err(refuse)?;
        files += &format!(" and {}", plain(&path.display().to_string()));
    }
    file.write(&written.source)?;
    if let Some(line) = written.peer_line.as_ref().filter(|_| !file.is_stdout()) {
        output::stdout(&format!("To add it to test-backend-ops, in make_test_cases_eval:\n  {line}\n"));
    }
    let (verdict, target) = (written.result.verdict, plain(&target.name()));
    match (verdict.is_finding(), written.shows_fault) {
        (true, true) => output::stderr(&format!(
            "Wrote {files}. The verdict on {target} is {verdict}, so the program exits with 1.\n"
        )),
        (false, false) => {
            output::stderr(&format!("Wrote {files}. The case passes on {target}, so the program exits with 0.\n"))
        }
        (true, false) => {
            let cause = written.result.cause.unwrap_or_default();
            let reason =
                format!("wrote {files}, but its tests do not see what is wrong on {target} ({verdict}, {cause})");
            return Err(Error::CannotTest(format!("{reason}; try a larger case, or data=exact")));
        }
        (false, true) => {
            return Err(Error::CannotTest(format!(
                "wrote {files}, but it would accuse {target}, whose answer is one of several right ones"
            )));
        }
    }
    Ok(Exit::Clean)
}
