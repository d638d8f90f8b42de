//! Counts a call when its answer begins, and when it ends.

use super::{Admission, Machine, Phase, Role};
use crate::clock::{Span, Tick};
use crate::limits::{HeldVotes, Sample};
use crate::policy::Vote;
use crate::{Cause, Mode, Outcome, Verdict};

/// How the holder of a permit ended its call.
pub(crate) enum Completion {
    Judged(Verdict),
    Cancelled {
        waited: Option<Span>,
    },
    /// It is counted with this outcome, and has no vote.
    Abstained(Outcome),
    /// It was never made.
    Withdrawn,
}

impl Completion {
    /// Whether a call whose answer began well has succeeded if it ends like this.
    pub fn leaves_answer_good(&self) -> bool {
        matches!(self, Self::Cancelled { .. } | Self::Judged(Verdict { outcome: Outcome::Success, .. }))
    }
}

impl Machine {
    /// The head of a good answer has come. Returns false if that was too late, which makes the call a timeout.
    ///
    /// The limits learn from it now, since the body may take a minute. The trip rules wait for its end.
    pub fn note_answer(&mut self, admission: &Admission, latency: Span) -> bool {
        if latency > self.time_allowed(admission) {
            return false;
        }
        self.hang.note_success(self.now, latency);
        self.feed_limits(admission, Outcome::Success, latency, self.may_vote(admission));
        if let (Role::Probe(probe), Phase::HalfOpen(probing)) = (admission.role, &mut self.phase)
            && admission.generation == self.generation
        {
            probing.note_answer(probe, self.now, self.stalls.total());
        }
        true
    }

    /// Gives a probe at least the deadline that its timeout implies.
    pub fn extend_probe(&mut self, admission: &Admission) {
        if let (Role::Probe(probe), Phase::HalfOpen(probing)) = (admission.role, &mut self.phase)
            && admission.generation == self.generation
        {
            let allowed = self.policy.probe_deadline_for(admission.timeout.finite());
            probing.extend(probe, admission.started + allowed.into());
        }
    }

    /// Counts a call, lets it vote if it still may, and returns the outcome that it was counted as.
    ///
    /// `head` is the latency of an answer that was noted earlier.
    pub fn settle(&mut self, admission: Admission, head: Option<Span>, completion: Completion) -> Outcome {
        let (is_made, casts_vote) = match completion {
            Completion::Withdrawn => (false, false),
            Completion::Abstained(_) => (true, false),
            _ => (true, true),
        };
        let vote = self.judge(&admission, head, completion);
        let (outcome, latency) = (vote.outcome, vote.latency);
        if is_made {
            self.calls.count(outcome);
        }
        if outcome == Outcome::Success && head.is_none() {
            self.hang.note_success(self.now, latency);
        }

        let voted = if casts_vote { outcome } else { Outcome::Ignored };
        let may_vote = self.may_vote(&admission);
        let held = match head {
            None => self.feed_limits(&admission, voted, latency, may_vote),
            Some(_) if may_vote && voted.is_failure() => {
                self.throttle.note_broken_answer(self.now, admission.started);
                HeldVotes::default()
            }
            Some(_) => HeldVotes::default(),
        };
        if let (Role::Probe(probe), Phase::HalfOpen(probing)) = (admission.role, &mut self.phase)
            && admission.generation == self.generation
        {
            if !is_made {
                probing.return_grant(self.now, &self.policy.half_open);
            }
            self.conclude_probe(self.now, probe, voted, Cause::ProbesFailed);
        }
        if may_vote && voted != Outcome::Ignored {
            // A stream's own head is among the good answers since it began.
            let overlaps_success = head.is_none() && self.hang.has_succeeded_since(admission.started);
            self.vote(Vote { overlaps_success, ..vote }, held, head.is_some());
        } else if head.is_some() {
            self.rules.forget_stream(self.load.streaming);
        }
        outcome
    }

