//! Named sets of cases.

use std::{collections::HashSet, fmt, str::FromStr};

use crate::{Case, DType, Op, UnknownName};

/// How much to test. Each suite holds every case of the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Suite {
    /// Every op and type, in seconds.
    Smoke,
    /// Every kernel switch, tail and view.
    Standard,
}

impl Suite {
    const ALL: [Suite; 2] = [Suite::Smoke, Suite::Standard];

    /// The cases of one op, without repeats, in the order in which they run.
    pub fn cases(self, op: Op) -> Vec<Case> {
        self.cases_with(op, &[])
    }

    /// The same, with cases for the types in `foreign` too. `smoke` takes the first few for each.
    pub fn cases_with(self, op: Op, foreign: &[DType]) -> Vec<Case> {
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
        let listed = (op.spec().suite)(self).into_iter().map(parse);
        listed.chain(foreign.iter().flat_map(for_type)).filter(|case| seen.insert(case.clone())).collect()
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Suite::Smoke => "smoke",
            Suite::Standard => "standard",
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
