//! The OpenCL functions that `ocl` calls for us. Each forwards to the system's loader, which is opened on first use,
//! so that the binary starts without one. A function that is missing here shows as a link error.

use std::{
    ffi::{c_char, c_void},
    sync::LazyLock,
};

use libloading::Library;

pub(super) const NAME: &str = if cfg!(windows) {
    "OpenCL.dll"
} else if cfg!(target_os = "macos") {
    "/System/Library/Frameworks/OpenCL.framework/OpenCL"
} else {
    "libOpenCL.so.1"
};

// SAFETY: it is the system's own library.
static LOADER: LazyLock<Option<Library>> = LazyLock::new(|| unsafe { Library::new(NAME) }.ok());

/// How many platforms have a driver, or `None` without a loader. Given none, `ocl` would wait ten seconds for one.
pub(super) fn platforms() -> Option<u32> {
    LOADER.as_ref()?;
    let mut count = 0;
    // SAFETY: it asks for no ids, and only writes the count.
    let status = unsafe { clGetPlatformIDs(0, std::ptr::null_mut(), (&raw mut count).cast()) };
    Some(if status == 0 { count } else { 0 })
}

/// A handle, a callback or an address.
type Pointer = *mut c_void;

macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "system" fn $name($($argument: $type),*) -> $result {
            type Function = unsafe extern "system" fn($($type),*) -> $result;
            static FUNCTION: LazyLock<Function> = LazyLock::new(|| {
                let loader = LOADER.as_ref().expect("`platforms` has found the loader");
                // SAFETY: the signature is that of OpenCL 1.2, and the library is never closed.
                *unsafe { loader.get(stringify!($name).as_bytes()) }.expect("a loader has all of OpenCL 1.2")
            });
            // SAFETY: the caller's arguments are passed on unchanged.
            unsafe { FUNCTION($($argument),*) }
        }
    )*};
}

forward! {
    clGetPlatformIDs(count: u32, ids: Pointer, found: Pointer) -> i32;
    clGetDeviceIDs(platform: Pointer, kind: u64, count: u32, ids: Pointer, found: Pointer) -> i32;
    clGetPlatformInfo(platform: Pointer, name: u32, size: usize, value: Pointer, needed: Pointer) -> i32;
    clGetDeviceInfo(device: Pointer, name: u32, size: usize, value: Pointer, needed: Pointer) -> i32;
    clGetContextInfo(context: Pointer, name: u32, size: usize, value: Pointer, needed: Pointer) -> i32;
    clGetProgramInfo(program: Pointer, name: u32, size: usize, value: Pointer, needed: Pointer) -> i32;
    clGetKernelInfo(kernel: Pointer, name: u32, size: usize, value: Pointer, needed: Pointer) -> i32;
    clGetProgramBuildInfo(
        program: Pointer, device: Pointer, name: u32, size: usize, value: Pointer, needed: Pointer
    ) -> i32;
    clCreateContext(
        properties: Pointer, count: u32, devices: Pointer, notify: Pointer, data: Pointer, status: Pointer
    ) -> Pointer;
    clCreateCommandQueue(context: Pointer, device: Pointer, properties: u64, status: Pointer) -> Pointer;
    clCreateBuffer(context: Pointer, flags: u64, size: usize, host: Pointer, status: Pointer) -> Pointer;
    clCreateProgramWithSource(
        context: Pointer, count: u32, texts: Pointer, lengths: Pointer, status: Pointer
    ) -> Pointer;
    clBuildProgram(
        program: Pointer, count: u32, devices: Pointer, options: *const c_char, notify: Pointer, data: Pointer
    ) -> i32;
    clCreateKernel(program: Pointer, name: *const c_char, status: Pointer) -> Pointer;
    clSetKernelArg(kernel: Pointer, index: u32, size: usize, value: Pointer) -> i32;
    clEnqueueNDRangeKernel(
        queue: Pointer, kernel: Pointer, dimensions: u32, offset: Pointer, global: Pointer, local: Pointer,
        waits: u32, events: Pointer, event: Pointer
    ) -> i32;
    clEnqueueReadBuffer(
        queue: Pointer, buffer: Pointer, blocks: u32, offset: usize, size: usize, host: Pointer,
        waits: u32, events: Pointer, event: Pointer
    ) -> i32;
    clEnqueueWriteBuffer(
        queue: Pointer, buffer: Pointer, blocks: u32, offset: usize, size: usize, host: Pointer,
        waits: u32, events: Pointer, event: Pointer
    ) -> i32;
    clEnqueueCopyBuffer(
        queue: Pointer, from: Pointer, to: Pointer, from_offset: usize, to_offset: usize, size: usize,
        waits: u32, events: Pointer, event: Pointer
    ) -> i32;
    clFinish(queue: Pointer) -> i32;
    clRetainContext(context: Pointer) -> i32;
    clRetainProgram(program: Pointer) -> i32;
    clReleaseContext(context: Pointer) -> i32;
    clReleaseCommandQueue(queue: Pointer) -> i32;
    clReleaseMemObject(buffer: Pointer) -> i32;
    clReleaseProgram(program: Pointer) -> i32;
    clReleaseKernel(kernel: Pointer) -> i32;
}
