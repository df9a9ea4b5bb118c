// A launch of a kernel, as a model sees it.
#pragma once

#include <cstring>
#include <string>
#include <vector>

#include "runtime/queue.h"

namespace stand_in {

struct Kernel {
    std::string name;                     // mul_mat_q<(ggml_type)12, 64, false>
    std::string family;                   // mul_mat_q
    std::vector<std::string> parameters;  // 12, 64 and false
};

// A model is a struct that derives from this. It has a member for each argument of its kernel, in their order and
// each set by next(), and a run() that does what the kernel would.
struct Launch {
    const Kernel &kernel;
    dim3 grid, block;
    void **arguments;

    struct Argument {
        const void *bytes;
        template <class T> operator T() const {
            T value;
            std::memcpy(&value, bytes, sizeof value);
            return value;
        }
    };

    Argument next() { return {*arguments++}; }
    int number(size_t parameter) const { return std::stoi(kernel.parameters.at(parameter)); }
    bool flag(size_t parameter) const { return kernel.parameters.at(parameter) == "true"; }
};

using Model = Work (*)(const Launch &);

// The arguments are read at once, since a graph runs the work after they are gone.
template <class M> Work model(const Launch &launch) {
    return [bound = M{launch}] { bound.run(); };
}

// For a kernel whose work another kernel's model has done.
inline Work nothing(const Launch &) {
    return [] {};
}

// A file of models has one of these, which names the families that it stands for.
struct Models {
    Models(std::initializer_list<std::pair<const char *, Model>> models);
};

void log_launch(const std::string &name, dim3 grid, dim3 block, size_t shared_bytes);

}  // namespace stand_in
