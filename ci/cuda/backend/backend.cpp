// Takes the place of some functions of ggml's CUDA backend, which calls its own through the dynamic linker.
// Each op here first runs as ggml wrote it, with its asserts and launches, and then gets its result from the CPU.
#include <dlfcn.h>
#include <ggml-backend.h>

#include <cstring>
#include <vector>

#include "backend/cpu_ops.h"
#include "runtime/queue.h"
#include "runtime/settings.h"

using namespace stand_in;

struct ggml_backend_cuda_context;
using Context = ggml_backend_cuda_context;

namespace {

// ggml's function of the same name as ours.
template <auto OURS> auto real() {
    static void *const address = [] {
        Dl_info ours;
        dladdr(reinterpret_cast<void *>(OURS), &ours);
        void *found = dlsym(dlopen("libreal-backend.so", RTLD_NOW | RTLD_NOLOAD), ours.dli_sname);
        if (!found) give_up("does not find ggml's", ours.dli_sname);
        return found;
    }();
    return reinterpret_cast<decltype(OURS)>(address);
}

// Makes an op's launches, and says whether to compute it: not if one was refused, or if it is part of another op.
template <auto OURS, class... Arguments> bool launch(Context &context, Arguments... arguments) {
    const bool is_outermost = !Unmodelled::is_active();
    const Unmodelled scope;
    real<OURS>()(context, arguments...);
    return is_outermost && cudaPeekAtLastError() == cudaSuccess;
}

}  // namespace

#define ON_CPU(name)                                                        \
    void ggml_cuda_##name(Context &context, ggml_tensor *node) {            \
        if (launch<ggml_cuda_##name>(context, node)) submit_on_cpu({node}); \
    }

ON_CPU(argmax) ON_CPU(conv_2d_transpose_p0) ON_CPU(count_equal) ON_CPU(cross_entropy_loss)
ON_CPU(cross_entropy_loss_back) ON_CPU(dup) ON_CPU(op_abs) ON_CPU(op_acc) ON_CPU(op_add) ON_CPU(op_add_id)
ON_CPU(op_arange) ON_CPU(op_argsort) ON_CPU(op_ceil) ON_CPU(op_clamp) ON_CPU(op_concat) ON_CPU(op_conv2d)
ON_CPU(op_conv2d_dw) ON_CPU(op_conv_transpose_1d) ON_CPU(op_cos) ON_CPU(op_cumsum) ON_CPU(op_diag)
ON_CPU(op_diag_mask_inf) ON_CPU(op_div) ON_CPU(op_elu) ON_CPU(op_exp) ON_CPU(op_expm1) ON_CPU(op_fill)
ON_CPU(op_floor) ON_CPU(op_gated_linear_attn) ON_CPU(op_gelu_erf)
ON_CPU(op_get_rows) ON_CPU(op_get_rows_back) ON_CPU(op_group_norm) ON_CPU(op_hardsigmoid) ON_CPU(op_hardswish)
ON_CPU(op_im2col) ON_CPU(op_im2col_3d) ON_CPU(op_l2_norm) ON_CPU(op_leaky_relu) ON_CPU(op_log) ON_CPU(op_mean)
ON_CPU(op_mul) ON_CPU(op_neg) ON_CPU(op_norm) ON_CPU(op_pad) ON_CPU(op_pad_reflect_1d) ON_CPU(op_pool2d)
ON_CPU(op_relu) ON_CPU(op_repeat) ON_CPU(op_repeat_back) ON_CPU(op_rms_norm) ON_CPU(op_rms_norm_back) ON_CPU(op_roll)
ON_CPU(op_rope) ON_CPU(op_rope_back) ON_CPU(op_round) ON_CPU(op_rwkv_wkv6) ON_CPU(op_rwkv_wkv7) ON_CPU(op_scale)
ON_CPU(op_set) ON_CPU(op_set_rows) ON_CPU(op_sgn) ON_CPU(op_sigmoid) ON_CPU(op_silu) ON_CPU(op_silu_back)
ON_CPU(op_sin) ON_CPU(op_soft_max) ON_CPU(op_soft_max_back) ON_CPU(op_softplus) ON_CPU(op_solve_tri) ON_CPU(op_sqr)
ON_CPU(op_sqrt) ON_CPU(op_ssm_conv) ON_CPU(op_ssm_scan) ON_CPU(op_step) ON_CPU(op_sub) ON_CPU(op_sum)
ON_CPU(op_sum_rows) ON_CPU(op_swiglu_oai) ON_CPU(op_tanh) ON_CPU(op_timestep_embedding) ON_CPU(op_top_k)
ON_CPU(op_tri) ON_CPU(op_trunc) ON_CPU(op_upscale) ON_CPU(op_xielu) ON_CPU(opt_step_adamw) ON_CPU(opt_step_sgd)
ON_CPU(out_prod)

