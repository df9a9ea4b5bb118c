//! Builds a problem's tensors and nodes in a ggml context. Nothing here has memory yet.

use std::{
    cell::RefCell,
    collections::HashMap,
    ffi::{CString, c_void},
};

use conform_ops::{DType, Layout, Problem};

use super::{
    api::{Arguments, Handle, InitParams, Tensor, text},
    library::Build,
    memory::Mapping,
    transcript::{Argument, Step},
};
use crate::Refusal;

/// Room in a context, which is more than any op's graph takes.
pub(super) const MAX_TENSORS: usize = 1024;

/// A ggml context. Every tensor that this type gives out lives as long as it does.
pub(super) struct Context {
    pub build: &'static Build,
    pub context: Handle,
    /// For each input, the tensor that owns its bytes.
    pub parents: Vec<Tensor>,
    /// For each input, the tensor that the op reads: the parent, or a view of it.
    pub inputs: Vec<Tensor>,
    /// The slots that this build wants laid out otherwise than the problem has them.
    pub mappings: HashMap<usize, Mapping>,
    /// Nodes to compute, in this order, before the outputs.
    pub roots: RefCell<Vec<Tensor>>,
    /// The input that the output starts as a copy of, if nodes write in one.
    pub seed: Option<usize>,
    /// What has been done, if that is written down.
    steps: Option<RefCell<Vec<Step>>>,
    /// How many arguments, after the context, this build's form of a constructor takes, if it ignores some of ours.
    pub arities: HashMap<&'static str, usize>,
}

impl Context {
    pub fn empty(build: &'static Build) -> Context {
        let api = &build.api;
        // SAFETY: a null buffer asks ggml to allocate the context.
        let context = unsafe {
            let mem_size = MAX_TENSORS * (api.tensor_overhead)() + (api.graph_overhead)();
            (api.init)(InitParams { mem_size, mem_buffer: std::ptr::null_mut(), no_alloc: true })
        };
        let (mappings, roots, arities) = Default::default();
        Context {
            build,
            context,
            parents: Vec::new(),
            inputs: Vec::new(),
            mappings,
            roots,
            seed: None,
            steps: None,
            arities,
        }
    }

    /// One that writes down what is done to it.
    pub fn transcribed(build: &'static Build) -> Context {
        let mut context = Context::empty(build);
        context.steps = Some(RefCell::default());
        context
    }

    pub fn note(&self, step: impl FnOnce() -> Step) {
        if let Some(steps) = &self.steps {
            steps.borrow_mut().push(step());
        }
    }

    pub fn take_steps(&mut self) -> Vec<Step> {
        let mut steps = self.steps.take().unwrap_or_default().into_inner();
        for step in &mut steps {
            if let Step::Make { function, arguments, .. } = step
                && let Some(arity) = self.arities.get(&function[..])
            {
                arguments.truncate(1 + arity);
            }
        }
        steps
    }

    /// With the inputs of a problem.
    pub fn new(build: &'static Build, problem: &Problem) -> Result<Context, Refusal> {
        Context::empty(build).with_inputs(problem)
    }

    pub fn with_inputs(mut self, problem: &Problem) -> Result<Context, Refusal> {
        for input in &problem.inputs {
            let (parent, view) = self.laid_out(input.layout)?;
            self.name(parent, input.model_name.as_deref().unwrap_or(&input.name));
            self.inputs.push(view);
            self.parents.push(parent);
        }
        Ok(self)
    }

    /// Assertions print it.
    pub fn name(&self, tensor: Tensor, name: &str) {
        let name = CString::new(name).unwrap_or_default();
        // SAFETY: the tensor lives in this context, and the name is copied.
        unsafe { (self.build.api.set_name)(tensor, name.as_ptr()) };
    }

    /// A new parent, and the tensor within it that has a layout.
    pub fn laid_out(&self, layout: Layout) -> Result<(Tensor, Tensor), Refusal> {
        let parent = self.tensor(layout.dtype, layout.parent)?;
        Ok((parent, if layout.is_contiguous() { parent } else { self.strided(parent, layout, layout.offset)? }))
    }

