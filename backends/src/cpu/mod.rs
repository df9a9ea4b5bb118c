//! Our kernels on the processor. Each SIMD level that it has is a target.
//!
//! From the bottom up: `simd` wraps each level's instructions, `loops` holds the inner loops over those, `format`
//! packs and unpacks their operands, and `op` divides each op among the threads.

mod format;
mod level;
mod loops;
mod op;
mod planted;
mod product;
mod simd;
mod tensor;

use conform_ops::Problem;
pub(crate) use level::Level;
use loops::Kernels;
pub(crate) use planted::Changed;
pub use planted::Planted;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tensor::Tensor;

use crate::{Backend, Discovery, GUARD_BYTES, Hardware, Launch, Part, Refusal, Target, target::Address};

pub(crate) fn discover() -> Discovery {
    let wanted = sysinfo::RefreshKind::nothing().with_cpu(Default::default());
    let system = sysinfo::System::new_with_specifics(wanted.with_memory(sysinfo::MemoryRefreshKind::everything()));
    let brand = system.cpus().first().map(|cpu| cpu.brand().trim()).filter(|brand| !brand.is_empty());
    let (name, driver) = (brand.unwrap_or(std::env::consts::ARCH), concat!("conform ", env!("CARGO_PKG_VERSION")));
    let hardware = Hardware { memory_bytes: Some(system.total_memory()), ..Hardware::default() };
    let target = |level: Level| Target {
        hardware,
        ..Target::new(level.name().to_owned(), name.to_owned(), driver.to_owned(), Address::Cpu(level))
    };
    let targets = Level::ALL.into_iter().filter(|level| level.kernels().is_some()).map(target).collect();
    Discovery { targets, warnings: Vec::new(), library: None }
}

pub(crate) struct Cpu {
    kernels: Box<dyn Kernels>,
    pool: Option<ThreadPool>,
    witnesses: Vec<Vec<u8>>,
}

/// Why a set of our CPU kernels cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unusable {
    #[error("this processor has no {}", .0.name())]
    NoInstructions(Level),
    #[error("there is no such change")]
    NoSuchChange,
}

impl Cpu {
    pub fn open(level: Level) -> Result<Cpu, Unusable> {
        let kernels = level.kernels().ok_or(Unusable::NoInstructions(level))?;
        Ok(Cpu { kernels, pool: None, witnesses: Vec::new() })
    }

    fn place<'a>(&'a mut self, problem: &'a Problem) -> Result<Run<'a>, Refusal> {
        op::check(&problem.case)?;
        let threads = crate::threads(problem);
        let pool = match self.pool.take().filter(|pool| pool.current_num_threads() == threads) {
            Some(pool) => pool,
            None => (ThreadPoolBuilder::new().num_threads(threads).build())
                .map_err(|error| Refusal::Skipped(format!("cannot start {threads} threads: {error}")))?,
        };
        let slot = |bytes: usize| Slot { words: vec![0; (bytes + 2 * GUARD_BYTES).div_ceil(4)], bytes };
        let slots = crate::slot_bytes(problem).map(slot).collect();
        Ok(Run { problem, kernels: self.kernels.as_ref(), pool: self.pool.insert(pool), slots })
    }
}

impl Backend for Cpu {
    fn prepare<'a>(&'a mut self, problem: &'a Problem) -> Result<Box<dyn Launch + 'a>, Refusal> {
        Ok(Box::new(self.place(problem)?))
    }

    fn place_witness(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        self.witnesses.push(bytes.to_vec());
        Ok(())
    }

    fn read_witness(&mut self, index: usize) -> Result<Vec<u8>, Refusal> {
        Ok(self.witnesses[index].clone())
    }
}

/// A tensor between its guards, in memory that is aligned for floats.
#[derive(Clone)]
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

struct Run<'a> {
    problem: &'a Problem,
    kernels: &'a dyn Kernels,
    pool: &'a ThreadPool,
    slots: Vec<Slot>,
}

impl Launch for Run<'_> {
    fn write(&mut self, slot: usize, part: Part, bytes: &[u8]) -> Result<(), Refusal> {
        self.slots[slot].part_mut(part).copy_from_slice(bytes);
        Ok(())
    }

    fn compute(&mut self) -> Result<(), Refusal> {
        let Run { problem, kernels, .. } = *self;
        let (inputs, outputs) = self.slots.split_at_mut(problem.inputs.len());
        let tensors = inputs.iter().zip(&problem.inputs);
        let inputs: Vec<_> =
            tensors.map(|(slot, input)| Tensor { layout: &input.layout, bytes: slot.part(Part::Tensor) }).collect();
        let mut outputs: Vec<_> = outputs.iter_mut().map(|slot| slot.part_mut(Part::Tensor)).collect();
        self.pool.install(|| op::run(kernels, problem, &inputs, &mut outputs));
        Ok(())
    }

    fn read(&mut self, slot: usize, part: Part) -> Result<Option<Vec<u8>>, Refusal> {
        Ok(Some(self.slots[slot].part(part).to_vec()))
    }
}
