//! Named sets of cases.
//!
//! An op's module lists the cases that follow from its own kernels and formats. Each module here covers one kind of
//! fault in every op.

mod crossed;
mod history;
mod large;
mod layers;
mod pairwise;
mod range;
mod skinny;

use std::{collections::HashSet, fmt, str::FromStr};

use crate::{Case, DType, Op, UnknownName};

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
    pub const REVISION: u32 = 2;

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
        let parse = |keys: String| {
            let id = format!("{op}/{keys}");
            id.parse::<Case>().unwrap_or_else(|error| panic!("suite {self} lists {id}: {error}"))
        };
        // A foreign type's block size may rule out any shape.
        let for_type = |dtype: &DType| {
            let cases =
                (op.spec().foreign)(*dtype).into_iter().flat_map(|keys| Case::parse(&format!("{op}/{keys}"), foreign));
            cases.take(if self == Suite::Smoke { 4 } else { usize::MAX })
        };
        let mut seen = HashSet::new();
        let mut listed = (op.spec().suite)(self);
        if self >= Suite::Standard {
            // Small cases follow the skinny ones, and show what those left behind.
            listed.extend([skinny::keys, crossed::keys, range::keys, history::keys].iter().flat_map(|keys| keys(op)));
        }
        if self >= Suite::Large && op != Op::Elementwise {
            listed.extend(large::keys(op));
        }
        let mut cases: Vec<Case> = listed.into_iter().map(parse).chain(foreign.iter().flat_map(for_type)).collect();
        if self >= Suite::Standard && revision >= 2 {
            cases.extend(layers::keys(op).into_iter().map(parse));
        }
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

/// The item at `index`, counting round and round. Lists of coprime lengths meet in every combination this way.
pub(crate) fn cycle<T: Copy>(items: &[T], index: usize) -> T {
    items[index % items.len()]
}
