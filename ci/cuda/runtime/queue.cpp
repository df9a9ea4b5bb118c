// Streams, events, graphs and errors. There is one queue, so there is nothing to wait for and no race to show.
#include "runtime/queue.h"

#include <atomic>
#include <cstdio>
#include <vector>

#include "runtime/settings.h"

struct CUstream_st {};
struct CUevent_st {};
struct CUgraph_st {
    std::vector<stand_in::Work> steps;
};
struct CUgraphExec_st : CUgraph_st {};

namespace stand_in {
namespace {

thread_local cudaGraph_t recording = nullptr;
thread_local cudaError_t last_refusal = cudaSuccess;
std::atomic<cudaError_t> first_fault = cudaSuccess;

}  // namespace

void submit(Work work) {
    if (recording) {
        recording->steps.push_back(std::move(work));
    } else if (first_fault == cudaSuccess) {
        work();
    }
}

void submit_arithmetic(Work work) {
    if (!settings().is_launch_only) submit(std::move(work));
}

cudaError_t refuse(cudaError_t error) {
    last_refusal = error;
    return error;
}

void fault(cudaError_t error, const char *reason) {
    cudaError_t none = cudaSuccess;
    if (first_fault.compare_exchange_strong(none, error)) std::fprintf(stderr, "CUDA stand-in: %s\n", reason);
}

cudaError_t device_error() { return first_fault; }

}  // namespace stand_in

using namespace stand_in;

cudaError_t cudaPeekAtLastError() { return device_error() ? device_error() : last_refusal; }

cudaError_t cudaGetLastError() {
    const cudaError_t error = cudaPeekAtLastError();
    last_refusal = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error) {
    switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorInvalidValue: return "invalid argument";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorInvalidPitchValue: return "invalid pitch argument";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorMisalignedAddress: return "misaligned address";
    case cudaErrorLaunchFailure: return "unspecified launch failure";
    case cudaErrorStreamCaptureUnsupported: return "operation not permitted when stream is capturing";
    default: return "unknown error";
    }
}

cudaError_t cudaDeviceSynchronize() { return recording ? refuse(cudaErrorStreamCaptureUnsupported) : device_error(); }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaDeviceSynchronize(); }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return device_error(); }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return device_error(); }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return device_error(); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) {
    *stream = new CUstream_st;
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    delete stream;
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
    *event = new CUevent_st;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    delete event;
    return cudaSuccess;
}

// A graph replays its steps with the arguments that they were recorded with. So if ggml takes a graph for unchanged
// when it is not, the results are stale here too.
cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) {
    recording = new CUgraph_st;
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus *status) {
    *status = recording ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t *graph) {
    *graph = recording;
    recording = nullptr;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *instance, cudaGraph_t graph, unsigned long long) {
    *instance = new CUgraphExec_st{*graph};
    return cudaSuccess;
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t instance, cudaGraph_t graph, cudaGraphExecUpdateResultInfo *) {
    instance->steps = graph->steps;
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t) {
    for (const Work &step : instance->steps) submit(step);
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    delete graph;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
    delete instance;
    return cudaSuccess;
}
