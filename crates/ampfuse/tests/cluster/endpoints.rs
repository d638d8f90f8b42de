//! Which endpoint a call goes to.

use std::pin::pin;
use std::time::Duration;

use ampfuse::cluster::{Avoided, Call, Cluster, Endpoint};
use ampfuse::{Error, Outcome, Policy, State, Trip, Verdict};
use futures_util::FutureExt;

use crate::{WAIT, cluster, count, endpoint, send, send_many, state, three};

fn never_opens() -> ampfuse::PolicyBuilder {
    Policy::builder().trip(Trip::off())
}

#[test]
fn healthy_endpoints_take_turns_and_the_upstream_counts_them_all() {
    let (cluster, _) = cluster(three(), ["a", "b", "c"].map(endpoint));
    let sent = send_many(300, &cluster, &Call::new(), &[]);
    assert_eq!(["a", "b", "c"].map(|name| count(&sent, name)), [100; 3]);
    let seen: Vec<_> =
        cluster.breakers().iter().map(|it| (it.name().to_owned(), it.snapshot().calls.success)).collect();
    assert_eq!(seen, [("u".into(), 300), ("u@a".into(), 100), ("u@b".into(), 100), ("u@c".into(), 100)]);
}

#[test]
fn calls_go_down_the_priorities_and_return_when_the_first_is_well() {
    let (cluster, clock) = cluster(three(), [endpoint("spare").priority(1), endpoint("main")]);
    assert_eq!(send_many(5, &cluster, &Call::new(), &["main"]), ["main", "main", "main", "spare", "spare"]);
    assert_eq!((state(&cluster, "u"), cluster.breaker().snapshot().refused.total()), (State::Closed, 0));
    clock.advance(WAIT);
    assert_eq!(send_many(5, &cluster, &Call::new(), &[]), ["main"; 5]);
}

#[test]
fn when_all_are_open_the_refusal_is_the_one_that_ends_soonest() {
    let (cluster, clock) = cluster(three(), [endpoint("a"), endpoint("b").priority(1)]);
    send_many(3, &cluster, &Call::new(), &["a"]);
    clock.advance(Duration::from_secs(10));
    send_many(3, &cluster, &Call::new(), &["b"]);
    let refusal = cluster.acquire(&Call::new()).unwrap_err();
    assert_eq!((refusal.breaker(), refusal.retry_after()), ("u@a", Some(Duration::from_secs(50))));
    let whole = cluster.snapshot("u").unwrap();
    assert_eq!((whole.state, whole.refused.open, whole.calls.failure, whole.calls.ignored), (State::Open, 1, 6, 0));
}

#[test]
fn a_repeated_call_goes_to_an_endpoint_that_it_has_not_tried() {
    let (cluster, _) = cluster(three(), [endpoint("a"), endpoint("b").priority(1)]);
    let mut call = Call::new();
    call.tried(&cluster.acquire(&call).unwrap());
    let second = cluster.acquire_untried(&call).unwrap();
    assert_eq!(*second.target(), "b");
    call.tried(&second);
    assert!(cluster.acquire_untried(&call).is_none());
    assert_eq!(send(&cluster, &call, &[]), "a");
    assert_eq!(send(&cluster, &Call::new().only("b"), &[]), "b");
}

#[test]
fn one_that_fails_quickly_gets_a_trickle_and_its_share_back_when_it_recovers() {
    let (cluster, _) = cluster(never_opens(), ["a", "b", "c"].map(endpoint));
    let sent = send_many(1000, &cluster, &Call::new(), &["a"]);
    assert!((15..=25).contains(&count(&sent, "a")) && count(&sent, "b").abs_diff(count(&sent, "c")) <= 1);
    assert_eq!(cluster.avoided("a"), Some(Avoided::Failing));
    send_many(250, &cluster, &Call::new(), &[]);
    // The count may begin in the middle of a round.
    assert!(count(&send_many(300, &cluster, &Call::new(), &[]), "a").abs_diff(100) <= 1);
}

#[test]
fn when_all_fail_alike_they_go_on_sharing() {
    let ((cluster, _), mut dice) = (cluster(never_opens(), ["a", "b", "c"].map(endpoint)), fastrand::Rng::with_seed(1));
    for percent in [5, 30, 60] {
        let mut call = |_| send(&cluster, &Call::new(), if dice.u8(..100) < percent { &["a", "b", "c"] } else { &[] });
        let sent: Vec<_> = (0..9000).map(&mut call).collect();
        assert!(["a", "b", "c"].iter().all(|name| count(&sent, name) > 2600), "at {percent}%");
    }
}

#[test]
fn a_slow_one_is_avoided_but_a_quick_one_does_not_draw_the_others_calls() {
    for (odd_millis, expected) in [(600, 20..=30), (1, 330..=335)] {
        let (cluster, _) = cluster(three(), ["odd", "b", "c"].map(endpoint));
        let went_to_odd = (0..1000).filter(|_| {
            let mut attempt = cluster.acquire(&Call::new()).unwrap();
            let millis = if *attempt.target() == "odd" { odd_millis } else { 100 };
            attempt.record(ampfuse::Verdict::from(Outcome::Success).after(Duration::from_millis(millis)));
            *attempt.target() == "odd"
        });
        assert!(expected.contains(&went_to_odd.count()));
    }
}

