//! Which targets to run on.

use std::{fmt, path::Path, str::FromStr, time::Duration};

use conform_backends::{Discovery, Family, Library, Target};
use conform_ops::{DType, UnknownName};

use super::{counterpart::Counterparts, worker};
use crate::system::privacy::Scrubber;

/// What the name of a device behind an RPC server starts with.
const REMOTE: &str = "RPC";

/// Why the targets that were asked for are not there.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NoTarget {
    #[error("--backend ggml needs --lib with the folder of a llama.cpp build")]
    NoLibrary,
    #[error("--rpc needs --lib with a llama.cpp build that has the RPC backend")]
    NoLibraryForServers,
    #[error("no {0} target: {1}")]
    Family(Family, worker::Failure),
    #[error(transparent)]
    Server(worker::Failure),
    #[error("looked for the device {wanted} and found only {}{}", found.join(", "), lines(hints))]
    Device { wanted: Selector, found: Vec<String>, hints: Vec<String> },
    #[error("no device matches --expect-device {pattern}:{}", lines(found))]
    Unexpected { pattern: String, found: Vec<String> },
    #[error("{0}, a software renderer that --expect-device does not ask for")]
    Software(String),
}

fn lines(texts: &[String]) -> String {
    texts.iter().flat_map(|text| ["\n", text]).collect()
}

/// What `--backend` names: a family, or one of its devices.
#[derive(Debug, Clone)]
pub(crate) struct Selector {
    family: Family,
    device: Option<String>,
}

impl FromStr for Selector {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<Self, UnknownName> {
        let (family, device) = text.split_once(':').map_or((text, None), |(family, device)| (family, Some(device)));
        Ok(Selector { family: family.parse()?, device: device.map(str::to_owned) })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.family)?;
        self.device.iter().try_for_each(|device| write!(f, ":{device}"))
    }
}

impl Selector {
    /// Whether it names the target, its family, or the device that it is a variant on.
    pub fn matches(&self, target: &Target) -> bool {
        let varied = target.device.split('-').next().filter(|_| target.is_variant);
        target.family() == self.family
            && (self.device.as_deref().is_none_or(|name| Some(name) == varied) || self.names(target))
    }

    fn names_remote(&self) -> bool {
        self.family == Family::Ggml && self.device.as_ref().is_some_and(|name| name.to_uppercase().starts_with(REMOTE))
    }

    fn names(&self, target: &Target) -> bool {
        target.family() == self.family
            && self.device.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(&target.device))
    }
}

/// The targets of a run.
#[derive(Debug, Default)]
pub(crate) struct Selection {
    pub targets: Vec<Target>,
    /// What the user asked for by name. Each of these must test something for the run to be clean.
    pub required: Vec<Selector>,
    /// Families that nobody asked for and that have no target, with the reason.
    pub absent: Vec<(Family, String)>,
    /// The types that the loaded library has and we do not know.
    pub foreign_types: Vec<DType>,
    pub library: Option<Library>,
    pub warnings: Vec<String>,
}

impl Selection {
    /// The targets that the selectors name, or with no selector every one that is found. Variants are left out
    /// unless they are named or all are wanted. `timeout` is for RPC servers.
    pub fn find(
        selectors: &[Selector],
        lib: Option<&Path>,
        all_servers: &[String],
        all_variants: bool,
        timeout: Option<Duration>,
    ) -> Result<Selection, NoTarget> {
        let mut selection = Selection { required: selectors.to_vec(), ..Selection::default() };
        let wants_ggml = selectors.iter().any(|selector| selector.family == Family::Ggml);
        match lib {
            None if wants_ggml => return Err(NoTarget::NoLibrary),
            None if !all_servers.is_empty() => return Err(NoTarget::NoLibraryForServers),
            Some(_) if selectors.is_empty() => selection.required.push(Selector { family: Family::Ggml, device: None }),
            Some(_) if !wants_ggml => selection.warnings.push("--lib is not used: no --backend is ggml".to_owned()),
            _ => {}
        }
        let may_be_remote = |one: &Selector| one.names_remote() || (one.family == Family::Ggml && one.device.is_none());
        let servers = if selection.required.iter().any(may_be_remote) { all_servers } else { &[] };
        if servers.len() < all_servers.len() {
            selection.warnings.push("--rpc is not used: no --backend is ggml or one of its RPC devices".to_owned());
        }
        for &family in Family::ALL {
            let required: Vec<&Selector> = selection.required.iter().filter(|wanted| wanted.family == family).collect();
            if required.is_empty() && !selectors.is_empty() {
                continue;
            }
            match worker::discover(family, lib) {
                Ok(mut found) => {
                    if let (Family::Ggml, Some(lib)) = (family, lib) {
                        found.targets.extend(remote_targets(lib, servers, timeout)?);
                    }
                    required.iter().try_for_each(|selector| check_present(selector, &found))?;
                    let wanted = |target: &Target| match target.is_variant && !all_variants {
                        true => required.iter().any(|one| one.names(target)),
                        false => required.is_empty() || required.iter().any(|one| one.matches(target)),
                    };
                    selection.targets.extend(found.targets.into_iter().filter(wanted));
                    selection.warnings.extend(found.warnings);
                    selection.library = selection.library.or(found.library);
                }
                Err(reason) if required.is_empty() => selection.absent.push((family, reason.to_string())),
                Err(reason) => return Err(NoTarget::Family(family, reason)),
            }
        }
        if let Some(target) = selection.targets.iter().find(|target| target.family() == Family::Ggml) {
            selection.foreign_types = worker::foreign_types(target);
        }
        if !selection.foreign_types.is_empty() {
            let names = selection.foreign_types.iter().map(DType::name).collect::<Vec<_>>().join(", ");
            let warning = format!(
                "types unknown to conform are judged by the library's own decoders, which are not independent: {names}"
            );
            selection.warnings.push(warning);
        }
        Ok(selection)
    }
}

