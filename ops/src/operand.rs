//! The tensors that an op reads. From this list each of them gets a view and a magnitude of its own.

use crate::{
    Case, CaseError, DType, Key, Layout, Role,
    data::profile::{self, Fill},
    error::require,
    layout::VIEWS,
    view::View,
};

/// The views of an operand that ggml's constructor and its CPU kernel are written for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freedom {
    /// Only an offset.
    Contiguous,
    /// Its dimensions may be stored in any order. No model does so, and so no suite does.
    Permuted,
    /// Gaps after each row, as long as all rows are evenly spaced.
    EvenRows,
    /// Gaps between matrices, and none within one.
    Matrices,
    /// Any strides between rows.
    Rows,
    /// Any strides.
    Any,
}

impl Freedom {
    /// The views that have a name.
    fn views(self) -> &'static [&'static str] {
        match self {
            Freedom::Contiguous | Freedom::Permuted => &["none", "at256"],
            Freedom::EvenRows => &["none", "pad0", "at256"],
            Freedom::Matrices => &["none", "pad1", "pad2", "at256"],
            Freedom::Rows => VIEWS,
            Freedom::Any => &["none", "pad0", "pad1", "pad2", "swap12", "swap23", "window", "order1023"],
        }
    }

    pub fn allows(self, name: &str) -> bool {
        // Sizes of 2 let every gap and swap show in the strides.
        let Layout { strides, .. } = Layout::view(DType::F32, [2; 4], name);
        let keeps_rows = strides[0] == 4;
        match self {
            Freedom::Contiguous => strides == [4, 8, 16, 32],
            Freedom::EvenRows => keeps_rows && strides[2] == 2 * strides[1] && strides[3] == 2 * strides[2],
            Freedom::Matrices => keeps_rows && strides[1] == 8 && strides[2] < strides[3],
            Freedom::Permuted => strides.iter().sum::<usize>() == 4 + 8 + 16 + 32,
            Freedom::Rows => keeps_rows,
            Freedom::Any => true,
        }
    }

    fn rule(self) -> &'static str {
        match self {
            Freedom::Contiguous => "be contiguous",
            Freedom::Permuted => "have no gaps",
            Freedom::EvenRows => "have evenly spaced rows",
            Freedom::Matrices => "have contiguous matrices",
            Freedom::Rows | Freedom::Any => "have contiguous rows",
        }
    }
}

/// One size of a tensor.
#[derive(Clone, Copy)]
pub(crate) enum Size {
    Is(usize),
    Of(&'static str),
    /// That of the first key, or of the second if it is 0.
    Or(&'static str, &'static str),
    /// It is 0 if the keys contradict each other.
    From(fn(&Case) -> usize),
}

pub(crate) const ONE: Size = Size::Is(1);

#[derive(Clone, Copy)]
pub(crate) enum Typed {
    Is(DType),
    Of(&'static str),
}

pub(crate) const F32: Typed = Typed::Is(DType::F32);
pub(crate) const I32: Typed = Typed::Is(DType::I32);
pub(crate) const TYPE: Typed = Typed::Of("type");

/// A tensor's type and shape, as they follow from a case.
#[derive(Clone, Copy)]
pub(crate) struct Shape(pub Typed, pub [Size; 4]);

impl Shape {
    pub fn dtype(&self, case: &Case) -> DType {
        match self.0 {
            Typed::Is(dtype) => dtype,
            Typed::Of(key) => case.dtype(key),
        }
    }

    pub fn sizes(&self, case: &Case) -> [usize; 4] {
        self.1.map(|size| match size {
            Size::Is(size) => size,
            Size::Of(key) => case.size(key),
            Size::Or(key, other) => case.size_or(key, case.size(other)),
            Size::From(derive) => derive(case),
        })
    }