#[test]
fn a_hung_one_takes_few_calls_before_the_first_times_out() {
    let (cluster, _) = cluster(three(), ["hung", "b", "c"].map(endpoint));
    let attempts = (0..300).map(|_| cluster.acquire(&Call::new()).unwrap());
    let stuck: Vec<_> = attempts.filter(|attempt| *attempt.target() == "hung").collect();
    assert_eq!(stuck.len(), 5);
}

#[test]
fn a_force_on_the_upstream_holds_for_all_its_endpoints_and_for_later_ones() {
    let (cluster, _) = cluster(three(), ["a", "b"].map(endpoint));
    cluster.breaker().force_open("maintenance", None);
    let cluster = cluster.to_builder().build(["a", "b", "new"].map(endpoint)).unwrap();
    assert_eq!((send(&cluster, &Call::new(), &[]), state(&cluster, "u@new")), ("refused", State::Open));

    cluster.breaker().force_closed("we know better", None);
    cluster.get("u@new").unwrap().force_open("drained", None);
    let sent = send_many(20, &cluster, &Call::new().key("k"), &["a", "b"]);
    assert_eq!((count(&sent, "refused"), count(&sent, "new")), (0, 0));
    cluster.breaker().release();
    assert_eq!([state(&cluster, "u@a"), state(&cluster, "u@a[k]")], [State::Closed; 2]);
}

#[test]
fn a_reset_reaches_everything_under_its_name() {
    let (cluster, _) = cluster(three(), ["a", "b"].map(endpoint));
    send_many(6, &cluster, &Call::new().key("k"), &["a", "b"]);
    cluster.reset("u@a");
    assert_eq!([state(&cluster, "u@a[k]"), state(&cluster, "u@b[k]")], [State::Closed, State::Open]);
    cluster.reset("u");
    assert_eq!(state(&cluster, "u@b[k]"), State::Closed);
}

#[test]
fn a_successor_keeps_the_state_of_what_remains() {
    let (cluster, _) = cluster(three(), ["a", "b"].map(endpoint));
    send_many(3, &cluster, &Call::new().only("a").key("k"), &["a"]);
    let in_flight = cluster.acquire(&Call::new().only("b").key("k")).unwrap();

    let policy = three().timeout(Duration::from_secs(5)).build().unwrap();
    let next = cluster.to_builder().policy(policy.clone()).build(["c", "a"].map(endpoint)).unwrap();
    let names: Vec<_> = next.breakers().iter().map(|breaker| breaker.name().to_owned()).collect();
    assert_eq!(names, ["u", "u@c", "u@a", "u@a[k]"]);
    assert_eq!((state(&next, "u@a[k]"), next.get("u@a[k]").unwrap().policy()), (State::Open, policy));
    assert_eq!(next.breaker().snapshot().in_flight, 1);
    drop(in_flight);
    assert_eq!(next.breaker().snapshot().in_flight, 0);
}

#[test]
fn a_pause_ends_when_the_last_endpoint_opens_for_that_call() {
    let ((cluster, _), call) = (cluster(three(), ["a", "b"].map(endpoint)), Call::new().key("k"));
    send_many(5, &cluster, &call, &["a", "b"]);
    let mut pause = pin!(cluster.pause(&call, std::future::pending()));
    assert_eq!((&mut pause).now_or_never(), None);
    send(&cluster, &call, &["a", "b"]);
    assert_eq!((pause.now_or_never(), cluster.is_open(&Call::new())), (Some(false), false));
}

#[tokio::test(start_paused = true)]
async fn a_future_is_cancelled_at_the_timeout() {
    let (cluster, _) = cluster(three().timeout(Duration::from_secs(2)), ["a", "b"].map(endpoint));
    let result = cluster.call_async(&Call::new(), |_| std::future::pending::<Result<(), ()>>()).await;
    assert_eq!((result, cluster.breaker().snapshot().calls.timeout), (Err(Error::TimedOut(Duration::from_secs(2))), 1));
}

#[test]
fn endpoints_that_cannot_work_are_an_error() {
    let error =
        |endpoints: Vec<Endpoint<&'static str>>| Cluster::builder("u").build(endpoints).unwrap_err().to_string();
    assert_eq!(error(vec![]), "endpoints: must have at least one");
    assert_eq!(error(vec![endpoint("a"), endpoint("a")]), r#"endpoints: two are named "a""#);
    assert_eq!(error(vec![endpoint("a"), Endpoint::unnamed("b")]), "endpoints: one of several needs a name");
}

#[test]
fn a_cluster_may_have_an_empty_name() {
    let cluster = Cluster::builder("").build([Endpoint::unnamed("only")]).unwrap();
    assert_eq!(send(&cluster, &Call::new(), &[]), "only");
}

#[test]
fn a_caller_with_a_cycle_of_slow_and_quick_calls_makes_no_endpoint_look_slow() {
    for names in [&["a", "b"][..], &["a", "b", "c"], &["a", "b", "c", "d"]] {
        let (cluster, _) = cluster(never_opens(), names.iter().copied().map(endpoint));
        for call in 0..2_000 {
            let latency = Duration::from_millis(if call % names.len() == 0 { 100 } else { 1 });
            cluster.acquire(&Call::new()).unwrap().record(Verdict::from(Outcome::Success).after(latency));
            assert!(names.iter().all(|name| cluster.avoided(name).is_none()), "{names:?} at {call}");
        }
    }
}
