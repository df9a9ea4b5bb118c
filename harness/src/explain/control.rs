//! Runs a finding's case on our own kernels, on the device on which a llama.cpp build got it wrong.

use std::collections::HashMap;

use conform_backends::{Family, Target};
use conform_ops::Case;
use conform_reports::Control;

use crate::{probe::Prober, run::Settings, worker};

/// Our default targets, found when they are first needed.
#[derive(Default)]
pub(crate) struct Controls {
    by_family: HashMap<String, Vec<Target>>,
}

/// Our backend that reaches the devices of one of ggml's, by the start of the device's name.
const FAMILIES: [(&str, Family); 7] = [
    ("CPU", Family::Cpu),
    ("BLAS", Family::Cpu),
    ("Vulkan", Family::Vulkan),
    ("CUDA", Family::Cuda),
    ("SYCL", Family::OpenCl),
    ("GPUOpenCL", Family::OpenCl),
    ("ROCm", Family::Vulkan),
];

impl Controls {
    fn counterpart(&mut self, target: &Target) -> Option<&Target> {
        let (prefix, family) = FAMILIES.into_iter().find(|(prefix, _)| target.device.starts_with(prefix))?;
        let discover = || worker::discover(family, None).map(|found| found.targets).unwrap_or_default();
        let ours = self.by_family.entry(family.to_string()).or_insert_with(discover);
        if family == Family::Cpu {
            return ours.first();
        }
        let is_like = |own: &&Target| {
            let (a, b) = (own.description.to_lowercase(), target.description.to_lowercase());
            !own.is_variant && !b.is_empty() && (a.contains(&b) || b.contains(&a))
        };
        // Cards of one model have one name, and only their numbers tell them apart.
        match ours.iter().filter(is_like).collect::<Vec<_>>()[..] {
            [only] => Some(only),
            ref several => several.iter().copied().find(|own| own.device == target.device[prefix.len()..]),
        }
    }

    pub(super) fn judge(&mut self, target: &Target, settings: &Settings, sequence: &[Case]) -> Option<Control> {
        if target.family() != Family::Ggml {
            return None;
        }
        // Our kernels are the control of the contract, not of what `--require` asks.
        let settings = Settings { loosest: conform_reference::Class::LOOSEST, ..settings.clone() };
        let result = Prober::new(self.counterpart(target)?, &settings, None).probe(sequence)?;
        result.verdict.is_tested().then_some(Control { target: result.target, verdict: result.verdict })
    }
}
