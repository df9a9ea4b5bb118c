//! A plan, placed on a device.

use super::{
    Device,
    plan::{Memory, Plan, Step},
};
use crate::{Launch, Part, Refusal};

pub(super) struct Run<'a, D: Device> {
    device: &'a mut D,
    steps: Vec<Step<D::Bound>>,
    buffers: Vec<D::Buffer>,
    /// The size of the tensor in each slot.
    slots: Vec<usize>,
}

impl<'a, D: Device> Run<'a, D> {
    /// `index` is the number that the device has among its peers.
    pub fn new(device: &'a mut D, index: usize, plan: Plan) -> Result<Run<'a, D>, Refusal> {
        let mut buffers = Vec::new();
        for memory in plan.memory {
            buffers.push(match memory {
                Memory::Slot { bytes, peer: Some(peer) } if peer != index => {
                    device.allocate_on(peer, Part::After.range(bytes).end)?
                }
                Memory::Slot { bytes, .. } => device.allocate(Part::After.range(bytes).end)?,
                Memory::Scratch { bytes } => device.allocate(bytes)?,
                Memory::Table(values) => {
                    let buffer = device.allocate(values.len())?;
                    device.write(&buffer, 0, bytemuck::cast_slice(values))?;
                    buffer
                }
            });
        }
        let mut steps = Vec::new();
        for step in plan.steps {
            steps.push(match step {
                Step::Run(dispatch) => Step::Run(device.bind(&dispatch, &buffers)?),
                Step::Gemm(gemm) => Step::Gemm(gemm),
                Step::Copy { range, through_host } => Step::Copy { range, through_host },
            });
        }
        Ok(Run { device, steps, buffers, slots: crate::slot_bytes(plan.problem).collect() })
    }
}

impl<D: Device> Launch for Run<'_, D> {
    fn write(&mut self, slot: usize, part: Part, bytes: &[u8]) -> Result<(), Refusal> {
        self.device.write(&self.buffers[slot], part.range(self.slots[slot]).start, bytes)
    }

    fn compute(&mut self) -> Result<(), Refusal> {
        let Run { device, buffers, .. } = self;
        for step in &mut self.steps {
            match step {
                Step::Run(kernel) => device.launch(kernel)?,
                Step::Gemm(gemm) => device.gemm(gemm, buffers)?,
                Step::Copy { range, through_host: false } => device.copy(&buffers[0], &buffers[1], range.clone())?,
                Step::Copy { range, through_host: true } => {
                    let bytes = device.read(&buffers[0], range.clone())?;
                    device.write(&buffers[1], range.start, &bytes)?;
                }
            }
        }
        device.finish()
    }

    fn read(&mut self, slot: usize, part: Part) -> Result<Option<Vec<u8>>, Refusal> {
        self.device.read(&self.buffers[slot], part.range(self.slots[slot])).map(Some)
    }
}
