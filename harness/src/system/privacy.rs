//! Keeps the user's name, the host's name and home folders out of reports, which are pasted into public issues.

use std::path::Path;

use conform_reports::{CaseResult, Report};
use regex::Regex;

use crate::system;

const USER: &str = "<user>";
const HOST: &str = "<host>";
/// Names that tell nothing, and occur in messages as words.
const COMMON: [&str; 7] = ["root", "user", "host", "localhost", "ggml", "llama", "conform"];

/// A pattern whose first and last groups are the context of a match, and what takes the place of the rest.
struct Rule(Regex, String);

impl Rule {
    fn new(before: &str, pattern: &str, after: &str, replacement: &str) -> Rule {
        let regex =
            Regex::new(&format!("(^|{before})(?:{pattern})($|{after})")).expect("the variable parts are escaped");
        Rule(regex, format!("${{1}}{replacement}${{2}}"))
    }

    /// Twice, since neighbours share their context.
    fn apply(&self, text: String) -> String {
        (0..2).fold(text, |text, _| self.0.replace_all(&text, &self.1).into_owned())
    }
}

pub(crate) struct Scrubber {
    /// For this user and this host.
    own: Vec<Rule>,
    /// For whoever built the library: assertions name their source files.
    others: Rule,
}

impl Scrubber {
    pub fn new() -> Scrubber {
        let homes = std::env::home_dir().into_iter().flat_map(|home| home.canonicalize().into_iter().chain([home]));
        let homes: Vec<String> = homes.map(|home| home.to_string_lossy().into_owned()).collect();
        let variables = |names: &'static [&str]| names.iter().filter_map(|name| std::env::var(name).ok());
        let users = variables(&["USER", "LOGNAME", "USERNAME", "SUDO_USER"]).chain(system::account());
        let hosts = variables(&["HOSTNAME", "COMPUTERNAME"]).chain(sysinfo::System::host_name());
        Scrubber::of(&homes, users.collect(), hosts.collect())
    }

    fn of(homes: &[String], users: Vec<String>, hosts: Vec<String>) -> Scrubber {
        let homes = homes.iter().map(|home| home.trim_end_matches(['/', '\\'])).filter(|home| home.len() > 2);
        let mut own: Vec<Rule> =
            homes.map(|home| Rule::new(r"[^\w./-]", &regex::escape(home), r"[^\w-]", "~")).collect();
        let short_hosts = hosts.iter().filter_map(|host| Some(host.split_once('.')?.0.to_owned()));
        let hosts = hosts.iter().cloned().chain(short_hosts).map(|host| (host, HOST));
        for (name, mark) in hosts.chain(users.into_iter().map(|user| (user, USER))) {
            if name.len() > 1 && !COMMON.contains(&&name[..]) {
                own.push(Rule::new("[^[:alnum:]]", &regex::escape(&name), "[^[:alnum:]]", mark));
            }
        }
        let others = Rule::new(r"[^\w./-]", r"(?:/home|/Users|[A-Za-z]:[/\\]Users)[/\\][^/\\\s]+", r"[/\\\s]", "~");
        Scrubber { own, others }
    }

    fn own_text(&self, text: &str) -> String {
        self.own.iter().fold(text.to_owned(), |text, rule| rule.apply(text))
    }

    pub fn text(&self, text: &str) -> String {
        self.others.apply(self.own_text(text))
    }

    pub fn file_name(&self, path: &Path) -> String {
        self.text(&path.file_name().unwrap_or_default().to_string_lossy())
    }

    /// A path as a word that the user's own shell expands to it again.
    pub fn shell_word(&self, path: &Path) -> String {
        let quote = |text: &str| {
            if text.is_empty() { String::new() } else { shlex::try_quote(text).map(String::from).unwrap_or_default() }
        };
        // Windows takes `/` too, and its shells do not agree on how to quote a backslash.
        let path = self.own_text(&path.to_string_lossy()).replace(std::path::MAIN_SEPARATOR, "/");
        let (home, rest) = path.strip_prefix("~/").map_or(("", &path[..]), |rest| ("~/", rest));
        let part = |part: &str| part.split(HOST).map(quote).collect::<Vec<_>>().join("\"$(hostname)\"");
        home.to_owned() + &rest.split(USER).map(part).collect::<Vec<_>>().join("\"$USER\"")
    }

    /// Only a driver's or a library's words can name anything. The judge's must stay as they are.
    pub fn result(&self, result: &mut CaseResult) {
        let detail = result.detail.as_mut().filter(|_| result.measurement.is_none());
        detail.into_iter().chain(&mut result.stderr).for_each(|text| *text = self.text(text));
    }

    pub fn report(&self, report: &mut Report) {
        let dumps = report.findings.iter_mut().flat_map(|finding| finding.dump.iter_mut().chain(&mut finding.bundle));
        dumps.chain(&mut report.warnings).chain(&mut report.untested).for_each(|text| *text = self.text(text));
        if let Some(diagnosis) = &mut report.diagnosed {
            let texts =
                [&mut diagnosis.reproducer, &mut diagnosis.reproduce, &mut diagnosis.build].into_iter().flatten();
            texts.for_each(|text| *text = self.text(text));
        }
        let smallest = report.findings.iter_mut().map(|finding| &mut finding.smallest);
        smallest.chain(&mut report.results).for_each(|result| self.result(result));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_go_and_words_that_hold_them_stay() {
        let scrubber =
            Scrubber::of(&["/srv/ada/".to_owned()], vec!["ada".to_owned()], vec!["rig7.lab.example".to_owned()]);
        let text =
            r"/srv/ada/a.so:/srv/ada ada@rig7 rig7.lab.example adapter /srv/adam /home/ci/ggml.c:7 C:\Users\Bo\x.dll";
        assert_eq!(scrubber.text(text), r"~/a.so:~ <user>@<host> <host> adapter /srv/adam ~/ggml.c:7 ~\x.dll");
        assert_eq!(scrubber.shell_word(Path::new("/srv/ada/my build")), "~/'my build'");
        assert_eq!(scrubber.shell_word(Path::new("/scratch/ada/b")), "/scratch/\"$USER\"/b");
    }
}
