// Computes nodes with ggml's CPU backend, in place of kernels that have no model.
#pragma once

#include <ggml.h>

#include <initializer_list>

namespace stand_in {

// Submits a node, or a chain of nodes that one kernel fuses. As on a card, only the last one's tensor is written.
void submit_on_cpu(std::initializer_list<const ggml_tensor *> chain);

}  // namespace stand_in
