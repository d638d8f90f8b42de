//! The calls that a search replays. Where a log has too many to hold, it keeps the stretches that tell the most.

use std::cmp::Reverse;

use crate::call::{Call, Micros};
use crate::words::count;

/// 96 MiB of them.
const MAX_CALLS: usize = 4 << 20;
const STRETCHES: usize = 256;

#[derive(Debug, Default)]
pub struct Samples {
    by_breaker: Vec<Vec<Call>>,
    kept: usize,
    seen: u64,
}

impl Samples {
    pub fn add(&mut self, breaker: usize, call: Call) {
        if breaker >= self.by_breaker.len() {
            self.by_breaker.resize_with(breaker + 1, Vec::new);
        }
        self.by_breaker[breaker].push(call);
        self.kept += 1;
        self.seen += 1;
        if self.kept > MAX_CALLS {
            let fair_share = self.kept / self.by_breaker.len();
            self.by_breaker.iter_mut().filter(|calls| calls.len() >= fair_share).for_each(thin);
            self.kept = self.by_breaker.iter().map(Vec::len).sum();
        }
    }

    /// By the breakers' ids.
    pub fn by_breaker(&self) -> &[Vec<Call>] {
        &self.by_breaker
    }

    pub fn note(&self) -> Option<String> {
        (self.seen > self.kept as u64).then(|| {
            format!(
                "The search and its figures cover {} of the calls: the stretches with the most failures, \
                 the slowest ones, and a sample of the rest.",
                count(self.kept as u64)
            )
        })
    }
}

/// Keeps about half at most: every fourth stretch, and the worst with the stretch that follows each.
fn thin(calls: &mut Vec<Call>) {
    let length = calls.len().div_ceil(STRETCHES);
    let mut keep: Vec<bool> = (0..=STRETCHES).map(|stretch| stretch % 4 == 0).collect();
    for measure in [|call: &Call| call.is_bad(Micros::MAX).into(), Call::took] {
        let mut ranked: Vec<(Micros, _)> =
            calls.chunks(length).map(|calls| calls.iter().map(measure).sum()).zip(0..).collect();
        ranked.sort_by_key(|&(total, _)| Reverse(total));
        for &(_, stretch) in ranked.iter().take(STRETCHES / 10) {
            keep[stretch..stretch + 2].fill(true);
        }
    }
    let mut places = 0..;
    calls.retain(|_| places.next().is_some_and(|place| keep[place / length]));
    calls.shrink_to_fit();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::call::LoggedOutcome;

    #[test]
    fn thinning_keeps_an_outage_whole() {
        let outcome =
            |start| if (30_000..33_000).contains(&start) { LoggedOutcome::Timeout } else { LoggedOutcome::Success };
        let mut calls: Vec<_> = (0..100_000).map(|start| Call::at(start, outcome(start))).collect();
        thin(&mut calls);
        assert!(calls.len() < 60_000, "{}", calls.len());
        assert_eq!(calls.iter().filter(|call| call.outcome == LoggedOutcome::Timeout).count(), 3000);
    }
}