    /// Takes in the successes of the fast path. They all ended before the `until` that it was given, and so belong in
    /// the bucket of `self.now`. `latest` is when the latest good answer began or ended.
    pub fn absorb(&mut self, successes: u64, latest: Tick) {
        self.hang.note_successes(successes, latest);
        if successes == 0 {
            return;
        }
        self.calls.success += successes;
        self.limits.note_quick_successes(self.now, successes);
        if matches!(self.phase, Phase::Closed { .. }) && self.force.is_none() {
            self.rules.add_successes(self.now, successes, self.load.streaming);
            self.throttle.note_successes(successes);
        }
    }

    fn may_vote(&self, admission: &Admission) -> bool {
        admission.generation == self.generation && admission.role == Role::Ordinary && self.force.is_none()
    }

    fn time_allowed(&self, admission: &Admission) -> Span {
        self.policy.late_after.map_or(admission.timeout, |late| admission.timeout.min(late.into()))
    }

    fn judge(&mut self, admission: &Admission, head: Option<Span>, completion: Completion) -> Vote {
        let (elapsed, allowed) = (self.now - admission.started, self.time_allowed(admission));
        match (completion, head) {
            (Completion::Withdrawn, _) => Vote::new(Outcome::Ignored, Span(0), None),
            (Completion::Abstained(outcome), _) => Vote::new(outcome, head.unwrap_or(elapsed.min(allowed)), None),
            (Completion::Judged(verdict), Some(latency)) => Vote::new(verdict.outcome, latency, verdict.cause),
            (Completion::Cancelled { .. }, Some(latency)) => Vote::new(Outcome::Success, latency, None),
            (Completion::Judged(Verdict { outcome, cause, latency, is_in_time }), None) => {
                let latency = latency.map_or(elapsed, Span::from);
                if is_in_time && latency > admission.timeout {
                    // Our own process was stalled, so how long the upstream took is not known.
                    Vote::new(outcome, Span(0), cause)
                } else if latency > allowed && outcome != Outcome::Timeout {
                    // A late call that could not be cut is judged like one that was.
                    Vote::new(Outcome::Timeout, latency, None)
                } else {
                    Vote::new(outcome, latency, cause)
                }
            }
            (Completion::Cancelled { waited }, None) => {
                let (latency, setting) = (waited.unwrap_or(elapsed), self.policy.hang_after);
                let is_never_cut = admission.mode == Mode::Observe || allowed < admission.timeout;
                if (is_never_cut && latency > allowed)
                    || self.hang.was_hung(self.now, admission.started, latency, setting)
                {
                    Vote::new(Outcome::Timeout, latency, Some("callers giving up on a hang".into()))
                } else {
                    Vote::new(Outcome::Ignored, latency, None)
                }
            }
        }
    }

    /// Tells the adaptive limits and the throttle of a call. Each call is told once.
    fn feed_limits(&mut self, admission: &Admission, outcome: Outcome, latency: Span, may_vote: bool) -> HeldVotes {
        if admission.role == Role::Shadow {
            return HeldVotes::default();
        }
        let sample = Sample { timeout: admission.timeout, started: admission.started, outcome, latency, may_vote };
        let held = self.limits.observe(self.now, &sample);
        if admission.generation == self.generation && admission.role == Role::Ordinary {
            // While an adaptive timeout is still finding out whether a cut call was only slow, it is no sign of a
            // queue.
            let outcome = if held.is_held || !may_vote { Outcome::Ignored } else { outcome };
            self.throttle.observe(self.now, &Sample { outcome, ..sample });
        }
        held
    }

    fn vote(&mut self, own: Vote, held: HeldVotes, was_answered: bool) {
        let (outcome, latency) = (own.outcome, own.latency);
        let own = (!held.is_held).then_some(Vote {
            pending: self.load.pending,
            expected_errors: self.throttle.expected_errors(),
            ..own
        });
        let released =
            Vote { calls: held.released.into(), was_held: true, ..Vote::new(Outcome::Timeout, latency, None) };
        let mut votes = own.into_iter().chain((released.calls > 0).then_some(released));
        if let Some(breach) = votes.find_map(|vote| self.rules.vote(self.now, &vote, self.load.streaming)) {
            if !was_answered {
                self.throttle.note_trip(self.now, outcome, latency, self.load.pending);
            }
            self.trip(breach);
        }
    }
}
