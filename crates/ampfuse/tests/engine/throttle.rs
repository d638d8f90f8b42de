//! What the throttle shows of itself, and how it goes with the other settings.

use ampfuse::{Auto, EventKind, Mode, Outcome, Policy, PolicyBuilder, Rate, Reason, State, Trip};

use crate::rig::{Rig, ms, secs};

/// Offers 100 calls a second to an upstream that takes `capacity` of each 10. Returns how many were throttled.
fn offer(rig: &Rig, seconds: u32, capacity: u32) -> u32 {
    let (mut throttled, mut tokens) = (0, 0);
    for _ in 0..100 * seconds {
        tokens = (tokens + capacity).min(30);
        match rig.wait(ms(10)).acquire() {
            Ok(mut permit) if tokens >= 10 => (tokens, _) = (tokens - 10, permit.record(Outcome::Success)),
            Ok(mut permit) => _ = permit.record(Outcome::Failure),
            Err(refusal) => throttled += u32::from(refusal.reason() == Reason::Throttle),
        }
    }
    throttled
}

fn overloaded(policy: PolicyBuilder) -> Rig {
    let rig = Rig::new(policy);
    offer(&rig, 5, 3);
    rig
}

fn news(rig: &Rig) -> Vec<String> {
    let events = rig.events().into_iter().filter(|event| matches!(event.kind, EventKind::Throttle { .. }));
    events.map(|event| event.to_string()).collect()
}

#[test]
fn a_throttled_breaker_is_closed_and_says_what_it_admits_and_why() {
    let rig = overloaded(Policy::builder());
    let seen = rig.snapshot();
    let throttle = seen.throttle.unwrap();
    assert_eq!((seen.state, throttle.is_test, throttle.demand.round()), (State::Closed, false, 100.0));
    assert!((30.0..36.0).contains(&throttle.rate) && seen.refused.throttle > 200 && !rig.is_idle(), "{throttle}");
    let sentence = format!(
        "Admitting {:.0} of 100 calls a second, because errors fell from 70% to 0% when it sent fewer.",
        throttle.rate
    );
    assert_eq!(throttle.to_string(), sentence);
}

#[test]
fn it_tells_of_its_test_its_result_and_its_end_and_of_nothing_between() {
    let rig = overloaded(Policy::builder());
    offer(&rig, 60, 3);
    offer(&rig, 3, 10);
    assert_eq!(offer(&rig, 3, 10), 0);
    let news = news(&rig);
    let words = [
        "to test whether errors fall from 70%",
        "because errors fell",
        "has stopped throttling. The upstream keeps up",
    ];
    assert!(news.len() == 3 && news.iter().zip(words).all(|(told, words)| told.contains(words)), "{news:#?}");
}

#[test]
fn it_lapses_at_its_deadline_when_calls_stop() {
    let rig = overloaded(Policy::builder());
    let left = rig.next_deadline().unwrap();
    assert!(left <= secs(2) && rig.wait(left).snapshot().throttle.is_none() && rig.is_idle());
}

#[test]
fn listed_rules_and_throttle_off_never_throttle() {
    let rules = [Trip::auto(Auto::default().throttle(false)), Trip::consecutive(100), Trip::off()];
    for trip in rules {
        assert_eq!(overloaded(Policy::builder().trip(trip)).snapshot().refused.total(), 0);
    }
}

#[test]
fn a_force_suspends_it_and_a_reset_ends_it() {
    let rig = overloaded(Policy::builder());
    rig.force_closed("send it all", None);
    assert_eq!((rig.snapshot().throttle, offer(&rig, 1, 3)), (None, 0));
    rig.release();
    assert!(offer(&rig, 3, 3) > 120);
    rig.reset();
    assert_eq!(news(&rig).pop().unwrap(), r#"Breaker "u" has stopped throttling. It was reset."#);
}

#[test]
fn a_new_policy_keeps_it_unless_it_has_no_throttle() {
    let rig = overloaded(Policy::builder());
    let since = rig.snapshot().throttle.unwrap().since;
    rig.change(|policy| policy.timeout(secs(3)).trip(Trip::default().or(Trip::slow(secs(1), Rate::percent(80.0)))));
    assert_eq!(rig.snapshot().throttle.unwrap().since, since);
    rig.change(|policy| policy.trip(Trip::auto(Auto::default().throttle(false))));
    assert_eq!((rig.snapshot().throttle, offer(&rig, 2, 3)), (None, 0));
}

#[test]
fn in_observe_mode_it_tests_and_refuses_nothing() {
    let rig = overloaded(Policy::builder().mode(Mode::Observe));
    assert!(rig.snapshot().refused.total() == 0 && news(&rig)[0].contains("to test whether"));
}

#[test]
fn an_upstream_that_dies_under_it_opens_the_breaker() {
    let rig = overloaded(Policy::builder());
    offer(&rig, 1, 0);
    assert_eq!(rig.is(State::Open).snapshot().throttle, None);
}

#[test]
fn after_a_hang_it_restarts_with_a_few_calls_at_a_time() {
    let rig = Rig::new(Policy::builder());
    rig.play("10T").wait(secs(2)).play("3S");
    let mut first = [(); 4].map(|()| rig.permit());
    assert_eq!(rig.refusal().reason(), Reason::Throttle);
    first.iter_mut().for_each(|permit| _ = permit.record(Outcome::Success));
    assert!([(); 6].map(|()| rig.acquire()).iter().all(Result::is_ok));
}

#[test]
fn workers_that_take_the_next_job_when_one_is_refused_lose_few_to_a_test() {
    let rig = Rig::new(Policy::builder());
    for job in 0..1500 {
        if let Ok(mut permit) = rig.acquire() {
            rig.wait(ms(12));
            permit.record(if job % 3 == 0 { Outcome::Failure } else { Outcome::Success });
        }
    }
    let refused = rig.snapshot().refused.throttle;
    assert!((1..120).contains(&refused), "{refused}");
}

#[test]
fn errors_that_end_by_themselves_do_not_confirm_a_test() {
    let rig = Rig::new(Policy::builder());
    while rig.snapshot().throttle.is_none() {
        let is_due = rig.clock.elapsed().as_millis().is_multiple_of(20);
        let _ = rig.wait(ms(10)).call(|| if is_due { Ok(()) } else { Err(()) });
    }
    offer(&rig, 10, 10);
    assert_eq!(news(&rig)[1..], [r#"Breaker "u" has stopped throttling. Sending fewer calls was not seen to help."#]);
}
