#include "runtime/settings.h"

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace stand_in {
namespace {

constexpr size_t KIB = 1 << 10, GIB = 1 << 30;

// The build has code for compute capabilities 8.0, 8.6, 8.9, 12.0 and 12.1, so it would not run on an older card.
constexpr Card CARDS[] = {
    {"ampere", "CUDA stand-in posing as an A100", 8, 0, 108, 163 * KIB, 40 * GIB},
    {"ada", "CUDA stand-in posing as an RTX 4090", 8, 9, 128, 99 * KIB, 24 * GIB},
    {"blackwell", "CUDA stand-in posing as an RTX 5090", 12, 0, 170, 99 * KIB, 32 * GIB},
};

const char *variable(const char *name, const char *otherwise) {
    const char *value = std::getenv(name);
    return value ? value : otherwise;
}

Card find_card(const char *key) {
    for (const Card &card : CARDS) {
        if (std::strcmp(card.key, key) == 0) return card;
    }
    give_up("knows no card called", key);
}

Settings from_environment() {
    Settings read{};
    read.card = find_card(variable("CUDA_STAND_IN_CARD", "ada"));
    read.devices = std::atoi(variable("CUDA_STAND_IN_DEVICES", "1"));
    read.forces_cublas = std::getenv("CUDA_STAND_IN_FORCE_CUBLAS") != nullptr;
    read.is_launch_only = std::getenv("CUDA_STAND_IN_LAUNCH_ONLY") != nullptr;
    read.log = std::getenv("CUDA_STAND_IN_LOG");
    const char *plant = variable("CUDA_STAND_IN_PLANT", "");
    if (std::sscanf(plant, "mmq-from=%d", &read.mmq_spoilt_from) != 1) read.mmq_spoilt_from = INT_MAX;
    read.spoils_peer_copies = std::strcmp(plant, "peer-copy") == 0;
    return read;
}

}  // namespace

const Settings &settings() {
    static const Settings read = from_environment();
    return read;
}

void give_up(const char *what, const char *detail) {
    std::fprintf(stderr, "the CUDA stand-in %s %s\n", what, detail);
    std::abort();
}

}  // namespace stand_in
