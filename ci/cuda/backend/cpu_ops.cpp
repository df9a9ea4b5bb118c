#include "backend/cpu_ops.h"

#include <ggml-cpu.h>

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "runtime/queue.h"

namespace stand_in {
namespace {

// It has copies of the tensors' descriptions, since a CUDA graph may run it after they have changed or gone.
class Chain {
public:
    explicit Chain(std::initializer_list<const ggml_tensor *> originals) {
        std::map<const ggml_tensor *, ggml_tensor *> earlier;
        for (const ggml_tensor *original : originals) {
            ggml_tensor *node = copy(original);
            for (ggml_tensor *&source : node->src) {
                if (source) source = earlier.count(source) ? earlier[source] : copy(source);
            }
            node->flags |= GGML_TENSOR_FLAG_COMPUTE;
            earlier[original] = node;
            nodes.push_back(node);
        }
    }

    void run() {
        std::vector<char> graph_memory(ggml_graph_overhead_custom(nodes.size(), false));
        ggml_context *context = ggml_init({graph_memory.size(), graph_memory.data(), true});
        ggml_cgraph *graph = ggml_new_graph_custom(context, nodes.size(), false);
        std::vector<std::vector<char>> intermediates;
        for (ggml_tensor *node : nodes) {
            // The only view that is fused begins where its source does.
            if (node->op == GGML_OP_VIEW) {
                node->data = node->src[0]->data;
            } else if (node != nodes.back()) {
                node->data = intermediates.emplace_back(ggml_nbytes(node)).data();
            }
            ggml_graph_add_node(graph, node);
        }
        ggml_cplan plan = ggml_graph_plan(graph, 1, nullptr);
        std::vector<uint8_t> scratch(plan.work_size);
        plan.work_data = scratch.data();
        ggml_graph_compute(graph, &plan);
        ggml_free(context);
    }

private:
    std::deque<ggml_tensor> tensors;
    std::vector<ggml_tensor *> nodes;

    ggml_tensor *copy(const ggml_tensor *original) {
        ggml_tensor &tensor = tensors.emplace_back(*original);
        tensor.buffer = nullptr;
        return &tensor;
    }
};

}  // namespace

void submit_on_cpu(std::initializer_list<const ggml_tensor *> chain) {
    submit_arithmetic([copied = std::make_shared<Chain>(chain)] { copied->run(); });
}

}  // namespace stand_in
