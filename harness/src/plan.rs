//! Which cases to run.

use std::{collections::HashSet, str::FromStr};

use conform_ops::{Case, Op, Suite};

use crate::cli::Filters;

/// One of several disjoint parts of a plan. A case stays in its part when others are added.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Shard {
    index: u64,
    count: u64,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse =
            |(index, count): (&str, &str)| Some(Shard { index: index.parse().ok()?, count: count.parse().ok()? });
        let shard = text.split_once('/').and_then(parse).filter(|shard| (1..=shard.count).contains(&shard.index));
        shard.ok_or("expected I/N with I from 1 to N, such as 2/4")
    }
}

pub(crate) struct Plan {
    pub suite: Option<Suite>,
    pub cases: Vec<Case>,
}

impl Plan {
    /// The named cases and those of the suite, less what the filters leave out.
    pub fn new(named: &[Case], filters: &Filters) -> Plan {
        let suite = filters.suite.or(named.is_empty().then_some(Suite::Standard));
        let listed = Op::all().flat_map(|op| suite.map(|suite| suite.cases(op)).unwrap_or_default());
        let mut seen = HashSet::new();
        let wanted = |case: &Case| {
            (filters.ops.is_empty() || filters.ops.contains(&case.op()))
                && (filters.types.is_empty() || case.types().iter().any(|dtype| filters.types.contains(dtype)))
                && filters.shard.is_none_or(|shard| case.stable_hash() % shard.count == shard.index - 1)
                && seen.insert(case.clone())
        };
        Plan { suite, cases: named.iter().cloned().chain(listed).filter(wanted).collect() }
    }
}
