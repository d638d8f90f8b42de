//! A call that an endpoint has admitted: the permits that it holds, and which of their breakers its result counts for.

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use super::member::{Parts, withdraw};
use super::{Call, Endpoint, Member};
use crate::{Breaker, Outcome, Permit, Refusal, Verdict};

/// A call that a [`Cluster`](super::Cluster) has admitted to one endpoint. It is used as a [`Permit`] is.
#[derive(Debug)]
#[must_use = "an attempt that is dropped at once is a cancelled call"]
pub struct Attempt<T, B: AsRef<Breaker> = Breaker> {
    member: Arc<Member<T, B>>,
    permit: Permit<'static>,
    /// The key's permit and then the route's, as far as the call has them.
    parts: Parts<B>,
    /// The cluster's own permit, if the endpoint has a name and so a breaker of its own.
    root: Option<Box<Permit<'static>>>,
    /// The time to the start of the answer, once that is known.
    answered: Option<Duration>,
    /// The quota whose run of rate-limited answers a success would end.
    quota: Option<u64>,
    outcome: Option<Outcome>,
}

impl<T, B: AsRef<Breaker>> Attempt<T, B> {
    /// Asks the endpoint's breakers. `is_forced` says that the cluster is forced closed.
    pub(super) fn begin(member: &Arc<Member<T, B>>, call: &Call<'_>, is_forced: bool) -> Result<Self, Refusal> {
        let (whole, has_parts) = (&member.state.node, call.route.is_some() || call.key.is_some());
        let quota = member.check_quota(call, is_forced)?;
        // Parts are asked first, so that the refused calls of a broken one use up nothing of the whole's allowance.
        let mut parts = if has_parts { member.admit_parts(call, is_forced)? } else { Vec::new() };
        let permit = member.admit_to(whole, is_forced, has_parts).inspect_err(|_| withdraw(&mut parts))?;
        let member = member.clone();
        let mut attempt = Self { member, permit, parts, root: None, answered: None, quota, outcome: None };
        if let Some(((_, narrowest), wider)) = attempt.parts.split_first_mut() {
            let wider = wider.iter_mut().map(|(_, permit)| permit).chain([&mut attempt.permit]);
            wider.for_each(|permit| permit.adopt_timeout(narrowest));
        }
        Ok(attempt)
    }

    pub(super) fn chosen(mut self, turn: u64, latest_round: u64, root: Permit<'static>) -> Self {
        self.member.state.health.enter(turn, latest_round);
        self.root = Some(Box::new(root));
        self
    }

    /// The endpoint that was chosen.
    pub fn endpoint(&self) -> &Endpoint<T> {
        &self.member.endpoint
    }

    /// How to call the endpoint that was chosen.
    pub fn target(&self) -> &T {
        self.endpoint().target()
    }

    /// The breakers that count this call, from the narrowest up to the cluster's own.
    pub fn breakers(&self) -> impl Iterator<Item = &B> {
        let root = self.root.is_some().then_some(&self.member.tree.root);
        self.parts.iter().map(|(node, _)| node).chain([&self.member.state.node]).chain(root).map(|node| &node.breaker)
    }

    /// The time that the call has, by its narrowest breaker. See [`Permit::timeout`].
    pub fn timeout(&self) -> Option<Duration> {
        self.parts.first().map_or(&self.permit, |(_, permit)| permit).timeout()
    }

    /// Whether this call is a probe of any of its breakers.
    pub fn is_probe(&self) -> bool {
        self.permit.is_probe() || self.parts.iter().any(|(_, permit)| permit.is_probe())
    }

    /// Says that a good answer began after `latency`, and that its body is still to come. See [`Permit::answered`].
    pub fn answered(&mut self, latency: Duration) {
        if self.outcome.is_some() || self.answered.is_some() {
            return;
        }
        let narrowest = self.parts.first_mut().map_or(&mut self.permit, |(_, permit)| permit);
        narrowest.answered(latency);
        if narrowest.has_ended() {
            self.record(Verdict::from(Outcome::Timeout).after(latency));
        } else {
            self.answered = Some(latency);
            self.permits().skip(1).for_each(|permit| permit.answered(latency));
            self.note_good_answer(latency);
        }
    }

    /// Says how the call ended, and returns the outcome that it was counted as. Only the first result counts.
    ///
    /// A failure counts against the call's part. It counts against the endpoint too if many parts are failing.
    pub fn record(&mut self, verdict: impl Into<Verdict>) -> Outcome {
        self.settle(verdict.into(), |narrowest, verdict| narrowest.record(verdict))
    }

    /// Like [`record`](Self::record), for a failure to connect. That counts against the endpoint, and never the part.
    pub fn record_unreachable(&mut self, verdict: impl Into<Verdict>) -> Outcome {
        let verdict = verdict.into();
        if self.outcome.is_some() || self.parts.is_empty() {
            return self.record(verdict);
        }
        let outcome = self.permit.record(verdict.in_time());
        self.parts.iter_mut().for_each(|(_, permit)| _ = permit.abstain(outcome));
        self.finish(outcome, Duration::ZERO)
    }

