//! Named sets of cases.
//!
//! An op's module lists the cases that follow from its own kernels and formats. Each module here covers one kind of
//! fault in every op.

mod by_role;
mod crossed;
mod far;
mod history;
mod large;
mod layers;
mod pairwise;
mod range;
mod rare;
mod skinny;

use std::{collections::HashSet, fmt, str::FromStr};

pub(crate) use crate::keys::cycle;
use crate::{Case, DType, Keys, Op, UnknownName, rope};

/// How much to test. Each suite holds every case of the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Suite {
    /// Every op and type, in seconds.
    Smoke,
    /// Every kind of fault, in cheap cases.
    Standard,
    /// Real layer sizes, and tensors past 2 and 4 GiB.
    Large,
}

impl Suite {
    const ALL: [Suite; 3] = [Suite::Smoke, Suite::Standard, Suite::Large];

    /// The revision of the suites. A later one adds cases after those of the one before, and changes none of them.
    pub const REVISION: u32 = 5;

    /// The cases of one op, without repeats, in the order in which they run.
    pub fn cases(self, op: Op) -> Vec<Case> {
        self.cases_with(op, &[])
    }

    /// The same, with cases for the types in `foreign` too. `smoke` takes the first few for each.
    pub fn cases_with(self, op: Op, foreign: &[DType]) -> Vec<Case> {
        self.cases_at(Self::REVISION, op, foreign)
    }

    /// The same as the suite was at a revision, counted from 1.
    pub fn cases_at(self, revision: u32, op: Op, foreign: &[DType]) -> Vec<Case> {
        let spec = op.spec();
        if revision < spec.revision {
            return Vec::new();
        }
        let mut listed = (spec.suite)(self);
        if self >= Suite::Standard && op.is_of_every_backend() {
            // Small cases follow the skinny ones, and show what those left behind.
            listed.extend([skinny::keys, crossed::keys, range::keys, history::keys].iter().flat_map(|keys| keys(op)));
        }
        if self >= Suite::Large && op.is_of_every_backend() {
            listed.extend(large::keys(op));
        }
        let case = |keys: &Keys| op.case(keys).unwrap_or_else(|error| panic!("{self} lists {op} {keys:?}: {error}"));
        let mut cases: Vec<Case> = listed.iter().map(case).collect();
        for dtype in foreign {
            // A foreign type's block size may rule out any shape.
            let own = (spec.foreign)(*dtype).into_iter().flat_map(|keys| op.case(&keys));
            cases.extend(own.take(if self == Suite::Smoke { 4 } else { usize::MAX }));
        }
        if self >= Suite::Standard && revision >= 2 {
            cases.extend(layers::keys(op).iter().map(case));
        }
        if self >= Suite::Standard && revision >= 3 && op.is_of_every_backend() {
            cases.extend(rope::offset_keys().iter().filter(|_| op == Op::Rope).map(case));
            cases.extend(by_role::of_operands(op));
        }
        if let Some(entry) = spec.entry {
            cases.extend(by_role::cases(op, entry, self));
        }
        if self >= Suite::Standard && revision >= 4 {
            cases.extend(rare::cases(op));
        }
        if self >= Suite::Large && revision >= 4 {
            cases.extend(large::far_keys(op).iter().map(case));
        }
        if self >= Suite::Large && revision >= 5 {
            cases.extend(far::cases(op));
        }
        let mut seen = HashSet::new();
        cases.retain(|case| seen.insert(case.clone()));
        cases
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Suite::Smoke => "smoke",
            Suite::Standard => "standard",
            Suite::Large => "large",
        })
    }
}

impl FromStr for Suite {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        let found = Self::ALL.into_iter().find(|suite| suite.to_string().eq_ignore_ascii_case(name));
        found.ok_or_else(|| UnknownName::new("suite", name, Self::ALL))
    }
}
