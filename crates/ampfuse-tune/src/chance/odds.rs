//! The mean time until a rule holds, when calls arrive and fail at random.
//!
//! It is worked out, not simulated, because the answers that matter are days and years. The failures that a rule
//! remembers rise and fall one at a time, so this is the first passage of a birth-death chain. That is exact for a
//! streak. For a window it is approximate, since a window forgets by age. The tests hold it within a factor of three of
//! the engine.

use ampfuse::{Auto, Policy, Rate, Rule, TripRule};

use crate::words::NEVER;

/// A window with more calls is treated as one of this many, where chance has long stopped mattering.
const MAX_CALLS: f64 = 200_000.0;

/// Steady traffic to a healthy upstream.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    /// Calls a second.
    pub rate: f64,
    /// The share that fail, from 0 to 1.
    pub errors: f64,
}

#[derive(Debug)]
pub struct Odds {
    /// The seconds until each rule holds, which may be infinite.
    waits: Vec<(Rule, f64)>,
    pub leaves_out_slow: bool,
}

impl Odds {
    /// Counts only the time spent closed.
    pub fn seconds_between_trips(&self) -> f64 {
        self.waits.iter().fold(0.0, |trips, (_, wait)| trips + wait.recip()).recip()
    }

    /// `None` if there is no choice of rules, or none will ever hold.
    pub fn likeliest_rule(&self) -> Option<Rule> {
        let (rule, wait) = self.waits.iter().min_by(|a, b| a.1.total_cmp(&b.1))?;
        (self.waits.len() > 1 && *wait <= NEVER).then_some(*rule)
    }
}

impl Traffic {
    pub fn odds(self, policy: &Policy) -> Odds {
        let rules = policy.trip().rules();
        let waits = rules.iter().filter(|_| self.errors > 0.0).filter_map(|rule| Some((rule.kind(), self.wait(rule)?)));
        Odds { waits: waits.collect(), leaves_out_slow: rules.iter().any(|rule| rule.kind() == Rule::Slow) }
    }

    /// The seconds until `rule` holds, if errors alone can make it hold.
    pub fn wait(self, rule: &TripRule) -> Option<f64> {
        match rule {
            TripRule::Auto(_) => Some(self.streak(Auto::streak_to_open(self.errors).into())),
            TripRule::Consecutive(rule) => Some(self.streak(rule.count.into())),
            TripRule::Failures(rule) => self.passages(rule.window.as_secs_f64()).nth(rule.count as usize),
            TripRule::Rate(rule) => self.share(rule),
            _ => None,
        }
    }

    fn streak(self, count: f64) -> f64 {
        let calls = if self.errors < 1.0 { (self.errors.powf(-count) - 1.0) / (1.0 - self.errors) } else { count };
        calls / self.rate
    }

    fn share(self, rule: &Rate) -> Option<f64> {
        let (share, min_calls) = (rule.get_percent() / 100.0, f64::from(rule.get_min_calls()));
        let wait = match rule.get_last_calls() {
            Some(_) if self.errors >= share => 0.0,
            Some(calls) => self.share_of_last(share, calls.into()),
            None => {
                // The newest bucket is half full, on average.
                let (window, buckets) = rule.get_window()?;
                let window = window.as_secs_f64() * (1.0 - 0.5 / f64::from(buckets));
                let is_certain = self.errors >= share && self.rate * window >= min_calls;
                if is_certain { 0.0 } else { self.share_of_window(share, min_calls, window) }
            }
        };
        Some(wait.max(min_calls / self.rate))
    }

    fn share_of_last(self, share: f64, calls: f64) -> f64 {
        let rise = |bad| self.rate * self.errors * (1.0 - bad / calls);
        let fall = |bad| self.rate * (1.0 - self.errors) * bad / calls;
        passages(rise, fall).nth(at_least(share * calls)).unwrap_or(f64::INFINITY)
    }

