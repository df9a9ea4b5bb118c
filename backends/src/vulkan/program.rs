//! A dispatch as a WGSL program. Its bindings are `p`, and then each page of each tensor.

use std::fmt::Write;

use crate::gpu::{Binding, Dispatch, LANES, Number};

#[derive(Clone)]
pub(super) struct Program {
    pub pipeline: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

/// The value of `p`.
pub(super) fn parameters(dispatch: &Dispatch) -> Vec<u32> {
    dispatch.words(|view| bytemuck::cast([view.map(|bytes| (bytes / 4) as u32), view.map(|bytes| (bytes % 4) as u32)]))
}

/// All that sets one program apart from another. `pages` has the pages of each tensor.
pub(super) fn header(dispatch: &Dispatch, pages: &[&[wgpu::Buffer]], page_bytes: usize) -> String {
    let sums = if dispatch.f16_sums { "enable f16;\nalias Sum = f16;" } else { "alias Sum = f32;" };
    let mut text = format!("{sums}\n// {}\nconst LANES = {LANES}u;\n", dispatch.name());
    _ = writeln!(text, "const PAGE_WORDS = {}u;", page_bytes / 4);
    dispatch.type_constants().for_each(|(name, value)| _ = writeln!(text, "const {name} = {value}u;"));
    if let Some(dtype) = dispatch.decoder {
        _ = writeln!(text, "fn codes(b: u32, i: u32) -> u32 {{ return codes_{dtype}(b, i); }}");
        _ = writeln!(text, "fn scale(b: u32, i: u32) -> vec2<f32> {{ return scale_{dtype}(b, i); }}");
    }
    text += "struct Parameters { grid: vec4<u32>,";
    dispatch.bindings.iter().for_each(|binding| _ = write!(text, " {}: View,", binding.name));
    for (name, value) in &dispatch.parameters {
        _ = write!(text, " {name}: {},", if matches!(value, Number::Count(_)) { "u32" } else { "f32" });
    }
    text += " }\n@group(0) @binding(0) var<uniform> p: Parameters;\n";
    let mut first = 1;
    for (binding, pages) in dispatch.bindings.iter().zip(pages) {
        declare(&mut text, binding, first, pages.len());
        first += pages.len();
    }
    text
}

/// A tensor's pages, from binding `first` on, with the functions that read and write a word of them.
fn declare(text: &mut String, binding: &Binding, first: usize, pages: usize) {
    let name = binding.name;
    // Two lanes may write parts of one word.
    let (access, item, load, store) = match (binding.is_written, binding.tensor.dtype.block_bytes()) {
        (false, _) => ("read", "u32", "WORD", ""),
        (true, 4) => ("read_write", "u32", "WORD", "WORD = bits;"),
        (true, _) => {
            ("read_write", "atomic<u32>", "atomicLoad(&WORD)", "atomicAnd(&WORD, ~mask); atomicOr(&WORD, bits);")
        }
    };
    for page in 0..pages {
        _ = writeln!(text, "@group(0) @binding({}) var<storage, {access}> {name}_{page}: array<{item}>;", first + page);
    }
    let in_its_page = |statement: &str| {
        let arm = |page: usize| {
            let label = if page + 1 == pages { "default".to_owned() } else { format!("case {page}u") };
            format!("{label}: {{ {} }} ", statement.replace("WORD", &format!("{name}_{page}[at % PAGE_WORDS]")))
        };
        match pages {
            1 => statement.replace("WORD", &format!("{name}_0[at]")),
            _ => format!("switch at / PAGE_WORDS {{ {}}}", (0..pages).map(arm).collect::<String>()),
        }
    };
    _ = writeln!(text, "fn {name}_word(at: u32) -> u32 {{ {} }}", in_its_page(&format!("return {load};")));
    _ = writeln!(text, "fn {name}_put(at: u32, mask: u32, bits: u32) {{ {} }}", in_its_page(store));
}

impl Program {
    /// Errors go to the device's callback.
    pub fn compile(device: &wgpu::Device, dispatch: &Dispatch, pages: &[&[wgpu::Buffer]], header: &str) -> Program {
        let mut text = header.to_owned();
        text.extend(dispatch.bindings.iter().map(|binding| include_str!("tensor.wgsl").replace("NAME", binding.name)));
        text.extend(dispatch.sources.iter().map(|source| source.wgsl));
        let descriptor = wgpu::ShaderModuleDescriptor { label: None, source: wgpu::ShaderSource::Wgsl(text.into()) };
        // SAFETY: the kernels are ours: their loops end, and they stay within their tensors. Clamped indices would
        // hide a miscompiled one from the guard zones, and counted loops cannot be unrolled.
        let module = unsafe { device.create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::unchecked()) };

        let storage = dispatch.bindings.iter().zip(pages).flat_map(|(binding, pages)| {
            pages.iter().map(|_| wgpu::BufferBindingType::Storage { read_only: !binding.is_written })
        });
        let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let entries: Vec<_> =
            (0..).zip([wgpu::BufferBindingType::Uniform].into_iter().chain(storage)).map(entry).collect();
        let layout =
            device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
        let descriptor = wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[Some(&layout)], ..Default::default() };
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&device.create_pipeline_layout(&descriptor)),
            module: &module,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        });
        Program { pipeline, layout }
    }
}