    pub fn check(&self, case: &Case, name: &str) -> Result<(), CaseError> {
        let (dtype, sizes) = (self.dtype(case), self.sizes(case));
        require(!sizes.contains(&0), || format!("{name} would be empty"))?;
        require(sizes.iter().all(|size| i32::try_from(*size).is_ok()), || format!("{name} would be too long"))?;
        require(sizes[0].is_multiple_of(dtype.block_len()), || {
            format!(
                "the rows of {name} must be whole blocks of {dtype} ({}), and {} is not",
                dtype.block_len(),
                sizes[0]
            )
        })
    }
}

/// One input of an op.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub name: &'static str,
    pub shape: Shape,
    pub freedom: Freedom,
    pub is_present: fn(&Case) -> bool,
    /// A key of the op's own that gives it a view, perhaps together with others.
    pub view_key: Option<&'static str>,
    /// The ends of its own magnitude key, if it gets one.
    pub magnitudes: Option<(i64, i64)>,
    /// Its data, in an op of the table. `None` if its contents have no part in the result.
    pub fill: Option<Fill>,
    pub is_weight: bool,
}

impl Operand {
    pub const fn new(name: &'static str, dtype: Typed, sizes: [Size; 4], freedom: Freedom) -> Operand {
        Operand {
            name,
            shape: Shape(dtype, sizes),
            freedom,
            is_present: |_| true,
            view_key: None,
            magnitudes: Some((-24, 24)),
            fill: Some(profile::any),
            is_weight: false,
        }
    }

    pub const fn only_if(self, is_present: fn(&Case) -> bool) -> Operand {
        Operand { is_present, ..self }
    }

    pub const fn viewed_by(self, key: &'static str) -> Operand {
        Operand { view_key: Some(key), ..self }
    }

    /// For indices and masks, and for what a key of the op's own scales.
    pub const fn unscaled(self) -> Operand {
        Operand { magnitudes: None, ..self }
    }

    /// For an operand that makes the op meaningless beyond these magnitudes.
    pub const fn scaled_within(self, least: i64, most: i64) -> Operand {
        Operand { magnitudes: Some((least, most)), ..self }
    }

    pub const fn filled_by(self, fill: Fill) -> Operand {
        Operand { fill: Some(fill), ..self }
    }

    /// For an operand that only gives a shape, or is overwritten.
    pub const fn unread(self) -> Operand {
        Operand { fill: None, magnitudes: None, ..self }
    }

    pub const fn weight(self) -> Operand {
        Operand { is_weight: true, ..self }
    }

    /// The keys that it adds to those of its op. `all` has the op's operands.
    pub fn keys(&self, all: &[Operand]) -> Vec<Key> {
        let (name, kept) = (self.name, |text: String| &*text.leak());
        let has_own_view =
            self.view_key.is_some() && all.iter().filter(|one| one.view_key == self.view_key).count() == 1;
        let mut keys = Vec::new();
        if !has_own_view {
            let help = kept(format!("how {name} lies in memory"));
            keys.push(Key::view(kept(format!("view_{name}")), self.freedom.views(), help));
        }
        if let Some((least, most)) = self.magnitudes {
            let help = kept(format!("{name} is multiplied by 2^mag_{name}"));
            keys.push(Key::int(kept(format!("mag_{name}")), 0, least, most, help).with_role(Role::Magnitude));
        }
        keys
    }

    /// Checks the views and the magnitude that a case gives it.
    pub fn check(&self, case: &Case) -> Result<(), CaseError> {
        let (name, own) = (self.name, case.view_of(self.name));
        if !(self.is_present)(case) {
            return require(own.is_none() && case.magnitude_of(name) == 0, || format!("this case has no {name}"));
        }
        // A view under one of the op's own keys is held only to what it always was.
        let shared = self.view_key.and_then(|key| View::parse(case.choice(key)));
        require(shared.is_none_or(|view| view.keeps_rows()), || format!("{name} must {}", Freedom::Rows.rule()))?;
        let Some(view) = own else { return Ok(()) };
        let is_transposed_blocks = self.shape.dtype(case).is_quantized() && !Freedom::Rows.allows(view);
        require(self.freedom.allows(view) && !is_transposed_blocks, || format!("{name} must {}", self.freedom.rule()))
    }

    /// Its layout under its own view key.
    pub fn layout(&self, case: &Case) -> Layout {
        Layout::view(self.shape.dtype(case), self.shape.sizes(case), case.view_of(self.name).unwrap_or("none"))
    }

    /// An upper bound on the bytes of that.
    pub fn bytes(&self, case: &Case) -> f64 {
        Layout::view_bytes(self.shape.dtype(case), self.shape.sizes(case), case.view_of(self.name).unwrap_or("none"))
    }
}
