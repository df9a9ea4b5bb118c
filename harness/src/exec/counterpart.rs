//! Our own target on the device that one of a llama.cpp build is on.

use std::collections::HashMap;

use conform_backends::{Family, Target};

use crate::exec::worker;

/// Our default targets, found when they are first needed.
#[derive(Default)]
pub(crate) struct Counterparts {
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

impl Counterparts {
    fn of_family(&mut self, family: Family) -> &[Target] {
        let discover = || worker::discover(family, None).map(|found| found.targets).unwrap_or_default();
        self.by_family.entry(family.to_string()).or_insert_with(discover)
    }

    pub fn on_cpu(&mut self) -> Option<&Target> {
        self.of_family(Family::Cpu).first()
    }

    pub fn of(&mut self, target: &Target) -> Option<&Target> {
        let (prefix, family) = FAMILIES
            .into_iter()
            .find(|(prefix, _)| target.family() == Family::Ggml && target.device.starts_with(prefix))?;
        let ours = self.of_family(family);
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
}
