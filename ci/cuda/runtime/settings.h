// What ci/cuda/run was asked for: the card to pose as, and how to behave.
#pragma once

#include <cstddef>

namespace stand_in {

struct Card {
    const char *key;
    const char *name;
    int major, minor;
    int multiprocessors;
    size_t shared_bytes;  // The most that a block can ask for.
    size_t memory_bytes;
};

struct Settings {
    Card card;
    int devices;
    bool forces_cublas;
    bool is_launch_only;
    const char *log;      // Null for none.
    int mmq_spoilt_from;  // A planted fault: a number of tokens.
    bool spoils_peer_copies;
};

const Settings &settings();

// Ends the process, for what the stand-in cannot do. The words keep that from being taken for a fault of ggml.
[[noreturn]] void give_up(const char *what, const char *detail);

}  // namespace stand_in
