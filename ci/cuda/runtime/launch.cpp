// Learns the kernels' names, holds launches to a card's limits, logs them, and hands them to their models.
#include "runtime/launch.h"

#include <cxxabi.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <mutex>

#include "runtime/settings.h"

namespace stand_in {
namespace {

struct Registered {
    const char *symbol;
    size_t shared_limit = 48 << 10;  // Until the program asks for more.
    Kernel kernel{};                 // Filled at the first launch, since there are thousands.
};

std::map<const void *, Registered> &kernels() {
    static std::map<const void *, Registered> by_stub;
    return by_stub;
}

std::map<std::string, Model> &models() {
    static std::map<std::string, Model> by_family;
    return by_family;
}

// From `void family<(cast)parameter, ...>(arguments)`.
Kernel parse(const std::string &declaration) {
    Kernel kernel;
    int depth = 0;
    for (const char letter : declaration.substr(declaration.rfind("void ", 0) == 0 ? 5 : 0)) {
        if (letter == '(' && depth == 0) break;
        kernel.name += letter;
        depth -= letter == '>' || letter == ')';
        if ((letter == '<' && depth == 0) || (letter == ',' && depth == 1)) {
            kernel.parameters.emplace_back();
        } else if (depth == 1 && !std::strchr("() ", letter)) {
            kernel.parameters.back() += letter;
        }
        depth += letter == '<' || letter == '(';
    }
    kernel.family = kernel.name.substr(0, kernel.name.find('<'));
    return kernel;
}

const Kernel &describe(Registered &registered) {
    static std::mutex lock;
    const std::lock_guard guard(lock);
    if (registered.kernel.name.empty()) {
        char *declaration = abi::__cxa_demangle(registered.symbol, nullptr, nullptr, nullptr);
        registered.kernel = parse(declaration ? declaration : registered.symbol);
        std::free(declaration);
    }
    return registered.kernel;
}

bool is_legal(dim3 grid, dim3 block) {
    const auto fits = [](dim3 size, dim3 most) {
        return size.x && size.y && size.z && size.x <= most.x && size.y <= most.y && size.z <= most.z;
    };
    return fits(grid, {INT32_MAX, 65535, 65535}) && fits(block, {1024, 1024, 64}) &&
           block.x * block.y * block.z <= 1024;
}

// What stands between <<< and >>>.
struct Configuration {
    dim3 grid, block;
    size_t shared_bytes;
    cudaStream_t stream;
};

thread_local std::vector<Configuration> configurations;

}  // namespace

Models::Models(std::initializer_list<std::pair<const char *, Model>> added) {
    models().insert(added.begin(), added.end());
}

void log_launch(const std::string &name, dim3 grid, dim3 block, size_t shared_bytes) {
    if (!settings().log) return;
    // One write for each line, in append mode, so that processes can share the file.
    static const int file = open(settings().log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    char geometry[128];
    std::snprintf(geometry, sizeof geometry, "\t%u,%u,%u\t%u,%u,%u\t%zu\n", grid.x, grid.y, grid.z, block.x, block.y,
                  block.z, shared_bytes);
    const std::string line = name + geometry;
    if (write(file, line.data(), line.size()) < 0) give_up("cannot write to", settings().log);
}

}  // namespace stand_in

using namespace stand_in;

cudaError_t cudaLaunchKernel(const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                             cudaStream_t) {
    Registered &registered = kernels().at(stub);
    const Kernel &kernel = describe(registered);
    if (!is_legal(grid, block) || shared_bytes > registered.shared_limit) {
        std::fprintf(stderr, "CUDA stand-in: no card launches %s on a grid of %u,%u,%u, blocks of %u,%u,%u and %zu "
                             "shared bytes\n",
                     kernel.name.c_str(), grid.x, grid.y, grid.z, block.x, block.y, block.z, shared_bytes);
        return refuse(is_legal(grid, block) ? cudaErrorInvalidValue : cudaErrorInvalidConfiguration);
    }
    log_launch(kernel.name, grid, block, shared_bytes);
    if (Unmodelled::is_active()) return cudaSuccess;
    const auto found = models().find(kernel.family);
    if (found == models().end()) give_up("has no model of", kernel.name.c_str());
    submit_arithmetic(found->second({kernel, grid, block, arguments}));
    return cudaSuccess;
}

cudaError_t cudaLaunchCooperativeKernel(const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                                        cudaStream_t stream) {
    return cudaLaunchKernel(stub, grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaFuncSetAttribute(const void *stub, cudaFuncAttribute attribute, int value) {
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
    if (static_cast<size_t>(value) > settings().card.shared_bytes) return refuse(cudaErrorInvalidValue);
    kernels().at(stub).shared_limit = value;
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *) {
    *attributes = {};
    attributes->maxThreadsPerBlock = 1024;
    attributes->ptxVersion = attributes->binaryVersion = 10 * settings().card.major + settings().card.minor;
    return cudaSuccess;
}

// A guess, since only the device code says how many registers a kernel has. With all 256 that a thread may have, it
// gives the occupancy that ggml tunes its attention for.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *, int threads,
                                                                   size_t shared_bytes, unsigned) {
    constexpr size_t REGISTERS = 65536, SYSTEM_BYTES = 1024;
    const size_t by_registers = std::max<size_t>(1, REGISTERS / (256 * threads));
    const size_t by_memory = (settings().card.shared_bytes + SYSTEM_BYTES) / (shared_bytes + SYSTEM_BYTES);
    *blocks = std::min(by_registers, by_memory);
    return cudaSuccess;
}

// What nvcc's generated code calls.
extern "C" {

void **__cudaRegisterFatBinary(void *) {
    static void *handle;
    return &handle;
}

void __cudaRegisterFatBinaryEnd(void **) {}
void __cudaUnregisterFatBinary(void **) {}
void __cudaRegisterVar(void **, char *, char *, const char *, int, size_t, int, int) {}

void __cudaRegisterFunction(void **, const char *stub, char *, const char *symbol, int, uint3 *, uint3 *, dim3 *,
                            dim3 *, int *) {
    kernels().emplace(stub, Registered{symbol});
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
    configurations.push_back({grid, block, shared_bytes, stream});
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, cudaStream_t *stream) {
    const Configuration last = configurations.back();
    configurations.pop_back();
    *grid = last.grid;
    *block = last.block;
    *shared_bytes = last.shared_bytes;
    *stream = last.stream;
    return cudaSuccess;
}

}  // extern "C"
