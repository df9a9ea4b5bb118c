//! The fields of one case string, such as `type=f32,ne=[4,1,1,1]`.

use std::{cell::RefCell, collections::BTreeMap, str::FromStr};

use conform_ops::{Case, CaseError, DType, Keys, View, keys};

/// Why a case is left out. A field is named as the peer names it.
#[derive(Debug, thiserror::Error)]
pub(super) enum Reason {
    #[error("conform has no such op")]
    OtherOp,
    #[error("its line is cut short")]
    CutShort,
    #[error("`{0}` is missing")]
    Missing(&'static str),
    #[error("`{0}` cannot be read")]
    Unreadable(&'static str),
    #[error("`{0}` has no key here")]
    NoKey(&'static str),
    #[error("{}", gist(.0))]
    Invalid(#[from] CaseError),
}

/// The rest of a message lists what is allowed, which is too long for a summary.
fn gist(error: &CaseError) -> String {
    let text = error.to_string();
    match (text.split_once(" must be one of "), text.rsplit_once(", not ")) {
        (Some((key, _)), Some((_, value))) => format!("{key} cannot be {value}"),
        _ => text.split([';', '(']).next().unwrap_or_default().trim().to_owned(),
    }
}

pub(super) type Converted = Result<Case, Reason>;

pub(super) fn require(holds: bool, field: &'static str) -> Result<(), Reason> {
    if holds { Ok(()) } else { Err(Reason::NoKey(field)) }
}

fn dtype(name: &str) -> Result<DType, Reason> {
    Ok(DType::parse(name, &[DType::I32, DType::I64]).map_err(CaseError::from)?)
}

fn is_zero(word: &str) -> bool {
    word.chars().all(|c| "0.,[]".contains(c))
}

/// Each is taken once, so that those that nothing took are known. `names` lists the names that a field has had.
pub(super) struct Fields<'a>(RefCell<BTreeMap<&'a str, &'a str>>);

impl<'a> Fields<'a> {
    pub fn parse(text: &'a str) -> Fields<'a> {
        let (mut fields, mut rest) = (BTreeMap::new(), text);
        while let Some((name, after)) = rest.split_once('=') {
            let end = if after.starts_with('[') { after.find(']').map(|at| at + 1) } else { after.find(',') };
            let (value, next) = after.split_at(end.unwrap_or(after.len()));
            fields.insert(name.trim_matches([',', ' ']), value.trim());
            rest = next;
        }
        Fields(RefCell::new(fields))
    }

    /// The names of those that are set and that nothing took.
    pub fn unknown(self) -> impl Iterator<Item = &'a str> {
        self.0.into_inner().into_iter().filter(|(_, value)| !is_zero(value)).map(|(name, _)| name)
    }

    pub fn word(&self, names: &str) -> Option<&'a str> {
        names.split(' ').find_map(|name| self.0.borrow_mut().remove(name))
    }

    pub fn optional<T: FromStr>(&self, names: &'static str) -> Result<Option<T>, Reason> {
        self.word(names).map(|word| word.parse().map_err(|_| Reason::Unreadable(names))).transpose()
    }

    pub fn get<T: FromStr>(&self, names: &'static str) -> Result<T, Reason> {
        self.optional(names)?.ok_or(Reason::Missing(names))
    }

    pub fn real(&self, names: &'static str, default: f32) -> Result<f32, Reason> {
        Ok(self.optional(names)?.unwrap_or(default))
    }

    /// A size that cannot overflow when two are multiplied.
    pub fn size(&self, names: &'static str) -> Result<usize, Reason> {
        Ok(self.get::<u32>(names)? as usize)
    }

    pub fn size_or(&self, names: &'static str, default: usize) -> Result<usize, Reason> {
        Ok(self.optional::<u32>(names)?.map_or(default, |size| size as usize))
    }

    pub fn dtype_or(&self, names: &str, default: DType) -> Result<DType, Reason> {
        self.word(names).map_or(Ok(default), dtype)
    }

    pub fn dtype(&self, names: &'static str) -> Result<DType, Reason> {
        dtype(self.word(names).ok_or(Reason::Missing(names))?)
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.word(name).is_some_and(|word| !is_zero(word))
    }

    /// Whether it is a test of several additions or products in a row.
    pub fn is_chain(&self) -> bool {
        self.0.borrow().get("nf").is_some_and(|count| *count != "1")
    }

    /// A list, or a single number where there is now one. What it lacks comes from the default.
    pub fn sizes<const N: usize>(&self, names: &'static str, mut sizes: [usize; N]) -> Result<[usize; N], Reason> {
        let words = self.word(names).into_iter().flat_map(|list| list.trim_matches(['[', ']']).split(','));
        for (size, word) in sizes.iter_mut().zip(words) {
            *size = word.trim().parse::<u32>().map_err(|_| Reason::Unreadable(names))? as usize;
        }
        Ok(sizes)
    }

    pub fn shape(&self, names: &'static str) -> Result<[usize; 4], Reason> {
        self.sizes(names, [0, 1, 1, 1])
    }

    /// The arguments of `ggml_permute`. Zeros stand for none.
    pub fn order(&self, names: &'static str) -> Result<[usize; 4], Reason> {
        match self.sizes(names, [0; 4])? {
            [0, 0, 0, 0] => Ok(USUAL_ORDER),
            order if USUAL_ORDER.iter().all(|axis| order.contains(axis)) => Ok(order),
            _ => Err(Reason::Unreadable(names)),
        }
    }

    /// Leaves the case out if it uses any of these options.
    pub fn without(&self, names: &'static str) -> Result<(), Reason> {
        names.split(' ').try_for_each(|name| require(!self.is_set(name), name))
    }
}

pub(super) const USUAL_ORDER: [usize; 4] = [0, 1, 2, 3];

/// The keys that most ops of the table have for the shape of `x`.
pub(super) fn sized([d, n, batch, outer]: [usize; 4]) -> Keys {
    keys![d, n, batch, outer]
}

/// The same for a second operand that is repeated to the shape `whole`.
pub(super) fn repeated(names: [&'static str; 4], own: [usize; 4], whole: [usize; 4]) -> Keys {
    let differing = (0..4).filter(|&axis| own[axis] != whole[axis]);
    differing.fold(Keys::default(), |keys, axis| keys.with(names[axis], own[axis]))
}

pub(super) const OF_Y: [&str; 4] = ["d_y", "n_y", "batch_y", "outer_y"];

pub(super) fn times(shape: [usize; 4], factors: [usize; 4]) -> [usize; 4] {
    std::array::from_fn(|axis| shape[axis].saturating_mul(factors[axis]))
}

/// The view of the first elements of a larger tensor.
pub(super) fn corner(dtype: DType, shape: [usize; 4], parent: [usize; 4]) -> View {
    let gap = |axis: usize| parent[axis].saturating_sub(shape[axis]);
    View::with_gaps([gap(0) / dtype.block_len(), gap(1), gap(2)])
}

/// What `ggml_permute` makes of a contiguous tensor.
pub(super) fn permuted(stored: [usize; 4], order: [usize; 4]) -> ([usize; 4], View) {
    let mut shape = stored;
    for (axis, size) in order.into_iter().zip(stored) {
        shape[axis] = size;
    }
    (shape, View::default().in_order(order))
}
