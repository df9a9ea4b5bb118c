//! Our kernels on the processor. Each SIMD level that it has is a target.

mod gdn;
mod mul_mat;
mod simd;
mod unpack;

use conform_ops::{Layout, Problem};
use rayon::{ThreadPool, ThreadPoolBuilder};
use simd::Kernels;
pub(crate) use simd::Level;

use crate::{Backend, Discovery, GUARD_BYTES, Kernel, Launch, Part, Refusal, Target, target::Address};

pub(crate) fn discover() -> Discovery {
    let target = |level: Level| Target {
        device: level.name().to_owned(),
        description: processor_name(),
        driver: format!("conform {}", env!("CARGO_PKG_VERSION")),
        hardware: Default::default(),
        is_variant: false,
        address: Address::Cpu(level),
    };
    let targets = Level::ALL.into_iter().filter(|level| level.kernels().is_some()).map(target).collect();
    Discovery { targets, warnings: Vec::new() }
}

fn processor_name() -> String {
    let system = sysinfo::System::new_with_specifics(sysinfo::RefreshKind::nothing().with_cpu(Default::default()));
    let brand = system.cpus().first().map(|cpu| cpu.brand().trim()).filter(|brand| !brand.is_empty());
    brand.unwrap_or(std::env::consts::ARCH).to_owned()
}

pub(crate) struct Cpu {
    kernels: Kernels,
    pool: Option<ThreadPool>,
}

impl Cpu {
    pub fn open(level: Level) -> Result<Cpu, String> {
        let kernels = level.kernels().ok_or_else(|| format!("this processor has no {}", level.name()))?;
        Ok(Cpu { kernels, pool: None })
    }
}

impl Backend for Cpu {
    fn prepare<'a>(&'a mut self, problem: &'a Problem) -> Result<Box<dyn Launch + 'a>, Refusal> {
        let (kernel, threads) = (Kernel::of(problem)?, crate::threads(problem));
        let pool = match self.pool.take().filter(|pool| pool.current_num_threads() == threads) {
            Some(pool) => pool,
            None => (ThreadPoolBuilder::new().num_threads(threads).build())
                .map_err(|error| Refusal::Skipped(format!("cannot start {threads} threads: {error}")))?,
        };
        let slot = |bytes: usize| Slot { words: vec![0; (bytes + 2 * GUARD_BYTES).div_ceil(4)], bytes };
        let slots = crate::slot_bytes(problem).map(slot).collect();
        Ok(Box::new(Run { problem, kernel, kernels: &self.kernels, pool: self.pool.insert(pool), slots }))
    }
}

/// A tensor between its guards, in memory that is aligned for floats.
struct Slot {
    words: Vec<u32>,
    bytes: usize,
}

impl Slot {
    fn part(&self, part: Part) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[part.range(self.bytes)]
    }

    fn part_mut(&mut self, part: Part) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[part.range(self.bytes)]
    }
}

/// An input, as a kernel sees it.
#[derive(Clone, Copy)]
struct Tensor<'a> {
    layout: &'a Layout,
    bytes: &'a [u8],
}

impl<'a> Tensor<'a> {
    /// A row of an f32 tensor.
    fn floats(&self, index: [usize; 3]) -> &'a [f32] {
        bytemuck::cast_slice(&self.bytes[self.layout.row_at(index)])
    }
}

struct Run<'a> {
    problem: &'a Problem,
    kernel: Kernel,
    kernels: &'a Kernels,
    pool: &'a ThreadPool,
    slots: Vec<Slot>,
}

impl Launch for Run<'_> {
    fn write(&mut self, slot: usize, part: Part, bytes: &[u8]) -> Result<(), Refusal> {
        self.slots[slot].part_mut(part).copy_from_slice(bytes);
        Ok(())
    }

    fn compute(&mut self) -> Result<(), Refusal> {
        let Run { problem, kernel, kernels, .. } = *self;
        let (inputs, outputs) = self.slots.split_at_mut(problem.inputs.len());
        let tensors = inputs.iter().zip(&problem.inputs);
        let inputs: Vec<_> =
            tensors.map(|(slot, input)| Tensor { layout: &input.layout, bytes: slot.part(Part::Tensor) }).collect();
        let out = bytemuck::cast_slice_mut(outputs[0].part_mut(Part::Tensor));
        self.pool.install(|| match kernel {
            Kernel::MulMat => mul_mat::run(kernels, &inputs, out),
            Kernel::Gdn => gdn::run(kernels, &problem.case, &inputs, out),
        });
        Ok(())
    }

    fn read(&mut self, slot: usize, part: Part) -> Result<Option<Vec<u8>>, Refusal> {
        Ok(Some(self.slots[slot].part(part).to_vec()))
    }
}
