//! Chooses the line for llama.cpp's `test-backend-ops`. Its tests have data of their own, and few layouts.

use conform_ops::{Case, Key, Role, Value};
use conform_reports::CaseResult;

use crate::{
    exec::probe::Prober,
    source::{hunt::parts, import::export},
};

/// How many of the nearest tests are run.
const TRIED: usize = 4;

/// The keys in which one of the peer's tests is another problem than a case.
fn differences(case: &Case, test: &Case) -> usize {
    let differs = |&(key, own): &(&Key, &Value)| match (key.role(), test.get(key.name())) {
        (_, None) => true,
        (Role::View, Some(other)) => parts(own) != parts(other),
        _ if ["data", "threads"].contains(&key.name()) => false,
        // Its masks are all random.
        (_, Some(other)) if key.name() == "mask" => (own.to_string() == "none") != (other.to_string() == "none"),
        // It spells out what an id may leave to other keys, and chooses what an id leaves open.
        (_, Some(other)) => {
            own != other && (*own != key.default() || key.is_always_printed() || key.default() == Value::Int(1))
        }
    };
    case.values().filter(differs).count()
}

/// For a case that passes, a test that is the same problem. For one that is wrong, the nearest that is wrong alike.
pub(super) fn line(prober: &mut Prober, case: &Case, result: &CaseResult) -> Option<String> {
    let mut tests = export::tests(&case.generated());
    tests.sort_by_key(|test| differences(case, &test.case));
    let mut holds = |test: &export::Test| match result.verdict.is_finding() {
        true => prober.probe(std::slice::from_ref(&test.case)).is_some_and(|own| own.verdict == result.verdict),
        false => differences(case, &test.case) == 0,
    };
    tests.into_iter().take(TRIED).find(|test| holds(test)).map(|test| test.line)
}
