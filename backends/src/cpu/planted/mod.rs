//! Our cpu kernels with a fault planted in them, or in another correct arithmetic, for `conform selftest`.
//!
//! A change sees what a kernel sees: tensors and parameters. It never sees a case's id or the name of its data.

mod faults;
mod scene;
mod variants;

use conform_ops::{Op, Problem};
use scene::{Memory, Scene};

use super::{Cpu, Level, Run, Unusable};
use crate::{Backend, Launch, Part, Refusal, Target, target::Address};

/// A kernel that differs from ours in one way.
#[derive(Clone, Copy)]
struct Change {
    op: Op,
    name: &'static str,
    /// The problems on which it can differ at all.
    applies: fn(&Problem) -> bool,
    /// Computes one round of those.
    run: fn(&mut Scene),
}

const fn change(op: Op, name: &'static str, applies: fn(&Problem) -> bool, run: fn(&mut Scene)) -> Change {
    Change { op, name, applies, run }
}

/// Each change with its kind of fault, if it is one.
fn changes() -> impl Iterator<Item = (Option<&'static str>, Change)> {
    let faults = faults::KINDS.iter().flat_map(|(kind, faults)| faults.iter().map(|fault| (Some(*kind), *fault)));
    faults.chain(variants::VARIANTS.iter().map(|variant| (None, *variant)))
}

/// A target whose kernel for one op has been changed.
#[derive(Clone)]
#[non_exhaustive]
pub struct Planted {
    /// The kernel.
    pub target: Target,
    /// The op that is changed.
    pub op: Op,
    /// What is changed, in words.
    pub name: &'static str,
    /// The kind of fault, or `None` for a correct variant.
    pub kind: Option<&'static str>,
    applies: fn(&Problem) -> bool,
}

impl Planted {
    /// Our best cpu target, and every change to it. They are named `cpu:planted-N`.
    pub fn all() -> (Target, Vec<Planted>) {
        let sound = super::discover().targets.swap_remove(0);
        let planted = |(index, (kind, Change { op, name, applies, .. })): (usize, (Option<&'static str>, Change))| {
            let (device, description) = (format!("planted-{}", index + 1), format!("{op}: {name}"));
            let target = Target { device, description, address: Address::Planted(index), ..sound.clone() };
            Planted { target, op, name, kind, applies }
        };
        let all = changes().enumerate().map(planted).collect();
        (sound, all)
    }

    /// False if it is sure to compute this problem just as our kernels do, and to remember nothing of it.
    pub fn applies(&self, problem: &Problem) -> bool {
        problem.case.op() == self.op && (self.applies)(problem)
    }
}

pub(crate) struct Changed {
    cpu: Cpu,
    change: Change,
    memory: Memory,
}

impl Changed {
    pub fn open(index: usize) -> Result<Changed, Unusable> {
        let level = Level::ALL.into_iter().find(|level| level.kernels().is_some()).unwrap_or(Level::Portable);
        let (_, change) = changes().nth(index).ok_or(Unusable::NoSuchChange)?;
        Ok(Changed { cpu: Cpu::open(level)?, change, memory: Memory::default() })
    }
}

impl Backend for Changed {
    fn prepare<'a>(&'a mut self, problem: &'a Problem) -> Result<Box<dyn Launch + 'a>, Refusal> {
        let run = self.cpu.place(problem)?;
        if problem.case.op() != self.change.op || !(self.change.applies)(problem) {
            return Ok(Box::new(run));
        }
        Ok(Box::new(ChangedRun { run, change: self.change, memory: &mut self.memory, round: 0 }))
    }

    fn place_witness(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        self.memory.residents.push(bytes.to_vec());
        Ok(())
    }

    fn read_witness(&mut self, index: usize) -> Result<Vec<u8>, Refusal> {
        Ok(self.memory.residents[index].clone())
    }
}

struct ChangedRun<'a> {
    run: Run<'a>,
    change: Change,
    memory: &'a mut Memory,
    round: usize,
}

impl Launch for ChangedRun<'_> {
    fn write(&mut self, slot: usize, part: Part, bytes: &[u8]) -> Result<(), Refusal> {
        self.run.write(slot, part, bytes)
    }

    fn compute(&mut self) -> Result<(), Refusal> {
        self.memory.calls += 1;
        (self.change.run)(&mut Scene::new(&mut self.run, self.memory, self.round));
        self.round += 1;
        Ok(())
    }

    fn read(&mut self, slot: usize, part: Part) -> Result<Option<Vec<u8>>, Refusal> {
        self.run.read(slot, part)
    }
}
