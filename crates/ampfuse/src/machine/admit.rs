//! Decides whether a call may be made.

use super::probing::Probe;
use super::{Change, Machine, Phase, hang};
use crate::clock::{Span, Tick};
use crate::error::Denial;
use crate::fast::FastPath;
use crate::{HangAfter, Mode, State};

/// Limits from this long are judged on the coarse clock, whose tick is then about a thousandth of them.
const COARSE_ENOUGH: Span = Span::secs(5);

/// What an admitted call brings back to the machine.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Admission {
    pub generation: u64,
    pub started: Tick,
    pub role: Role,
    pub timeout: Span,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Admitted by a closed breaker.
    Ordinary,
    Probe(Probe),
    /// Admitted by a force.
    Forced,
    /// Would have been refused, but for observe mode.
    Shadow,
}

impl Machine {
    /// Decides on a call. `occupy` takes a slot under the limit given, and says how many calls are then in flight.
    ///
    /// With `is_forced` it acts as if it were forced closed, unless it has a force of its own.
    pub fn admit(
        &mut self,
        is_forced: bool,
        occupy: impl FnOnce(Option<u32>) -> Option<u64>,
    ) -> Result<Admission, Denial> {
        let (role, timeout) = match self.find_room(is_forced, occupy) {
            Ok(in_flight) => {
                let role = self.assign_role(is_forced);
                (role, self.limits.grant(self.now, in_flight, matches!(role, Role::Probe(_))))
            }
            Err(_) if self.policy.mode == Mode::Observe => (Role::Shadow, self.limits.timeout()),
            Err(denial) => {
                self.count_refusal(denial);
                return Err(denial);
            }
        };
        Ok(Admission { generation: self.generation, started: self.now, role, timeout, mode: self.policy.mode })
    }

    /// Whether a call would be admitted now. It takes nothing, but a denial shows that there is demand.
    pub fn would_admit(&mut self) -> Result<(), Denial> {
        if self.policy.mode == Mode::Observe {
            return Ok(());
        }
        let in_flight = self.load.in_flight;
        let has_room = |limit: Option<u32>| limit.is_none_or(|limit| in_flight < limit.into()).then_some(in_flight);
        self.find_room(false, has_room).map(drop).inspect_err(|_| self.turned_away += 1)
    }

    pub fn count_refusal(&mut self, denial: Denial) {
        self.refused.count(denial.reason());
    }

    fn find_room(&mut self, is_forced: bool, occupy: impl FnOnce(Option<u32>) -> Option<u64>) -> Result<u64, Denial> {
        match &self.force {
            Some((force, until)) if force.state == State::Open => return Err(self.open_until(*until)),
            None if !is_forced => self.check_phase()?,
            _ => {}
        }
        let limit = self.limits.concurrency();
        occupy(limit).ok_or_else(|| {
            self.limits.note_refusal(self.now);
            Denial::Limit(limit.unwrap_or(u32::MAX))
        })
    }

    fn check_phase(&mut self) -> Result<(), Denial> {
        let now = self.now;
        if let Phase::Closed { ramp } = &mut self.phase {
            if ramp.as_mut().zip(self.policy.ramp).is_some_and(|(ramp, length)| !ramp.has_room(now, length.into())) {
                return Err(Denial::Ramp);
            }
            return if self.throttle.has_room(now) { Ok(()) } else { Err(Denial::Throttle) };
        }
        let (recovery, may_probe) = (self.recovery(), self.fleet_allows_probe());
        if matches!(self.phase, Phase::Open { .. })
            && !self.follows_fleet_opening()
            && self.backoff.should_end_early(now, self.arrivals(), &recovery.open_for)
        {
            self.begin_probing(now);
        }
        let answer = match &mut self.phase {
            Phase::Closed { .. } => Ok(()),
            &mut Phase::Open { until } => Err(self.open_until(until)),
            Phase::HalfOpen(probing) => probing.has_room(now, &recovery, self.backoff.latest()).and(if may_probe {
                Ok(())
            } else {
                Err(Denial::Open { retry_after: None })
            }),
        };
        if answer.is_err() && self.policy.mode == Mode::Enforce {
            self.notify_fleet(Change::Refused);
        }
        answer
    }

    fn open_until(&self, until: Tick) -> Denial {
        Denial::Open { retry_after: (until != Tick::NEVER).then(|| (until - self.now).duration()) }
    }

    fn assign_role(&mut self, is_forced: bool) -> Role {
        let (now, recovery) = (self.now, self.recovery());
        match &mut self.phase {
            _ if is_forced || self.force.is_some() => Role::Forced,
            Phase::HalfOpen(probing) => {
                let probe =
                    probing.send(now, &recovery, self.stalls.total(), || self.backoff.jittered(&recovery.open_for));
                self.notify_fleet(Change::ProbeSent);
                Role::Probe(probe)
            }
            phase => {
                if let (Phase::Closed { ramp: Some(ramp) }, Some(length)) = (phase, self.policy.ramp) {
                    ramp.admit(now, length.into());
                }
                self.throttle.admit(now);
                Role::Ordinary
            }
        }
    }

    /// The conditions under which calls may pass without the machine, if they may at all.
    pub fn fast_path(&self) -> Option<FastPath> {
        if !matches!(self.phase, Phase::Closed { ramp: None }) || self.force.is_some() || self.throttle.is_active() {
            return None;
        }
        let (quick_for_limits, next_beat) = self.limits.fast_path()?;
        let slow = self.rules.slow_after().min(self.policy.late_after.map_or(Span::FOREVER, Span::from));
        let (affects_hang_after, hang_after) = match self.policy.hang_after {
            HangAfter::Auto => (hang::QUICK, Span::FOREVER),
            HangAfter::Off => (Span::FOREVER, Span::FOREVER),
            HangAfter::Fixed(wait) => (Span::FOREVER, wait.into()),
        };
        Some(FastPath {
            generation: self.generation,
            mode: self.policy.mode,
            is_precise: self.limits.timeout().min(slow).min(hang_after).min(quick_for_limits) < COARSE_ENOUGH,
            timeout: self.limits.timeout(),
            concurrency: self.limits.concurrency(),
            ordinary: slow.min(affects_hang_after).min(quick_for_limits),
            until: self.rules.next_edge(self.now).min(next_beat),
        })
    }
}
