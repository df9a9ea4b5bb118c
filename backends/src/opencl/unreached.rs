//! The OpenCL functions that `ocl` names in code that we never reach. Linkers for Windows want them defined before they
//! drop that code. Others drop it first, and so a build for Linux proves that none is called.

macro_rules! unreached {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "system" fn $name() {
            unreachable!("{} is not forwarded", stringify!($name));
        }
    )*};
}

unreached! {
    clCompileProgram clCreateContextFromType clCreateFromGLBuffer clCreateFromGLRenderbuffer clCreateFromGLTexture
    clCreateFromGLTexture2D clCreateFromGLTexture3D clCreateImage clCreateKernelsInProgram clCreateProgramWithBinary
    clCreateProgramWithBuiltInKernels clCreateProgramWithIL clCreateSampler clCreateSubBuffer clCreateSubDevices
    clCreateUserEvent clEnqueueAcquireGLObjects clEnqueueBarrierWithWaitList clEnqueueCopyBufferRect
    clEnqueueCopyBufferToImage clEnqueueCopyImage clEnqueueCopyImageToBuffer clEnqueueFillBuffer clEnqueueFillImage
    clEnqueueMapBuffer clEnqueueMapImage clEnqueueMarkerWithWaitList clEnqueueMigrateMemObjects clEnqueueNativeKernel
    clEnqueueReadBufferRect clEnqueueReadImage clEnqueueReleaseGLObjects clEnqueueTask clEnqueueUnmapMemObject
    clEnqueueWriteBufferRect clEnqueueWriteImage clFlush clGetCommandQueueInfo clGetEventInfo clGetEventProfilingInfo
    clGetExtensionFunctionAddressForPlatform clGetGLContextInfoKHR clGetImageInfo clGetKernelArgInfo
    clGetKernelWorkGroupInfo clGetMemObjectInfo clGetSamplerInfo clGetSupportedImageFormats clLinkProgram
    clReleaseDevice clReleaseEvent clReleaseSampler clRetainCommandQueue clRetainDevice clRetainEvent clRetainKernel
    clRetainMemObject clRetainSampler clSetEventCallback clSetMemObjectDestructorCallback clSetUserEventStatus
    clUnloadPlatformCompiler clWaitForEvents
}
