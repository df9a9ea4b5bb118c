//! One run of one kernel, described for any API.

use conform_ops::DType;

use super::Tensor;

/// Invocations in a workgroup.
pub(crate) const LANES: usize = 64;

/// Desktop drivers reset a device that stays in one dispatch for long, and old lavapipe drivers cut long loops short.
/// Ops divide long work into dispatches whose invocations each loop about this often.
pub(super) const ITERATIONS: usize = 1 << 15;

/// A file of `kernels/`, in both languages.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Source {
    pub name: &'static str,
    pub wgsl: &'static str,
    pub c: &'static str,
}

macro_rules! source {
    ($name:literal) => {
        $crate::gpu::Source {
            name: $name,
            wgsl: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/gpu/kernels/", $name, ".wgsl")),
            c: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/gpu/kernels/", $name, ".cl")),
        }
    };
}
pub(super) use source;

/// A tensor under the name that a kernel knows it by.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Binding {
    pub name: &'static str,
    pub tensor: Tensor,
    pub is_written: bool,
}

/// The value of a parameter.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Number {
    Count(u32),
    Float(f32),
}

impl Number {
    fn bits(self) -> u32 {
        match self {
            Number::Count(value) => value,
            Number::Float(value) => value.to_bits(),
        }
    }
}

/// A kernel with its arguments. Only names and types decide which program is compiled; values do not.
#[derive(Debug, Clone)]
pub(crate) struct Dispatch {
    /// The kernel's own file is the last.
    pub sources: Vec<Source>,
    /// Workgroups in each of four dimensions.
    pub grid: [usize; 4],
    pub bindings: Vec<Binding>,
    /// The fields of `p`.
    pub parameters: Vec<(String, Number)>,
    /// The quantized type that `codes` and `scale` decode.
    pub decoder: Option<DType>,
    /// Whether `accumulate` adds in f16.
    pub f16_sums: bool,
    /// At least as many as the loops of one invocation make in all.
    pub iterations: usize,
}

impl Dispatch {
    pub fn new(kernel: Source, grid: [usize; 4]) -> Dispatch {
        let sources = vec![source!("common"), kernel];
        let (bindings, parameters) = (Vec::new(), Vec::new());
        Dispatch { sources, grid, bindings, parameters, decoder: None, f16_sums: false, iterations: 0 }
    }

    /// With one lane for each of `shape[0]` things in each row.
    pub(super) fn over(kernel: Source, shape: [usize; 4]) -> Dispatch {
        Dispatch::new(kernel, [shape[0].div_ceil(LANES), shape[1], shape[2], shape[3]])
    }

    pub fn name(&self) -> &'static str {
        self.sources[self.sources.len() - 1].name
    }

    pub(super) fn include(mut self, library: Source) -> Dispatch {
        self.sources.insert(self.sources.len() - 1, library);
        self
    }

    pub(super) fn read(mut self, name: &'static str, tensor: Tensor) -> Dispatch {
        self.bindings.push(Binding { name, tensor, is_written: false });
        self
    }

    /// An input that a case may lack. The kernel asks `p.has_NAME`.
    pub(super) fn maybe(self, name: &'static str, tensor: Option<Tensor>) -> Dispatch {
        self.read(name, tensor.unwrap_or(Tensor::ABSENT)).count(&format!("has_{name}"), tensor.is_some().into())
    }

    /// A tensor that the kernel writes, and may read.
    pub fn write(mut self, name: &'static str, tensor: Tensor) -> Dispatch {
        self.bindings.push(Binding { name, tensor, is_written: true });
        self
    }

    pub fn count(mut self, name: &str, value: usize) -> Dispatch {
        self.parameters.push((name.to_owned(), Number::Count(value as u32)));
        self
    }

    pub(super) fn counts<const N: usize>(self, values: [(&str, usize); N]) -> Dispatch {
        values.into_iter().fold(self, |dispatch, (name, value)| dispatch.count(name, value))
    }

    pub(super) fn float(mut self, name: &str, value: f32) -> Dispatch {
        self.parameters.push((name.to_owned(), Number::Float(value)));
        self
    }

    pub(super) fn looping(self, iterations: usize) -> Dispatch {
        Dispatch { iterations, ..self }
    }

    pub fn workgroups(&self) -> usize {
        self.grid.iter().product()
    }

    /// The words of `p`: the grid, the eight that `view` gives for each tensor, and the parameters. The length is a
    /// multiple of four words, which is the alignment of the struct in both languages.
    pub fn words(&self, view: impl Fn([usize; 4]) -> [u32; 8]) -> Vec<u32> {
        let mut words: Vec<u32> = self.grid.iter().map(|&size| size as u32).collect();
        for Binding { tensor: Tensor { strides: [first, second, third], start, .. }, .. } in &self.bindings {
            words.extend(view([*first, *second, *third, *start]));
        }
        words.extend(self.parameters.iter().map(|(_, value)| value.bits()));
        words.resize(words.len().next_multiple_of(4), 0);
        words
    }

    /// What kernels know of a tensor's type when they are compiled: `NAME_LEN`, `NAME_BYTES` and `NAME_BF16`.
    pub fn type_constants(&self) -> impl Iterator<Item = (String, usize)> {
        self.bindings.iter().flat_map(|&Binding { name, tensor: Tensor { dtype, .. }, .. }| {
            [("LEN", dtype.block_len()), ("BYTES", dtype.block_bytes()), ("BF16", usize::from(dtype == DType::BF16))]
                .map(|(fact, value)| (format!("{name}_{fact}"), value))
        })
    }
}
