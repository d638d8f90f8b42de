//! Holding back a caller that is over its quota.

use std::time::Duration;

use ampfuse::cluster::Call;
use ampfuse::{Auto, Mode, Outcome, Policy, PolicyBuilder, Reason, State, Trip};

use crate::{Named, cluster, endpoint, send, single, state, three};

const SECOND: Duration = Duration::from_secs(1);

fn auto() -> PolicyBuilder {
    Policy::builder().trip(Trip::auto(Auto::default()))
}

fn spent() -> Call<'static> {
    Call::new().credential("spent")
}

/// Has `call` rate limited until it is held back, and returns after how many calls and for how long.
fn exhaust(cluster: &Named, call: &Call<'_>, retry_after: Option<Duration>) -> Option<(usize, Duration)> {
    (0..100).find_map(|made| match cluster.acquire(call) {
        Ok(mut attempt) => {
            attempt.rate_limited(call, retry_after);
            attempt.record(Outcome::Ignored);
            None
        }
        Err(refusal) => refusal.retry_after().filter(|_| refusal.reason() == Reason::Cooldown).map(|left| (made, left)),
    })
}

#[test]
fn a_run_holds_back_that_credential_and_part_alone_until_its_time() {
    let ((cluster, clock), call) = (single(auto()), spent().key("large"));
    assert_eq!(exhaust(&cluster, &call, Some(20 * SECOND)), Some((10, 20 * SECOND)));
    assert_eq!(send(&cluster, &Call::new().credential("fresh").key("large"), &[]), "only");
    assert_eq!(send(&cluster, &spent().key("small"), &[]), "only");
    assert_eq!([state(&cluster, "u"), state(&cluster, "u[large]")], [State::Closed; 2]);

    clock.advance(19 * SECOND);
    assert_eq!(send(&cluster, &call, &[]), "refused");
    clock.advance(SECOND);
    assert_eq!(send(&cluster, &call, &[]), "only");
    assert_eq!(exhaust(&cluster, &call, Some(3600 * SECOND)), Some((10, 120 * SECOND)));
}

#[test]
fn with_no_time_given_the_wait_is_short_and_grows() {
    let (cluster, clock) = single(auto());
    let cooldown = || exhaust(&cluster, &spent(), None).inspect(|(_, wait)| clock.advance(*wait)).unwrap();
    let seen = [(); 6].map(|()| cooldown()).map(|(calls, wait)| (calls, wait.as_millis()));
    assert_eq!(seen, [(10, 500), (1, 1000), (1, 2000), (1, 4000), (1, 8000), (1, 8000)]);
}

#[test]
fn answers_that_are_scattered_among_successes_hold_nothing_back() {
    for (seed, percent) in (0..10).flat_map(|seed| [(seed, 10), (seed, 50)]) {
        let ((cluster, _), mut dice) = (single(auto()), fastrand::Rng::with_seed(seed));
        for _ in 0..5000 {
            let mut attempt = cluster.acquire(&spent()).unwrap();
            if dice.u8(..100) < percent {
                attempt.rate_limited(&spent(), Some(20 * SECOND));
            } else {
                attempt.record(Outcome::Success);
            }
        }
    }
}

#[test]
fn a_success_that_was_sent_before_the_cooldown_does_not_end_it() {
    let (cluster, _) = single(auto());
    cluster.acquire(&spent()).unwrap().rate_limited(&spent(), None);
    let mut early = cluster.acquire(&spent()).unwrap();
    exhaust(&cluster, &spent(), Some(20 * SECOND)).unwrap();
    early.record(Outcome::Success);
    assert_eq!(send(&cluster, &spent(), &[]), "refused");
}

#[test]
fn another_endpoint_takes_the_calls_and_an_endpoints_own_key_is_one_quota_for_all() {
    let (cluster, _) = cluster(auto(), [endpoint("east").credential("ours"), endpoint("west").priority(1)]);
    exhaust(&cluster, &spent().only("east"), Some(20 * SECOND)).unwrap();
    assert_eq!([send(&cluster, &spent(), &[]), send(&cluster, &Call::new(), &[])], ["west"; 2]);
    cluster.reset("u");
    assert_eq!(send(&cluster, &spent(), &[]), "east");
}

#[test]
fn nothing_is_held_back_without_the_cooldown_in_observe_mode_or_under_a_force() {
    let without = Policy::builder().trip(Trip::auto(Auto::default().cooldown(false)));
    for policy in [three(), without, auto().mode(Mode::Observe)] {
        assert_eq!(exhaust(&single(policy).0, &spent(), Some(SECOND)), None);
    }
    let (cluster, _) = single(auto());
    cluster.breaker().force_closed("test", None);
    assert_eq!(exhaust(&cluster, &spent(), Some(SECOND)), None);
}

#[test]
fn whatever_an_operator_does_about_a_cooldown_ends_it() {
    let with_key = |key| [endpoint("a").credential(key)];
    let reload = |cluster: &Named, policy: PolicyBuilder, key| {
        cluster.to_builder().policy(policy.build().unwrap()).build(with_key(key)).unwrap()
    };
    for remedy in ["none", "observe", "off", "new key", "reset", "force"] {
        let ((mut cluster, _), call) = (cluster(auto(), with_key("old")), Call::new().key("k"));
        exhaust(&cluster, &call, Some(60 * SECOND)).unwrap();
        match remedy {
            "observe" => cluster = reload(&cluster, auto().mode(Mode::Observe), "old"),
            "off" => cluster = reload(&cluster, three(), "old"),
            "new key" => cluster = reload(&cluster, auto(), "new"),
            "reset" => cluster.reset("u@a[k]"),
            "force" => cluster.get("u@a[k]").unwrap().force_closed("test", None),
            _ => cluster = reload(&cluster, auto(), "old"),
        }
        assert_eq!(cluster.acquire(&call).is_ok(), remedy != "none", "{remedy}");
    }
}

#[test]
fn a_quota_is_forgotten_a_minute_after_its_cooldown() {
    let (cluster, clock) = single(auto());
    exhaust(&cluster, &spent(), Some(20 * SECOND)).unwrap();
    clock.advance(80 * SECOND);
    send(&cluster, &Call::new(), &[]);
    assert!(!cluster.tracks_quotas());
}