    /// Each number of successes in the window needs its own number of failures, and is weighed by its likelihood.
    fn share_of_window(self, share: f64, min_calls: f64, window: f64) -> f64 {
        let window = window.min(MAX_CALLS.max(2.0 * min_calls).min(10.0 * MAX_CALLS) / self.rate);
        let far_beyond = |mean: f64| (mean + 12.0 * mean.sqrt()) as usize + 50;
        let successes = self.rate * (1.0 - self.errors) * window;
        let waits: Vec<f64> = self.passages(window).take(far_beyond(self.rate * window)).collect();
        let (mut log_likelihood, mut trips) = (-successes, 0.0);
        for good in (0..far_beyond(successes)).map(|good| good as f64) {
            let for_share = if good == 0.0 { 1.0 } else { good * share / (1.0 - share) };
            if let Some(wait) = waits.get(at_least(for_share.max(min_calls - good))) {
                trips += log_likelihood.exp() / wait;
            }
            log_likelihood += (successes / (good + 1.0)).ln();
        }
        trips.recip()
    }

    /// The seconds until `window` first holds 0, 1, 2... failures.
    fn passages(self, window: f64) -> impl Iterator<Item = f64> {
        passages(move |_| self.rate * self.errors, move |bad| bad / window)
    }
}

/// The mean time for a count to get from 0 to 0, 1, 2..., given how often it rises and falls at each value.
fn passages(rise: impl Fn(f64) -> f64, fall: impl Fn(f64) -> f64) -> impl Iterator<Item = f64> {
    (0_u32..).scan((0.0, 0.0), move |(step, total), count| {
        let reached = *total;
        *step = (1.0 + fall(count.into()) * *step) / rise(count.into());
        *total += *step;
        Some(reached)
    })
}

/// Rounds up, but not for an error in the last digit.
fn at_least(count: f64) -> usize {
    (count - 1e-9).ceil().max(1.0) as usize
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ampfuse::{Breaker, ManualClock, Outcome, State, Trip};

    use super::*;

    fn policy(trip: Trip) -> Policy {
        Policy::builder().trip(trip).build().unwrap()
    }

    fn simulated_wait(traffic: Traffic, policy: Policy) -> f64 {
        let (clock, mut rng, mut trips) = (ManualClock::new(), fastrand::Rng::with_seed(1), 0.0);
        let breaker = Breaker::builder("chance").policy(policy).clock(&clock).build();
        for _ in 0..200_000 {
            clock.advance(Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / traffic.rate));
            let outcome = if rng.f64() < traffic.errors { Outcome::Failure } else { Outcome::Success };
            breaker.acquire().unwrap().record(outcome);
            if breaker.state() != State::Closed {
                trips += 1.0;
                breaker.reset();
            }
        }
        clock.elapsed().as_secs_f64() / trips
    }

    #[test]
    fn every_rule_is_within_a_factor_of_three_of_the_engine() {
        let cases = [
            (10.0, 0.1, Trip::consecutive(3)),
            (2.0, 0.01, Trip::failures(5, Duration::from_secs(60))),
            (100.0, 0.1, Trip::failures(5, Duration::from_secs(60))),
            (10.0, 0.2, Trip::rate(Rate::percent(50.0).last_calls(20))),
            (2.0, 0.25, Trip::rate(Rate::percent(50.0))),
            (10.0, 0.1, Trip::rate(Rate::percent(20.0).min_calls(50))),
            (50.0, 0.7, Trip::consecutive(10).or(Trip::rate(Rate::percent(50.0)))),
        ];
        for (rate, errors, trip) in cases {
            let (traffic, policy) = (Traffic { rate, errors }, policy(trip.clone()));
            let ratio = traffic.odds(&policy).seconds_between_trips() / simulated_wait(traffic, policy);
            assert!((1.0 / 3.0..3.0).contains(&ratio), "{ratio} for {trip:?} under {traffic:?}");
        }
    }

    #[test]
    fn extremes_give_a_number_or_never() {
        let wait = |rate, errors, trip| Traffic { rate, errors }.odds(&policy(trip)).seconds_between_trips();
        assert_eq!(wait(10.0, 0.0, Trip::default()), f64::INFINITY);
        assert_eq!(wait(10.0, 0.5, Trip::off()), f64::INFINITY);
        assert_eq!(wait(10.0, 1.0, Trip::consecutive(10)), 1.0);
        for (rate, errors) in [(1e9, 0.01), (1e-9, 1.0), (1e-9, 1e-9), (1.0, 1.0)] {
            assert!(wait(rate, errors, Trip::default()) > 0.0, "{rate} {errors}");
            assert!(wait(rate, errors, Trip::rate(Rate::percent(100.0))) > 0.0, "{rate} {errors}");
        }
    }
}
