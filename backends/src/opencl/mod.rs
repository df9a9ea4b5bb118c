//! Our C kernels, run on OpenCL 1.2 or later through `ocl`.

mod devices;
mod loader;
#[cfg(windows)]
mod unreached;

use std::{
    collections::{HashMap, hash_map::Entry},
    ops::Range,
};

use devices::Unusable;
pub(crate) use devices::discover;
use ocl::core::{
    self, ArgVal, CommandQueue, Context, ContextProperties, DeviceId, DeviceInfo, Event, Kernel, Mem, MemFlags,
    Program, Status,
};

use crate::{
    Refusal,
    gpu::{self, Device, Dispatch, LANES, c},
};

/// The queue is in order, so nothing waits for an event or makes one.
const NO_WAIT: Option<&Event> = None;
const NO_EVENT: Option<&mut Event> = None;

pub(crate) struct OpenCl {
    device: DeviceId,
    context: Context,
    queue: CommandQueue,
    /// By their headers.
    programs: HashMap<String, Program>,
}

/// Drivers allocate lazily, so any call may find the device full.
fn refusal(error: core::Error) -> Refusal {
    match error.api_status() {
        Some(Status::CL_MEM_OBJECT_ALLOCATION_FAILURE | Status::CL_OUT_OF_HOST_MEMORY) => {
            Refusal::Skipped("the device is out of memory".to_owned())
        }
        Some(status) => Refusal::Failed(format!("OpenCL reported {status:?}")),
        None => Refusal::Failed(error.to_string()),
    }
}

impl OpenCl {
    pub fn open(index: usize) -> Result<OpenCl, Unusable> {
        let (platform, device) = *devices::all()?.get(index).ok_or(Unusable::Gone(index))?;
        let open = || {
            let context =
                core::create_context(Some(&ContextProperties::new().platform(platform)), &[device], None, None)?;
            let queue = core::create_command_queue(&context, device, None)?;
            Ok(OpenCl { device, context, queue, programs: HashMap::new() })
        };
        open().map_err(|error| Unusable::NotOpened(refusal(error)))
    }

    fn program(&mut self, dispatch: &Dispatch) -> Result<&Program, Refusal> {
        let vacant = match self.programs.entry(c::header(dispatch)) {
            Entry::Occupied(entry) => return Ok(entry.into_mut()),
            Entry::Vacant(vacant) => vacant,
        };
        let text = c::program(dispatch, include_str!("prelude.cl"));
        let program = core::create_program_with_source(&self.context, &[text]).map_err(refusal)?;
        let built = core::build_program(&program, Some(&[self.device]), &c"-w".to_owned(), None, None);
        built.map_err(|error| gpu::rejected(dispatch, &error.to_string().replace('#', "")))?;
        Ok(vacant.insert(program))
    }
}

impl Device for OpenCl {
    type Buffer = Mem;
    /// With its workgroups.
    type Bound = (Kernel, usize);

    fn allocate(&mut self, bytes: usize) -> Result<Mem, Refusal> {
        match devices::bytes(self.device, DeviceInfo::MaxMemAllocSize) {
            Some(most) if bytes as u64 > most => {
                Err(Refusal::Unsupported(format!("a tensor takes {bytes} bytes and a buffer holds {most}")))
            }
            // SAFETY: no host memory is given.
            _ => unsafe { core::create_buffer::<_, u8>(&self.context, MemFlags::new().read_write(), bytes, None) }
                .map_err(|_| gpu::out_of_memory(bytes)),
        }
    }

    fn write(&mut self, buffer: &Mem, at: usize, bytes: &[u8]) -> Result<(), Refusal> {
        // SAFETY: the call blocks, so the slice outlives it.
        unsafe { core::enqueue_write_buffer(&self.queue, buffer, true, at, bytes, NO_WAIT, NO_EVENT) }.map_err(refusal)
    }

    fn read(&mut self, buffer: &Mem, range: Range<usize>) -> Result<Vec<u8>, Refusal> {
        let mut bytes = vec![0; range.len()];
        // SAFETY: the call blocks, so the vector outlives it.
        let read =
            unsafe { core::enqueue_read_buffer(&self.queue, buffer, true, range.start, &mut bytes, NO_WAIT, NO_EVENT) };
        read.map(|()| bytes).map_err(refusal)
    }

    fn copy(&mut self, from: &Mem, to: &Mem, range: Range<usize>) -> Result<(), Refusal> {
        let (at, len) = (range.start, range.len());
        core::enqueue_copy_buffer::<u8, _, _, _>(&self.queue, from, to, at, at, len, NO_WAIT, NO_EVENT).map_err(refusal)
    }

    fn bind(&mut self, dispatch: &Dispatch, memory: &[Mem]) -> Result<(Kernel, usize), Refusal> {
        let kernel = core::create_kernel(self.program(dispatch)?, c::ENTRY).map_err(refusal)?;
        let words = c::parameters(dispatch);
        // SAFETY: the words have the layout of the program's `Parameters`, and OpenCL copies them at once.
        let parameters = unsafe { ArgVal::from_raw(size_of_val(&words[..]), words.as_ptr().cast(), false) };
        let tensors = dispatch.bindings.iter().map(|binding| ArgVal::mem(&memory[binding.tensor.memory]));
        for (index, value) in (0..).zip([parameters].into_iter().chain(tensors)) {
            core::set_kernel_arg(&kernel, index, value).map_err(refusal)?;
        }
        Ok((kernel, dispatch.workgroups()))
    }

    fn launch(&mut self, (kernel, workgroups): &mut (Kernel, usize)) -> Result<(), Refusal> {
        let (all, each) = ([*workgroups * LANES, 1, 1], Some([LANES, 1, 1]));
        // SAFETY: every argument is set, and the plan keeps the kernel within its buffers.
        unsafe { core::enqueue_kernel(&self.queue, kernel, 1, None, &all, each, NO_WAIT, NO_EVENT) }.map_err(refusal)
    }

    fn finish(&mut self) -> Result<(), Refusal> {
        core::finish(&self.queue).map_err(refusal)
    }
}
