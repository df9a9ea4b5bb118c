//! How long a target may take over a case, from how long it has taken so far.

use std::{collections::HashMap, time::Duration};

use conform_ops::{Case, Op, Value};

/// What any case may take on a target of which little is known. A processor always gets it, since other work slows that.
const PATIENCE: Duration = Duration::from_secs(60);
/// The least on a device that has answered [`ENOUGH_CASES`], and on any target once it has hung.
const MEASURED_PATIENCE: Duration = Duration::from_secs(15);
const SHORT_PATIENCE: Duration = Duration::from_secs(10);
const ENOUGH_CASES: usize = 20;
/// How many times as long as the slowest before it a small case may take.
const MARGIN: u32 = 10;

/// Multiply-adds a second that even a software renderer manages.
const SLOWEST_RATE: f64 = 2e7;
/// Tokens for which a case gets another second. Routing them can take longer than multiplying them.
const SLOWEST_TOKENS: u64 = 500;
/// The time of a case with fewer multiply-adds is mostly that of starting it.
const TELLING_WORK: f64 = 1e7;
/// How much slower a kernel may be than the slowest that its op has used, as a fallback beside matrix cores is.
const KERNEL_SPREAD: f64 = 100.0;

#[derive(Clone)]
pub(super) struct Pace {
    is_host: bool,
    pub has_hung: bool,
    answered: usize,
    /// Of the cases that have too little work to tell a rate.
    slowest: Duration,
    /// The multiply-adds a second of each op's slowest case.
    rates: HashMap<Op, f64>,
}

impl Pace {
    pub fn new(is_host: bool) -> Pace {
        Pace { is_host, has_hung: false, answered: 0, slowest: Duration::ZERO, rates: HashMap::new() }
    }

    /// `is_computed` is false for a case that the target has declined.
    pub fn note(&mut self, case: &Case, time: Duration, is_computed: bool) {
        let work = case.cost().work;
        self.answered += usize::from(is_computed);
        if is_computed && work >= TELLING_WORK {
            let rate = self.rates.entry(case.op()).or_insert(f64::INFINITY);
            *rate = rate.min(work / time.as_secs_f64());
        } else {
            self.slowest = self.slowest.max(time);
        }
    }

    /// What a case may take however small it is.
    pub fn for_any(&self) -> Duration {
        // A slow case may have waited for a compiler, which has a limit of its own.
        let measured = MARGIN * self.slowest;
        match self.answered >= ENOUGH_CASES && !self.is_host {
            _ if self.has_hung => measured.clamp(SHORT_PATIENCE, PATIENCE),
            true => measured.clamp(MEASURED_PATIENCE, 5 * PATIENCE),
            false => measured.clamp(PATIENCE, 5 * PATIENCE),
        }
    }

    /// What it may take besides, for its size.
    pub fn for_work(&self, case: &Case) -> Duration {
        let rate = match self.rates.get(&case.op()) {
            Some(rate) => (rate / KERNEL_SPREAD).max(SLOWEST_RATE).min(rate / f64::from(MARGIN)),
            None => SLOWEST_RATE,
        };
        let tokens = if let Some(&Value::Int(n)) = case.get("n") { n as u64 } else { 0 };
        Duration::from_secs(((case.cost().work / rate) as u64).min(u32::MAX.into()) + tokens / SLOWEST_TOKENS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limit of a case in seconds, on a device that has taken so many milliseconds for small cases and for a larger one.
    fn limit(is_host: bool, [small, larger]: [u64; 2], id: &str) -> u64 {
        let (mut pace, case) = (Pace::new(is_host), |id: &str| id.parse::<Case>().unwrap());
        (0..ENOUGH_CASES).for_each(|_| pace.note(&case("mul_mat/n=1"), Duration::from_millis(small), true));
        pace.note(&case("mul_mat/m=1000,n=100,k=1000"), Duration::from_millis(larger), true);
        (pace.for_any() + pace.for_work(&case(id))).as_secs()
    }

    #[test]
    fn a_fast_device_is_given_up_soon_and_a_slow_one_gets_ten_times_what_it_needs() {
        let large = "mul_mat/m=10000,n=100,k=10000";
        assert_eq!(limit(false, [1, 1], "mul_mat/n=2"), 15);
        assert_eq!(limit(false, [1, 1], large), 25);
        assert_eq!(limit(true, [1, 1], "mul_mat/n=2"), 60);
        assert_eq!(limit(false, [20_000, 1], "mul_mat/n=2"), 200);
        assert!(limit(false, [1, 50_000], large) >= 10 * 5000);
    }
}
