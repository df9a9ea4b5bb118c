// Device memory, which is the host's, and copies.
#include <cuda.h>
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>

#include "runtime/queue.h"
#include "runtime/settings.h"

using namespace stand_in;

namespace {

// A card maps memory in pages of this size, and so forgives the kernels that read a little past a buffer.
constexpr size_t PAGE = 2 << 20;
constexpr int HOST = -1;

struct Allocation {
    size_t bytes;
    int device;
};

std::mutex allocations_lock;
// Never destroyed, since buffers are still freed while the process exits.
auto &allocations = *new std::map<void *, Allocation>;

// Pages cost nothing until they are touched, so launches on whole layers are cheap.
void *reserve(size_t bytes, int protection) {
    void *start = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start == MAP_FAILED ? nullptr : start;
}

cudaError_t allocate(void **start, size_t bytes, int device) {
    *start = reserve(bytes + PAGE, PROT_READ | PROT_WRITE);
    if (!*start) return refuse(cudaErrorMemoryAllocation);
    const std::lock_guard guard(allocations_lock);
    allocations[*start] = {bytes, device};
    return cudaSuccess;
}

int current_device() {
    int device;
    cudaGetDevice(&device);
    return device;
}

size_t free_bytes() {
    size_t left = settings().card.memory_bytes;
    const std::lock_guard guard(allocations_lock);
    for (const auto &[start, allocation] : allocations) {
        if (allocation.device == current_device()) left -= allocation.bytes;
    }
    return left;
}

}  // namespace

cudaError_t cudaMalloc(void **start, size_t bytes) {
    return bytes > free_bytes() ? refuse(cudaErrorMemoryAllocation) : allocate(start, bytes, current_device());
}

cudaError_t cudaMallocManaged(void **start, size_t bytes, unsigned) { return allocate(start, bytes, HOST); }
cudaError_t cudaMallocHost(void **start, size_t bytes) { return allocate(start, bytes, HOST); }
cudaError_t cudaHostRegister(void *, size_t, unsigned) { return cudaSuccess; }
cudaError_t cudaHostUnregister(void *) { return cudaSuccess; }
cudaError_t cudaFreeHost(void *start) { return cudaFree(start); }

cudaError_t cudaFree(void *start) {
    if (!start) return cudaSuccess;
    const std::lock_guard guard(allocations_lock);
    const auto found = allocations.find(start);
    if (found == allocations.end()) return refuse(cudaErrorInvalidValue);
    munmap(start, found->second.bytes + PAGE);
    allocations.erase(found);
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    *free = free_bytes();
    *total = settings().card.memory_bytes;
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *start, int value, size_t bytes, cudaStream_t) {
    submit([=] { std::memset(start, value, bytes); });
    return device_error();
}

cudaError_t cudaMemset(void *start, int value, size_t bytes) { return cudaMemsetAsync(start, value, bytes, nullptr); }

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
    // CUB's sort reads back counts from a kernel that has not run. Zeros let it go on with legal launches.
    if (kind == cudaMemcpyDeviceToHost && Unmodelled::is_active()) return cudaMemsetAsync(to, 0, bytes, stream);
    submit([=] { std::memmove(to, from, bytes); });
    return device_error();
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind, cudaStream_t) {
    if (width > to_pitch || width > from_pitch) return refuse(cudaErrorInvalidPitchValue);
    submit([=] {
        for (size_t row = 0; row < height; ++row) {
            const char *source = static_cast<const char *>(from) + row * from_pitch;
            std::memmove(static_cast<char *>(to) + row * to_pitch, source, width);
        }
    });
    return device_error();
}

cudaError_t cudaMemcpyPeerAsync(void *to, int, const void *from, int, size_t bytes, cudaStream_t stream) {
    const size_t copied = settings().spoils_peer_copies ? bytes / 2 : bytes;
    return cudaMemcpyAsync(to, from, copied, cudaMemcpyDeviceToDevice, stream);
}

// ggml copies one plane with it.
cudaError_t cudaMemcpy3DPeerAsync(const cudaMemcpy3DPeerParms *copy, cudaStream_t stream) {
    return cudaMemcpy2DAsync(copy->dstPtr.ptr, copy->dstPtr.pitch, copy->srcPtr.ptr, copy->srcPtr.pitch,
                             copy->extent.width, copy->extent.height, cudaMemcpyDeviceToDevice, stream);
}

// ggml's pool of scratch memory reserves addresses, and maps them as it grows.
CUresult cuMemAddressReserve(CUdeviceptr *start, size_t bytes, size_t, CUdeviceptr, unsigned long long) {
    *start = reinterpret_cast<CUdeviceptr>(reserve(bytes, PROT_NONE));
    return *start ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemSetAccess(CUdeviceptr start, size_t bytes, const CUmemAccessDesc *, size_t) {
    const bool failed = mprotect(reinterpret_cast<void *>(start), bytes, PROT_READ | PROT_WRITE);
    return failed ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr start, size_t bytes) {
    munmap(reinterpret_cast<void *>(start), bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *, CUmemAllocationGranularity_flags) {
    *bytes = PAGE;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *,
                     unsigned long long) {
    *handle = 0;
    return bytes > free_bytes() ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle) { return CUDA_SUCCESS; }
CUresult cuMemUnmap(CUdeviceptr, size_t) { return CUDA_SUCCESS; }
CUresult cuMemMap(CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long) {
    return CUDA_SUCCESS;
}
