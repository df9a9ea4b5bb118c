//! Which cases to run.

use std::collections::HashSet;

use conform_ops::{Case, CaseError, DType, Op, Suite};
use conform_reports::Shard;
use rayon::prelude::*;

use super::bundle::Bundle;

/// Which of the cases are wanted. An empty list leaves none out.
pub(crate) struct Choice<'a> {
    pub ops: &'a [Op],
    pub types: &'a [String],
    pub suite: Option<Suite>,
    pub shard: Option<Shard>,
    /// Without a llama.cpp build, a suite goes without the cases that only such a build runs, unless `ops` names them.
    pub has_ggml: bool,
}

pub(crate) struct Plan {
    pub suite: Option<Suite>,
    pub cases: Vec<Case>,
    /// The number of cases in all shards.
    pub total: usize,
    /// A checksum of their ids.
    pub digest: u64,
    /// A line for each `--op` and `--type` that no case of any shard answers.
    pub idle_filters: Vec<String>,
}

/// A word on the command line that names no case or type.
#[derive(Debug, thiserror::Error)]
#[error("{context}: {error}")]
pub(crate) struct Mistake {
    context: String,
    error: CaseError,
}

impl Mistake {
    /// Whether a library's own types could make it right.
    pub fn is_unknown_type(&self) -> bool {
        matches!(&self.error, CaseError::Unknown(name) if name.what() == "type")
    }
}

/// Reads an id from the command line.
pub(crate) fn case(id: &str, foreign: &[DType]) -> Result<Case, Mistake> {
    let context = || format!("case {}", id.chars().take(200).collect::<String>().escape_debug());
    Case::parse(id, foreign).map_err(|error| Mistake { context: context(), error })
}

/// Reads the name of a type, which `flag` was given.
pub(crate) fn dtype(name: &str, flag: &str, foreign: &[DType]) -> Result<DType, Mistake> {
    DType::parse(name.trim(), foreign).map_err(|error| Mistake { context: flag.to_owned(), error: error.into() })
}

impl Plan {
    /// The named cases, as often as they are named, the imported ones, and then the others of the suite; less what the filters leave out.
    /// `foreign` has a library's own types.
    pub fn new(
        ids: &[String],
        imported: &[Case],
        bundles: &[Bundle],
        filters: &Choice,
        foreign: &[DType],
    ) -> Result<Plan, Mistake> {
        let recorded =
            |word: &String| bundles.iter().find(|bundle| bundle.name == *word).map(|bundle| bundle.case.clone());
        let mut named =
            ids.iter().map(|id| recorded(id).map_or_else(|| case(id, foreign), Ok)).collect::<Result<Vec<_>, _>>()?;
        named.extend_from_slice(imported);
        let types = filters.types.iter().map(|name| dtype(name, "--type", foreign)).collect::<Result<Vec<_>, _>>()?;

        let suite = filters.suite.or(named.is_empty().then_some(Suite::Standard));
        let ops: Vec<Op> = Op::every().filter(|op| filters.ops.is_empty() || filters.ops.contains(op)).collect();
        // A later revision's cases come last, so what runs before a baseline's case stays as it was.
        let revisions = suite.into_iter().flat_map(|suite| (1..=Suite::REVISION).map(move |number| (suite, number)));
        let parts: Vec<_> =
            revisions.flat_map(|(suite, number)| ops.iter().map(move |op| (suite, number, *op))).collect();
        let listed: Vec<Case> =
            parts.into_par_iter().flat_map_iter(|(suite, number, op)| suite.cases_at(number, op, foreign)).collect();
        let mut seen: HashSet<Case> = named.iter().cloned().collect();
        let is_named = |op: Op| !op.is_of_every_backend() && filters.ops.contains(&op);
        let can_run = |case: &Case| filters.has_ggml || !case.is_for_ggml_alone() || is_named(case.op());
        let listed = listed.into_iter().filter(|case| can_run(case) && seen.insert(case.clone()));
        let wanted = |case: &Case| {
            (filters.ops.is_empty() || filters.ops.contains(&case.op()))
                && (types.is_empty() || case.types().iter().any(|dtype| types.contains(dtype)))
        };
        let mut cases: Vec<Case> = named.into_iter().chain(listed).filter(wanted).collect();

        // `--op cpy` stands for two ops, and either answers it.
        let answers =
            |case: &Case, op: Op| case.op() == op || [case.op(), op].iter().all(|op| [Op::Copy, Op::Cpy].contains(op));
        let idle_ops = filters.ops.iter().filter(|op| !cases.iter().any(|case| answers(case, **op)));
        let idle_types = types.iter().filter(|dtype| cases.iter().all(|case| !case.types().contains(dtype)));
        let idle = idle_ops.map(|op| format!("--op {op}")).chain(idle_types.map(|dtype| format!("--type {dtype}")));
        let idle_filters = idle.map(|filter| format!("nothing was tested of {filter}: no case matches")).collect();
        let (total, digest) = (cases.len(), cases.iter().map(Case::stable_hash).fold(0, u64::wrapping_add));
        cases.retain(|case| filters.shard.is_none_or(|shard| case.shard(shard.count) == shard.index));
        Ok(Plan { suite, cases, total, digest, idle_filters })
    }
}
