//! The ways in which an upstream fails. Given the time, each says how and when a call is answered.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use fastrand::Rng;

use super::Outage;
use crate::upstream::normal;

const QUICK_ERROR: Answer = Answer { delay: 0.002, is_good: false };
/// How long a blip lasts, and how often one begins.
const BLIP: (f64, f64) = (1.5, 8.0);
/// A call that would wait longer than this in a queue is turned away after this long.
const LONGEST_QUEUE: f64 = 4.0;

/// What goes wrong. A capacity is a share of the demand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Every call fails at once.
    Down,
    /// No call is answered.
    Hang,
    /// Down for this many seconds, and then up for as long.
    Flapping(f64),
    /// This share of calls fails at once, however few are sent. A dead shard looks the same to a breaker.
    Noise(f64),
    /// As `Noise`, but only for the first 1.5 s of every 8 s.
    Blips(f64),
    /// This share of calls is never answered, however few are sent.
    Stragglers(f64),
    /// Calls take from 0.2 s up, evenly spread so that this share takes over 1 s, however few are sent.
    Slowdown(f64),
    /// It turns away at once what is beyond its capacity, by a token bucket that holds a fifth of a second.
    Overload {
        /// What it can take.
        capacity: f64,
        /// The share of the calls that it takes that fail all the same.
        noise: f64,
    },
    /// It slows until it has this capacity, and queues the rest. A call that timed out is still worked on.
    Collapse {
        /// What it can serve.
        capacity: f64,
        /// The calls that it works on at once.
        workers: usize,
    },
}

impl Fault {
    /// The share of the fault's calls that an all-knowing breaker gets served, and the share that it sends in vain.
    pub(super) fn best(self) -> (f64, f64) {
        match self {
            Self::Down | Self::Hang => (0.0, 0.0),
            Self::Blips(share) => Self::Noise(share * BLIP.0 / BLIP.1).best(),
            Self::Flapping(_) => (0.5, 0.0),
            Self::Noise(share) | Self::Stragglers(share) | Self::Slowdown(share) => (1.0 - share, share),
            Self::Overload { capacity, noise } => (capacity * (1.0 - noise), capacity * noise),
            Self::Collapse { capacity, .. } => (capacity, 0.0),
        }
    }
}

pub(super) struct Answer {
    pub delay: f64,
    pub is_good: bool,
}

pub(super) struct Upstream<'a> {
    outage: &'a Outage,
    rng: Rng,
    tokens: f64,
    refilled: f64,
    /// When each worker will be free.
    workers: BinaryHeap<Reverse<Duration>>,
}

impl<'a> Upstream<'a> {
    pub fn new(outage: &'a Outage, rng: Rng) -> Self {
        let workers = if let Fault::Collapse { workers, .. } = outage.fault { workers } else { 0 };
        Self { outage, rng, tokens: 0.0, refilled: 0.0, workers: vec![Reverse(Duration::ZERO); workers].into() }
    }

    pub fn answer(&mut self, now: f64) -> Answer {
        let never = Answer { delay: f64::INFINITY, is_good: false };
        let fault = self.outage.fault;
        match fault {
            Fault::Collapse { capacity, .. } => self.queue(now, capacity),
            _ if !self.outage.is_faulty(now) => self.healthy(),
            Fault::Down => QUICK_ERROR,
            Fault::Hang => never,
            Fault::Flapping(period) if (now - self.outage.before) % (2.0 * period) < period => QUICK_ERROR,
            Fault::Noise(share) if self.rng.f64() < share => QUICK_ERROR,
            Fault::Blips(share) if (now - self.outage.before) % BLIP.1 < BLIP.0 && self.rng.f64() < share => {
                QUICK_ERROR
            }
            Fault::Stragglers(share) if self.rng.f64() < share => never,
            Fault::Slowdown(share) => Answer { delay: 0.2 + self.rng.f64() * 0.8 / (1.0 - share), is_good: true },
            Fault::Overload { capacity, noise } if !self.take_token(now, capacity) || self.rng.f64() < noise => {
                QUICK_ERROR
            }
            _ => self.healthy(),
        }
    }

    fn healthy(&mut self) -> Answer {
        if self.outage.cache_hits > 0.0 && self.rng.f64() < self.outage.cache_hits {
            return Answer { delay: 0.005, is_good: true };
        }
        Answer { delay: self.outage.latency * (self.outage.sigma * normal(&mut self.rng)).exp(), is_good: true }
    }

    fn take_token(&mut self, now: f64, capacity: f64) -> bool {
        let rate = capacity * self.outage.rate;
        (self.tokens, self.refilled) = ((self.tokens + (now - self.refilled) * rate).min(rate / 5.0 + 1.0), now);
        let has_token = self.tokens >= 1.0;
        self.tokens -= f64::from(u8::from(has_token));
        has_token
    }

    fn queue(&mut self, now: f64, capacity: f64) -> Answer {
        let (workers, Outage { rate, sigma, .. }) = (self.workers.len() as f64, *self.outage);
        let Some(mut free) = self.workers.peek_mut() else { return QUICK_ERROR };
        let begins = free.0.as_secs_f64().max(now);
        if begins - now > LONGEST_QUEUE {
            return Answer { delay: LONGEST_QUEUE, is_good: false };
        }
        let capacity = rate * if self.outage.is_faulty(begins) { capacity } else { 2.0 };
        let ends = begins + workers / capacity * (sigma * normal(&mut self.rng) - sigma * sigma / 2.0).exp();
        *free = Reverse(Duration::from_secs_f64(ends));
        Answer { delay: ends - now, is_good: true }
    }
}