    /// Says that the caller gave up after it had `waited` on the upstream. See [`Permit::cancel`].
    pub fn cancel(&mut self, waited: Duration) -> Outcome {
        let is_unanswered = self.outcome.is_none() && self.answered.is_none();
        let outcome =
            self.settle(Verdict::from(Outcome::Ignored).after(waited), |narrowest, _| narrowest.cancel(waited));
        if is_unanswered && self.member.has_peers {
            self.member.state.health.note_abandoned(waited);
        }
        outcome
    }

    /// Says that `call` was turned away for its quota, as by HTTP's 429, and for how long if the upstream said.
    ///
    /// Under [`Trip::auto`](crate::Trip::auto), a run of these holds back the calls with the same credential to this
    /// endpoint and part. Say it before [`record`](Self::record), whose outcome is then usually `Ignored`.
    pub fn rate_limited(&mut self, call: &Call<'_>, retry_after: Option<Duration>) {
        let member = &self.member;
        if member.has_cooldown(call) {
            let begun = member.state.quotas.note_limited(member.quota_of(call), member.now(), retry_after);
            begun.into_iter().for_each(|wait| member.log_cooldown(call, wait));
        }
        self.quota = None;
    }

    /// Takes a stall of this process off the call's time.
    pub(super) fn excuse(&mut self, stalled: Duration) {
        self.permits().for_each(|permit| permit.excuse(stalled));
    }

    /// Lets the narrowest breaker decide the outcome, and passes that up. A failure counts against a wider breaker only
    /// if it is spread over many of that one's parts.
    fn settle(&mut self, verdict: Verdict, decide: impl FnOnce(&mut Permit<'static>, Verdict) -> Outcome) -> Outcome {
        if let Some(outcome) = self.outcome {
            return outcome;
        }
        let latency = self
            .answered
            .or(verdict.latency)
            .unwrap_or_else(|| if self.has_one_permit() { Duration::ZERO } else { self.permit.elapsed() });
        let Some(((narrowest, permit), wider)) = self.parts.split_first_mut() else {
            let outcome = decide(&mut self.permit, verdict);
            return self.finish(outcome, latency);
        };
        let outcome = decide(permit, verdict.clone());
        let verdict = Verdict { outcome, ..verdict }.after(latency).in_time();
        let wholes = wider.iter_mut().map(|(node, permit)| (&*node, permit));
        let (mut part, mut is_widespread) = (&*narrowest, true);
        for (whole, permit) in wholes.chain([(&self.member.state.node, &mut self.permit)]) {
            if outcome != Outcome::Ignored {
                part.note_result(outcome.is_failure());
            }
            if whole.counts_as_bad(outcome, latency) {
                is_widespread = is_widespread && whole.spread.note_failure(&part.name);
                if is_widespread {
                    permit.record(verdict.clone())
                } else {
                    permit.abstain(outcome)
                };
            } else {
                permit.record(verdict.clone());
                if outcome == Outcome::Success {
                    whole.spread.note_success();
                }
            }
            part = whole;
        }
        self.finish(outcome, latency)
    }

    fn finish(&mut self, outcome: Outcome, latency: Duration) -> Outcome {
        self.outcome = Some(outcome);
        if let Some(root) = &mut self.root {
            root.record(Verdict::from(outcome).after(latency));
        }
        if outcome == Outcome::Success && self.answered.is_none() {
            self.note_good_answer(latency);
        }
        if self.member.has_peers && outcome != Outcome::Ignored {
            self.member.state.health.note_result(outcome.is_failure());
        }
        if outcome == Outcome::Success && self.is_probe() {
            let nodes = self.parts.iter().map(|(node, _)| node).chain([&self.member.state.node]);
            nodes.for_each(|node| self.member.reset_parts_if_recovered(node));
        }
        outcome
    }

    fn note_good_answer(&mut self, latency: Duration) {
        if self.member.has_peers {
            self.member.state.health.note_latency(latency);
        }
        if let Some(quota) = self.quota.take() {
            self.member.state.quotas.note_success(quota, self.member.now());
        }
    }

    /// From the narrowest up.
    fn permits(&mut self) -> impl Iterator<Item = &mut Permit<'static>> {
        let parts = self.parts.iter_mut().map(|(_, permit)| permit);
        parts.chain(iter::once(&mut self.permit)).chain(self.root.as_deref_mut())
    }

    /// Whether it holds only one permit. That permit then measures the latency, and handles a drop, by itself.
    fn has_one_permit(&self) -> bool {
        self.root.is_none() && self.parts.is_empty()
    }
}

impl<T, B: AsRef<Breaker>> Drop for Attempt<T, B> {
    fn drop(&mut self) {
        if self.outcome.is_none() && !self.has_one_permit() {
            if std::thread::panicking() && self.answered.is_none() {
                self.record(Outcome::Failure.because("a panic"));
            } else {
                self.cancel(self.permit.elapsed());
            }
        }
        if self.root.is_some() {
            self.member.state.health.leave();
        }
    }
}