    /// A view with any shape and strides, so many bytes into a tensor. The constructor would refuse some that models have.
    pub fn strided(&self, tensor: Tensor, layout: Layout, offset: usize) -> Result<Tensor, Refusal> {
        let [step, strides @ ..] = layout.strides;
        // SAFETY: the tensor lives in this context.
        let room = unsafe { (self.build.api.nbytes)(self.owner(tensor)) - self.build.view_of(tensor).1 };
        // Someone who reads the steps should find the call that a model would make.
        let is_ordinary =
            step == layout.dtype.block_bytes() && offset + layout.dtype.row_bytes(layout.elements()) <= room;
        if self.steps.is_some() && is_ordinary {
            return self.view(tensor, layout.shape, strides, offset);
        }
        let view = self.view(tensor, [layout.dtype.block_len(), 1, 1, 1], [layout.dtype.block_bytes(); 3], offset)?;
        // SAFETY: the view lives in this context.
        unsafe {
            (*view).shape = layout.shape.map(|size| size as i64);
            (*view).strides = layout.strides;
        }
        self.note(|| Step::Stride { tensor: view.addr(), shape: layout.shape, strides: layout.strides });
        Ok(view)
    }

    /// The tensor that holds a tensor's bytes.
    pub fn owner(&self, tensor: Tensor) -> Tensor {
        // SAFETY: the tensor lives in this context.
        Some(unsafe { self.build.view_of(tensor).0 }).filter(|source| !source.is_null()).unwrap_or(tensor)
    }

    /// Whether a tensor has the type and shape of a layout.
    pub fn is_like(&self, tensor: Tensor, layout: Layout) -> Result<bool, Refusal> {
        // SAFETY: the tensor lives in this context.
        Ok(unsafe { (*tensor).dtype } == self.build.type_id(layout.dtype)? && self.shape(tensor) == layout.shape)
    }

    /// The name that the build gives a node of this op number and these parameters.
    pub fn op_name(&self, op: i32, params: [i32; 16]) -> Result<String, Refusal> {
        let tensor = self.tensor(DType::F32, [1; 4])?;
        // SAFETY: the tensor lives in this context. The number is from a build of the same version and commit.
        unsafe {
            ((*tensor).op, (*tensor).op_params) = (op, params);
            Ok(text((self.build.api.op_desc)(tensor)))
        }
    }

    /// The input with this name, or null, which is how ggml takes an argument that is absent.
    pub fn optional(&self, problem: &Problem, name: &str) -> Tensor {
        problem
            .inputs
            .iter()
            .position(|input| input.name == name)
            .map_or(std::ptr::null_mut(), |slot| self.inputs[slot])
    }

    /// Gives an input another tensor, which is filled from the problem's bytes through `mapping`.
    pub fn remap(&mut self, slot: usize, dtype: DType, shape: [usize; 4], mapping: Mapping) -> Result<Tensor, Refusal> {
        if self.inputs[slot] != self.parents[slot] {
            return Err(Refusal::Unsupported("this build's form of the op takes no view there".to_owned()));
        }
        let tensor = self.tensor(dtype, shape)?;
        (self.parents[slot], self.inputs[slot]) = (tensor, tensor);
        self.mappings.insert(slot, mapping);
        Ok(tensor)
    }

    /// A contiguous tensor.
    pub fn tensor(&self, dtype: DType, shape: [usize; 4]) -> Result<Tensor, Refusal> {
        let (id, [n0, n1, n2, n3]) = (self.build.type_id(dtype)?, shape.map(|size| size as i64));
        // SAFETY: the context and the type id are the build's. The fields read come first in any `ggml_tensor`.
        unsafe {
            let tensor = (self.build.api.new_tensor_4d)(self.context, id, n0, n1, n2, n3);
            if (*tensor).shape != [n0, n1, n2, n3] || (*tensor).strides != Layout::contiguous(dtype, shape).strides {
                return Err(Refusal::Skipped("unknown ABI: ggml_tensor has another layout in this build".to_owned()));
            }
            self.note(|| {
                let name = || Argument::Constant(format!("GGML_TYPE_{}", dtype.name().to_uppercase()));
                let dtype = if dtype.is_foreign() { Argument::Integer(id.into()) } else { name() };
                let arguments = [Argument::Context, dtype].into_iter().chain([n0, n1, n2, n3].map(Argument::Integer));
                Step::Make {
                    tensor: tensor.addr(),
                    function: "ggml_new_tensor_4d".to_owned(),
                    arguments: arguments.collect(),
                }
            });
            Ok(tensor)
        }
    }

