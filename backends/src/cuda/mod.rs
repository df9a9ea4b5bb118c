//! Our C kernels, compiled by NVRTC and run through CUDA's driver API; and cuBLAS.
//!
//! Everything goes to the default stream of the device's primary context, which keeps it in order. Contexts and modules
//! last as long as the worker.

mod blas;
mod cards;
mod error;
mod nvrtc;

use std::{
    collections::{HashMap, hash_map::Entry},
    ffi::{CString, c_void},
    ops::Range,
};

use blas::Blas;
pub(crate) use cards::discover;
use cudarc::driver::{
    DriverError,
    result::{self, ctx, device, module, primary_ctx, stream},
    sys::{self, CUcontext, CUdeviceptr, CUfunction, CUresult},
};
use error::Unusable;
use nvrtc::{Architecture, Nvrtc};

use crate::{
    Refusal,
    gpu::{self, Arithmetic, Choice, Device, Dispatch, Gemm, LANES, c},
};

pub(crate) struct Cuda {
    context: CUcontext,
    /// The contexts of other devices, once a copy has needed them.
    peers: HashMap<usize, CUcontext>,
    nvrtc: Nvrtc,
    architecture: Architecture,
    blas: Option<Blas>,
    /// By the headers of their programs.
    functions: HashMap<String, CUfunction>,
}

pub(crate) struct Allocation {
    context: CUcontext,
    address: CUdeviceptr,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: nothing else has the address. An error here belongs to a kernel, and has been reported.
        _ = enter(self.context).and_then(|()| unsafe { result::free_sync(self.address) });
    }
}

pub(crate) struct Bound {
    function: CUfunction,
    workgroups: u32,
    parameters: Vec<u32>,
    tensors: Vec<CUdeviceptr>,
}

fn failed(DriverError(status): DriverError) -> Refusal {
    match status {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Refusal::Skipped("the device is out of memory".to_owned()),
        _ => Refusal::Failed(format!("the driver reported {status:?}")),
    }
}

/// Every call acts on the current context, so each of ours first says which it means.
fn enter(context: CUcontext) -> Result<(), DriverError> {
    // SAFETY: we release no context.
    unsafe { ctx::set_current(context) }
}

fn context_of(index: usize) -> Result<CUcontext, DriverError> {
    // SAFETY: the driver gave us the device.
    device::get(index as i32).and_then(|card| unsafe { primary_ctx::retain(card) })
}

fn allocate_in(context: CUcontext, bytes: usize) -> Result<Allocation, Refusal> {
    // SAFETY: the memory is only read back after it has been written.
    match enter(context).and_then(|()| unsafe { result::malloc_sync(bytes) }) {
        Ok(address) => Ok(Allocation { context, address }),
        Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => Err(gpu::out_of_memory(bytes)),
        Err(error) => Err(failed(error)),
    }
}

impl Cuda {
    pub fn open(Choice { index, arithmetic }: Choice) -> Result<Cuda, Unusable> {
        cards::count()?;
        let start = || {
            let context = context_of(index)?;
            enter(context)?;
            Ok((context, cards::capability(device::get(index as i32)?)?))
        };
        let (context, capability) = start().map_err(|error| Unusable::NoContext(failed(error)))?;
        let nvrtc = Nvrtc::load()?;
        let architecture = nvrtc.architecture(capability)?;
        let blas = matches!(arithmetic, Arithmetic::Blas(_)).then(Blas::open).transpose()?;
        Ok(Cuda { context, peers: HashMap::new(), nvrtc, architecture, blas, functions: HashMap::new() })
    }

    fn function(&mut self, dispatch: &Dispatch) -> Result<CUfunction, Refusal> {
        let header = c::header(dispatch);
        if let Some(function) = self.functions.get(&header) {
            return Ok(*function);
        }
        let image = self
            .nvrtc
            .compile(dispatch, self.architecture)
            .map_err(|error| gpu::rejected(dispatch, &error.to_string()))?;
        let name = CString::new(c::ENTRY).expect("a plain name");
        // SAFETY: the image is a whole cubin, or PTX that ends in a zero byte.
        let loaded = enter(self.context)
            .and_then(|()| unsafe { module::get_function(module::load_data(image.as_ptr().cast())?, name) });
        let function = loaded.map_err(|DriverError(status)| {
            gpu::rejected(dispatch, &format!("{status:?}; NVRTC may not be of a later major version than the driver"))
        })?;
        self.functions.insert(header, function);
        Ok(function)
    }
}