void ggml_cuda_cpy(Context &context, const ggml_tensor *from, ggml_tensor *to) {
    if (!launch<ggml_cuda_cpy>(context, from, to)) return;
    ggml_tensor node = *to;
    node.op = GGML_OP_CPY;
    std::memset(node.src, 0, sizeof node.src);
    node.src[0] = const_cast<ggml_tensor *>(from);
    node.src[1] = to;
    submit_on_cpu({&node});
}

// ggml has moved the addends of the later nodes into the first one's sources.
void ggml_cuda_op_fused_add(Context &context, ggml_tensor *node, int addends) {
    if (!launch<ggml_cuda_op_fused_add>(context, node, addends)) return;
    submit_on_cpu({node});
    for (int addend = 2; addend <= addends; ++addend) {
        ggml_tensor later = *node;
        later.src[0] = node;
        later.src[1] = node->src[addend];
        submit_on_cpu({&later});
    }
}

void ggml_cuda_op_rms_norm_fused(Context &context, ggml_tensor *norm, ggml_tensor *mul) {
    if (launch<ggml_cuda_op_rms_norm_fused>(context, norm, mul)) submit_on_cpu({norm, mul});
}

void ggml_cuda_op_rms_norm_fused_add(Context &context, ggml_tensor *norm, ggml_tensor *mul, ggml_tensor *add) {
    if (launch<ggml_cuda_op_rms_norm_fused_add>(context, norm, mul, add)) submit_on_cpu({norm, mul, add});
}

void ggml_cuda_op_rope_fused(Context &context, ggml_tensor *rope, ggml_tensor *set_rows) {
    if (launch<ggml_cuda_op_rope_fused>(context, rope, set_rows)) submit_on_cpu({rope, set_rows->src[0], set_rows});
}

void ggml_cuda_op_softcap(Context &context, ggml_tensor *last, ggml_tensor *first) {
    if (launch<ggml_cuda_op_softcap>(context, last, first)) submit_on_cpu({first, last->src[0], last});
}

// GGML_CUDA_FORCE_CUBLAS changes two things in a build: this answer, and the list of features.
bool ggml_cuda_should_use_mmq(ggml_type type, int capability, int64_t tokens, int64_t experts) {
    return !settings().forces_cublas && real<ggml_cuda_should_use_mmq>()(type, capability, tokens, experts);
}

// The start of ggml's entry for a backend, which its public headers leave out.
struct ggml_backend_reg {
    int api_version;
    void *name, *device_count, *device;
    void *(*find_function)(ggml_backend_reg *, const char *);
};

namespace {

decltype(ggml_backend_reg::find_function) find_real_function;

ggml_backend_feature *features_with_cublas(ggml_backend_reg *entry) {
    static std::vector<ggml_backend_feature> features = [&] {
        std::vector<ggml_backend_feature> all{{"FORCE_CUBLAS", "1"}};
        void *function = find_real_function(entry, "ggml_backend_get_features");
        const ggml_backend_feature *own = reinterpret_cast<ggml_backend_get_features_t>(function)(entry);
        for (; own->name; ++own) all.push_back(*own);
        all.push_back({});
        return all;
    }();
    return features.data();
}

void *find_function(ggml_backend_reg *entry, const char *name) {
    const bool is_features = std::strcmp(name, "ggml_backend_get_features") == 0;
    return is_features ? reinterpret_cast<void *>(features_with_cublas) : find_real_function(entry, name);
}

}  // namespace

extern "C" ggml_backend_reg *ggml_backend_cuda_reg() {
    static ggml_backend_reg *const entry = [] {
        ggml_backend_reg *own = real<ggml_backend_cuda_reg>()();
        find_real_function = own->find_function;
        if (settings().forces_cublas) own->find_function = find_function;
        return own;
    }();
    return entry;
}