    /// A view with these strides in dimensions 1 to 3.
    pub fn view(
        &self,
        tensor: Tensor,
        shape: [usize; 4],
        strides: [usize; 3],
        offset: usize,
    ) -> Result<Tensor, Refusal> {
        let ([n0, n1, n2, n3], [s1, s2, s3]) = (shape.map(|size| size as i64), strides);
        // SAFETY: this is the constructor's signature.
        unsafe { self.node("ggml_view_4d", (tensor, n0, n1, n2, n3, s1, s2, s3, offset)) }
    }

    /// The same elements of a contiguous tensor in another shape.
    pub fn reshape(&self, tensor: Tensor, shape: [usize; 4]) -> Result<Tensor, Refusal> {
        let [n0, n1, n2, n3] = shape.map(|size| size as i64);
        // SAFETY: this is the constructor's signature.
        unsafe { self.node("ggml_reshape_4d", (tensor, n0, n1, n2, n3)) }
    }

    /// The shape of one of this graph's tensors.
    pub fn shape(&self, tensor: Tensor) -> [usize; 4] {
        // SAFETY: the tensor lives in this context.
        unsafe { (*tensor).shape.map(|size| size as usize) }
    }

    /// Its strides in dimensions 1 to 3.
    pub fn strides(&self, tensor: Tensor) -> [usize; 3] {
        // SAFETY: the tensor lives in this context.
        let [_, strides @ ..] = unsafe { (*tensor).strides };
        strides
    }

    /// Whether this build finds its rows evenly spaced. Older ones are stricter about dimensions of size 1.
    pub fn has_even_rows(&self, tensor: Tensor) -> bool {
        // SAFETY: the tensor lives in this context.
        unsafe { (self.build.api.is_contiguous_1)(tensor) }
    }

    /// Whether a node reads a tensor.
    pub fn reads(&self, node: Tensor, tensor: Tensor) -> bool {
        // SAFETY: the node lives in this context.
        unsafe { (*node).sources.contains(&tensor) }
    }

    pub fn has(&self, function: &str) -> bool {
        self.build.symbol(function).is_some()
    }

    fn function(&self, name: &str) -> Result<*const c_void, Refusal> {
        self.build.symbol(name).ok_or_else(|| Refusal::Unsupported(format!("this build has no {name}")))
    }

    /// Calls the constructor of an op.
    ///
    /// # Safety
    /// The function must take the context and then these arguments, and return a tensor.
    pub unsafe fn node(&self, name: &str, arguments: impl Arguments) -> Result<Tensor, Refusal> {
        // SAFETY: as the caller vouches.
        let tensor: Tensor = unsafe { arguments.call(self.function(name)?, self.context) };
        self.note(|| {
            // SAFETY: the only pointer to integers that a constructor takes is to a rope's four sections.
            let arguments = [Argument::Context].into_iter().chain(unsafe { arguments.written() }).collect();
            Step::Make { tensor: tensor.addr(), function: name.to_owned(), arguments }
        });
        Ok(tensor)
    }

    fn note_setter(&self, node: Tensor, function: &str, argument: Argument) {
        self.note(|| Step::Set { tensor: node.addr(), function: function.to_owned(), argument });
    }

    /// One of ggml's ops on a single tensor.
    pub fn unary(&self, op: Unary, tensor: Tensor) -> Result<Tensor, Refusal> {
        let name = match op {
            Unary::Cont => "ggml_cont",
            Unary::Silu => "ggml_silu",
            Unary::Sigmoid => "ggml_sigmoid",
            Unary::Softplus => "ggml_softplus",
            Unary::Sqrt => "ggml_sqrt",
            Unary::SoftMax => "ggml_soft_max",
            Unary::SumRows => "ggml_sum_rows",
        };
        // SAFETY: each of these takes one tensor.
        unsafe { self.node(name, (tensor,)) }
    }