/// The devices of some servers, numbered through as llama.cpp numbers them.
fn remote_targets(lib: &Path, servers: &[String], timeout: Option<Duration>) -> Result<Vec<Target>, NoTarget> {
    let mut targets = Vec::new();
    for (index, server) in servers.iter().enumerate() {
        if !servers[..index].contains(server) {
            targets.extend(worker::discover_remote(lib, server, timeout).map_err(NoTarget::Server)?);
        }
    }
    targets.iter_mut().enumerate().for_each(|(number, target)| target.device = format!("{REMOTE}{number}"));
    Ok(targets)
}

fn check_present(selector: &Selector, found: &Discovery) -> Result<(), NoTarget> {
    if found.targets.iter().any(|target| selector.matches(target)) {
        return Ok(());
    }
    let hint = selector.names_remote().then(|| "--rpc HOST:PORT names the servers of RPC devices".to_owned());
    let hints = hint.into_iter().chain(found.warnings.iter().cloned()).collect();
    Err(NoTarget::Device { wanted: selector.clone(), found: found.targets.iter().map(Target::name).collect(), hints })
}

/// Whether a target computes on the processor, and says so. A software renderer does not.
pub(crate) fn is_host(target: &Target) -> bool {
    target.family() == Family::Cpu || ["CPU", "BLAS", "AMX"].iter().any(|name| target.device.starts_with(name))
}

/// Whether a target's hardware is what `--expect-device` asks for.
pub(crate) fn is_expected(pattern: &str, target: &Target) -> bool {
    let matches = |part: &str| {
        wildmatch::WildMatch::new_case_insensitive(&format!("*{}*", part.trim())).matches(&target.description)
    };
    pattern.split('|').any(matches)
}

/// Each pattern needs a device. A software renderer that none asks for must not be all that its API has.
pub(crate) fn expect_devices(patterns: &[String], targets: &[Target]) -> Result<(), NoTarget> {
    let api = |target: &Target| target.name().split(|c: char| c.is_ascii_digit()).next().map(str::to_owned);
    let is_wanted = |target: &Target| patterns.iter().any(|pattern| is_expected(pattern, target));
    let is_impostor = |target: &&Target| {
        target.hardware.is_software && !targets.iter().any(|other| api(other) == api(target) && is_wanted(other))
    };
    let named = |target: &Target| format!("{} is {}", target.name(), target.description);
    if let Some(pattern) = patterns.iter().find(|pattern| !targets.iter().any(|target| is_expected(pattern, target))) {
        return Err(NoTarget::Unexpected { pattern: pattern.clone(), found: targets.iter().map(named).collect() });
    }
    match targets.iter().find(is_impostor).filter(|_| !patterns.is_empty()) {
        Some(target) => Err(NoTarget::Software(named(target))),
        None => Ok(()),
    }
}

/// A target as reports describe it.
pub(crate) fn record(target: &Target, counterparts: &mut Counterparts, scrubber: &Scrubber) -> conform_reports::Target {
    // ggml does not tell which driver it runs on.
    let own = if target.device.starts_with("CPU") { None } else { counterparts.of(target) };
    let own = own.filter(|own| own.family() != Family::Cpu);
    let features = target.hardware.features.into_iter().flat_map(|features| {
        [("f16", features.f16), ("subgroups", features.subgroups), ("integer_dot", features.integer_dot)]
    });
    conform_reports::Target {
        name: target.name(),
        // That of a remote device is its server's address.
        description: target.server().map_or_else(|| target.description.clone(), |server| scrubber.text(server)),
        driver: target.driver.clone(),
        system_driver: own.map(|own| own.driver.clone()),
        software: target.hardware.is_software || own.is_some_and(|own| own.hardware.is_software),
        build_features: target.build_features.iter().cloned().collect(),
        variant: target.is_variant,
        memory_bytes: target.hardware.memory_bytes,
        features: features.map(|(name, has)| (name.to_owned(), has)).collect(),
    }
}
