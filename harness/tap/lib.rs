//! The tap: a library that `conform trace` and `conform diagnose` load into a llama.cpp program.
//!
//! It takes the place of the scheduler's entry point and sets the scheduler's own callback, so it needs none of
//! llama.cpp's structures, which keep changing. If conform goes away, the program runs on as if nothing were there.
#![cfg(any(target_os = "linux", target_os = "macos", all(windows, target_arch = "x86_64")))]

mod batch;
mod digest;
mod files;
mod ggml;
mod graphs;
mod link;
mod outputs;
mod requests;
mod sampler;
mod system;
mod watch;
mod wire;
mod writes;

// On Linux a hook needs only its name. Elsewhere one that is missing here is dead code, which the linter reports.
#[cfg(not(target_os = "linux"))]
system::install! {
    graphs: ggml_backend_sched_graph_compute_async ggml_backend_sched_graph_compute gguf_init_from_file;
    outputs: ggml_backend_tensor_get ggml_backend_tensor_get_async ggml_backend_sched_synchronize;
    requests: listen recv send;
    sampler: llama_get_logits_ith llama_sampler_accept;
    writes: ggml_backend_buffer_clear ggml_backend_buffer_free ggml_backend_tensor_set ggml_backend_tensor_memset
        ggml_backend_tensor_copy ggml_backend_tensor_set_async ggml_backend_tensor_copy_async ggml_backend_tensor_set_2d;
}
