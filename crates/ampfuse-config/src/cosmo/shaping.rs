//! The router's `traffic_shaping`: one block of rules for `all`, and one for each subgraph that has its own.

use std::time::Duration;

use ampfuse::{HalfOpen, Limit, OpenFor, Policy, PolicyBuilder, Rate, Trip};

use crate::document::{Cursor, join};
use crate::duration;

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
/// What stays the router's job.
const ROUTER_KEYS: [&str; 9] = [
    "retry",
    "max_conns_per_host",
    "max_idle_conns",
    "max_idle_conns_per_host",
    "keep_alive_idle_timeout",
    "keep_alive_probe_interval",
    "tls_handshake_timeout",
    "response_header_timeout",
    "expect_continue_timeout",
];

/// The policy wherever the file gives none. A router's users expect fixed rules, so nothing in it is `auto`.
pub fn base_policy() -> PolicyBuilder {
    Policy::builder()
        .trip(Trip::consecutive(10).or(Trip::rate(Rate::percent(50.0))))
        .open_for(OpenFor::between(SECOND, 30 * SECOND))
        .half_open(HalfOpen::probes(1))
}

#[derive(Clone)]
pub struct Rules {
    /// Zero is no limit.
    request_timeout: Duration,
    pub dial_timeout: Option<Duration>,
    breaker: Breaker,
    /// Whether these rules have a `circuit_breaker` block of their own.
    pub has_block: bool,
    pub has_router_keys: bool,
}

#[derive(Clone)]
struct Breaker {
    enabled: bool,
    error_threshold_percentage: u32,
    request_threshold: u32,
    rolling_duration: Duration,
    num_buckets: u32,
    sleep_window: Duration,
    half_open_attempts: u32,
    required_successful: u32,
    execution_timeout: Duration,
    max_concurrent_requests: i32,
}

impl Default for Rules {
    fn default() -> Self {
        let breaker = Breaker {
            enabled: false,
            error_threshold_percentage: 50,
            request_threshold: 20,
            rolling_duration: 10 * SECOND,
            num_buckets: 10,
            sleep_window: 5 * SECOND,
            half_open_attempts: 1,
            required_successful: 1,
            execution_timeout: 60 * SECOND,
            max_concurrent_requests: -1,
        };
        Self { request_timeout: 60 * SECOND, dial_timeout: None, breaker, has_block: false, has_router_keys: false }
    }
}

impl Rules {
    /// These rules, with each key that `at` sets replaced.
    pub fn overlay(&self, at: &Cursor<'_>) -> Self {
        let (mut rules, mut fields) = (self.clone(), at.fields());
        fields.set(&mut rules.request_timeout, "request_timeout", Cursor::duration);
        fields.set(&mut rules.dial_timeout, "dial_timeout", |at| Some(at.duration().filter(|time| !time.is_zero())));
        let block = fields.get("circuit_breaker");
        rules.has_block = block.is_some();
        block.iter().for_each(|block| rules.breaker.overlay(block));
        rules.has_router_keys = ROUTER_KEYS.map(|key| fields.has(key)).contains(&true);
        fields.warn_of_typos();
        rules
    }

    pub fn is_enabled(&self) -> bool {
        self.breaker.enabled
    }

    pub fn timeout(&self) -> Option<Duration> {
        Some(self.request_timeout).filter(|timeout| !timeout.is_zero())
    }

    /// `timeout` is that of the subgraph's whole group.
    pub fn policy(&self, timeout: Option<Duration>) -> PolicyBuilder {
        let (breaker, policy) = (&self.breaker, base_policy().timeout(timeout.map_or(Limit::Off, Limit::Fixed)));
        if !breaker.enabled {
            return policy.trip(Trip::off());
        }
        let rate = Rate::percent(breaker.error_threshold_percentage.into()).min_calls(breaker.request_threshold);
        let concurrency = u32::try_from(breaker.max_concurrent_requests).ok().filter(|&calls| calls > 0);
        policy
            .trip(Trip::rate(rate.window(breaker.rolling_duration, breaker.num_buckets)))
            .late_after(Some(breaker.execution_timeout).filter(|&late| timeout.is_none_or(|timeout| late < timeout)))
            .open_for(breaker.sleep_window)
            .half_open(HalfOpen::per_wait(breaker.half_open_attempts).successes(breaker.required_successful))
            .concurrency(concurrency.map_or(Limit::Off, Limit::Fixed))
    }
}

impl Breaker {
    fn overlay(&mut self, at: &Cursor<'_>) {
        let mut fields = at.fields();
        let up_to = |most: u32| move |at: &Cursor<'_>| at.whole(1..=most);
        let within = |least, most| move |at: &Cursor<'_>| at.duration_within(least..=most);
        fields.set(&mut self.enabled, "enabled", Cursor::switch);
        fields.set(&mut self.error_threshold_percentage, "error_threshold_percentage", up_to(100));
        fields.set(&mut self.request_threshold, "request_threshold", up_to(10_000));
        fields.set(&mut self.rolling_duration, "rolling_duration", within(5 * SECOND, 120 * SECOND));
        fields.set(&mut self.num_buckets, "num_buckets", up_to(120));
        fields.set(&mut self.sleep_window, "sleep_window", within(250 * MILLISECOND, 120 * SECOND));
        fields.set(&mut self.half_open_attempts, "half_open_attempts", up_to(100));
        fields.set(&mut self.required_successful, "required_successful", up_to(100));
        fields.set(&mut self.execution_timeout, "execution_timeout", within(MILLISECOND, 300 * SECOND));
        fields.set(&mut self.max_concurrent_requests, "max_concurrent_requests", |at| at.whole(-1..=10_000));

        let (window, buckets) = (self.rolling_duration, self.num_buckets);
        let pair = ["num_buckets", "rolling_duration"];
        let written = pair.into_iter().find(|key| fields.has(key));
        let divides = window.as_nanos().is_multiple_of(buckets.into());
        // A bad value leaves its default in place, and an error about that default would only confuse.
        let is_known = !pair.iter().any(|key| at.document.has_failed(&join(&at.key, key)));
        if is_known && !divides && (self.enabled || written.is_some()) {
            let window = duration::format(window);
            let message = format_args!("rolling_duration ({window}) must divide evenly by num_buckets ({buckets})");
            at.document.error(&written.map_or_else(|| at.key.clone(), |key| join(&at.key, key)), message);
        }
        fields.warn_of_unknown();
    }
}