impl Device for Cuda {
    type Buffer = Allocation;
    type Bound = Bound;

    fn allocate(&mut self, bytes: usize) -> Result<Allocation, Refusal> {
        allocate_in(self.context, bytes)
    }

    fn allocate_on(&mut self, peer: usize, bytes: usize) -> Result<Allocation, Refusal> {
        if let Entry::Vacant(entry) = self.peers.entry(peer) {
            let context = context_of(peer).map_err(|DriverError(status)| match status {
                CUresult::CUDA_ERROR_INVALID_DEVICE => Refusal::Unsupported(format!("there is no CUDA device {peer}")),
                _ => Refusal::Skipped(format!("CUDA device {peer} cannot be opened: {status:?}")),
            })?;
            entry.insert(context);
        }
        allocate_in(self.peers[&peer], bytes)
    }

    fn write(&mut self, buffer: &Allocation, at: usize, bytes: &[u8]) -> Result<(), Refusal> {
        enter(buffer.context).map_err(failed)?;
        // SAFETY: the plan keeps the range within the allocation, and the bytes are staged before the call returns.
        unsafe { result::memcpy_htod_sync(buffer.address + at as u64, bytes) }.map_err(failed)
    }

    fn read(&mut self, buffer: &Allocation, range: Range<usize>) -> Result<Vec<u8>, Refusal> {
        enter(buffer.context).map_err(failed)?;
        let mut bytes = vec![0u8; range.len()];
        // SAFETY: as above, and the call returns only once the bytes are there.
        unsafe { result::memcpy_dtoh_sync(&mut bytes, buffer.address + range.start as u64) }.map_err(failed)?;
        Ok(bytes)
    }

    fn copy(&mut self, from: &Allocation, to: &Allocation, range: Range<usize>) -> Result<(), Refusal> {
        enter(self.context).map_err(failed)?;
        let [source, destination] = [from, to].map(|buffer| buffer.address + range.start as u64);
        // SAFETY: as above. A copy between contexts is ordered with all work in both.
        unsafe {
            match from.context == to.context {
                true => result::memcpy_dtod_sync(destination, source, range.len()),
                false => sys::cuMemcpyPeer(destination, to.context, source, from.context, range.len()).result(),
            }
        }
        .map_err(failed)
    }

    fn bind(&mut self, dispatch: &Dispatch, memory: &[Allocation]) -> Result<Bound, Refusal> {
        Ok(Bound {
            function: self.function(dispatch)?,
            workgroups: dispatch.workgroups() as u32,
            parameters: c::parameters(dispatch),
            tensors: dispatch.bindings.iter().map(|binding| memory[binding.tensor.memory].address).collect(),
        })
    }

    fn launch(&mut self, kernel: &mut Bound) -> Result<(), Refusal> {
        enter(self.context).map_err(failed)?;
        let tensors = kernel.tensors.iter_mut().map(|address| (&raw mut *address).cast());
        let mut arguments: Vec<*mut c_void> =
            [kernel.parameters.as_mut_ptr().cast()].into_iter().chain(tensors).collect();
        let (grid, block) = ((kernel.workgroups, 1, 1), (LANES as u32, 1, 1));
        // SAFETY: each pointer leads to the value of one argument, in the kernel's order, which the driver copies at
        // once. Shared memory is static.
        unsafe { result::launch_kernel(kernel.function, grid, block, 0, stream::null(), &mut arguments) }
            .map_err(failed)
    }

    fn gemm(&mut self, gemm: &Gemm, memory: &[Allocation]) -> Result<(), Refusal> {
        enter(self.context).map_err(failed)?;
        self.blas.as_ref().expect("only cuBLAS variants plan this step").gemm(gemm, memory)
    }

    fn finish(&mut self) -> Result<(), Refusal> {
        enter(self.context).and_then(|()| ctx::synchronize()).map_err(failed)
    }
}
