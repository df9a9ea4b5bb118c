// The device's work and its errors. Work is done at once, unless a CUDA graph is being recorded.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

namespace stand_in {

using Work = std::function<void()>;

void submit(Work work);

// The same for arithmetic, which is left out when only launches are wanted.
void submit_arithmetic(Work work);

// A call is turned down, and the device goes on. Returns the error, which cudaGetLastError will also give once.
cudaError_t refuse(cudaError_t error);

// A kernel dies. As on a card, nothing runs after that, and every call that looks gets the error.
void fault(cudaError_t error, const char *reason);

cudaError_t device_error();

// While one of these lives, launches are checked and logged but not modelled: its owner computes their result.
class Unmodelled {
public:
    Unmodelled() { ++depth; }
    ~Unmodelled() { --depth; }
    Unmodelled(const Unmodelled &) = delete;
    static bool is_active() { return depth > 0; }

private:
    static inline thread_local int depth = 0;
};

}  // namespace stand_in