    /// One of ggml's ops on two tensors.
    pub fn binary(&self, op: Binary, a: Tensor, b: Tensor) -> Result<Tensor, Refusal> {
        let name = match op {
            Binary::Add => "ggml_add",
            Binary::Mul => "ggml_mul",
            Binary::Div => "ggml_div",
            Binary::Copy => "ggml_cpy",
            Binary::GetRows => "ggml_get_rows",
            Binary::MulMat => "ggml_mul_mat",
            Binary::SsmConv => "ggml_ssm_conv",
            Binary::Swiglu => "ggml_swiglu_split",
        };
        // SAFETY: each of these takes two tensors.
        unsafe { self.node(name, (a, b)) }
    }

    /// Has a node computed now, before any that are built later. Backends fuse only nodes that are adjacent.
    pub fn schedule(&self, node: Tensor) -> Tensor {
        self.roots.borrow_mut().push(node);
        node
    }

    /// A copy of an input in the graph allocator's memory, where a model's activations are. Later nodes may be given
    /// the same memory, which is what trips up a fused kernel. A view is left as it is.
    pub fn transient(&self, tensor: Tensor) -> Result<Tensor, Refusal> {
        if self.parents.contains(&tensor) { Ok(self.schedule(self.unary(Unary::Cont, tensor)?)) } else { Ok(tensor) }
    }

    /// Builds a node on the first input. `build` gets that, and the suffix of the constructor to call. An op that works in
    /// place gets the same view of a copy, since inputs must not change.
    pub fn on_first(
        &self,
        problem: &Problem,
        build: impl Fn(Tensor, &str) -> Result<Tensor, Refusal>,
    ) -> Result<Tensor, Refusal> {
        if !problem.case.is_in_place() {
            return build(self.inputs[0], "");
        }
        let layout = problem.inputs[0].layout;
        let copy = self.strided(self.unary(Unary::Cont, self.parents[0])?, layout, layout.offset)?;
        self.unary(Unary::Cont, build(copy, "_inplace")?)
    }

    /// Asks for an f32 accumulator, through the op's own setter or the general one that is replacing it.
    pub fn require_f32(&self, node: Tensor, setter: &str) -> Result<(), Refusal> {
        const PREC_F32: i32 = 10;
        const GENERAL: &str = "ggml_prec_set_acc";
        let function = self.function(setter).or_else(|_| self.function(GENERAL))?;
        // A compiler warns of the one that is being replaced.
        self.note_setter(
            node,
            if self.has(GENERAL) { GENERAL } else { setter },
            Argument::Constant("GGML_PREC_F32".to_owned()),
        );
        // SAFETY: both take a node and a precision; the newer one's result may be ignored.
        unsafe {
            (if self.build.is_legacy { super::legacy::PREC_F32 } else { PREC_F32 },).call::<()>(function, node.cast())
        };
        Ok(())
    }

    /// Has a rope node turn the values from this one on.
    pub fn set_rope_offset(&self, node: Tensor, offset: i32) -> Result<(), Refusal> {
        self.note_setter(node, "ggml_rope_set_offset", Argument::Integer(offset.into()));
        // SAFETY: it takes a node and a count, and its result may be ignored.
        unsafe { (offset,).call::<()>(self.function("ggml_rope_set_offset")?, node.cast()) };
        Ok(())
    }

    /// Gives a softmax or an attention node its sinks, unless they are null.
    pub fn add_sinks(&self, node: Tensor, setter: &str, sinks: Tensor) -> Result<(), Refusal> {
        if !sinks.is_null() {
            self.note_setter(node, setter, Argument::Tensor(sinks.addr()));
            // SAFETY: both ops' setters take the node and the sinks.
            unsafe { (sinks,).call::<()>(self.function(setter)?, node.cast()) };
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub(super) enum Unary {
    Cont,
    Silu,
    Sigmoid,
    Softplus,
    Sqrt,
    SoftMax,
    SumRows,
}

#[derive(Clone, Copy)]
pub(super) enum Binary {
    Add,
    Mul,
    Div,
    /// From the first into the second.
    Copy,
    GetRows,
    MulMat,
    SsmConv,
    Swiglu,
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the context is ours and is not used again.
        unsafe { (self.build.api.free)(self.context) }
    }
}
